"""One ONNX file that works without taxostack: bytes in, probabilities or a vector out."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from pipelines.card import EMBEDDING
from pipelines.embed.encoder import Embedder
from pipelines.prediction.batches import Batch, read_batch
from pipelines.prediction.members import STUDENT
from pipelines.prediction.predictor import Predictor
from pipelines.thumbnails import Thumbnails, thumbnail
from taxostack_core import ragged
from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.graph import Graph
from taxostack_core.model_folder import ModelFolder, Parts
from taxostack_core.onnx_runner import BATCH_AXIS, INPUT, OnnxEncoder
from taxostack_core.run_store import require_outside_runs
from taxostack_core.storage import write_file
from taxostack_core.vectors import Affine

CHECKED_PHOTOS = 8
TOLERANCE = 2e-3
HOW_TO_FEED = (
    "uint8 RGB, photos x height x width x 3; the whole upright photo, resized to the "
    "square (bicubic)"
)


def export(path: str | Path, out: str | Path, member: str | None = None) -> Path:
    """Writes OUT/model.onnx after checking it against the model that it came from."""
    folder, target = ModelFolder.find(path), Path(out) / "model.onnx"
    require_outside_runs(target)
    if target.exists() and not _is_ours(target):
        raise UserError(
            f"{target} exists and is not an export of taxostack's. Choose another folder."
        )
    model, largest_error = (
        _encoder(folder) if folder.kind() == "embedding" else _classifier(folder, member)
    )
    content = model.SerializeToString()
    if not (error := largest_error(OnnxEncoder(content, folder.path))) <= TOLERANCE:
        raise RuntimeError(
            f"The export differs from its source by {error:.2g}, and was not written."
        )
    target.parent.mkdir(parents=True, exist_ok=True)
    write_file(target.resolve(), content)
    return target


Checked = tuple[onnx.ModelProto, Callable[[OnnxEncoder], float]]


def _classifier(folder: ModelFolder, member: str | None) -> Checked:
    predictor = Predictor(folder.path, "cpu")
    folder = predictor.folder
    card, members = predictor.card, predictor.card.members
    networks = {} if card.added_classes else members.networks
    weights = (card.self_trained or card).stack.weights
    choices = sorted(
        (set(members.heads) - {EMBEDDING}) | set(networks),
        key=lambda n: (-weights.get(n, 0), n),
    )
    choices = [STUDENT] * bool(card.student) + choices
    name = member or next(iter(choices), "")
    if name not in choices:
        raise UserError(
            f"Cannot export '{name}'. This model can export: {', '.join(choices) or 'nothing'}."
        )
    branches: list[tuple[Graph, Affine | None]] = []
    if name in members.heads:
        head, trunks = (
            predictor.members.affine(members.heads[name].part),
            members.heads[name].trunks,
        )
        bounds = ragged.offsets_of([members.trunks[trunk].width for trunk in trunks])
        for number, trunk in enumerate(members.trunks[trunk] for trunk in trunks):
            projection = predictor.members.affine(trunk.projection_part).columns(slice(trunk.width))
            share = Affine(
                head.weight[bounds[number] : bounds[number + 1]], head.bias * (number == 0)
            )
            branches.append((trunk.graph, projection.then(share)))
    else:
        branches.append((predictor.members.graphs[name], None))
    last = "Softmax" if name in members.heads else "Identity"
    model = _compose(branches, folder, members.side, last, "probabilities", len(card.labels))
    helper.set_model_props(
        model, {"input": HOW_TO_FEED, "member": name, "labels": json.dumps(card.labels)}
    )
    stored = Thumbnails(**folder.arrays(card.thumbnails_part)) if card.thumbnails_part else None
    batch = _probe(members.side, stored)

    def largest_error(exported: OnnxEncoder) -> float:
        top = predictor.members.scores(name, batch, np.arange(len(batch.pixels)))
        dense = np.take_along_axis(exported(np.stack(batch.pixels)), top.classes, axis=1)
        return float(np.abs(dense - top.scores)[top.classes >= 0].max())

    return model, largest_error


def _encoder(folder: ModelFolder) -> Checked:
    embedder = Embedder(folder.path, "cpu")
    distilled, side = embedder.map("distilled"), embedder.card.side
    model = _compose(
        [(embedder.card.graph, distilled)],
        embedder.folder,
        side,
        "LpNormalization",
        "vector",
        len(distilled.bias),
    )
    helper.set_model_props(model, {"input": HOW_TO_FEED})
    batch = _probe(side, None)
    return model, lambda exported: float(
        np.abs(exported(np.stack(batch.pixels)) - embedder.vectors(batch)["distilled"]).max()
    )


def _probe(side: int, stored: Thumbnails | None) -> Batch:
    """Training photos where the model keeps some, and coloured tiles."""
    tiles = np.random.default_rng(0).integers(256, size=(CHECKED_PHOTOS, 6, 6, 3), dtype=np.uint8)
    jpegs = [thumbnail(tile) for tile in tiles]
    if stored:
        jpegs += [stored.jpeg(number) for number in ragged.sample(len(stored.rows), CHECKED_PHOTOS)]
    return read_batch(Catalog.of_uploads([[jpeg] for jpeg in jpegs]), np.arange(len(jpegs)), side)


def _compose(
    branches: Sequence[tuple[Graph, Affine | None]],
    parts: Parts,
    side: int,
    last: str,
    output: str,
    width: int,
) -> onnx.ModelProto:
    """The sum of each graph's mapped output, through the operator `last`."""
    nodes, weights, summands = [], [], []
    for number, (graph, affine) in enumerate(branches):
        if not graph.onnx_part:
            raise UserError(f"{graph.backbone.name} is past ONNX's limit of 2 GB in one file.")
        prefix = f"branch{number}/"
        source = compose.add_prefix(
            onnx.load_from_string(parts.read(graph.onnx_part)), prefix, inplace=True
        )
        nodes += [helper.make_node("Identity", [INPUT], [prefix + INPUT]), *source.graph.node]
        weights += source.graph.initializer
        summands.append(source.graph.output[0].name)
        if affine:
            weights += [
                numpy_helper.from_array(a.astype(np.float32), prefix + n)
                for n, a in vars(affine).items()
            ]
            nodes.append(
                helper.make_node(
                    "Gemm", [summands[-1], prefix + "weight", prefix + "bias"], [prefix + "mapped"]
                )
            )
            summands[-1] = prefix + "mapped"
    nodes += [helper.make_node("Sum", summands, ["sum"]), helper.make_node(last, ["sum"], [output])]
    pixels = helper.make_tensor_value_info(INPUT, TensorProto.UINT8, [BATCH_AXIS, side, side, 3])
    result = helper.make_tensor_value_info(output, TensorProto.FLOAT, [BATCH_AXIS, width])
    return helper.make_model(
        helper.make_graph(nodes, "taxostack", [pixels], [result], weights),
        producer_name="taxostack",
        opset_imports=source.opset_import,
        ir_version=source.ir_version,
    )


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return b"taxostack" in file.read(32)
