"""Which items to ask about first: the doubtful ones that stand for many other doubtful ones."""

import numpy as np

from taxostack_core.numeric.topk import TopK

# Items that are compared with one another, and how many of them are put in order.
POOL, FRONT = 2_000, 32
# Of the cosine. Set on the training splits of listings and Myntra.
LIKENESS_POWER = 4


def most_telling_first(top: TopK, vectors: np.ndarray) -> np.ndarray:
    """Greedy coverage of the doubt. The rows must be in random order, as the first are the pool."""
    doubt = 1 - (top.scores[:, 0] - top.scores[:, 1])
    pool, own = vectors[:POOL].astype(np.float32), doubt[:POOL]
    likeness = np.maximum(pool @ pool.T, 0) ** LIKENESS_POWER
    np.fill_diagonal(likeness, 1)
    covered, gain, front = np.zeros(len(pool), np.float32), likeness @ own, []
    for _ in range(min(FRONT, len(pool))):
        front.append(best := int(np.argmax(gain * own)))
        near = np.flatnonzero(likeness[best] > covered)
        before, after = (
            np.maximum(likeness[near] - c[near, None], 0) for c in (covered, likeness[best])
        )
        gain -= own[near] @ (before - after)
        covered[near], gain[front] = likeness[best, near], -1e9
    rest = np.argsort(-doubt, kind="stable")
    return np.append(front, rest[~np.isin(rest, front)]).astype(int)
