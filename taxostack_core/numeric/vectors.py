"""Linear maps and exact nearest neighbours."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from taxostack_core.numeric import ragged
from taxostack_core.numeric.probability import LEAST_LOGIT
from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.numeric.topk import TOP, TopK
from taxostack_core.runtime.threads import threads

QUERIES_PER_TILE, TILE_CELLS = 256, 2**18  # 1 MB of scores, which stays in a core's cache.
DEEPEST_SET = 64  # By judgement.


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def standardiser(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a spread that does not blow up features which barely vary."""
    spread = sample.std(axis=0)
    return sample.mean(axis=0), spread + 0.01 * spread.mean() + 1e-20


@dataclass(frozen=True)
class Affine:
    """The map from x to x @ weight + bias."""

    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs.astype(np.float32, copy=False) @ self.weight + self.bias

    def in_chunks(self, inputs: ByRow) -> np.ndarray:
        """For inputs that are mapped from disk, or too large to convert at once."""
        result = np.empty((len(inputs), len(self.bias)), np.float32)
        for rows in ragged.chunks(len(inputs), 4096):
            result[rows] = self(inputs[rows])
        return result

    def columns(self, chosen: slice) -> Affine:
        return Affine(self.weight[:, chosen], self.bias[chosen])

    def then(self, after: Affine) -> Affine:
        return Affine(self.weight @ after.weight, after(self.bias))


def principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns, widest first. On trunks' features one power iteration is enough."""
    from sklearn.utils.extmath import randomized_svd

    count = min(count, *centred.shape)
    return randomized_svd(centred, count, n_oversamples=0, n_iter=1, random_state=0)[2].T


def pca(sample: np.ndarray, count: int) -> Affine:
    """Zero columns fill up when the sample has too few rows."""
    mean = sample.mean(axis=0)
    axes = principal_axes(sample - mean, count + 32)[:, :count]
    axes = np.pad(axes, ((0, 0), (0, count - axes.shape[1])))
    return Affine(axes, -mean @ axes)


def nearest(queries: np.ndarray, known: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows of `known` with the largest inner products, and those products; -1 pads the rows."""
    result, known = TopK.empty(len(queries), count), known.astype(np.float32, copy=False)

    def search(rows: np.ndarray) -> None:
        result[rows] = _scan(queries[rows].astype(np.float32), known, count)

    chunks = list(ragged.chunks(len(queries), QUERIES_PER_TILE)) if len(known) else []
    if len(chunks) > 2:
        # Whole tiles on each core beat BLAS's own threads, which idle while numpy compares.
        with threadpool_limits(1, "blas"):
            list(threads().map(search, chunks))
    else:
        list(map(search, chunks))
    return result.classes, result.scores


def _scan(queries: np.ndarray, known: np.ndarray, count: int) -> TopK:
    """Tile by tile, so that scores stay in the cache. Few beat a query's best so far."""
    width = max(TILE_CELLS // len(queries), count)
    best = largest(queries @ known[:width].T, count)
    found: list[tuple[np.ndarray, ...]] = []
    for start in range(width, len(known), width):
        scores = queries @ known[start : start + width].T
        better = np.flatnonzero(scores > best.scores[:, -1:])
        query, column = np.divmod(better, scores.shape[1])
        found.append((query, column + start, scores.ravel()[better]))
        if sum(len(part[0]) for part in found) > best.scores.size or start + width >= len(known):
            held = np.arange(len(best)).repeat(count), best.classes.ravel(), best.scores.ravel()
            query, rows, scores = map(np.concatenate, zip(held, *found, strict=True))
            order = np.lexsort((-scores, query))
            kept = order[ragged.rank_within(query[order]) < count].reshape(-1, count)
            best, found = TopK(rows[kept].astype(np.int32), scores[kept]), []
    return best


def largest(scores: np.ndarray, count: int) -> TopK:
    """TopK.from_dense for wide rows.

    Columns are dealt into sets. The best `count` scores lie in the `count` sets with the highest
    maxima, and taking a maximum costs a fraction of a partial sort.
    """
    depth = min(int(np.sqrt(scores.shape[1] / count)), DEEPEST_SET)
    if depth < 8:
        return TopK.from_dense(scores, count)
    sets = scores.shape[1] // depth
    dealt = sets * depth
    maxima = scores[:, :dealt].reshape(len(scores), depth, sets).max(axis=1)
    chosen = np.argpartition(maxima, -count, axis=1)[:, -count:]
    columns = (chosen[:, None, :] + sets * np.arange(depth)[:, None]).reshape(len(scores), -1)
    left_over = np.tile(np.arange(dealt, scores.shape[1]), (len(scores), 1))
    columns = np.hstack([columns, left_over])
    best = TopK.from_dense(np.take_along_axis(scores, columns, axis=1), count)
    return TopK(np.take_along_axis(columns, best.classes, axis=1).astype(np.int32), best.scores)


def fit_projection(sample: np.ndarray, width: int) -> Affine:
    """Standardise and keep the main axes, with a total variance of 1. It reads no labels."""
    mean, spread = standardiser(sample)
    standard = (sample - mean) / spread
    axes = principal_axes(standard, width)
    weight = axes / spread[:, None] / np.sqrt(np.square(standard @ axes).sum(axis=1).mean() + 1e-12)
    return Affine(weight.astype(np.float32), (-mean @ weight).astype(np.float32))


def top_of_softmax(logits: np.ndarray) -> TopK:
    """At a fraction of a whole softmax's cost when classes are many. It overwrites `logits`."""
    top = largest(logits, TOP)
    best = top.scores[:, :1].copy()
    logits -= best
    total = np.exp(np.maximum(logits, LEAST_LOGIT, out=logits), out=logits).sum(1, keepdims=True)
    powers = np.exp(np.clip(top.scores - best, LEAST_LOGIT, 0))
    return TopK(top.classes, np.where(top.classes >= 0, powers, 0) / total)
