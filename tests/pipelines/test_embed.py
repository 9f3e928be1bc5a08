import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from pytorch_metric_learning.evaluation.accuracy_calculator import AccuracyCalculator

import taxostack
from pipelines.embed.card import EmbedCard
from pipelines.embed.examples import gather_examples
from pipelines.embed.metrics import retrieval_metrics
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.photos.decode import decode
from taxostack_core.readers import read_catalog
from taxostack_core.store.model_folder import ModelFolder
from taxostack_core.store.run_store import Run
from tests.support import manifest, units, write_encoder

SETTINGS = {"backbone": "test_convnext", "image_size": 32, "pretrained": False, "max_epochs": 3}


@pytest.fixture(scope="module")
def embed_run(small, tmp_path_factory):
    out = tmp_path_factory.mktemp("embed")
    taxostack.embed.fit(list(small), out, **SETTINGS)
    return out


def test_metrics_agree_with_pytorch_metric_learning():
    random = np.random.default_rng(0)
    labels = np.append(random.integers(9, size=80), 9)
    vectors = unit_length(random.normal(size=(10, 8))[labels] + random.normal(size=(81, 8))).astype(
        np.float32
    )
    calculator = AccuracyCalculator(
        ("precision_at_1", "mean_average_precision_at_r"), device=torch.device("cpu")
    )
    theirs, ours = calculator.get_accuracy(vectors, labels), retrieval_metrics(vectors, labels)
    assert ours["recall_at_1"] == pytest.approx(theirs["precision_at_1"])
    assert ours["map_at_r"] == pytest.approx(theirs["mean_average_precision_at_r"])


def test_mp_at_5_looks_only_as_far_as_there_are_relevant_items():
    angles, labels = np.radians([0, 0, 25, 40, 90]), np.array([0, 0, 1, 0, 1])
    vectors = np.column_stack([np.cos(angles), np.sin(angles)])
    # Class 0's queries find 1 of 2 within two ranks; class 1's find 0 of 1 within one.
    assert retrieval_metrics(vectors, labels)["mp_at_5"] == pytest.approx(1.5 / 5)


def test_data_sets_keep_their_classes_apart_and_are_drawn_equally(small, tmp_path):
    examples, _ = gather_examples(Run(tmp_path), [read_catalog(path) for path in small], 16, 1)
    first = examples.data_set == 0
    assert not set(examples.labels[first]) & set(examples.labels[~first])
    assert first.mean() > 0.6
    assert examples.chances()[first].sum() == pytest.approx(0.5)


def test_evaluate_gives_every_way_to_64_dimensions(embed_run, small, cli):
    scores = json.loads(cli("embed", "evaluate", embed_run, small[0], "--json")[1])["mp_at_5"]
    assert set(scores) == {
        "teacher",
        "pooled",
        "direct",
        "pca",
        "relational",
        "distilled",
        "backbone",
        "backbone_pca",
    }
    assert scores["teacher"] > scores["backbone"]
    assert scores["distilled"] == pytest.approx(scores["teacher"], abs=0.05)


def test_a_finished_fit_is_not_repeated_nor_replaced_by_a_classifier(embed_run, small):
    before = units(embed_run)
    taxostack.embed.fit(list(small), embed_run, **SETTINGS)
    assert units(embed_run) == before
    with pytest.raises(taxostack.UserError, match="kind 'embedding'"):
        taxostack.fit(small[0], embed_run)


def test_encode_search_and_export_agree(embed_run, small, tmp_path, cli):
    table = manifest(small[1]).drop_duplicates("id").drop_duplicates("image")
    pd.concat([table, pd.DataFrame({"id": ["lost"], "image": ["gone.jpg"]})]).to_csv(
        data := tmp_path / "d.csv", index=False
    )
    stored = tmp_path / "v.parquet"
    assert cli("embed", "encode", embed_run, data, "--out", stored)[0] == 0
    encoded = pd.read_parquet(stored)
    assert encoded.id.tolist() == [*table.id, "lost"] and encoded.vector.iloc[-1] is None
    vectors = np.stack(encoded.vector[:-1])
    assert vectors.shape == (len(table), 64)
    for options in ([], ["--faiss"]):
        assert (
            cli(
                "embed",
                "search",
                embed_run,
                stored,
                data,
                "--out",
                tmp_path / "n.csv",
                "--top-k",
                3,
                *options,
            )[0]
            == 0
        )
        found = pd.read_csv(tmp_path / "n.csv", dtype={"id": str})
        others = np.argsort(-vectors @ vectors.T)[:, 1:4]
        assert found.id.tolist() == table.id.to_numpy()[others].ravel().tolist()
        assert found["rank"].tolist() == [1, 2, 3] * len(table)
    session = onnxruntime.InferenceSession(taxostack.export(embed_run, tmp_path / "out"))
    pixels = np.stack([decode((tmp_path / path).read_bytes(), 32) for path in table.image])
    np.testing.assert_allclose(session.run(None, {"pixels": pixels})[0], vectors, atol=1e-4)


def test_a_frames_index_and_ids_are_kept(embed_run, small):
    table = manifest(small[1]).drop_duplicates("image")[:4].assign(id=[5, 5, 3, 8])
    table.index = ["w", "x", "y", "z"]
    encoder = taxostack.embed.load(embed_run)
    encoded = encoder.encode(table)
    pd.testing.assert_series_equal(encoded.id, table.id[["w", "y", "z"]])
    found = encoder.search(encoded, table[:3], top_k=1)
    assert found.id.tolist() == found.query_id.tolist() == [5, 3]


def test_only_the_same_catalogue_leaves_an_item_out_of_its_results(embed_run, small):
    photos = manifest(small[1]).drop_duplicates("image")[["image"]]
    encoder, ids = taxostack.embed.load(embed_run), ["1", "2", "3"]
    first, second = photos[:3].assign(id=ids), photos[3:6].assign(id=ids)
    found = encoder.search(first, first[::-1])
    assert len(found) == 6 and (found.id != found.query_id).all()
    assert len(encoder.search(first, second)) == 9
    assert encoder.search(first[:1], first[:1]).empty


def test_unlabelled_photos_shape_the_vectors_but_their_labels_do_not(small, tmp_path):
    settings, others = SETTINGS | {"max_epochs": 1}, manifest(small[0])
    given = taxostack.embed.fit(small[1], tmp_path, unlabelled=others, **settings)
    card = ModelFolder.find(tmp_path).load(EmbedCard)
    assert card.photos > others.image.nunique() and card.classes <= 12
    blind = others.drop(columns="label")
    again = taxostack.embed.fit(small[1], tmp_path, unlabelled=blind, **settings)
    assert again.space.identity == given.space.identity


def test_text_joins_without_labels_and_either_half_can_ask(titled, tmp_path):
    table = manifest(titled[1]).drop_duplicates("id").drop_duplicates("image").dropna()[:80]
    write_encoder(tmp_path / "bert", table.title)
    settings = SETTINGS | {"text_encoder": tmp_path / "bert"}
    encoder = taxostack.embed.fit(table.drop(columns="label"), tmp_path / "run", **settings)
    index = encoder.encode(table)
    both = np.stack(index.vector)
    for half in (table[["id", "image"]], table[["id", "title"]]):
        cosines = np.stack(encoder.encode(half).vector) @ both.T
        assert cosines.diagonal().max() < 0.99 and cosines.diagonal().mean() > cosines.mean() + 0.3
    found = encoder.search(index, table[["id", "image"]])
    assert (found.id == found.query_id).sum() > 0.9 * len(table)
    assert {"teacher", "pooled", "distilled", "backbone"} <= set(encoder.evaluate(table)["mp_at_5"])


def test_the_published_recipe_ships_the_relational_student(small, tmp_path):
    settings = SETTINGS | {"recipe": "published", "backbone": "test_vit", "max_epochs": 1}
    with pytest.raises(taxostack.UserError, match="needs labelled photos"):
        taxostack.embed.fit(manifest(small[1])[["image"]], tmp_path, **settings)
    taxostack.embed.fit(small[1], tmp_path, time_limit="10m", **settings)
    card = ModelFolder.find(tmp_path).load(EmbedCard)
    assert card.map_part["distilled"] == card.map_part["relational"] and card.epochs > 0


def test_a_classifiers_run_encodes_and_searches(titled_run, titled, tmp_path, cli):
    table = manifest(titled[1]).drop_duplicates("id").dropna()[:100]
    table.to_csv(data := tmp_path / "items.csv", index=False)
    assert (
        cli("embed", "encode", titled_run, data, "--out", stored := tmp_path / "v.parquet")[0] == 0
    )
    assert cli("embed", "search", titled_run, stored, data, "--out", tmp_path / "n.csv")[0] == 0
    found, label = pd.read_csv(tmp_path / "n.csv", dtype=str), table.set_index("id").label
    assert len(found) == 5 * len(table) and (found.id != found.query_id).all()
    assert (found.id.map(label) == found.query_id.map(label)).mean() > 0.25
    assert len(taxostack.embed.load(titled_run).search(stored, table[["image"]][:2])) == 10


def test_search_refuses_another_encoders_vectors(embed_run, small, tmp_path, cli):
    photos = manifest(small[1]).image.tolist()
    other = taxostack.embed.fit(photos, tmp_path / "other", dimensions=256, **SETTINGS)
    stored, out = tmp_path / "v.parquet", tmp_path / "found.csv"
    for _ in range(2):
        assert cli("embed", "encode", tmp_path / "other", small[1], "--out", stored)[0] == 0
    code, _, err = cli("embed", "search", embed_run, stored, small[1], "--out", out)
    assert code == 2 and "another encoder" in err
    ours, theirs = taxostack.embed.load(embed_run).encode(small[1]), other.encode(small[1])
    with pytest.raises(taxostack.UserError, match="another encoder"):
        other.search(pd.concat([theirs, ours]), theirs)
    with pytest.raises(taxostack.UserError, match="256 dimensions"):
        other.search(theirs.assign(vector=[[1.0]] * len(theirs)), theirs)

    pd.read_parquet(stored)[["id", "vector"]].to_parquet(stored)
    for _ in range(2):
        code, _, err = cli("embed", "search", tmp_path / "other", stored, stored, "--out", out)
        assert (code, err.count("cannot be checked")) == (0, 1)
