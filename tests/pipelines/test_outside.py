import numpy as np
import pandas as pd
import pytest

import taxostack
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK
from taxostack_core.photos.sources import InMemory, Photos
from taxostack_core.readers.scores import read_outside_scores
from tests.support import QUICK, manifest

pytestmark = pytest.mark.usefixtures("few_rounds", "no_charts")

SETTINGS = {"stack": QUICK["stack"]}


def scores_for(table, per_photo):
    """A model that prefers the truth for four items in five."""
    classes = sorted(set(table.label))
    table = table.assign(photo=table.groupby("id").cumcount(), fold=table.id.astype(int) % 3)
    table = table if per_photo else table.drop_duplicates("id").drop(columns="photo")
    truth = np.where(table.id.astype(int) % 5, 0.7, 0.2)
    other = table.label.map(dict(zip(classes, np.roll(classes, 1), strict=True)))
    rows = pd.concat([table.assign(score=truth), table.assign(score=0.9 - truth, label=other)])
    return rows.drop(columns="image").assign(id=lambda t: t.id.astype(int)).reset_index(drop=True)


@pytest.mark.parametrize(("per_photo", "trunks"), [(True, None), (False, QUICK["trunks"])])
def test_outside_scores_are_a_member(drawn, tmp_path, per_photo, trunks):
    train, test = map(manifest, drawn)
    train.loc[0, "image"] = "unreadable.jpg"
    for name, table in (("text", train), ("new", test)):
        scores_for(table, per_photo).to_parquet(tmp_path / f"{name}.parquet")
    model = taxostack.fit(
        train, tmp_path / "run", config=SETTINGS, scores=[tmp_path / "text.parquet"], trunks=trunks
    )
    result = model.evaluate(test, scores=[tmp_path / "new.parquet"])
    assert result["layers"]["outside text"] == pytest.approx(
        (test.id.unique().astype(int) % 5 > 0).mean()
    )
    assert result["accuracy"] > result["layers"]["outside text"]
    with pytest.raises(taxostack.UserError, match="--scores"):
        model.predict(test)


def test_a_fit_on_scores_alone_decodes_no_photo(small, tmp_path, monkeypatch):
    train = manifest(small[0])
    scores_for(train, per_photo=True).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr("taxostack_core.photos.reading.decode", None)
    monkeypatch.setattr("pipelines.fitting.first_level.announce", None)
    scores, stack = tmp_path / "a.parquet", {"level2": []}
    model = taxostack.fit(train, tmp_path / "run", scores=scores, stack=stack)
    assert len(set(model.index.hash_table.hashes)) == train.image.nunique()


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("id", 7, "row 1: the id '7' is not an item"),
        ("label", "Cube", "row 1: the label 'Cube' is not a class"),
        ("score", -2.5, "row 1: the score '-2.5' is not a probability"),
        ("score", 0.99, "add up to more than 1"),
        ("photo", 9, "row 1: the photo '9'"),
        ("fold", 8, "is in two folds"),
        ("fold", None, "lacks the column 'fold'"),
        ("id", None, "lacks scores"),
        ("other", None, "is in different folds"),
    ],
)
def test_a_mismatch_is_a_clear_error(small, tmp_path, column, value, message):
    train = manifest(small[0])
    scores = scores_for(train, per_photo=True)
    scores.assign(fold=(scores.fold + (column == "other")) % 3).to_parquet(tmp_path / "a.parquet")
    if value is not None:
        scores.loc[0, column] = value
    elif column != "other":
        scores = (
            scores.drop(columns="fold") if column == "fold" else scores[scores.id != scores.id[0]]
        )
    scores.to_parquet(tmp_path / "b.parquet")
    with pytest.raises(taxostack.UserError, match=message):
        taxostack.fit(
            train, tmp_path / "run", scores=[tmp_path / "a.parquet", tmp_path / "b.parquet"]
        )


@pytest.mark.parametrize("per_photo", [True, False])
def test_a_shuffled_file_is_read_in_parts(tmp_path, monkeypatch, per_photo):
    monkeypatch.setattr("taxostack_core.readers.scores.ROWS_AT_ONCE", 7)
    sizes, classes = np.array([2, 0, 1, 3, 0]), list("abcdefgh")
    catalog = Catalog.build("items", list("01234"), sizes, Photos.of([InMemory(b"")] * 6))
    owner = ragged.owners(catalog.offsets)
    ids = owner if per_photo else np.arange(5)
    dense = np.random.default_rng(0).dirichlet(np.ones(8), len(ids)).astype(np.float32)
    table = pd.DataFrame({"id": ids.repeat(8), "label": classes * len(ids), "score": dense.ravel()})
    if per_photo:
        table["photo"] = ragged.positions(catalog.offsets).repeat(8)
    table = table.assign(fold=table.id % 2).sample(frac=1, random_state=0, ignore_index=True)

    def read():
        table.to_parquet(tmp_path / "a.parquet")
        return read_outside_scores(tmp_path / "a.parquet", catalog, Taxonomy.of(classes), True)

    expected = TopK.from_dense(dense if per_photo else dense[owner])
    np.testing.assert_equal(vars(read().scores), vars(expected))
    assert read().folds[[0, 2, 3]].tolist() == [0, 0, 1]
    table.loc[len(table) - 1, "fold"] = 5
    with pytest.raises(taxostack.UserError, match=f"row {len(table)}: .* is in two folds"):
        read()


def test_an_item_without_a_photo_needs_no_scores(small, tmp_path):
    train = manifest(small[0])
    scores_for(train, per_photo=True).to_parquet(tmp_path / "text.parquet")
    bare = pd.DataFrame({"id": ["999999"], "image": [""], "label": [train.label[0]]})
    model = taxostack.fit(
        pd.concat([bare, train]),
        tmp_path / "run",
        config=SETTINGS,
        scores=[tmp_path / "text.parquet"],
    )
    assert model.card.summary.items == train.id.nunique()
