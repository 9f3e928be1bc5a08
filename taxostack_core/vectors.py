"""Linear maps and exact nearest neighbours."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from taxostack_core import ragged
from taxostack_core.row_sources import ByRow
from taxostack_core.topk import TopK
from taxostack_core.workers import threads

QUERIES_PER_TILE, TILE_CELLS = 256, 2**18
DEEPEST_SET = 64


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def standardiser(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and a spread that does not blow up features which barely vary."""
    spread = sample.std(axis=0)
    return sample.mean(axis=0), spread + 0.01 * spread.mean() + 1e-20


@dataclass(frozen=True)
class Affine:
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

    def columns(self, chosen: slice) -> "Affine":
        return Affine(self.weight[:, chosen], self.bias[chosen])

    def then(self, after: "Affine") -> "Affine":
        return Affine(self.weight @ after.weight, after(self.bias))


def principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal columns, widest first, by randomised subspace iteration (Halko et al. 2011)."""
    count = min(count, *centred.shape)
    start = np.random.default_rng(0).standard_normal((len(centred), count), np.float32)
    basis = np.linalg.qr(centred.T @ start)[0]
    basis = np.linalg.qr(centred.T @ (centred @ basis))[0]
    projected = centred @ basis
    return basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1]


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
