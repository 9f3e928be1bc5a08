"""One row for each (item, candidate class).

No column belongs to a particular member. The table describes one `source` of photo scores,
so stackers that were fitted on one network can judge another.
"""

from collections.abc import Sequence

import numpy as np

from features.columns import Columns, Table
from features.matches import SLOTS, Matches
from features.memory import Memory
from features.observed import Observed
from features.recall import Recall
from taxostack_core import ragged
from taxostack_core.candidates import Candidates
from taxostack_core.topk import TOP, TopK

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
    return Table(names, values.reshape(len(photo), -1))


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
        columns["frequency"] = memory.frequency[candidates.classes]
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
    matches = Matches(candidates, offsets, source)
    mean = matches.mean(source.scores)
    best = ragged.spread(np.maximum, mean, candidates.offsets)
    # The geometric mean, up to a constant; the floor stands in for classes outside the top five.
    log_mean = matches.mean(np.log1p(source.scores / 1e-3))
    opinions = [
        mean if m is source else Matches(candidates, offsets, m).mean(m.scores) for m in members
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
        "photos": matches.photos,
        "candidates": np.diff(candidates.offsets)[candidates.owner],
        "members_least": np.min(opinions, axis=0),
        "members_most": np.max(opinions, axis=0),
        "members_mean": np.mean(opinions, axis=0),
    } | matches.by_slot("net")


def _hash_columns(candidates: Candidates, recall: Recall) -> Columns:
    counts = recall.hashes.scores
    matches = Matches(candidates, recall.offsets, recall.hashes)
    total = matches.total(counts)
    return {
        "hash_total": total,
        "hash_share": matches.mean(counts / np.maximum(np.einsum("ij->i", counts), 1)[:, None]),
        "hash_photos": matches.total(counts > 0),
        "hash_against": ragged.spread(np.add, total, candidates.offsets) - total,
    } | matches.by_slot("hash")


def _neighbour_columns(candidates: Candidates, recall: Recall) -> Columns:
    columns = {}
    for space, near in recall.neighbours.items():
        matches = Matches(candidates, recall.offsets, near)
        cosine = matches.largest()
        nearest = ragged.spread(np.maximum, cosine, candidates.offsets)
        by_rank = np.broadcast_to(1 / np.arange(1, near.scores.shape[1] + 1), near.scores.shape)
        columns[f"{space}_votes"] = matches.mean(by_rank)
        columns[f"{space}_cosine"] = cosine
        columns[f"{space}_nearest"] = nearest
        columns[f"{space}_relative_cosine"] = cosine - nearest
    return columns
