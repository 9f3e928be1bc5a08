"""Approximate search, and the search of a catalogue against itself."""

import numpy as np
import pandas as pd

from taxostack_core.errors import UserError

PROBED_LISTS = 32  # By judgement.
FEWEST_PER_LIST = 40  # faiss warns below 39.
SAME_VECTOR = 0.99  # Leaves room for another device's rounding.


def own_rows(
    query_ids: pd.Index, queries: np.ndarray, ids: pd.Index, known: np.ndarray
) -> np.ndarray:
    """Each query's row in the index if the two hold the same items, and otherwise -1.

    Ids alone cannot tell, since two catalogues may both count from 1.
    """
    own = np.full(len(queries), -1)
    if len(queries) != len(known):
        return own
    asked, held = query_ids.astype(str), ids.astype(str)
    own[asked.argsort(kind="stable")] = held.argsort(kind="stable")
    cosines = np.einsum("ij,ij->i", queries, known[own])
    is_same = asked.equals(held[own]) and np.median(cosines) > SAME_VECTOR
    return own if is_same else np.full(len(queries), -1)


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
