"""What model.json says about an encoder. Changing this type changes the stored format."""

from typing import Any, ClassVar, Literal

from taxostack_core.config import ColumnNames, DetailColumns
from taxostack_core.numeric.sentence_encoder import EncoderCard
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Migration, StoredCard

DISTILLED = "distilled"


def _card_of_format_1(old: dict[str, Any]) -> dict[str, Any]:
    text = {"text_encoder": None, "text_weight": 0}
    return {**old, **text, "details": {}, "text_map_part": {}, "notes": []}


class EmbedCard(StoredCard):
    """Each map turns a graph's output into one kind of vector. `distilled` is the product."""

    migrations: ClassVar[dict[int, Migration]] = {1: _card_of_format_1}

    kind: Literal["embedding"] = "embedding"
    side: int
    columns: ColumnNames
    graph: Graph
    map_part: dict[str, str]
    # The backbone before training, kept so that `embed evaluate` can show what training did.
    untrained: Graph
    untrained_map_part: dict[str, str]
    details: DetailColumns
    text_encoder: EncoderCard | None
    # From sentence vectors to the same spaces, where they count `text_weight` beside the photos.
    text_map_part: dict[str, str]
    text_weight: float
    photos: int
    classes: int
    epochs: float
    notes: list[str]
