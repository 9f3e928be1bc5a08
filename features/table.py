"""One row for each (item, candidate class).

No column belongs to a particular member. The table describes one `source` of photo scores,
so stackers that were fitted on one network can judge another.
"""

from collections.abc import Sequence

import numpy as np

from features.columns import Columns, Table, context, decreasing, increasing
from features.matches import SLOTS, Matches
from features.memory import Memory
from features.observed import Observed
from features.recall import Recall
from taxostack_core import ragged
from taxostack_core.candidates import Candidates
from taxostack_core.topk import TOP, TopK

NEIGHBOURS_PROPOSED = 3


def propose(members: Sequence[TopK], recall: Recall, memory: Memory) -> Candidates:
    proposals = [scores.classes for scores in (*members, recall.hashes)]
    if memory.settings.neighbours:
        proposals += [near.classes[:, :NEIGHBOURS_PROPOSED] for near in recall.neighbours.values()]
    return Candidates.union(recall.offsets, proposals)


def raw_table(offsets: np.ndarray, sources: dict[str, TopK], frequency: np.ndarray) -> Table:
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
    return Table(dict.fromkeys(names, 0), values.reshape(len(photo), -1))


def level2_table(
    candidates: Candidates, source: TopK, members: Sequence[TopK], recall: Recall, memory: Memory
) -> Table:
    """The first column is the source's own probability for the candidate."""
    columns = _source_columns(candidates, recall.offsets, source, members)
    raw = {"net": source}
    if memory.settings.hashes:
        columns |= _hash_columns(candidates, recall)
        raw["hash"] = recall.hashes
    if memory.settings.neighbours:
        columns |= _neighbour_columns(candidates, recall)
    of_items = raw_table(recall.offsets, raw, memory.frequency * memory.settings.frequency)
    return of_items.spread_after(columns, candidates.owner)


def prior_columns(candidates: Candidates, observed: Observed, memory: Memory) -> Columns:
    """Level 3's further inputs."""
    columns = {}
    if memory.settings.frequency:
        columns["frequency"] = increasing(memory.frequency[candidates.classes])
    if observed.id_numbers is not None:
        share = memory.id_prior.share(
            observed.id_numbers, candidates.owner, candidates.classes, memory.settings.id_window
        )
        overall = memory.class_counts[candidates.classes] / max(memory.class_counts.sum(), 1)
        share = np.where(observed.id_numbers[candidates.owner] < 0, overall, share)
        columns["id_share"] = increasing(share)
        columns["lift_of_id_share"] = increasing((share + 1e-5) / (overall + 1e-5))
        most = ragged.spread(np.maximum, share, candidates.offsets)
        columns["relative_id_share"] = increasing(share / np.maximum(most, 1e-9))
    return columns


def level2_summary(scores: dict[str, np.ndarray], offsets: np.ndarray) -> Columns:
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


def _source_columns(
    candidates: Candidates, offsets: np.ndarray, source: TopK, members: Sequence[TopK]
) -> Columns:
    matches = Matches(candidates, offsets, source)
    mean = matches.mean(source.scores)
    best = ragged.spread(np.maximum, mean, candidates.offsets)
    # The geometric mean, up to a constant; the floor stands in for classes outside the top five.
    log_mean = matches.mean(np.log1p(source.scores / 1e-3))
    opinions = [
        mean if m is source else Matches(candidates, offsets, m).mean(m.scores) for m in members
    ]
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


def _hash_columns(candidates: Candidates, recall: Recall) -> Columns:
    counts = recall.hashes.scores
    matches = Matches(candidates, recall.offsets, recall.hashes)
    total, shares = (
        matches.total(counts),
        counts / np.maximum(np.einsum("ij->i", counts), 1)[:, None],
    )
    return {
        "hash_total": increasing(total),
        "hash_share": increasing(matches.mean(shares)),
        "hash_photos": increasing(matches.total(counts > 0)),
        "hash_against": decreasing(ragged.spread(np.add, total, candidates.offsets) - total),
    } | matches.by_slot("hash")


def _neighbour_columns(candidates: Candidates, recall: Recall) -> Columns:
    columns = {}
    for space, near in recall.neighbours.items():
        matches = Matches(candidates, recall.offsets, near)
        cosine = matches.largest()
        nearest = ragged.spread(np.maximum, cosine, candidates.offsets)
        by_rank = np.broadcast_to(1 / np.arange(1, near.scores.shape[1] + 1), near.scores.shape)
        columns[f"{space}_votes"] = increasing(matches.mean(by_rank))
        columns[f"{space}_cosine"] = increasing(cosine)
        columns[f"{space}_nearest"] = context(nearest)
        columns[f"{space}_relative_cosine"] = increasing(cosine - nearest)
    return columns
