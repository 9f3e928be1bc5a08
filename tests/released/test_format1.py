"""What format 1's release stored, and what it answered. Never write the archive again.

`student` is a run with two trunks, their heads, the embedding member, a K-fold network, a student
and items from `add`. `added` is that run after `add` of a new class, which in format 1 removed the
student. `recipe` is a model folder with outside scores, a network trained once and both routes, and
`encoder` one from `embed fit`. Photos are synthetic. Weights are random, and mostly zero.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import taxostack


@pytest.fixture
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format1.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "run", "options"),
    [
        ("student", "student", {}),
        ("student-alone", "student", {"student": True}),
        ("added", "added", {}),
        ("recipe", "recipe", {"scores": ["data/text-test.parquet"]}),
    ],
)
def test_a_classifier_answers_as_it_did(released, name, run, options):
    model = taxostack.load(run, "cpu")
    expected = pd.read_csv(f"answers/{name}.csv", dtype={"id": str}, keep_default_na=False)
    rows = model.predict("data/test.csv", top_k=3, **options)
    pd.testing.assert_frame_equal(rows, expected, atol=5e-3)
    layers = json.loads(Path(f"answers/{name}.json").read_text())
    assert model.evaluate("data/test.csv", **options)["layers"] == pytest.approx(layers)


def test_an_encoder_answers_as_it_did(released):
    rows = taxostack.embed.load("encoder", "cpu").encode("data/test.csv")
    expected = pq.read_table("answers/vectors.parquet").to_pandas(ignore_metadata=True)
    assert rows.id.tolist() == expected.id.tolist()
    np.testing.assert_allclose(np.stack(rows.vector), np.stack(expected.vector), atol=1e-3)
