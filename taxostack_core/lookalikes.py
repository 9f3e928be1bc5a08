"""Groups of items so alike that holding out only some of them would flatter a model."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from taxostack_core import ragged
from taxostack_core.folds import Folds, assign_folds, joined, linked
from taxostack_core.vectors import nearest, pca, unit_length

GROUP_SIZE = 16
GROUP_SIZES_TRIED = (1, 2, 4, 8, 16, 32)
NEAR_COPY_COSINE = 0.9
LARGEST_BLOCK = 3_000
PROBES = 2_000
REFERENCES = 20_000


def lookalike_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    photo: np.ndarray,
    vectors: np.ndarray,
    count: int,
    seed: int,
    unlabelled: np.ndarray | None = None,
) -> Folds:
    """`photo` numbers the distinct photos of all items, and `vectors` has a row for each number.

    With `unlabelled` vectors, groups get the size at which held-out photos lie as far from the
    training photos as those do.
    """
    owner = ragged.owners(offsets)
    atoms = joined(groups, _sharing_photos(labels, owner, photo, count))
    sizes = (GROUP_SIZE,) if unlabelled is None else GROUP_SIZES_TRIED
    familiar = assign_folds(labels, groups, count, seed)
    options = []
    for clusters in _clusters(labels, atoms, owner, photo, vectors, count, sizes):
        # Everything may hang together, and then there is nothing unfamiliar to hold out.
        clusters = np.unique(clusters if np.ptp(clusters) else groups, return_inverse=True)[1]
        unfamiliar = assign_folds(labels, clusters, count, seed)
        options.append(Folds(np.stack([unfamiliar, familiar]), clusters))
    if unlabelled is None:
        return options[0]
    distinct = np.unique(photo, return_index=True)[1]
    distinct = distinct[ragged.sample(len(distinct), REFERENCES)]
    known = vectors[photo[distinct]]
    to_known = nearest(unlabelled[ragged.sample(len(unlabelled), PROBES)], known, 1)[1]
    # Exact repeats are the second view's business.
    fresh = to_known[to_known < 0.999]
    target = np.median(fresh) if len(fresh) else 1
    return min(
        options,
        key=lambda folds: abs(
            _held_out_cosine(known, folds.assignment[0, owner[distinct]]) - target
        ),
    )


def _held_out_cosine(vectors: np.ndarray, fold: np.ndarray) -> float:
    probed = np.isin(np.arange(len(fold)), ragged.sample(len(fold), PROBES))
    cosines = [
        nearest(vectors[probed & (fold == held)], vectors[fold != held], 1)[1]
        for held in np.unique(fold[probed])
    ]
    return float(np.median(np.vstack(cosines)))


def _sharing_photos(
    labels: np.ndarray, owner: np.ndarray, photo: np.ndarray, count: int
) -> np.ndarray:
    """A placeholder photo can chain much of a catalogue together; such chains are cut."""
    groups = linked(len(labels), owner, photo)
    too_large = np.bincount(groups)[groups] > np.maximum(
        len(labels) / count, np.bincount(labels)[labels]
    )
    if not too_large.any():
        return groups
    own_key = photo.max() + 1 + np.arange(len(photo))
    return linked(len(labels), owner, np.where(too_large[owner], own_key, photo))


def _clusters(
    labels: np.ndarray,
    atoms: np.ndarray,
    owner: np.ndarray,
    photo: np.ndarray,
    vectors: np.ndarray,
    count: int,
    sizes: tuple[int, ...],
) -> np.ndarray:
    """For each mean group size, a cluster number for each item.

    Clusters ignore labels. Cut class by class, a fold would lack exactly the true class around
    each of its items, and the stackers would learn to read that gap.
    """
    _, first, atom = np.unique(atoms, return_index=True, return_inverse=True)
    members = csr_array((np.ones(len(photo), np.float32), (atom[owner], photo)))
    centres = np.empty((len(first), vectors.shape[1]), np.float16)
    for rows in ragged.chunks(len(first), 20_000):
        used = np.unique(members[rows].indices)
        centres[rows] = unit_length(members[rows][:, used] @ vectors[used].astype(np.float32))
    clusters = np.tile(np.arange(len(first)), (len(sizes), 1))
    for block in _blocks(centres, np.arange(len(first))):
        if len(block) > count:
            distances = _distances(centres[block])
            tree = linkage(np.sqrt(distances), "ward")
            bursts = fcluster(linkage(distances, "average"), 1 - NEAR_COPY_COSINE, "distance")
            for row, size in enumerate(sizes):
                cut = fcluster(tree, max(count, len(block) // size), "maxclust")
                clusters[row, block] = block[_first_of(joined(cut, bursts))]
    by_class = np.argsort(labels[first], kind="stable")
    for same_class in np.split(by_class, np.cumsum(np.bincount(labels[first]))):
        for row in clusters:
            # A class in too few clusters would be missing from some fold's training side.
            if len(np.unique(row[same_class])) < min(count, len(same_class)):
                row[same_class] = (
                    len(first) + same_class[_first_of(_parts(centres[same_class], count))]
                )
    return clusters[:, atom]


def _distances(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return np.maximum(1 - squareform(vectors @ vectors.T, checks=False), 0)


def _parts(vectors: np.ndarray, count: int) -> np.ndarray:
    if len(vectors) <= count or len(vectors) > LARGEST_BLOCK:
        return np.arange(len(vectors))
    return fcluster(linkage(np.sqrt(_distances(vectors)), "ward"), count, "maxclust")


def _first_of(groups: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first[inverse]


def _blocks(vectors: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve along a wide direction until clustering is cheap, which keeps it near-linear."""
    if len(rows) <= LARGEST_BLOCK:
        yield rows
        return
    sample = vectors[rows[ragged.sample(len(rows), 1_000)]].astype(np.float32)
    direction = pca(sample, 1)
    along = np.concatenate(
        [direction(vectors[rows[part]])[:, 0] for part in ragged.chunks(len(rows), 4096)]
    )
    for half in np.array_split(rows[np.argsort(along, kind="stable")], 2):
        yield from _blocks(vectors, half)
