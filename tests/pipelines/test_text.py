"""Titles and prices beside the photos, through every command."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import taxostack
from pipelines import level2, level3
from pipelines.command_line.app import run_command
from taxostack import UserError
from taxostack.synthetic import draw_catalogue
from taxostack_core.photos.sources import LocalFile
from tests.support import QUICK, manifest

pytestmark = pytest.mark.usefixtures("no_charts")

PARTS = {
    "photos and text": ["image", "title", "price"],
    "text": ["title", "price"],
    "photos": ["image"],
    "numbers": ["price"],
}
NO_ENCODER = QUICK | {"pretrained": False}


@pytest.fixture
def copied(titled_run, tmp_path):
    return Path(shutil.copytree(titled_run, tmp_path / "run"))


def ads(count, seed=0):
    """Text alone, in three scripts."""
    words = {"Mugs": ["mug", "кружка", "马克杯"], "Lamps": ["lamp", "лампа", "台灯"]}
    random = np.random.default_rng(seed)
    labels = random.choice(list(words), count)
    titles = [f"{random.integers(10**6)} {random.choice(words[label])}" for label in labels]
    return pd.DataFrame({"Title": titles, "label": labels})


def test_one_model_answers_items_with_any_of_their_parts(titled, titled_run):
    model, table, scored = taxostack.load(titled_run), manifest(titled[1]), {}
    for name, columns in PARTS.items():
        scored[name] = result = model.evaluate(table[["id", "label", *columns]])
        assert result["answered_by"] == {name: table.id.nunique()}
        assert result["mean_confidence"] == pytest.approx(result["accuracy"], abs=0.1)
    both, text, photos, numbers = (result["accuracy"] for result in scored.values())
    assert both > max(text, photos) and min(text, photos) > numbers


def test_an_answer_does_not_depend_on_the_other_items(titled, titled_run):
    model, table = taxostack.load(titled_run), manifest(titled[1]).drop_duplicates("id")[:10]
    table.iloc[0::2, table.columns.get_loc("title")] = ""
    table.iloc[0::3, table.columns.get_loc("image")] = ""
    table.iloc[0, table.columns.get_loc("price")] = ""
    table.iloc[1, table.columns.get_loc("image")] = "gone.jpg"
    rows = model.predict(table)
    assert rows.status.tolist() == ["unreadable"] + 9 * ["ok"]
    alone = pd.concat([model.predict(table[place : place + 1]) for place in range(1, 10)])
    pd.testing.assert_frame_equal(alone, rows[1:], atol=2e-3)


def test_training_items_may_lack_parts(titled, tmp_path):
    table = manifest(titled[0])
    turn = table.id.astype(int) % 3
    table.loc[turn == 0, "image"], table.loc[turn == 1, ["title", "price"]] = "", ""
    model = taxostack.fit(table, tmp_path, config=NO_ENCODER)
    assert model.card.summary.items == table.id.nunique()
    assert model.evaluate(titled[1])["accuracy"] > 0.6


def test_a_catalogue_without_photos_in_any_script(tmp_path, capsys):
    model = taxostack.fit(ads(120).assign(tags="x"), tmp_path, config=NO_ENCODER)
    said = capsys.readouterr().err
    assert "Text from: Title" in said and "Columns left out: tags" in said
    assert model.evaluate(ads(60, seed=1))["accuracy"] == 1
    with pytest.raises(UserError, match="takes only photos"):
        taxostack.export(tmp_path, tmp_path / "exported")
    with pytest.raises(UserError, match="photos"):
        taxostack.distil(tmp_path)


def test_other_columns_are_read_only_when_named(tmp_path, cli):
    table = ads(90).assign(tags=lambda t: t.label.str.lower(), grams=np.arange(90))
    table.to_csv(data := tmp_path / "ads.csv", index=False)
    fit = "fit", data, "--out", tmp_path / "run", "--text-encoder", "none", "--time-limit", 1
    assert "restates" not in cli(*fit)[1]
    out = cli(*fit, "--text-column", "tags", "--number-column", "grams")[1]
    assert "'tags' nearly restates the label" in out
    assert taxostack.load(tmp_path / "run").card.details.names == ("tags", "grams")
    assert cli(*fit, "--text-column", "colour")[0] == cli(*fit, "--photos-only")[0] == 2


def test_photos_only_ignores_the_text(tmp_path):
    train, test = draw_catalogue(tmp_path, 100, titled=True)
    model = taxostack.fit(train, tmp_path / "run", config=QUICK, photos_only=True)
    table = manifest(test)
    assert not model.card.details.names
    pd.testing.assert_frame_equal(model.predict(table), model.predict(table[["id", "image"]]))


def test_titles_and_prices_of_noise_promise_nothing(tmp_path):
    random = np.random.default_rng(0)
    words = ["".join(random.choice(list("abcdefgh"), 4)) for _ in range(150)]
    table = pd.DataFrame(
        {
            "title": [" ".join(random.choice(words, 2)) for _ in range(900)],
            "price": random.integers(1, 9, 900),
            "label": [f"{code // 2} > {code}" for code in random.integers(4, size=900)],
        }
    )
    summary = taxostack.fit(table, tmp_path, config=NO_ENCODER).card.summary
    assert "level3" in summary.layers
    assert max(max(views) for views in summary.layers.values()) < 0.31


def test_add_teaches_a_class_and_a_correction_by_text(titled, copied):
    known = manifest(titled[1]).drop_duplicates("id")[:1][["title", "price"]]
    stars = pd.DataFrame({"title": [f"Gold {word} star" for word in ("tin", "foil", "wood")]})
    more = pd.concat([stars.assign(label="Star > Gold star"), known.assign(label="Star > Odd")])
    assert taxostack.add(copied, more.fillna("")) == {"items": 4, "classes": 2}

    def answers():
        model = taxostack.load(copied)
        new = model.predict(pd.DataFrame({"title": ["Gold wire star"]}))
        return new.label.item(), model.predict(known).label.item()

    assert answers() == ("Star > Gold star", "Star > Odd")
    taxostack.fit(titled[0], copied, config=NO_ENCODER)
    assert answers() == ("Star > Gold star", "Star > Odd")


@pytest.mark.parametrize("level", [1, 3])
def test_pseudo_labels_raise_no_confidence(pseudo_labels_gain, titled, copied, level):
    table = manifest(titled[1]).drop(columns="label")
    table.loc[table.id.astype(int) % 2 == 0, "image"] = ""
    before = taxostack.load(copied).predict(table)
    model = taxostack.pseudo_label(copied, table, level=level, rounds=1)
    assert model.card.self_trained and model.card.fallbacks["text"].self_trained
    assert (model.predict(table).confidence <= before.confidence + 1e-3).all()


def test_the_stage_commands_give_the_same_model(titled, copied, cli):
    before = taxostack.load(copied).predict(titled[1])
    shutil.rmtree(copied / "model")
    for stage in (level2, level3):
        assert cli(copied, entry=partial(run_command, stage.main))[0] == 0
    pd.testing.assert_frame_equal(taxostack.load(copied).predict(titled[1]), before)


def test_export_and_the_student_say_what_they_leave_out(titled, copied, tmp_path, capsys):
    with pytest.raises(UserError, match="Cannot export 'n-grams': an export takes only photos"):
        taxostack.export(copied, tmp_path / "exported", "n-grams")
    assert taxostack.export(copied, tmp_path / "exported").exists()
    assert "does without text" in capsys.readouterr().err
    model = taxostack.distil(copied, backbone="test_resnet", size=32)
    assert "only photos" in capsys.readouterr().err
    table = manifest(titled[1]).drop_duplicates("id")[:6]
    table.iloc[:2, table.columns.get_loc("image")] = ""
    assert model.evaluate(table, student=True)["answered_by"] == {"text": 2, "student": 4}


def test_prediction_needs_neither_torch_nor_a_pickle(titled, titled_run, python):
    script = (
        "import json, sys, taxostack; taxostack.load(sys.argv[1]).evaluate(sys.argv[2]);"
        "print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(python("-c", script, titled_run, titled[1], check=True).stdout)
    assert "tokenizers" in modules and not {"torch", "transformers"} & set(modules)
    kinds = {path.suffix for path in (titled_run / "model").glob("[!.]*")}
    assert kinds - {".zst"} == {".json", ".onnx", ".safetensors", ".trees"}


def test_a_named_encoder_that_is_missing_stops_the_fit(tmp_path):
    with pytest.raises(UserError, match="Cannot get the text encoder 'no/encoder'"):
        taxostack.fit(ads(40), tmp_path, config=QUICK, text_encoder="no/encoder")


def test_the_report_shows_titles_as_text(tmp_path):
    table = ads(80)
    table.loc[0, ["Title", "label"]] = "mug &lt;script&gt;alert(1)&lt;/script&gt; mug", "Lamps"
    taxostack.fit(table, tmp_path, config=NO_ENCODER)
    page = (tmp_path / "report.html").read_text()
    assert "mug &lt;script&gt;alert" in page and "<script>alert" not in page


def test_sure_text_answers_without_a_photo_being_read(titled, tmp_path, monkeypatch):
    tables = [manifest(path) for path in titled]
    for table in tables:
        is_telling = table.id.astype(int) % 2 == 0
        table["title"] = table.title + (" " + table.label.str.partition("> ")[2]).where(
            is_telling, ""
        )
    settings = QUICK | {
        "text_encoder": False,
        "stack": {"level2": []},
        "folds": {"count": 3, "lookalikes": False},
    }
    model, test = taxostack.fit(tables[0], tmp_path, config=settings), tables[1]
    whole, judged = model.predict(test, cascade=False), model.evaluate(test, precision=0.9)
    read, original = set(), LocalFile.read
    monkeypatch.setattr(LocalFile, "read", lambda file, *at: read.add(file) or original(file, *at))
    rows = model.predict(test, precision=0.9)
    assert 0 < len(read) < 0.9 * test.image.nunique()
    assert (rows.label == whole.label).mean() > 0.97
    assert (rows.status == "ok").mean() == judged["coverage"]
    telling = test[test.id == rows.id[rows.id.astype(int) % 2 == 0].iloc[0]]
    taxostack.add(tmp_path, telling.assign(label="Star > Gold star", title="plain"))
    assert taxostack.load(tmp_path).predict(telling).label.item() == "Star > Gold star"
