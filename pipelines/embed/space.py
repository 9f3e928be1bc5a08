"""How a stored model, an embedding or a classifier, turns items into vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from pipelines.embed.card import DISTILLED, EmbedCard
from pipelines.embed.projection import TEXT_WEIGHT, Projection
from pipelines.embed.whitening import linear
from pipelines.model.card import ModelCard
from taxostack_core.config import NO_DETAILS, ColumnNames, DetailColumns
from taxostack_core.errors import UserError
from taxostack_core.numeric.sentence_encoder import EncoderCard
from taxostack_core.numeric.vectors import Affine
from taxostack_core.store.files import digest
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import ModelFolder


@dataclass(frozen=True)
class Space:
    """Each kind of vector has a graph, unless it is of text alone, and a projection."""

    folder: ModelFolder
    # Parts are named after their checksums, so this changes whenever a vector would.
    identity: str
    side: int
    columns: ColumnNames
    details: DetailColumns
    text_encoder: EncoderCard | None
    graphs: dict[str, Graph | None]
    projection: Callable[[str], Projection]
    placeholders: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return len(self.projection(DISTILLED).photo.bias)


def open_space(path: str | Path) -> Space:
    folder = ModelFolder.find(path)
    if folder.kind() == "classifier":
        return _of_classifier(*folder.hold(ModelCard))
    return _of_embedding(*folder.hold(EmbedCard))


def _of_embedding(folder: ModelFolder, card: EmbedCard) -> Space:
    parts, of_text = card.map_part | card.untrained_map_part, card.text_map_part

    def projection(kind: str) -> Projection:
        text = Affine(**folder.arrays(of_text[kind])) if kind in of_text else None
        return Projection(Affine(**folder.arrays(parts[kind])), text, card.text_weight)

    text = [of_text[DISTILLED]] if of_text else []
    return Space(
        folder,
        digest(card.graph.weights_part, parts[DISTILLED], card.side, *text),
        card.side,
        card.columns,
        card.details,
        card.text_encoder,
        {kind: card.graph if kind in card.map_part else card.untrained for kind in parts},
        cache(projection),
    )


def _of_classifier(folder: ModelFolder, card: ModelCard) -> Space:
    """One trunk's features beside the sentence vector. `add` changes neither."""
    # A trunk with early layers is a quick one, which is there for the cascade.
    trunks = sorted(card.trunks.values(), key=lambda trunk: trunk.graph.shape == "trunk")
    trunk = trunks[0] if trunks and card.reads_photos else None
    text = card.text if card.text and card.text.encoder else None
    if not trunk and not text:
        raise UserError(
            f"The classifier in {folder.path} has no frozen trunk or text encoder to take vectors "
            "from. `taxostack embed fit` makes an encoder."
        )
    photo = linear(np.zeros((0, 0)))
    if trunk:
        photo = Affine(**folder.arrays(trunk.projection_part)).columns(slice(trunk.width))
    centre = folder.arrays(text.part)["centre"] if text else np.zeros(0, np.float32)
    of_photo, of_text = np.split(
        linear(np.eye(len(photo.bias) + len(centre))).weight, [len(photo.bias)]
    )
    spoken = Affine(of_text, -centre @ of_text) if text else None
    projection = Projection(photo.then(linear(of_photo)), spoken, TEXT_WEIGHT)
    return Space(
        folder,
        digest(trunk, text and (text.encoder, centre), card.side),
        card.side,
        card.columns,
        DetailColumns(text=card.details.text) if text else NO_DETAILS,
        text.encoder if text else None,
        {DISTILLED: trunk.graph if trunk else None},
        lambda _: projection,
        card.placeholders,
    )
