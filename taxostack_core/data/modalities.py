"""What an item has to go by. A model has a stack for each modality that it can meet."""

from collections.abc import Iterable
from enum import IntFlag
from typing import Annotated

import numpy as np
from pydantic import AfterValidator


class Has(IntFlag):
    """The parts of an item."""

    PHOTOS = 1
    TEXT = 2
    NUMBERS = 4

    def within(self, parts: np.ndarray) -> np.ndarray:
        """Whether each item has all of these."""
        return parts & self.value == self.value


BOTH, PHOTOS, TEXT, NUMBERS = "photos and text", "photos", "text", "numbers"
# Numbers are evidence in every modality, and have their own for items with nothing else.
MODALITIES = {BOTH: Has.PHOTOS | Has.TEXT, TEXT: Has.TEXT, PHOTOS: Has.PHOTOS, NUMBERS: Has.NUMBERS}


def _known(name: str) -> str:
    if name not in MODALITIES:
        raise ValueError(f"unknown modality '{name}'")
    return name


Modality = Annotated[str, AfterValidator(_known)]
# Fewer items with both could not weigh photos against text. By judgement.
FEWEST_WITH_BOTH = 50


def modalities_of(parts: np.ndarray) -> list[str]:
    """Those that training items with these parts can teach, the commonest first."""
    counts = {name: int(needs.within(parts).sum()) for name, needs in MODALITIES.items()}
    if counts[BOTH] < min(FEWEST_WITH_BOTH, np.count_nonzero(parts) / 2):
        del counts[BOTH]
    names = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    routed = route(parts, names)
    return sorted(names, key=lambda name: -len(routed.get(name, ())))


def route(parts: np.ndarray, modalities: Iterable[str]) -> dict[str, np.ndarray]:
    """The items for each modality: the fullest that they suit, and of two alike the earlier."""
    waiting, routed = np.ones(len(parts), bool), {}
    for name in sorted(modalities, key=lambda name: (name != BOTH, name == NUMBERS)):
        if len(items := np.flatnonzero(waiting & MODALITIES[name].within(parts))):
            routed[name], waiting[items] = items, False
    return routed
