"""What model.json says about an encoder. Changing this type changes the stored format."""

from typing import Literal

from taxostack_core.config import ColumnNames
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import StoredCard


class EmbedCard(StoredCard):
    """Each map turns a graph's output into one kind of vector. `distilled` is the product."""

    kind: Literal["embedding"] = "embedding"
    side: int
    columns: ColumnNames
    graph: Graph
    map_part: dict[str, str]
    # The backbone before training, kept so that `embed evaluate` can show what training did.
    untrained: Graph
    untrained_map_part: dict[str, str]
    photos: int
    classes: int
    epochs: float
