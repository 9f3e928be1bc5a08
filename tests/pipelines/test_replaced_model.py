from pathlib import Path

import pandas as pd
import psutil
import pytest

import taxostack
from pipelines.model import shards
from pipelines.model.loaded import Request
from taxostack_core.readers import read_catalog
from taxostack_core.store.model_folder import ModelFolder, StoredCard
from tests.support import manifest


class Card(StoredCard):
    kind: str = "test"
    part: str


def publish(folder, content):
    folder.publish(Card(part=folder.put(content, "bin")), folder)


@pytest.fixture
def folder(tmp_path):
    publish(ModelFolder(tmp_path), b"old")
    return ModelFolder(tmp_path)


def test_a_loaded_model_answers_as_before_an_add(run, model, drawn, monkeypatch, capsys):
    table, here, on_cluster = manifest(drawn[1])[:20], taxostack.load(run), taxostack.load(run)
    expected = model.predict(table, cascade=False)
    taxostack.add(run, table.assign(label="New"))
    assert not taxostack.load(run).predict(table, cascade=False).equals(expected)
    pd.testing.assert_frame_equal(here.predict(table, cascade=False), expected)
    monkeypatch.setattr(shards, "run_units", lambda work, jobs, *_, **__: map(work, jobs))
    monkeypatch.setattr(shards, "cluster_gpus", lambda *_: [])
    for predictor, runs_here in ((taxostack.load(run), False), (on_cluster, True)):
        rows = pd.concat(predictor.stream(read_catalog(table), Request(cascade=False), {}, "mock"))
        assert ("run here" in capsys.readouterr().err) == runs_here
    pd.testing.assert_frame_equal(rows, expected.reset_index(drop=True))


def test_a_model_published_during_a_load_is_the_one_loaded(folder, monkeypatch):
    load = ModelFolder.load

    def overtaken(self, card_type):
        card = load(self, card_type)
        monkeypatch.undo()
        publish(folder, b"new")
        return card

    monkeypatch.setattr(ModelFolder, "load", overtaken)
    held, card = folder.hold(Card)
    assert held.read(card.part) == b"new"


def test_loads_share_descriptors_and_give_them_back(folder):
    def opened():
        return [file for file in psutil.Process().open_files() if str(folder.path) in file.path]

    loads = [folder.hold(Card) for _ in range(5)]
    assert len(opened()) == 1
    del loads
    assert not opened()


def test_a_part_that_cannot_be_deleted_goes_with_a_later_publish(folder, monkeypatch):
    unlink = Path.unlink

    def as_on_windows(path, **options):
        if path.suffix == ".bin" and path.exists():
            raise PermissionError
        unlink(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", as_on_windows)
        publish(folder, b"new")
    assert folder.read(folder.load(Card).part) == b"new"
    publish(folder, b"newer")
    assert len(list(folder.path.glob("*.bin"))) == 1
