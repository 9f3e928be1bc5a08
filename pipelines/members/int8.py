"""Swaps a trunk for its int8 version, if held-out photos show no loss."""

import numpy as np

from cnn.quantise import to_int8
from pipelines.members.heads import head_folder
from pipelines.members.training_set import TrainingSet
from stacking.statistics import beats
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.onnx_runner import OnnxEncoder
from taxostack_core.progress import progress, say
from taxostack_core.storage import read_arrays
from taxostack_core.vectors import Affine

CHECKED_PHOTOS = 256
FEWEST_PHOTOS = 50
LEAST_AGREEMENT = 0.93


def try_int8(data: TrainingSet, name: str, seconds: float, deadline: Deadline) -> None:
    """Does nothing if the `seconds` that it would take are not there."""
    trunk, parts = data.state.members.trunks[name], data.run.parts
    held = data.rows.distinct(next(data.blocks())[1])
    held = held[ragged.sample(len(held), CHECKED_PHOTOS)]
    heads = head_folder(data, name, [name])
    unit = data.run.unit("int8", heads.name)
    if (
        not trunk.graph.onnx_part
        or len(held) < FEWEST_PHOTOS
        or not (unit.is_done or deadline.left > seconds)
    ):
        return
    graph = parts.read(trunk.graph.onnx_part)

    def checked() -> str | None:
        photos, labels = data.rows.photo[held], data.rows.labels[held]
        pixels = data.pixels[photos]
        with progress(f"Trying int8 for {name}", 1):
            small = to_int8(graph, pixels, parts.path)
            if small is None:
                return None
            raw = OnnxEncoder(small, parts.path)(pixels)
        head = Affine(**read_arrays(heads / "first_fold"))
        quick = head(Affine(**parts.arrays(trunk.projection_part))(raw)[:, : trunk.width]).argmax(1)
        exact = head(data.features([name])[photos]).argmax(1)
        loses = beats(exact == labels, quick == labels, np.arange(len(held)))
        kept = not loses and (exact == quick).mean() >= LEAST_AGREEMENT
        say(
            f"int8 {'kept' if kept else 'not used'} for {name}: {(quick == labels).mean():.1%} "
            f"against {(exact == labels).mean():.1%} on {len(held)} held-out photos"
        )
        return parts.put(small, "onnx") if kept else None

    if part := unit.value(checked):
        trunk.graph = trunk.graph.model_copy(update={"onnx_part": part, "int8": True})
