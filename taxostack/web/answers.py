"""Answers several uploads at once, through the same predictor as the command line."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from features.lookup import APPEARANCE
from pipelines.model.loaded import Request
from pipelines.model.predictor import Predictor
from pipelines.model.thumbnails import Thumbnails
from taxostack_core.data.batches import Batch
from taxostack_core.errors import UserError
from taxostack_core.numeric.vectors import nearest
from taxostack_core.photos.jpeg import data_url


@dataclass(frozen=True)
class Upload:
    """One request: an item's photos and cells, and how to answer."""

    id: str
    photos: list[bytes]
    cells: dict[str, str]
    request: Request
    neighbours: int


class Alternative(BaseModel):
    """A further class that the item may have."""

    label: str
    confidence: float


class Neighbour(BaseModel):
    """A training photo that looks like the item."""

    id: str = Field(description="Of its training item. Empty in a model of format 1.")
    label: str
    cosine: float
    photo: str = Field(description="A thumbnail, as a data URL.")


class Prediction(BaseModel):
    """The answer for one item."""

    id: str
    label: str = Field(description="The class; with the status `broader`, a category above it.")
    confidence: float = Field(description="The chance that `label` is right.")
    status: Literal["ok", "broader", "review", "unreadable"] = Field(
        description="`ok`: accepted. `broader`: only the category is. `review`: a best guess. "
        "`unreadable`: nothing to go by. Without `precision`, every readable item is `ok`."
    )
    reason: str = Field("", description="Why the status is not `ok`.")
    alternatives: list[Alternative]
    neighbours: list[Neighbour]
    skipped: list[str] = Field(description="Each photo and field that was not used, and why.")


class Answerer:
    """Answers a batch of uploads with one loaded model."""

    def __init__(self, predictor: Predictor) -> None:
        if predictor.card.outside_names:
            raise UserError("This model needs outside scores, which an upload does not have.")
        predictor.load_everything()
        self.predictor, part = predictor, predictor.card.thumbnails_part
        self.thumbnails = Thumbnails(**predictor.folder.arrays(part)) if part else None
        self.item_ids = self.thumbnails.item_ids if self.thumbnails else []

    def __call__(self, uploads: list[Upload]) -> list[Prediction]:
        alike = defaultdict(list)
        for number, upload in enumerate(uploads):
            alike[upload.request].append(number)
        answers: dict[int, Prediction] = {}
        for request, numbers in alike.items():
            answers.update(
                zip(numbers, self._answer([uploads[n] for n in numbers], request), strict=True)
            )
        return [answers[number] for number in range(len(uploads))]

    def _answer(self, uploads: list[Upload], request: Request) -> list[Prediction]:
        names = {name.casefold(): name for name in self.predictor.card.details.names}
        cells = [
            {names.get(n.casefold(), n): cell.strip() for n, cell in u.cells.items()}
            for u in uploads
        ]
        batch = self.predictor.uploaded([u.photos for u in uploads], [u.id for u in uploads], cells)
        catalog = batch.given
        # An answer must not depend on whose requests came with it.
        decided = self.predictor.decide(batch, request, {})
        rows = self.predictor.rows(catalog.ids, decided, request, one_by_one=True)
        faulty = np.setdiff1d(np.arange(len(catalog.photos)), batch.rows)
        skipped = defaultdict(list)
        # The lines on items that have nothing come last.
        for row, entry in zip(faulty, batch.skipped, strict=False):
            item = int(np.searchsorted(catalog.offsets, row, "right")) - 1
            skipped[item].append(f"photo {row - catalog.offsets[item] + 1}: {entry['cause']}")
        for item, upload in enumerate(uploads):
            unused = [name for name in upload.cells if name.casefold() not in names]
            unused += ["photos"] if upload.photos and not self.predictor.card.reads_photos else []
            skipped[item] += [
                f"{name[:100]}: not something that this model reads" for name in unused
            ]
        return [
            Prediction(
                **row,
                alternatives=[
                    Alternative(label=row[f"label_{rank}"], confidence=row[f"confidence_{rank}"])
                    for rank in range(2, request.top_k + 1)
                    if row[f"label_{rank}"]
                ],
                neighbours=self._neighbours(batch, item, upload.neighbours),
                skipped=skipped[item],
            )
            for item, (upload, row) in enumerate(zip(uploads, rows.to_dict("records"), strict=True))
        ]

    def _neighbours(self, batch: Batch, item: int, count: int) -> list[Neighbour]:
        has_photos = batch.catalog.has_photos[batch.readable == item].any()
        if not (count and self.thumbnails and has_photos):
            return []
        predictor, shown = self.predictor, self.thumbnails
        bank = predictor.index.banks[APPEARANCE]
        own = predictor.inputs(batch, {}).take(np.flatnonzero(batch.readable == item)).appearance()
        numbers, cosines = nearest(own.mean(axis=0, keepdims=True), bank.vectors[shown.rows], count)
        return [
            Neighbour(
                id=self.item_ids[number],
                label=predictor.card.labels[bank.classes[shown.rows[number]]],
                cosine=round(float(cosine), 3),
                photo=data_url(shown.jpeg(number)),
            )
            for number, cosine in zip(numbers[0], cosines[0], strict=True)
            if number >= 0
        ]
