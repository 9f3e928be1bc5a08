import pytest

from taxostack_core import scan as scanning
from taxostack_core.budget import Budget
from taxostack_core.errors import UserError
from taxostack_core.photos import PhotoFiles
from tests.support import encoded, noise, write_photo


def test_processes_leave_large_photos_to_the_parent(tmp_path, monkeypatch):
    paths = [str(write_photo(tmp_path / f"{n}.png", n)) for n in range(3)]
    (tmp_path / "1.png").write_bytes(encoded(noise(1, 40)))
    photos, in_child = PhotoFiles.whole(paths), []
    scanning._read_all(photos, 16, 9, tmp_path)
    expected = (tmp_path / "pixels").read_bytes()

    def in_children(work, jobs, count):
        in_child.extend(work(next(jobs)))
        yield in_child

    monkeypatch.setattr(scanning, "in_children", in_children)
    monkeypatch.setattr(scanning, "PHOTOS_WORTH_PROCESSES", 1)
    monkeypatch.setattr(scanning, "PIXELS_AT_ONCE", Budget(1000 * scanning.cores()))
    scanning._read_all(photos, 16, 9, tmp_path)
    assert [result is None for result in in_child] == [False, True, False]
    assert (tmp_path / "pixels").read_bytes() == expected


def test_a_lack_of_memory_is_not_cached_as_a_fault(tmp_path, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    monkeypatch.setattr("taxostack_core.decode._finished", no_memory)
    photos = PhotoFiles.whole([str(write_photo(tmp_path / "a.png"))])
    with pytest.raises(UserError, match=r"a\.png is too large for the memory"):
        scanning._read_all(photos, 16, 9, tmp_path)
