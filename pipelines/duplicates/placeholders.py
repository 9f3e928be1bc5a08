"""Pictures such as "no image available" or a size chart, told from products without labels."""

import numpy as np
import pandas as pd

from taxostack_core.data.details import Details
from taxostack_core.data.placeholders import FEW_CLASSES, MANY_USES
from taxostack_core.numeric import ragged
from taxostack_core.numeric.ngrams import Ngrams

# Two items with one picture are taken for a relisting, whatever else they have.
FEWEST_USERS = FEW_CLASSES
ALIKE_TITLES = 0.3  # The cosine of their n-grams. By judgement.
IDF_TITLES = 50_000


def placeholder_pictures(uses: pd.DataFrame, details: Details) -> np.ndarray:
    """`uses` has a row for each distinct `item` and `picture`.

    A picture that several items share is a placeholder if they have different pictures of their
    own, or unrelated titles, or if they are very many and no titles say that they are one product.
    """
    uses = uses.assign(users=uses.groupby("picture").item.transform("size"))
    shared = uses[uses.users >= FEWEST_USERS]
    rarest = uses.sort_values(["users", "picture"]).drop_duplicates("item")
    both = shared.merge(rarest, on="item", suffixes=("", "_rarest"))
    own = both[both.users_rarest < both.users].groupby("picture").picture_rarest.nunique()
    users = shared.groupby("picture").size()
    likeness = _title_likeness(shared, details).reindex(users.index)
    return users.index[
        (own.reindex(users.index) >= FEWEST_USERS)
        | (likeness < ALIKE_TITLES)
        | (likeness.isna() & (users >= MANY_USES))
    ].to_numpy()


def _title_likeness(shared: pd.DataFrame, details: Details) -> pd.Series:
    """For each picture with several titles, the median cosine of random pairs of them."""
    titled = shared[details.has_text[shared.item]].sample(frac=1, random_state=0)
    titled = titled[titled.groupby("picture").item.transform("size") >= FEWEST_USERS]
    if titled.empty:
        return pd.Series(dtype=float)
    pairs = titled.assign(other=titled.groupby("picture").item.shift()).dropna().astype(int)
    sample = details.titles[ragged.sample(len(details), IDF_TITLES)].tolist()
    ngrams = Ngrams.fit(sample, sample)
    one, other = (ngrams.of_titles(details.titles[pairs[n]].tolist()) for n in ("item", "other"))
    return pd.Series((one * other).sum(axis=1)).groupby(pairs.picture.to_numpy()).median()
