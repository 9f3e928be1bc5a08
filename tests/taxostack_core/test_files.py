import csv
import multiprocessing
import os
from pathlib import Path

import bson
import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook

from taxostack_core.config import load_config
from taxostack_core.data.scan import scan
from taxostack_core.errors import UserError
from taxostack_core.photos.decode import decode
from taxostack_core.readers import read_catalog
from taxostack_core.runtime.processes import in_children
from taxostack_core.store.files import writing_rows
from taxostack_core.store.output import write_table
from taxostack_core.store.run_store import Run, claim_run
from tests.support import encoded, noise, write_photo

TEXT = ["=1+1", "@cmd", "+x", "-2+3", "-5", "007", "NA", str(2**63), "a\rb"]


def test_text_stays_text_in_every_output(tmp_path):
    frame = pd.DataFrame({"id": TEXT})
    for suffix in ("csv", "xlsx", "parquet", "jsonl"):
        write_table(tmp_path / f"out.{suffix}", [frame[:3], frame[3:]])
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row["id"] for row in csv.DictReader(file)] == [f"'{text}" for text in TEXT[:4]] + [
            *TEXT[4:-1],
            "a\nb",
        ]
    cells = load_workbook(tmp_path / "out.xlsx").active["A"][1:-1]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in TEXT[:-1]]
    assert pd.read_parquet(tmp_path / "out.parquet").id.tolist() == TEXT
    assert pd.read_json(tmp_path / "out.jsonl", lines=True, dtype=False).id.tolist() == TEXT


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def frames():
        yield pd.DataFrame({"id": ["new"]})
        raise KeyboardInterrupt

    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_table(tmp_path / "out.csv", frames())
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]


def test_a_run_never_takes_over_another_folder_and_has_one_writer(tmp_path):
    (tmp_path / "mine.txt").write_text("precious")
    for path in (tmp_path, tmp_path / "mine.txt"):
        with pytest.raises(UserError, match="is not a run"), claim_run(path, create=True):
            pass
    assert [file.name for file in tmp_path.iterdir()] == ["mine.txt"]
    with (
        claim_run(tmp_path / "run", create=True),
        pytest.raises(UserError, match="in use"),
        claim_run(tmp_path / "run"),
    ):
        pass


def sizes_from_children(numbers):
    return list(in_children(abs, numbers, 2))


def test_a_pools_worker_does_the_work_of_the_children_that_it_may_not_have():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(sizes_from_children, [[-1, -2]]) == [1, 2]


@pytest.mark.parametrize(
    ("cache_gb", "in_processes"), [(1, False), (1e-6, False), (0, False), (1e-6, True)]
)
def test_scan_skips_what_is_unreadable_and_swaps_nothing(
    tmp_path, monkeypatch, cache_gb, in_processes
):
    if in_processes:
        monkeypatch.setattr("taxostack_core.data.scan.PHOTOS_WORTH_PROCESSES", 0)
    for name, seed in {"a": 1, "b": 2, "copy": 1, "c": 3}.items():
        write_photo(tmp_path / f"{name}.png", seed)
    (tmp_path / "empty.png").touch()
    rows = ["1,empty.png", "1,a.png", "2,gone.png", "3,b.png", "3,copy.png", "4,", "5,c.png"]
    (tmp_path / "m.csv").write_text("id,image,label\n" + "".join(f"{row},x\n" for row in rows))
    scanned = scan(read_catalog(tmp_path / "m.csv"), Run(tmp_path / "run"), 16, cache_gb)
    assert list(scanned.catalog.ids) == ["1", "3", "5"]
    assert [(s["id"], s["cause"]) for s in scanned.skipped] == [
        ("1", "an empty file"),
        ("2", "missing"),
        ("4", "no photo is named"),
    ]
    expected = [
        decode((tmp_path / f"{name}.png").read_bytes(), 16) for name in ("a", "b", "copy", "c")
    ]
    np.testing.assert_array_equal(scanned.pixels[scanned.photo], expected)
    assert len(scanned.pixels) == 3
    assert scanned.pixels.cache.stat().st_size <= cache_gb * 10**9


def test_a_changed_photo_is_noticed_even_with_its_old_size_and_date(tmp_path):
    photo = write_photo(tmp_path / "data/x/a.png", 1)
    status, run = photo.stat(), Run(tmp_path / "run")
    before = scan(read_catalog(tmp_path / "data"), run, 16, 1)
    write_photo(photo, 2)
    os.utime(photo, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert photo.stat().st_size == status.st_size
    assert scan(read_catalog(tmp_path / "data"), run, 16, 1).pixels.key != before.pixels.key


def test_settings(tmp_path):
    (tmp_path / "c.toml").write_text(
        'preset = "cdiscount"\ntime_limit = "1h30m"\n[evidence]\nid_window = 9'
    )
    config = load_config(tmp_path / "c.toml", seed=4, time_limit=None)
    assert (
        config.time_limit,
        config.seed,
        config.evidence.id_window,
        config.evidence.id_prior,
    ) == (5400, 4, 9, True)
    assert not load_config().evidence.id_prior
    with pytest.raises(UserError, match=r"'folds.cuont': no such setting"):
        load_config({"folds": {"cuont": 3}})
    with pytest.raises(UserError, match="'soon' is not a time"):
        load_config(time_limit="soon")


def test_a_full_disk_under_a_large_array_is_an_error(tmp_path):
    shape = 2, 3, 4
    with writing_rows(tmp_path / "a.npy", np.float16, shape) as write:
        write(3, np.ones((3, 4)))
        write(0, np.zeros((3, 4)))
    assert np.load(tmp_path / "a.npy").sum(axis=(1, 2)).tolist() == [0, 12]
    if os.path.exists("/dev/full"):
        with (
            pytest.raises(OSError, match="No space"),
            writing_rows(Path("/dev/full"), np.float16, shape) as write,
        ):
            write(0, np.ones((3, 4)))


def test_part_of_a_bson_file_keeps_its_photos_apart(tmp_path):
    records = [{"_id": n, "imgs": [{"picture": encoded(noise(n))}]} for n in range(4)]
    (tmp_path / "t.bson").write_bytes(b"".join(map(bson.encode, records)))
    part = read_catalog(tmp_path / "t.bson", labelled=False).take(np.arange(3))
    assert len(scan(part, Run(tmp_path), 16, 1).pixels) == 3
