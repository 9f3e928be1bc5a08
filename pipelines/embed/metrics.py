"""Retrieval metrics. Every item is a query against all the others."""

import numpy as np

from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK

CELLS_AT_ONCE = 2**24


def retrieval_metrics(vectors: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """An item alone in its class is no query, but can still be found in error."""
    relevant = np.bincount(labels)[labels] - 1
    queries = np.flatnonzero(relevant)
    if not len(queries):
        raise UserError("Retrieval can be scored only if some class has two readable items.")
    totals = np.zeros(3)
    for part in ragged.chunks(len(queries), max(CELLS_AT_ONCE // len(vectors), 1)):
        rows, count = queries[part], relevant[queries[part]]
        scores = vectors[rows] @ vectors.T
        # By position, not by rank: an exact copy ties with the query itself.
        scores[np.arange(len(rows)), rows] = -np.inf
        rank = np.arange(1, count.max() + 1)
        hits = (labels[TopK.from_dense(scores, len(rank)).classes] == labels[rows, None]) & (
            rank <= count[:, None]
        )
        precision = hits.cumsum(axis=1) / rank
        at_five = hits[:, :5].sum(axis=1) / np.minimum(count, 5)
        totals += at_five.sum(), hits[:, 0].sum(), (precision.sum(axis=1, where=hits) / count).sum()
    return dict(
        zip(("mp_at_5", "recall_at_1", "map_at_r"), (totals / len(queries)).tolist(), strict=True)
    )
