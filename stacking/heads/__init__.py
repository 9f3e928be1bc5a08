"""The kinds of head. A fit puts each on every trunk; the first's take their trunks' names."""

from stacking.heads.discriminant import Discriminant
from stacking.heads.protocol import Head

HEADS: dict[str, Head] = {"discriminant": Discriminant()}
