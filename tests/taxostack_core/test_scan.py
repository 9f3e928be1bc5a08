from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from taxostack_core.data import scan as scanning
from taxostack_core.errors import UserError
from taxostack_core.photos import reading
from taxostack_core.photos.sources import Photos
from taxostack_core.runtime.budget import Budget
from tests.support import encoded, noise, write_photo


def test_processes_leave_large_photos_to_the_parent(tmp_path, monkeypatch):
    paths = [str(write_photo(tmp_path / f"{n}.png", n)) for n in range(3)]
    (tmp_path / "1.png").write_bytes(encoded(noise(1, 40)))
    photos, in_child = Photos.at(paths), []
    scanning._read_all(photos, 16, 9, tmp_path)
    expected = (tmp_path / "pixels").read_bytes()

    def in_worker(work, *arguments):
        in_child.extend(work(*arguments))
        return in_child

    monkeypatch.setattr(reading, "in_worker", in_worker)
    monkeypatch.setattr(scanning, "are_worth_workers", lambda _: True)
    monkeypatch.setattr(reading, "PIXELS_AT_ONCE", Budget(1000 * reading.worker_count()))
    scanning._read_all(photos, 16, 9, tmp_path)
    assert [result is None for result in in_child] == [False, True, False]
    assert (tmp_path / "pixels").read_bytes() == expected


def test_a_lack_of_memory_is_not_cached_as_a_fault(tmp_path, monkeypatch):
    def no_memory(*_):
        raise MemoryError

    monkeypatch.setattr("taxostack_core.photos.decode._finished", no_memory)
    photos = Photos.at([str(write_photo(tmp_path / "a.png"))])
    with pytest.raises(UserError, match=r"a\.png is too large for the memory"):
        scanning._read_all(photos, 16, 9, tmp_path)


@pytest.mark.parametrize("in_one_file", [False, True])
@pytest.mark.parametrize(("large", "side"), [(1, 32), (10, 224)])
@pytest.mark.parametrize("padded_to", [0, 2000])
def test_the_photo_size_ignores_row_order(tmp_path, large, side, in_one_file, padded_to):
    """Padded, every file has the same size, and only the agreement of the orders is certain."""
    small, big = (encoded(Image.new("L", (n, n))).ljust(padded_to, b"\0") for n in (32, 300))
    contents = [big] * large + [small] * (1000 - large)
    paths = [str(tmp_path / f"{n}.png") for n in range(1000)]
    if in_one_file:
        (tmp_path / "0.png").write_bytes(b"".join(contents))
    else:
        for n, content in enumerate(contents):
            (tmp_path / f"{n}.png").write_bytes(content)
    lengths, sides = np.array(list(map(len, contents))), set()
    for seed in range(6):
        rows = np.random.default_rng(seed).permutation(1000)
        if in_one_file:
            starts = np.cumsum(lengths) - lengths
            photos = Photos.at(paths[:1] * 1000)
            photos = replace(photos, start=starts[rows], length=lengths[rows], hashes=rows)
        else:
            photos = Photos.at([paths[row] for row in rows])
        sides.add(scanning.square_size(photos, 224))
    assert len(sides) == 1
    assert padded_to or sides == {side}


def test_the_photo_size_without_photos(tmp_path):
    for paths in ([], [str(tmp_path / "gone.png")]):
        assert scanning.square_size(Photos.at(paths), 224) == scanning.SMALLEST_SIZE
