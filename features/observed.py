"""What is known of some items without their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.details import Details
from taxostack_core.numeric import ragged
from taxostack_core.numeric.topk import TopK


@dataclass(frozen=True)
class Observed:
    """Items as the stack meets them. `hashes`, `photo` and members' `scores` have a row a photo.

    An item without photos has one row, whose hash is its details' and whose `photo` is -1.
    `vectors` holds, for each similarity space, a row for each number in `photo`. `id_numbers`
    (-1 where there is none), the catalogue's other `columns` and `details` have a row an item.
    """

    offsets: np.ndarray
    hashes: np.ndarray
    photo: np.ndarray
    id_numbers: np.ndarray
    columns: pd.DataFrame
    details: Details
    vectors: dict[str, np.ndarray] = field(default_factory=dict)
    scores: dict[str, TopK] = field(default_factory=dict)

    @staticmethod
    def of(catalog: Catalog, hashes: np.ndarray, photo: np.ndarray) -> Observed:
        rows = catalog.row_offsets, catalog.row_keys(hashes), catalog.with_stand_ins(photo, -1)
        return Observed(*rows, catalog.id_numbers(strict=False), catalog.columns, catalog.details)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @staticmethod
    def concatenate(parts: Sequence[Observed]) -> Observed:
        """Either all the items have photos, or none does."""
        first = parts[0]
        starts = ragged.offsets_of([part.photo.max() + 1 for part in parts])
        return Observed(
            ragged.offsets_of(np.concatenate([np.diff(part.offsets) for part in parts])),
            np.concatenate([part.hashes for part in parts]),
            np.concatenate(
                [part.photo + start for part, start in zip(parts, starts, strict=False)]
            ),
            np.concatenate([part.id_numbers for part in parts]),
            pd.concat([part.columns for part in parts]),
            Details.concatenate([part.details for part in parts]),
            {space: np.vstack([part.vectors[space] for part in parts]) for space in first.vectors},
            {
                name: TopK.concatenate([part.scores[name] for part in parts])
                for name in first.scores
            },
        )

    def take(self, items: np.ndarray) -> Observed:
        offsets, rows = ragged.select(self.offsets, items)
        return replace(
            self,
            offsets=offsets,
            hashes=self.hashes[rows],
            photo=self.photo[rows],
            scores={name: scores[rows] for name, scores in self.scores.items()},
            id_numbers=self.id_numbers[items],
            columns=self.columns.take(items),
            details=self.details.take(items),
        )
