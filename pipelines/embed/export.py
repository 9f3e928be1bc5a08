"""An encoder as one ONNX file."""

from pathlib import Path

from pipelines.embed.card import DISTILLED
from pipelines.embed.encoder import Embedder
from pipelines.members.protocol import OnnxRecipe
from pipelines.model.export import compose_onnx, probe_batch, write_checked
from taxostack_core.runtime.progress import say


def export_encoder(path: Path, target: Path) -> None:
    embedder = Embedder(path, "cpu")
    space = embedder.space
    distilled, side, graph = space.projection(DISTILLED).photo, space.side, space.graphs[DISTILLED]
    assert graph
    if space.text_encoder:
        say("The export takes only photos. Its vectors can be searched against those with text.")
    recipe = OnnxRecipe([(graph, distilled)], "LpNormalization")
    model = compose_onnx(recipe, space.folder, side, "vector", len(distilled.bias))
    batch = probe_batch(side, None)
    expected = embedder.vectors(batch)[DISTILLED]
    write_checked(model, {}, lambda encoder: encoder(batch.pixels) - expected, target)
