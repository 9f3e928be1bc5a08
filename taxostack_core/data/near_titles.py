"""Groups of repeated and near-identical titles, such as a product's sizes and colours."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from taxostack_core.data.details import Details
from taxostack_core.data.folds import joined
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Ngrams
from taxostack_core.runtime.threads import threads

NEAR_TITLE_COSINE = 0.8  # By judgement.
BLOCK = 500  # Clustering is quadratic.


def title_groups(details: Details, ngrams: Ngrams) -> np.ndarray:
    """Labels play no part. Titles are compared in blocks, sorted from either end."""
    alone = np.where(details.has_text, details.title_keys, np.arange(len(details)))
    _, first, groups = np.unique(alone, return_index=True, return_inverse=True)
    titled = np.flatnonzero(details.has_text[first])
    titles = details.titles[first[titled]].str.lower()

    def clustered(block: np.ndarray) -> np.ndarray:
        vectors = ngrams.of_titles(titles[block])
        cosines = squareform((vectors @ vectors.T).toarray(), checks=False)
        # Average linkage, since single links would chain "red cap" to "blue sock".
        tree = linkage(np.maximum(1 - cosines, 0), "average") if len(block) > 1 else None
        return block[0 if tree is None else fcluster(tree, 1 - NEAR_TITLE_COSINE, "distance") - 1]

    near = np.arange(len(first))
    for order in (titles.argsort(), titles.str[::-1].argsort()):
        blocks, found = (
            [order[rows] for rows in ragged.slices(len(order), BLOCK)],
            np.arange(len(first)),
        )
        for block, leaders in zip(blocks, threads().map(clustered, blocks), strict=True):
            found[titled[block]] = titled[leaders]
        near = joined(near, found)
    return near[groups]
