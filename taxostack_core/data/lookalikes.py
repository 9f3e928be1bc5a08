"""Groups of items so alike that holding out only some of them would flatter a model."""

from collections.abc import Iterator

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage, to_tree
from scipy.sparse import csr_array
from scipy.spatial.distance import squareform

from taxostack_core.data.folds import Folds, assign_folds, joined, linked
from taxostack_core.numeric import ragged
from taxostack_core.numeric.pairs import pair_keys
from taxostack_core.numeric.vectors import nearest, pca, unit_length

GROUP_SIZE = 16  # Set on Grocery.
GROUP_SIZES_TRIED = (1, 2, 4, 8, 16, 32)
NEAR_COPY_COSINE = 0.95  # By judgement.
# Cosines between copies differ by this much at most, from rounding.
SAME_DISTANCE = 1e-5
LARGEST_BLOCK = 3_000  # Clustering is quadratic, and takes under a second at this size.
PROBES = 2_000  # Enough for a median.
REFERENCES = 20_000  # As many as a bank of neighbours holds.


def lookalike_folds(
    labels: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    photo: np.ndarray,
    vectors: np.ndarray,
    count: int,
    seed: int,
    unlabelled: np.ndarray | None = None,
    titles: np.ndarray | None = None,
) -> Folds:
    """`photo` numbers the distinct photos of all items, and `vectors` has a row for each number.

    With `unlabelled` vectors, groups get the size at which held-out photos lie as far from the
    training photos as those do. `titles` are groups by title, which the first view keeps too.
    """
    owner = ragged.owners(offsets)
    atoms = joined(groups, _sharing_photos(labels, owner, photo, count))
    atoms = atoms if titles is None else with_titles(atoms, titles, labels, count)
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


def with_titles(
    atoms: np.ndarray, titles: np.ndarray, labels: np.ndarray, count: int
) -> np.ndarray:
    """Joins `atoms` by title, except where that would put most of a class in one fold.

    Such a title, or chain of titles and photos, names a kind of thing and not one product.
    """
    groups = joined(atoms, titles)
    _, pair, sizes = np.unique(pair_keys(groups, labels), return_inverse=True, return_counts=True)
    is_most = (sizes[pair] >= count) & (sizes[pair] > np.bincount(labels)[labels] / 2)
    is_cut = np.isin(groups, groups[is_most]) | _too_large(groups, labels, count)
    return np.unique(np.where(is_cut, atoms + len(groups), groups), return_inverse=True)[1]


def _too_large(groups: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(groups)[groups] > max(len(labels) / count, np.bincount(labels).max())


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
    """Shared photos, such as size charts, can chain much of a catalogue together; those are cut."""
    groups = linked(len(labels), owner, photo)
    too_large = _too_large(groups, labels, count)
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

    No cut looks at labels. Cut class by class, a fold would lack exactly the true class around
    each of its items, and the stackers would learn to read that gap.
    """
    _, first, atom = np.unique(atoms, return_index=True, return_inverse=True)
    entries, random = (
        (np.ones(len(photo), np.float32), (atom[owner], photo)),
        np.random.default_rng(0),
    )
    members = csr_array(entries, shape=(len(first), len(vectors)))
    centres = np.empty((len(first), vectors.shape[1]), np.float16)
    for rows in ragged.chunks(len(first), 20_000):
        used = np.unique(members[rows].indices)
        sums = members[rows][:, used] @ vectors[used].astype(np.float32)
        # Items without photos look like nothing, and ties would be broken in the order of the rows.
        bare = np.diff(members[rows].indptr) == 0
        sums[bare] = random.standard_normal((bare.sum(), sums.shape[1]), np.float32)
        centres[rows] = unit_length(sums)
    clusters = np.tile(np.arange(len(first)), (len(sizes), 1))
    for block in blocks(centres, np.arange(len(first))):
        if len(block) > count:
            distances = _distances(centres[block])
            tree = linkage(np.sqrt(distances), "ward")
            bursts = fcluster(linkage(distances, "average"), 1 - NEAR_COPY_COSINE, "distance")
            for row, size in enumerate(sizes):
                cut = fcluster(tree, max(count, len(block) // size), "maxclust")
                clusters[row, block] = block[_first_of(joined(cut, bursts))]
    for of_size in clusters:
        _spread_classes(of_size, labels[first], centres, count)
    return clusters[:, atom]


def _spread_classes(
    clusters: np.ndarray, labels: np.ndarray, centres: np.ndarray, count: int
) -> None:
    """Halves clusters, in place, until each class lies in as many as there are folds.

    A class in fewer would be thin, or missing, on some fold's training side.
    """
    members = dict(enumerate(_rows_by(clusters)))
    for same_class in _rows_by(labels):
        while len(np.unique(clusters[same_class])) < min(count, len(same_class)):
            numbers, sizes = np.unique(clusters[same_class], return_counts=True)
            crowded, new = numbers[sizes.argmax()], len(members)
            members[crowded], members[new] = _halves(centres, members[crowded])
            clusters[members[new]] = new


def _rows_by(codes: np.ndarray) -> list[np.ndarray]:
    return np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])


def _halves(vectors: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Ward's last merge, undone. Copies are dealt at random, as their order may follow labels."""
    rows = np.random.default_rng(0).permutation(rows)
    distances = _distances(vectors[rows])
    if np.ptp(distances) < SAME_DISTANCE:
        return np.array_split(rows, 2)
    root = to_tree(linkage(np.sqrt(distances), "ward"))
    return [rows[side.pre_order()] for side in (root.left, root.right)]


def _distances(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return np.maximum(1 - squareform(vectors @ vectors.T, checks=False), 0)


def _first_of(groups: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return first[inverse]


def blocks(vectors: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Halve along a wide direction until quadratic work is cheap, which keeps it near-linear."""
    if len(rows) <= LARGEST_BLOCK:
        yield rows
        return
    sample = vectors[rows[ragged.sample(len(rows), 1_000)]].astype(np.float32)
    direction = pca(sample, 1)
    along = np.concatenate(
        [direction(vectors[rows[part]])[:, 0] for part in ragged.chunks(len(rows), 4096)]
    )
    for half in np.array_split(rows[np.argsort(along, kind="stable")], 2):
        yield from blocks(vectors, half)
