import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import taxostack
from taxostack import demo
from tests.support import QUICK, write_photo


def test_the_demo_runs_all_three_levels(tmp_path, cli, monkeypatch):
    monkeypatch.setattr(demo, "ITEMS", 600)
    monkeypatch.setitem(demo.SETTINGS, "training", {"max_epochs": 2})
    monkeypatch.setitem(demo.SETTINGS, "stack", demo.SETTINGS["stack"] | QUICK["stack"])
    code, out, _ = cli("demo", "--out", tmp_path)
    assert code == 0 and "level3" in out and "Expected accuracy" in out
    layers = json.loads(cli("evaluate", tmp_path, tmp_path / "data/test.csv", "--json")[1])[
        "layers"
    ]
    assert layers["level3"] > layers["average"] + 0.02
    assert "Training curve" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_predict_writes_what_python_returns(model, fitted_run, drawn, tmp_path, cli, suffix):
    code, out, _ = cli(
        "predict", fitted_run, drawn[1], "--out", path := tmp_path / f"new/p.{suffix}", "--top-k", 2
    )
    assert (code, out) == (0, "")
    written = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(
        suffix, lambda p: pd.read_json(p, lines=True)
    )(path)
    pd.testing.assert_frame_equal(
        written.astype({"id": str}), model.predict(drawn[1], top_k=2), atol=2e-3
    )


def test_mistakes_are_one_message_and_exit_code_2(fitted_run, drawn, tmp_path, cli):
    write_photo(tmp_path / "one/class/a.png")
    original, new = drawn[1].read_bytes(), tmp_path / "new"
    mistakes = {
        "does not exist": ["fit", tmp_path / "absent", "--out", new],
        "is not a run": ["fit", drawn[0], "--out", tmp_path / "one"],
        "only one class": ["fit", tmp_path / "one", "--out", new],
        "no backbone 'resnet5o'": ["fit", drawn[0], "--out", new, "--backbone", "resnet5o"],
        "not a time": ["fit", drawn[0], "--out", new, "--time-limit", "soon"],
        "no column 'sku'": ["fit", drawn[0], "--out", new, "--id-column", "sku"],
        "whole numbers": ["fit", tmp_path / "one", "--out", new, "--preset", "cdiscount"],
        "no finished model": ["predict", tmp_path, drawn[1], "--out", tmp_path / "p.csv"],
        "must end in": ["predict", fitted_run, drawn[1], "--out", tmp_path / "p.doc"],
        f"{drawn[1]} is an input": ["predict", fitted_run, drawn[1], "--out", drawn[1]],
        f"{drawn[0]} exists": ["predict", fitted_run, drawn[1], "--out", drawn[0]],
        "between 0 and 1": ["evaluate", fitted_run, drawn[1], "--precision", 95],
        "No label in": ["evaluate", fitted_run, tmp_path / "one"],
        "not 'embedding'": ["embed", "evaluate", fitted_run, drawn[1]],
    }
    for cause, arguments in mistakes.items():
        code, out, err = cli(*arguments)
        assert (code, out, err.count("Error:")) == (2, "", 1) and cause in err
    assert drawn[1].read_bytes() == original


def test_a_file_that_shadows_a_package_is_named(tmp_path, python):
    (tmp_path / "features.py").touch()
    for arguments in (["-c", "import taxostack"], ["-m", "pipelines.level2", "run"]):
        assert f"{tmp_path / 'features.py'} hides" in python(*arguments, cwd=tmp_path).stderr


def test_a_killed_fit_resumes_to_the_same_predictions(small, tmp_path):
    (settings := tmp_path / "c.toml").write_text("""
        device = "cpu"
        networks = [{name = "test_resnet", size = 32, pretrained = false}]
        folds = {count = 3}
        training = {max_epochs = 4}
        stack = {level2 = ["lightgbm"], level3 = ["lightgbm"]}
    """)
    run, environment = tmp_path / "run", os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [
        sys.executable,
        "-m",
        "taxostack",
        "fit",
        small[0],
        "--out",
        run,
        "--config",
        settings,
    ]
    for stop, stage in ((signal.SIGKILL, "network_fold-*.partial"), (signal.SIGINT, "cases-*")):
        with subprocess.Popen(
            command,
            env=environment,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while process.poll() is None and not any(run.glob(f"units/{stage}")):
                time.sleep(0.01)
            with pytest.raises(taxostack.UserError, match="in use"):
                taxostack.fit(small[0], run, config=settings)
            process.send_signal(stop)
            assert "Traceback" not in process.stderr.read()
        assert process.returncode != 0
    resumed, whole = (
        taxostack.fit(small[0], out, config=settings) for out in (run, tmp_path / "whole")
    )
    pd.testing.assert_frame_equal(
        resumed.predict(small[1], top_k=5), whole.predict(small[1], top_k=5), check_exact=True
    )
