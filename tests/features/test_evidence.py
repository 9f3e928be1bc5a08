from collections import Counter

import numpy as np
import pandas as pd
import pytest

from benchmarks.pandas_features import both_ways, require_same_values
from features.hashes import HashTable
from features.index import EvidenceChoice, LabelIndex
from features.observed import Observed
from features.sources.id_prior import IdPrior
from features.sources.protocol import Query
from features.table import level2_table, propose
from features.target_rates import TargetRates, rate_keys
from taxostack_core.config import EvidenceSettings
from taxostack_core.data.details import Details
from taxostack_core.data.taxonomy import Taxonomy
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TopK


def by_name(table):
    return dict(zip(table.names, table.values.T, strict=True))


def test_hash_table_gives_the_five_commonest_classes():
    random = np.random.default_rng(0)
    hashes, classes = (
        random.integers(-5, 5, 400) * 2**59,
        random.integers(9, size=400).astype(np.int32),
    )
    table = HashTable.count(hashes[:150], classes[:150]).merged(
        HashTable.count(hashes[150:], classes[150:])
    )
    asked = np.array([hashes[0], 17, hashes.max(), 2**62 + 5])
    found = table.look_up(asked)
    for row, key in enumerate(asked):
        expected = sorted(
            Counter(classes[hashes == key]).items(), key=lambda pair: (-pair[1], pair[0])
        )[:5]
        assert [
            p for p in zip(found.classes[row], found.scores[row], strict=True) if p[0] >= 0
        ] == expected


def test_id_prior_counts_the_items_around_an_id():
    prior = IdPrior.sort(np.array([50, 10, 20, 30, 40, 60]), np.array([1, 0, 0, 0, 1, 2]))
    shares = prior.share(
        np.array([1, 35, 99]), np.repeat(np.arange(3), 3), np.tile(np.arange(3), 3), 4
    )
    assert (4 * shares).reshape(3, 3).tolist() == [[3, 1, 0], [2, 2, 0], [1, 2, 1]]


def test_target_rates_measure_surplus_over_the_claim():
    rates = TargetRates.learn(np.array([[1] * 20, [2] * 20]), np.ones(20), np.full(20, 0.2))
    columns = by_name(rates.table(np.array([[1, 9], [9, 2]])))
    assert columns["class_rate"].tolist() == pytest.approx([0.4, 0])
    assert columns["pair_rate"].tolist() == pytest.approx([0, 0.4])


def test_a_sixth_photo_counts_and_the_first_four_give_eighty_raw_values():
    scores = TopK.empty(6)
    scores.classes[:, 0], scores.scores[:, 0] = [0, 0, 0, 0, 0, 7], 0.9
    item = Observed(
        np.array([0, 6]), np.arange(6), np.arange(6), np.arange(1), pd.DataFrame(), Details.none(1)
    )
    seen = Observed(
        np.arange(3),
        np.array([5, 5]),
        np.array([0, 0]),
        np.arange(2),
        pd.DataFrame(),
        Details.none(2),
    )
    index = LabelIndex.fit(
        seen,
        np.array([3, 3], np.int32),
        Taxonomy.of("abcdefgh"),
        EvidenceChoice.of(EvidenceSettings()),
    )
    query = Query(
        item, TopK.empty(6), index.look_up(item), index.taxonomy, index.class_counts, index.settings
    )
    candidates = propose([scores], query, index)
    columns = by_name(level2_table(candidates, scores, [scores], query, index))
    assert candidates.classes.tolist() == [0, 3, 7]
    assert columns["mean"].tolist() == pytest.approx([0.75, 0, 0.15])
    assert columns["hash_total"].tolist() == [0, 2, 0]
    assert columns["net_rank_photo4"].tolist() == [0, 5, 5]
    assert sum(name.startswith("raw_") for name in columns) == 80
    raw = np.array([columns[f"raw_net_value{place}"] for place in range(20)]).T
    assert raw == pytest.approx(np.tile([0.9, 0, 0, 0, 0], (3, 4)))


def test_hashes_that_differ_only_in_their_last_bits_stay_apart():
    hashes = np.array([3, 1, 2, 1, -1, -2, 3, 3]) + 2**62
    table = HashTable.count(hashes, np.array([0, 1, 2, 1, 3, 4, 5, 5], np.int32))
    found = table.look_up(hashes[:6])
    assert found.best.tolist() == [5, 1, 2, 1, 3, 4]
    assert found.scores[:, 0].tolist() == [2, 2, 1, 2, 1, 1]


def test_the_table_equals_a_pandas_version_across_chunks(monkeypatch):
    monkeypatch.setattr("pipelines.model.evidence.ITEMS_PER_CHUNK", 700)
    ours, (theirs,) = (build() for build in both_ways(15_000))
    assert len(ours) == 5
    require_same_values(ours, theirs)


def test_a_pair_of_classes_cannot_each_be_learnt_as_the_other():
    candidates = Candidates(np.arange(0, 401, 2), np.tile([0, 1], 200))
    claimed = np.tile([0.9, 0.1, 0.1, 0.9], 100)
    keys = rate_keys(candidates, claimed)
    assert not TargetRates.learn(keys, claimed < 0.5, claimed).table(keys).values.round(6).any()
    leaning = TargetRates.learn(keys, candidates.classes == 1, claimed).table(keys)
    assert np.sign(by_name(leaning)["pair_rate"][:4].round(6)).tolist() == [0, 1, -1, 0]
