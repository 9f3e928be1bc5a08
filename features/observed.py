"""What is known of some items without their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from taxostack_core import ragged
from taxostack_core.topk import TopK


@dataclass(frozen=True)
class Observed:
    """`hashes`, `photo` and each member's `scores` have a row a photo.

    `vectors` holds, for each similarity space, a row for each number in `photo`.
    """

    offsets: np.ndarray
    hashes: np.ndarray
    photo: np.ndarray
    vectors: dict[str, np.ndarray]
    scores: dict[str, TopK]
    id_numbers: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @staticmethod
    def concatenate(parts: Sequence["Observed"]) -> "Observed":
        first = parts[0]
        starts = ragged.offsets_of([part.photo.max() + 1 for part in parts])
        numbers = [part.id_numbers for part in parts if part.id_numbers is not None]
        return Observed(
            ragged.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.hashes for part in parts]),
            np.concatenate(
                [part.photo + start for part, start in zip(parts, starts, strict=False)]
            ),
            {space: np.vstack([part.vectors[space] for part in parts]) for space in first.vectors},
            {
                name: TopK.concatenate([part.scores[name] for part in parts])
                for name in first.scores
            },
            np.concatenate(numbers) if numbers else None,
        )

    def take(self, items: np.ndarray) -> "Observed":
        offsets, rows = ragged.select(self.offsets, items)
        return replace(
            self,
            offsets=offsets,
            hashes=self.hashes[rows],
            photo=self.photo[rows],
            scores={name: scores[rows] for name, scores in self.scores.items()},
            id_numbers=None if self.id_numbers is None else self.id_numbers[items],
        )
