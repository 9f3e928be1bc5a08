import os
import shutil

import pandas as pd
import pytest

import taxostack
from taxostack_core.store.files import replacing
from taxostack_core.store.output import write_table
from tests.support import QUICK, manifest


@pytest.fixture(scope="module")
def quick_run(small, tmp_path_factory):
    taxostack.fit(small[0], out := tmp_path_factory.mktemp("quick"), config=QUICK)
    return out


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
def test_predictions_replace_only_predictions(quick_run, small, tmp_path, cli, suffix):
    (out := tmp_path / f"out.{suffix}").touch()
    command = ["predict", quick_run, small[1], "--out", out]
    for options in (["--top-k", 3], ["--submission"], [], []):
        assert cli(*command, *options)[0] == 0
    checked = taxostack.load(quick_run).predict(small[1]).assign(checked="yes")
    for precious in (manifest(small[0]), checked):
        write_table(out, [precious])
        before = out.read_bytes()
        code, _, err = cli(*command)
        assert (code, out.read_bytes()) == (2, before) and "not an earlier result" in err


def test_a_report_replaces_no_input_and_no_other_file(quick_run, small, tmp_path, cli):
    report, suspects = tmp_path / "test.html", tmp_path / "test-suspects.csv"
    for _ in range(2):
        assert cli("evaluate", quick_run, small[1], "--report", report)[0] == 0
    run = shutil.copytree(quick_run, tmp_path / "run")
    for data, command in (
        (suspects, ["evaluate", run, suspects, "--report", report]),
        (run / "suspects.csv", ["fit", run / "suspects.csv", "--out", run]),
    ):
        before = data.read_bytes()
        code, _, err = cli(*command, "--image-column", "file")
        assert (code, data.read_bytes()) == (2, before) and "is an input" in err
    for file in (suspects, report):
        file.write_text("mine")
        assert f"{file} exists" in cli("evaluate", run, small[1], "--report", report)[2]
        assert file.read_text() == "mine"


def test_nothing_is_written_in_a_runs_own_folders(quick_run, small, tmp_path, cli):
    (tmp_path / "link").symlink_to(quick_run / "units")
    before = set(quick_run.rglob("*"))
    for command in (
        ["predict", quick_run, small[1], "--out", quick_run / "taught/p.csv"],
        ["predict", quick_run, small[1], "--out", tmp_path / "link/new/p.csv"],
        ["export", quick_run, "--out", quick_run / "model"],
        ["fit", small[0], "--out", quick_run / "units/run"],
    ):
        assert "belongs to its run" in cli(*command)[2]
    assert set(quick_run.rglob("*")) == before


def test_predictions_line_up_with_a_frame_and_take_an_encoding(quick_run, small, tmp_path, cli):
    table = manifest(small[1]).drop_duplicates("id").astype({"id": int})[::-1]
    model = taxostack.load(quick_run)
    pd.testing.assert_series_equal(model.predict(table).id, table.id)
    for image in ("gone.jpg", ""):
        assert model.predict(table[:1].assign(image=image)).status.tolist() == ["unreadable"]
    table[:1].assign(id="é").to_csv(data := tmp_path / "m.csv", encoding="cp1252")
    cli("predict", quick_run, data, "--out", tmp_path / "p.csv", "--encoding", "cp1252")
    assert pd.read_csv(tmp_path / "p.csv").id.tolist() == ["é"]


def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path):
    (target := tmp_path / "kept").touch()
    target.chmod(0o640)
    with replacing(target) as aside:
        aside.write_text("new")
        assert not aside.stat().st_mode & 0o077
    (link := tmp_path / "link.tsv").symlink_to(target)
    write_table(link, [pd.DataFrame({"a": [1], "b": [2]})])
    assert link.is_symlink() and target.read_text() == "a\tb\n1\t2\n"
    assert target.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("rows", [1, 60, 5000])
def test_a_full_disk_is_one_message(tmp_path, python, rows):
    (tmp_path / "p.xlsx").write_text("old")
    script = f"""
import openpyxl, pandas, pathlib, resource
from pipelines.command_line.app import run_command
from taxostack_core.store.output import write_table
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
frame = pandas.DataFrame({{"id": ["x"] * {rows}}})
run_command(lambda: write_table(pathlib.Path("p.xlsx"), [frame]))
"""
    done = python("-B", "-c", script, cwd=tmp_path)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert os.listdir(tmp_path) == ["p.xlsx"] and (tmp_path / "p.xlsx").read_text() == "old"
