"""Runs a model's networks on this machine."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from threading import Lock

import numpy as np
from cachetools import LRUCache
from pydantic import BaseModel

from pipelines.members.text import TextCard, TextModel
from taxostack_core.config import Device
from taxostack_core.data.batches import PHOTOS_PER_BATCH, THUMBNAILS_PER_BATCH
from taxostack_core.errors import UserError
from taxostack_core.numeric import ragged
from taxostack_core.numeric.onnx_runner import Encoder, OnnxEncoder
from taxostack_core.numeric.row_sources import ByRow
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import Affine
from taxostack_core.runtime.processes import kept_with_torch_isolated, with_torch_isolated
from taxostack_core.runtime.progress import progress, say
from taxostack_core.runtime.threads import OVERLAPPED_JOBS, overlapped
from taxostack_core.store.graph import Graph
from taxostack_core.store.model_folder import Parts


@cache
def wants_torch(device: Device) -> bool:
    """torch takes seconds to import, so it is asked only where an NVIDIA driver is installed."""
    if device != "auto" or not shutil.which("nvidia-smi"):
        return device not in ("auto", "cpu")
    from cnn.devices import pick_device

    return pick_device().type == "cuda"


def open_encoder(graph: Graph, parts: Parts, device: Device) -> Encoder:
    """A classifier gives the rows of `TopK.side_by_side`, and any other network its features."""
    needs_torch = not graph.onnx_part or wants_torch(device)
    if needs_torch and (weights := _torch_weights(graph, parts)):
        return kept_with_torch_isolated(_torch_encoder, graph, weights, device)
    encoder = OnnxEncoder.of(graph, parts)
    if graph.shape == "ensemble":
        return lambda pixels: TopK.from_dense(encoder(pixels)).side_by_side()
    return encoder


def _torch_weights(graph: Graph, parts: Parts) -> bytes | None:
    if graph.weights_part:
        return parts.read(graph.weights_part)
    try:
        return with_torch_isolated(_published_weights, graph)
    except UserError as error:
        say(f"{graph.backbone.title} runs on the CPU, from the model's own graph. {error}")
        return None


def _published_weights(graph: Graph) -> bytes:
    from cnn.export import published_weights

    return published_weights(graph)


def _torch_encoder(graph: Graph, weights: bytes, wanted: Device) -> Encoder:
    from cnn.devices import announce, pick_device
    from cnn.inference import TorchEncoder, best_classes
    from cnn.networks import rebuild

    announce(device := pick_device(wanted))
    then = best_classes if graph.shape == "ensemble" else None
    return TorchEncoder(rebuild(graph, weights), device, graph.backbone.size, then)


# Variants of a product are listed close together. This many outputs take about 10 MB a trunk.
REMEMBERED_PHOTOS = 2_048


class TrunkCard(BaseModel):
    """A shared feature extractor. Its projection gives `width` features, then the appearance."""

    graph: Graph
    projection_part: str
    width: int


class Runtime:
    """Loads each part when it is first needed, and runs each network once on a photo."""

    def __init__(
        self,
        trunks: dict[str, TrunkCard],
        text: TextCard | None,
        parts: Parts,
        device: Device,
        warm: Runtime | None = None,
    ) -> None:
        """`warm` served an earlier version of the model, and lends its networks and outputs."""
        self._text = TextModel(text, parts) if text else None
        # For a part that is of more use as an object.
        self.built = cache(lambda part, build: build(parts.arrays(part)))
        self.trunks, self.arrays, self._lock = trunks, cache(parts.arrays), Lock()
        self._parts, self._device = parts, device
        self._encoders: dict[Graph, Encoder] = {}
        self._latest: dict[Graph, LRUCache] = {}
        self.remember(REMEMBERED_PHOTOS)
        if warm and warm.trunks == trunks:
            self._encoders, self._latest, self._lock = warm._encoders, warm._latest, warm._lock
            if self._text and warm._text and self._text.card.encoder == warm._text.card.encoder:
                self._text.encoder = warm._text.encoder

    def remember(self, photos: int) -> None:
        def new_memory() -> LRUCache:
            # Batches under way must not evict each other, or each member would run the trunk again.
            batches = 1 + OVERLAPPED_JOBS * wants_torch(self._device)
            return LRUCache(max(photos, batches * THUMBNAILS_PER_BATCH))

        self._latest = defaultdict(new_memory)

    def encoder(self, graph: Graph) -> Encoder:
        with self._lock:
            if graph not in self._encoders:
                self._encoders[graph] = open_encoder(graph, self._parts, self._device)
            return self._encoders[graph]

    def each[Job, Result](
        self, work: Callable[[Job], Result], jobs: Iterable[Job]
    ) -> Iterator[Result]:
        """For jobs that run the networks. A CPU is kept busy by one at a time."""
        return overlapped(work, jobs) if wants_torch(self._device) else map(work, jobs)

    @property
    def text(self) -> TextModel:
        assert self._text
        return self._text

    def projection(self, trunk: str) -> Affine:
        return Affine(**self.arrays(self.trunks[trunk].projection_part))

    def trunk_outputs(self, pixels: ByRow) -> dict[str, np.ndarray]:
        """For all the photos at once, to be kept by the caller."""
        parts = defaultdict(list)
        with progress("Trunks", len(pixels)) as advance:
            for squares in (pixels[rows] for rows in ragged.chunks(len(pixels), PHOTOS_PER_BATCH)):
                for name, trunk in self.trunks.items():
                    parts[name].append(self.projection(name)(self.encoder(trunk.graph)(squares)))
                advance(len(squares))
        return {name: np.vstack(outputs) for name, outputs in parts.items()}

    def outputs(
        self, graph: Graph, reduce: Encoder, hashes: np.ndarray, pixels: ByRow, photo: np.ndarray
    ) -> np.ndarray:
        """The graph's outputs, made small by `reduce`, for the rows `photo` of `pixels`."""
        keys = hashes[photo].tolist()
        with self._lock:
            latest = self._latest[graph]
            found = {key: latest[key] for key in keys if key in latest}
        if len(new := np.unique(photo[[key not in found for key in keys]])):
            is_all = isinstance(pixels, np.ndarray) and len(new) == len(pixels)
            squares = np.asarray(pixels) if is_all else pixels[new]
            rows = map(np.copy, reduce(self.encoder(graph)(squares)))
            found.update(zip(hashes[new].tolist(), rows, strict=True))
            with self._lock:
                latest.update(found)
        return np.stack([found[key] for key in keys])
