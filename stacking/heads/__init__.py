"""The kinds of head. Those of the first kind take their trunks' names."""

from stacking.heads.discriminant import Discriminant
from stacking.heads.kernel import KernelHead
from stacking.heads.protocol import Head

HEADS: dict[str, Head] = {"discriminant": Discriminant(), "kernel": KernelHead()}
