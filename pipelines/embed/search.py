"""Approximate search, for indexes too large to scan for each query."""

import numpy as np

from taxostack_core.errors import UserError

PROBED_LISTS = 32  # By judgement.
FEWEST_PER_LIST = 40  # faiss warns below 39.


def faiss_nearest(
    queries: np.ndarray, known: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `vectors.nearest`, through an inverted-file index."""
    try:
        import faiss
    except ImportError:
        raise UserError("--faiss needs faiss. Run: pip install faiss-cpu") from None
    lists = max(min(int(np.sqrt(len(known))), len(known) // FEWEST_PER_LIST), 1)
    index = faiss.index_factory(known.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.train(known)
    index.add(known)
    faiss.extract_index_ivf(index).nprobe = PROBED_LISTS
    scores, rows = index.search(queries, count)
    return rows, scores
