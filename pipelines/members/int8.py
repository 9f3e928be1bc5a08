"""Swaps a network for its int8 version, if held-out photos show no loss."""

from collections.abc import Callable

import numpy as np

from cnn.quantise import to_int8
from pipelines.members.heads import head_folder
from pipelines.members.training_set import TrainingSet
from stacking.statistics import beats
from taxostack_core import ragged
from taxostack_core.clock import Deadline
from taxostack_core.graph import Graph
from taxostack_core.onnx_runner import OnnxEncoder
from taxostack_core.progress import progress, say
from taxostack_core.storage import read_arrays
from taxostack_core.vectors import Affine

CHECKED_PHOTOS = 256
FEWEST_PHOTOS = 50
LEAST_AGREEMENT = 0.93


def int8_if_lossless(
    data: TrainingSet,
    graph: Graph,
    held_out: np.ndarray,
    exact: np.ndarray,
    logits_of: Callable[[np.ndarray], np.ndarray],
) -> Graph:
    """`exact` has the classes that the unchanged graph gives for the rows `held_out`."""
    if not graph.onnx_part or len(held_out) < FEWEST_PHOTOS:
        return graph
    parts, name = data.run.parts, graph.backbone.title
    checked = ragged.sample(len(held_out), CHECKED_PHOTOS)
    rows, exact = held_out[checked], exact[checked]
    pixels, labels = data.pixels[data.rows.photo[rows]], data.rows.labels[rows]
    with progress(f"Trying int8 for {name}", 1):
        small = to_int8(parts.read(graph.onnx_part), pixels, parts.path)
        if small is None:
            return graph
        quick = logits_of(OnnxEncoder(small, parts.path)(pixels)).argmax(1)
    loses = beats(exact == labels, quick == labels, np.arange(len(rows)))
    kept = not loses and (exact == quick).mean() >= LEAST_AGREEMENT
    say(
        f"int8 {'kept' if kept else 'not used'} for {name}: {(quick == labels).mean():.1%} "
        f"against {(exact == labels).mean():.1%} on {len(rows)} held-out photos"
    )
    if not kept:
        return graph
    return graph.model_copy(update={"onnx_part": parts.put(small, "onnx"), "int8": True})


def try_int8(data: TrainingSet, name: str, seconds: float, deadline: Deadline) -> None:
    """For a trunk. Does nothing if the `seconds` that it would take are not there."""
    trunk, heads = data.state.members.trunks[name], head_folder(data, name, [name])

    def checked() -> Graph:
        held = data.rows.distinct(next(data.blocks())[1])
        held = held[ragged.sample(len(held), CHECKED_PHOTOS)]
        head = Affine(**read_arrays(heads / "first_fold"))
        exact = head(data.features([name])[data.rows.photo[held]]).argmax(1)
        projection = Affine(**data.run.parts.arrays(trunk.projection_part)).columns(
            slice(trunk.width)
        )
        return int8_if_lossless(data, trunk.graph, held, exact, lambda raw: head(projection(raw)))

    unit = data.run.unit("int8", heads.name)
    if unit.is_done or deadline.left > seconds:
        trunk.graph = Graph.model_validate(unit.value(checked))
