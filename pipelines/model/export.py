"""One ONNX file that works without taxostack: bytes in, probabilities or a vector out."""

import json
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import TensorProto, compose, helper, numpy_helper

from pipelines.members.protocol import OnnxRecipe
from pipelines.model.loaded import LoadedModel
from pipelines.model.thumbnails import Thumbnails, thumbnail
from taxostack_core.data.batches import Batch, read_batch
from taxostack_core.data.catalog import Catalog
from taxostack_core.data.modalities import PHOTOS, Has
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.onnx_runner import BATCH_AXIS, INPUT, Encoder, OnnxEncoder
from taxostack_core.runtime.progress import say
from taxostack_core.store.files import write_file
from taxostack_core.store.model_folder import Parts
from taxostack_core.store.run_store import require_outside_runs

CHECKED_PHOTOS = 8
TOLERANCE = 2e-3  # Room for float32's rounding when two maps are joined.
HOW_TO_FEED = (
    "uint8 RGB, photos x height x width x 3; the whole upright photo, resized to the "
    "square (bicubic)"
)


def export_classifier(path: Path, target: Path, name: str | None) -> None:
    model = LoadedModel(path, "cpu")
    card, parts, weights = model.card, model.folder, {}
    if decider := model.deciders.get(PHOTOS):
        weights = decider.self_trained.card.weights
    members = sorted(card.members, key=lambda member: (-weights.get(member.name, 0), member.name))
    members = [member for member in members if member.can_extend or not card.added_classes]
    members = [card.student.member, *members] if card.student else members
    recipes = {m.name: recipe for m in members if (recipe := m.to_onnx(model.runtime))}
    if (name := name or next(iter(recipes), "")) not in recipes:
        choices = ", ".join(recipes) or "nothing"
        reading = [m.name for m in card.members if m.needs != Has.PHOTOS]
        why = ": an export takes only photos" if name in reading or not card.reads_photos else ""
        what = f"'{name}'" if name else "this model"
        raise UserError(f"Cannot export {what}{why}. This model can export: {choices}.")
    if card.details.names:
        say(f"The export is '{name}'. It takes only photos, and does without text and numbers.")
    exported = compose_onnx(recipes[name], parts, card.side, "probabilities", len(card.labels))
    shown = Thumbnails(**parts.arrays(card.thumbnails_part)) if card.thumbnails_part else None
    batch = probe_batch(card.side, shown)
    top = card.member(name).score(model.inputs(batch, {}))

    def errors(encoder: Encoder) -> np.ndarray:
        dense = np.take_along_axis(encoder(batch.pixels[batch.photo]), top.classes, axis=1)
        return (dense - top.scores)[top.classes >= 0]

    write_checked(exported, {"member": name, "labels": json.dumps(card.labels)}, errors, target)


def export_target(out: str | Path) -> Path:
    require_outside_runs(target := Path(out) / "model.onnx")
    if target.exists() and not _is_ours(target):
        raise UserError(f"{target} exists and is not taxostack's export. Choose another folder.")
    return target


def write_checked(
    model: onnx.ModelProto, notes: dict, errors: Callable[[Encoder], np.ndarray], target: Path
) -> None:
    """Only if `errors` finds it to agree with the model that it came from."""
    helper.set_model_props(model, {"input": HOW_TO_FEED} | notes)
    content = model.SerializeToString()
    with TemporaryDirectory() as empty:
        error = np.abs(errors(OnnxEncoder(content, Path(empty)))).max()
    if not error <= TOLERANCE:
        raise RuntimeError(f"The export is {error:.2g} off its source, and was not written.")
    target.parent.mkdir(parents=True, exist_ok=True)
    write_file(target.resolve(), content)


def probe_batch(side: int, stored: Thumbnails | None) -> Batch:
    """Training photos where the model keeps some, and coloured tiles."""
    tiles = np.random.default_rng(0).integers(256, size=(CHECKED_PHOTOS, 6, 6, 3), dtype=np.uint8)
    jpegs = [thumbnail(tile) for tile in tiles]
    if stored:
        jpegs += [stored.jpeg(number) for number in ragged.sample(len(stored.rows), CHECKED_PHOTOS)]
    return read_batch(Catalog.of_uploads([[jpeg] for jpeg in jpegs]), np.arange(len(jpegs)), side)


def compose_onnx(
    recipe: OnnxRecipe, parts: Parts, side: int, output: str, width: int
) -> onnx.ModelProto:
    nodes, weights, summands = [], [], []
    for number, (graph, affine) in enumerate(recipe.branches):
        if not graph.onnx_part:
            raise UserError(f"{graph.backbone.name} is past ONNX's limit of 2 GB in one file.")
        prefix = f"branch{number}/"
        source = compose.add_prefix(onnx.load_from_string(graph.onnx(parts)), prefix, inplace=True)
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
    nodes += [
        helper.make_node("Sum", summands, ["sum"]),
        helper.make_node(recipe.last, ["sum"], [output]),
    ]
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
