"""Every network here has random weights, and every file is made by the tests."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import taxostack
from stacking.learners import LEARNERS
from taxostack.synthetic import draw_catalogue
from tests.support import QUICK, manifest, write_encoder

os.environ["HF_HUB_OFFLINE"] = "1"
settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """Builds a named folder, unless one of the parallel workers already has."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def built(name, build):
        with FileLock(shared / f"{name}.lock"):
            if not (done := shared / f"{name}.done").exists():
                build(shared / name)
                done.touch()
        return shared / name

    return built


@pytest.fixture(scope="session")
def drawn(once):
    """The paths of train.csv and test.csv."""
    folder = once("drawn", lambda folder: draw_catalogue(folder, 640))
    return folder / "train.csv", folder / "test.csv"


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return draw_catalogue(tmp_path_factory.mktemp("small"), 120, seed=1)


@pytest.fixture(scope="session")
def fitted_run(drawn, once):
    """Every kind of member, every learner and both routes. Tests that change it take `run`."""
    everything = QUICK | {
        "trunks": [*QUICK["trunks"], {"name": "test_convnext", "size": 48, "pretrained": False}],
        "networks": [
            {"name": "test_resnet", "size": 32, "pretrained": False},
            {
                "name": "test_efficientnet",
                "size": 32,
                "pretrained": False,
                "from_head": False,
                "mode": "once",
            },
        ],
        "embedding": True,
        "evidence": {"id_prior": True, "id_window": 16},
        "stack": {"routes": "both"},
    }
    return once("fitted", lambda out: taxostack.fit(drawn[0], out, config=everything))


@pytest.fixture(scope="session")
def titled(once):
    """As `drawn`, with titles and prices."""
    folder = once("titled", lambda folder: draw_catalogue(folder, 800, titled=True))
    return folder / "train.csv", folder / "test.csv"


@pytest.fixture(scope="session")
def titled_run(titled, once):
    encoder = once("encoder", lambda folder: write_encoder(folder, manifest(titled[0]).title))
    settings = QUICK | {"text_encoder": encoder, "pretrained": False}
    return once("titled-run", lambda out: taxostack.fit(titled[0], out, config=settings))


@pytest.fixture
def run(fitted_run, tmp_path):
    return Path(shutil.copytree(fitted_run, tmp_path / "run"))


@pytest.fixture(scope="session")
def model(fitted_run):
    return taxostack.load(fitted_run)


@pytest.fixture
def few_rounds(monkeypatch):
    """For tests of what surrounds the trees, which would otherwise spend most time on them."""
    monkeypatch.setitem(LEARNERS["lightgbm"].settings, "num_iterations", 12)


@pytest.fixture
def no_charts(monkeypatch):
    monkeypatch.setattr("pipelines.report.charts._svg", lambda _: b"")


@pytest.fixture
def pseudo_labels_gain(monkeypatch):
    """So that a retrained model is kept."""
    monkeypatch.setattr("pipelines.fitting.self_training.rehearsed_gain", lambda *_: 0.01)


@pytest.fixture
def python():
    """Runs a fresh interpreter."""

    def call(*arguments, **options):
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, env=environment, **options)

    return call


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and returns its exit code, stdout and stderr."""
    from taxostack.cli import main

    def call(*arguments, entry=main):
        monkeypatch.setattr(sys, "argv", ["taxostack", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            entry()
        return (stop.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium)
        yield launched
        launched.close()
