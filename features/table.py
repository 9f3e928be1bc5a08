"""One row for each (item, candidate class).

No column belongs to a particular member. The table describes one set of photo scores,
so stackers that were fitted on one network can judge another.
"""

from collections.abc import Sequence

import numpy as np

from features.columns import FeatureColumns, FeatureTable, context, decreasing, increasing
from features.index import LabelIndex
from features.matches import SLOTS, Matches
from features.sources.frequency import rounded_frequency
from features.sources.protocol import Query
from taxostack_core.numeric import ragged
from taxostack_core.numeric.candidates import Candidates
from taxostack_core.numeric.topk import TOP, TopK


def propose(members: Sequence[TopK], query: Query, index: LabelIndex) -> Candidates:
    proposals = [scores.classes for scores in members]
    if (is_silent := np.all([scores.best < 0 for scores in members], axis=0)).any():
        # Every item needs a row.
        proposals.append(np.where(is_silent, index.class_counts.argmax(), -1)[:, None])
    for source in index.sources.values():
        proposals += source.proposals(query)
    return Candidates.union(query.lookup.offsets, proposals)


def level2_table(
    candidates: Candidates, scores: TopK, members: Sequence[TopK], query: Query, index: LabelIndex
) -> FeatureTable:
    """The first column is the probability that `scores` gives the candidate."""
    offsets, raw = query.lookup.offsets, {"net": scores}
    columns = _member_columns(candidates, offsets, scores, members)
    for source in index.sources.values():
        raw |= source.raw_scores(query)
    codes = rounded_frequency(index.class_counts)
    of_items = raw_table(offsets, raw, codes if query.settings.frequency else np.zeros_like(codes))
    return of_items.spread_after(columns | index.columns(2, candidates, query), candidates.owner)


def level3_table(
    level2: FeatureTable, scores: dict[str, np.ndarray], priors: FeatureColumns, offsets: np.ndarray
) -> FeatureTable:
    """`scores` are what level 2's learners made of its table."""
    return FeatureTable.of(_level2_summary(scores, offsets) | priors).beside(level2)


def raw_table(offsets: np.ndarray, sources: dict[str, TopK], frequency: np.ndarray) -> FeatureTable:
    """For each item, 40 values a source: its first photos' classes, by frequency, and scores."""
    photo = offsets[:-1, None] + np.arange(SLOTS)
    # A slot without a photo reads a spare, empty row.
    photo[photo >= offsets[1:, None]] = offsets[-1]
    values = np.empty((len(photo), len(sources), 2, SLOTS, TOP), np.float32)
    for number, scores in enumerate(sources.values()):
        padded = TopK.concatenate([scores, TopK.empty(1)])
        values[:, number, 0] = frequency.take(padded.classes).take(photo, axis=0)
        values[:, number, 1] = padded.scores.take(photo, axis=0)
    names = [
        f"raw_{name}_{kind}{place}"
        for name in sources
        for kind in ("class", "value")
        for place in range(SLOTS * TOP)
    ]
    return FeatureTable(dict.fromkeys(names, 0), values.reshape(len(photo), -1))


def _level2_summary(scores: dict[str, np.ndarray], offsets: np.ndarray) -> FeatureColumns:
    """Level 2's predictions and their statistics over each item's candidates, mean first."""
    stacked = np.stack(list(scores.values()))
    mean = stacked.mean(axis=0)
    best, total = (ragged.spread(reduce, mean, offsets) for reduce in (np.maximum, np.add))
    count = np.repeat(np.diff(offsets), np.diff(offsets))
    square = ragged.spread(np.add, mean**2, offsets) / count
    return {
        "level2": increasing(mean),
        "level2_disagreement": increasing(stacked.std(axis=0)),
        "level2_best": context(best),
        "level2_behind_best": decreasing(best - mean),
        "level2_total": context(total),
        "level2_share": increasing(mean / np.maximum(total, 1e-6)),
        "level2_spread": context(np.sqrt(np.maximum(square - (total / count) ** 2, 0))),
        "level2_rank": decreasing(ragged.ranks(mean, offsets)),
    } | {f"level2_{name}": increasing(values) for name, values in scores.items()}


def _member_columns(
    candidates: Candidates, offsets: np.ndarray, source: TopK, members: Sequence[TopK]
) -> FeatureColumns:
    matches = Matches(candidates, offsets, source)
    mean = matches.mean(source.scores)
    best = ragged.spread(np.maximum, mean, candidates.offsets)
    # The geometric mean, up to a constant; the floor stands in for classes outside the top five.
    log_mean = matches.mean(np.log1p(source.scores / 1e-3))
    opinions = np.array(
        [mean if m is source else Matches(candidates, offsets, m).mean(m.scores) for m in members]
    )
    # A member with nothing to say about an item does not disagree.
    speaks = np.array([np.maximum.reduceat(m.best, offsets[:-1]) >= 0 for m in members])
    opinions = np.where(speaks[:, candidates.owner], opinions, mean)
    best_log_mean = ragged.spread(np.maximum, log_mean, candidates.offsets)
    return {
        "mean": increasing(mean),
        "best": context(best),
        "behind_best": decreasing(best - mean),
        "rank": decreasing(ragged.ranks(mean, candidates.offsets)),
        "max": increasing(matches.largest()),
        "log_mean": increasing(log_mean),
        "behind_log_mean": decreasing(best_log_mean - log_mean),
        "first_choices": increasing(matches.mean(source.classes == source.classes[:, :1])),
        "photos": context(matches.photos),
        "candidates": context(np.diff(candidates.offsets)[candidates.owner]),
        "members_least": increasing(np.min(opinions, axis=0)),
        "members_most": increasing(np.max(opinions, axis=0)),
        "members_mean": increasing(np.mean(opinions, axis=0)),
    } | matches.by_slot("net")
