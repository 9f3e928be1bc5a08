"""An encoder as one ONNX file."""

from pathlib import Path

from pipelines.embed.encoder import DISTILLED, Embedder
from pipelines.members.protocol import OnnxRecipe
from pipelines.model.export import compose_onnx, probe_batch, write_checked


def export_encoder(path: Path, target: Path) -> None:
    embedder = Embedder(path, "cpu")
    distilled, side = embedder.map(DISTILLED), embedder.card.side
    recipe = OnnxRecipe([(embedder.card.graph, distilled)], "LpNormalization")
    model = compose_onnx(recipe, embedder.folder, side, "vector", len(distilled.bias))
    batch = probe_batch(side, None)
    expected = embedder.vectors(batch)[DISTILLED]
    write_checked(model, {}, lambda encoder: encoder(batch.pixels) - expected, target)
