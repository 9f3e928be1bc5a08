"""Linear maps that quieten whatever differs between photos of the same thing."""

import numpy as np

from taxostack_core.numeric.vectors import Affine, nearest, unit_length

# A scatter from few differences is mostly noise, so it counts as if this many zeros were added.
PRIOR_DIFFERENCES = 100
NEIGHBOURS = 5  # Set on held-out classes.


def group_means(vectors: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean for each group in order, and each row's place among them."""
    _, place, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), vectors.shape[1]), np.float32)
    np.add.at(sums, place, vectors)
    return sums / sizes[:, None].astype(np.float32), place


def group_scatter(vectors: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The covariance within groups."""
    means, place = group_means(vectors, groups)
    differences = vectors - means[place]
    return differences.T @ differences / (len(vectors) - len(means) + PRIOR_DIFFERENCES)


def pair_scatter(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """As `group_scatter`, for groups of two."""
    differences = first - second
    return differences.T @ differences / (2 * (len(first) + PRIOR_DIFFERENCES))


def neighbour_scatter(vectors: np.ndarray, space: Affine) -> np.ndarray:
    """Rows that are among each other's nearest in `space` are mostly of one class."""
    placed = unit_length(space(vectors))
    near = nearest(placed, placed, min(NEIGHBOURS + 1, len(placed)))[0]
    first, second = np.arange(len(near)).repeat(near.shape[1]), near.ravel()
    is_mutual = (near[second] == first[:, None]).any(axis=1) & (first < second)
    return pair_scatter(vectors[first[is_mutual]], vectors[second[is_mutual]])


def whitening(vectors: np.ndarray, scatter: np.ndarray, shrinkage: float) -> Affine:
    """Centres, and evens out `scatter`. A shrinkage of 1 only centres."""
    variances, axes = np.linalg.eigh(scatter)
    variances = variances.clip(0) / max(variances.mean(), 1e-20)
    weight = (axes / np.sqrt((1 - shrinkage) * variances + shrinkage)).astype(np.float32)
    return Affine(weight, -vectors.mean(axis=0) @ weight)


def main_axes(centred: np.ndarray, count: int, weights: np.ndarray | None = None) -> Affine:
    """Exact and weighted, unlike `pca`. Zero columns fill up when the vectors are narrower."""
    weighted = centred if weights is None else centred * weights[:, None].astype(np.float32)
    axes = np.linalg.eigh(weighted.T @ centred)[1][:, ::-1][:, :count]
    return linear(np.pad(axes, ((0, 0), (0, count - axes.shape[1]))))


def linear(weight: np.ndarray) -> Affine:
    return Affine(np.ascontiguousarray(weight, np.float32), np.zeros(weight.shape[1], np.float32))
