"""One row for each (item, candidate class).

No column belongs to a particular member. The table describes one `source` of photo scores,
so stackers that were fitted on one network can judge another.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from features.memory import Memory
from features.observed import Observed
from features.recall import Recall
from taxostack_core import ragged
from taxostack_core.candidates import Candidates
from taxostack_core.topk import TOP, TopK

Columns = dict[str, np.ndarray]

# The first photos get columns of their own. Totals, means and extremes cover all photos.
SLOTS = 4
NEIGHBOURS_PROPOSED = 3
# More of these can only speak for a candidate. The constraint also stops the trees from
# learning fold artefacts, which all point the other way.
RISING = (
    "hash_total", "hash_share", "hash_photos", "class_rate", "pair_rate", "frequency", "id_share",
    "_votes", "_cosine",
)  # fmt: skip


def propose(members: Sequence[TopK], recall: Recall, memory: Memory) -> Candidates:
    proposals = [scores.classes for scores in (*members, recall.hashes)]
    if memory.settings.neighbours:
        proposals += [near.classes[:, :NEIGHBOURS_PROPOSED] for near in recall.neighbours.values()]
    return Candidates.union(recall.offsets, proposals)


@dataclass(frozen=True)
class _Matches:
    """The entries of per-photo scores that name a candidate."""

    candidates: Candidates
    offsets: np.ndarray
    scores: TopK

    @cached_property
    def entries(self) -> tuple[np.ndarray, np.ndarray]:
        """Their places in the flattened scores, and their candidates' rows."""
        place = np.flatnonzero(self.scores.classes >= 0)
        items = ragged.owners(self.offsets)[place // self.scores.classes.shape[1]]
        row = self.candidates.rows_of(items, self.scores.classes.ravel()[place])
        return (place, row) if (row >= 0).all() else (place[row >= 0], row[row >= 0])

    def total(self, values: np.ndarray) -> np.ndarray:
        place, row = self.entries
        return np.bincount(row, values.ravel()[place], len(self.candidates)).astype(np.float32)

    def mean(self, values: np.ndarray) -> np.ndarray:
        return self.total(values) / np.diff(self.offsets).astype(np.float32)[self.candidates.owner]

    def largest(self) -> np.ndarray:
        place, row = self.entries
        result = np.zeros(len(self.candidates), np.float32)
        np.maximum.at(result, row, self.scores.scores.ravel()[place])
        return result

    def by_slot(self, name: str) -> Columns:
        """The candidate's rank (TOP if absent) and score in each of the first photos."""
        place, row = self.entries
        photo, rank = np.divmod(place, TOP)
        slot = np.minimum(ragged.positions(self.offsets), SLOTS)[photo]
        ranks = np.full((SLOTS + 1, len(self.candidates)), TOP, np.float32)
        scores = np.zeros_like(ranks)
        ranks[slot, row], scores[slot, row] = rank, self.scores.scores.ravel()[place]
        return {
            f"{name}_{kind}_photo{slot + 1}": values[slot]
            for kind, values in (("rank", ranks), ("match", scores))
            for slot in range(SLOTS)
        }


def raw_values(offsets: np.ndarray, scores: TopK) -> tuple[np.ndarray, np.ndarray]:
    """Classes and scores of the first photos, each items x 20. Level 1 and the hashes give 80."""
    slot = ragged.positions(offsets)
    first = slot < SLOTS
    result = TopK.empty((len(offsets) - 1) * SLOTS)
    result[(ragged.owners(offsets) * SLOTS + slot)[first]] = scores[first]
    return result.classes.reshape(-1, SLOTS * TOP), result.scores.reshape(-1, SLOTS * TOP)


def level2_columns(
    candidates: Candidates, source: TopK, members: Sequence[TopK], recall: Recall, memory: Memory
) -> Columns:
    """The first column is the source's own probability for the candidate."""
    columns = _source_columns(candidates, recall.offsets, source, members)
    raw = {"net": source}
    if memory.settings.hashes:
        columns |= _hash_columns(candidates, recall)
        raw["hash"] = recall.hashes
    if memory.settings.neighbours:
        columns |= _neighbour_columns(candidates, recall)
    frequency = memory.frequency() * memory.settings.frequency
    for name, scores in raw.items():
        classes, values = raw_values(recall.offsets, scores)
        for kind, block in (("class", frequency[classes]), ("value", values)):
            rows = np.repeat(block.T, np.diff(candidates.offsets), axis=1)
            columns |= {f"raw_{name}_{kind}{place}": row for place, row in enumerate(rows)}
    return columns


def prior_columns(candidates: Candidates, observed: Observed, memory: Memory) -> Columns:
    """Level 3's further inputs."""
    columns = {}
    if memory.settings.frequency:
        columns["frequency"] = memory.frequency()[candidates.classes]
    if observed.id_numbers is not None:
        share = memory.id_prior.share(
            observed.id_numbers, candidates.owner, candidates.classes, memory.settings.id_window
        )
        overall = memory.class_counts[candidates.classes] / max(memory.class_counts.sum(), 1)
        share = np.where(observed.id_numbers[candidates.owner] < 0, overall, share)
        columns["id_share"] = share
        columns["lift_of_id_share"] = (share + 1e-5) / (overall + 1e-5)
        most = ragged.spread(np.maximum, share, candidates.offsets)
        columns["relative_id_share"] = share / np.maximum(most, 1e-9)
    return columns


def _source_columns(
    candidates: Candidates, offsets: np.ndarray, source: TopK, members: Sequence[TopK]
) -> Columns:
    matches = _Matches(candidates, offsets, source)
    mean = matches.mean(source.scores)
    best = ragged.spread(np.maximum, mean, candidates.offsets)
    # The geometric mean, up to a constant; the floor stands in for classes outside the top five.
    log_mean = matches.mean(np.log1p(source.scores / 1e-3))
    opinions = [
        mean if m is source else _Matches(candidates, offsets, m).mean(m.scores) for m in members
    ]
    return {
        "mean": mean,
        "best": best,
        "behind_best": best - mean,
        "rank": ragged.ranks(mean, candidates.offsets),
        "max": matches.largest(),
        "log_mean": log_mean,
        "behind_log_mean": ragged.spread(np.maximum, log_mean, candidates.offsets) - log_mean,
        "first_choices": matches.mean(source.classes == source.classes[:, :1]),
        "photos": np.diff(offsets)[candidates.owner],
        "candidates": np.diff(candidates.offsets)[candidates.owner],
        "members_least": np.min(opinions, axis=0),
        "members_most": np.max(opinions, axis=0),
        "members_mean": np.mean(opinions, axis=0),
    } | matches.by_slot("net")


def _hash_columns(candidates: Candidates, recall: Recall) -> Columns:
    counts = recall.hashes.scores
    matches = _Matches(candidates, recall.offsets, recall.hashes)
    total = matches.total(counts)
    return {
        "hash_total": total,
        "hash_share": matches.mean(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)),
        "hash_photos": matches.total(counts > 0),
        "hash_against": ragged.spread(np.add, total, candidates.offsets) - total,
    } | matches.by_slot("hash")


def _neighbour_columns(candidates: Candidates, recall: Recall) -> Columns:
    columns = {}
    for space, near in recall.neighbours.items():
        matches = _Matches(candidates, recall.offsets, near)
        cosine = matches.largest()
        nearest = ragged.spread(np.maximum, cosine, candidates.offsets)
        by_rank = np.broadcast_to(1 / np.arange(1, near.scores.shape[1] + 1), near.scores.shape)
        columns[f"{space}_votes"] = matches.mean(by_rank)
        columns[f"{space}_cosine"] = cosine
        columns[f"{space}_nearest"] = nearest
        columns[f"{space}_relative_cosine"] = cosine - nearest
    return columns
