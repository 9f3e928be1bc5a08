import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from pytorch_metric_learning.utils.accuracy_calculator import AccuracyCalculator

import taxostack
from pipelines.embed.metrics import retrieval_metrics
from pipelines.embed.training import gather_examples
from taxostack_core.numeric.vectors import unit_length
from taxostack_core.photos.decode import decode
from taxostack_core.readers import read_catalog
from taxostack_core.store.run_store import Run
from tests.support import manifest, units

SETTINGS = {
    "backbone": "vit_tiny_patch16_224",
    "image_size": 32,
    "pretrained": False,
    "max_epochs": 3,
}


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
    examples = gather_examples(Run(tmp_path), [read_catalog(path) for path in small], 16, 1)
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
        assert (
            found.id.tolist()
            == table.id.to_numpy()[np.argsort(-vectors @ vectors.T)[:, :3]].ravel().tolist()
        )
    session = onnxruntime.InferenceSession(taxostack.export(embed_run, tmp_path / "out"))
    pixels = np.stack([decode((tmp_path / path).read_bytes(), 32) for path in table.image])
    np.testing.assert_allclose(session.run(None, {"pixels": pixels})[0], vectors, atol=1e-4)


def test_a_frames_index_and_ids_are_kept(embed_run, small):
    table = manifest(small[1]).drop_duplicates("image")[:4].assign(id=[5, 5, 3, 8])
    table.index = ["w", "x", "y", "z"]
    encoder = taxostack.embed.load(embed_run)
    encoded = encoder.encode(table)
    pd.testing.assert_series_equal(encoded.id, table.id[["w", "y", "z"]])
    found = encoder.search(encoded, table, top_k=1)
    assert found.id.tolist() == found.query_id.tolist() == [5, 3, 8]


def test_search_refuses_another_encoders_vectors(embed_run, small, tmp_path, cli):
    settings = SETTINGS | {"max_epochs": 1}
    other = taxostack.embed.fit(small[1], tmp_path / "other", **settings)
    stored, out = tmp_path / "v.parquet", tmp_path / "found.csv"
    for _ in range(2):
        assert cli("embed", "encode", tmp_path / "other", small[1], "--out", stored)[0] == 0
    code, _, err = cli("embed", "search", embed_run, stored, small[1], "--out", out)
    assert code == 2 and "another encoder" in err
    ours, theirs = taxostack.embed.load(embed_run).encode(small[1]), other.encode(small[1])
    with pytest.raises(taxostack.UserError, match="another encoder"):
        other.search(pd.concat([theirs, ours]), theirs)
    with pytest.raises(taxostack.UserError, match="64 dimensions"):
        other.search(theirs.assign(vector=[[1.0]] * len(theirs)), theirs)

    pd.read_parquet(stored)[["id", "vector"]].to_parquet(stored)
    for _ in range(2):
        code, _, err = cli("embed", "search", tmp_path / "other", stored, stored, "--out", out)
        assert (code, err.count("cannot be checked")) == (0, 1)
