"""What the training data holds on some items' photos: how familiar they are, and as what."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK

# The similarity space of the cheapest trunk, which every item passes through, as models name it.
APPEARANCE = "looks"


@dataclass(frozen=True)
class Lookup:
    """A row a photo: the classes seen with its hash, and its neighbours in each space."""

    offsets: np.ndarray
    hashes: TopK
    neighbours: dict[str, TopK]

    def take(self, items: np.ndarray) -> Lookup:
        offsets, rows = ragged.select(self.offsets, items)
        return Lookup(offsets, self.hashes[rows], {s: n[rows] for s, n in self.neighbours.items()})

    @staticmethod
    def concatenate(parts: Sequence[Lookup]) -> Lookup:
        return Lookup(
            ragged.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            TopK.concatenate([part.hashes for part in parts]),
            {s: TopK.concatenate([p.neighbours[s] for p in parts]) for s in parts[0].neighbours},
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.astype(np.float32), self.offsets[:-1]) / np.diff(self.offsets)

    def closeness(self) -> np.ndarray:
        """The cosine to the nearest training photo, of each item's most familiar photo."""
        if APPEARANCE not in self.neighbours:
            return np.ones(len(self.offsets) - 1, np.float32)
        return np.maximum.reduceat(self.neighbours[APPEARANCE].scores[:, 0], self.offsets[:-1])

    def hash_disagrees(self, classes: np.ndarray) -> np.ndarray:
        per_photo = classes[ragged.owners(self.offsets)]
        return self._mean((self.hashes.best >= 0) & (self.hashes.best != per_photo)) > 0

    def familiarity(self, classes: np.ndarray) -> np.ndarray:
        """Items x 6: how well the training data backs one class for each item."""
        per_photo = classes[ragged.owners(self.offsets)]
        near = self.neighbours.get(APPEARANCE) or TopK.empty(len(per_photo))
        agrees = near.classes == per_photo[:, None]
        columns = [
            near.scores[:, 0],
            agrees[:, 0],
            agrees.mean(axis=1),
            self.hashes.best >= 0,
            self.hashes.score_of(per_photo) / np.maximum(self.hashes.scores.sum(axis=1), 1),
        ]
        return np.column_stack([*map(self._mean, columns), np.log(np.diff(self.offsets))])
