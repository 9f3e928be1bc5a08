"""Frozen trunks: each runs once over the distinct photos, and its features are cached."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from cnn.backbone import Body
from cnn.devices import TorchDevice, seed_weights
from cnn.export import as_published, store
from cnn.inference import TorchEncoder, batch_size
from cnn.networks import Trunk
from cnn.quantise import int8_if_faithful
from features.lookup import APPEARANCE
from pipelines.members.runtime import TrunkCard
from pipelines.members.training_set import FittedTrunk
from taxostack_core.config import Backbone
from taxostack_core.data.scan import Pixels
from taxostack_core.numeric import ragged
from taxostack_core.numeric.onnx_runner import Encoder, OnnxEncoder
from taxostack_core.numeric.vectors import Affine, fit_projection, standardiser, unit_length
from taxostack_core.runtime.clock import Deadline, OutOfTime, seconds_of
from taxostack_core.runtime.progress import progress
from taxostack_core.runtime.threads import cores, overlapped
from taxostack_core.store.files import read_json, replacing, write_json, writing_rows
from taxostack_core.store.graph import Graph
from taxostack_core.store.run_store import Run, Unit

CHUNK = 256  # The photos that a killed fit may lose.
PROJECTION_CHUNKS = 16  # Four photos for each of 1,024 axes.
# Networks start from a head on the final features, which this many chunks are enough to fit.
FINAL_CHUNKS = 80
APPEARANCE_WIDTH = 512  # A random map this wide keeps cosines to about 0.04.


@dataclass
class TrunkRunner:
    """Times one trunk for the planner, and then computes its features."""

    run: Run
    spec: Backbone
    pixels: Pixels
    device: TorchDevice
    seed: int
    tries_int8: bool
    # What its features took, if this process computed them.
    seconds: float = 0

    @property
    def unit(self) -> Unit:
        return self.run.unit(
            "trunk", self.spec, self.pixels.key, self.seed, self.tries_int8, version=2
        )

    @cached_property
    def body(self) -> Body:
        seed_weights(self.seed)
        return Body(self.spec).eval()

    @property
    def network(self) -> Trunk | Body:
        """Early layers add 2 to 4 points to a MobileNet, and only distract from a ConvNeXt."""
        return Trunk(self.body).eval() if self.body.has_batch_norm else self.body

    @cached_property
    def graph(self) -> Graph:
        is_deep, parts = isinstance(self.network, Trunk), self.run.parts
        graph = Graph(shape="trunk" if is_deep else "features", backbone=self.spec)
        graph = store(self.network, graph, self.pixels.size, parts)
        graph = int8_if_faithful(graph, self.pixels, parts) if self.tries_int8 else graph
        is_published = self.spec.pretrained and self.device.type == "cpu" and graph.onnx_part
        return as_published(self.network, graph, parts) if is_published else graph

    @cached_property
    def encoder(self) -> Encoder:
        """What will predict on this device, so that heads meet the features that they learnt."""
        if self.device.type == "cpu" and self.graph.onnx_part:
            return OnnxEncoder.of(self.graph, self.run.parts)
        return TorchEncoder(self.network, self.device, self.spec.size)

    def seconds_per_photo(self) -> float:
        count = max(batch_size(self.device, self.spec.size), 2 * cores())
        batch = self.pixels[np.arange(count) % len(self.pixels)]
        self.encoder(batch)
        first = seconds_of(lambda: self.encoder(batch))
        again = [seconds_of(lambda: self.encoder(batch)) for _ in range(min(int(0.4 / first), 10))]
        return float(np.median([first, *again])) / count

    def features(self, deadline: Deadline) -> FittedTrunk:
        """The unit has each photo's `features` and appearance, and `final` for the `final_rows`."""

        def build(aside: Path) -> None:
            self.seconds = seconds_of(lambda: self._extract(aside, deadline))

        folder = self.unit.ensure(build)
        for heavy in ("body", "encoder"):
            vars(self).pop(heavy, None)
        return FittedTrunk(card=read_json(folder / "card.json"), unit=folder.name)

    def _extract(self, folder: Path, deadline: Deadline) -> None:
        # In shuffled order the first chunks are a fair sample, even of a sorted manifest.
        order = np.random.default_rng(self.seed).permutation(len(self.pixels))
        chunks = [order[rows] for rows in ragged.chunks(len(order), CHUNK)]
        files = [folder / f"chunk{number}.npy" for number in range(len(chunks))]
        final_width = self.body.width
        with progress(f"Trunk {self.spec.title}", len(order)) as advance:

            def write(number: int, projection: Affine | None) -> int:
                if deadline.left < 0:
                    raise OutOfTime
                raw = self.encoder(self.pixels[chunks[number]])
                if projection:
                    kept = final_width if number < FINAL_CHUNKS else 0
                    raw = np.hstack([projection(raw), raw[:, :kept]])
                with replacing(files[number]) as aside:
                    np.save(aside, raw)
                return number

            def compute(numbers: range, projection: Affine | None) -> None:
                waiting = [number for number in numbers if not files[number].exists()]
                advance(sum(len(chunks[number]) for number in set(numbers) - set(waiting)))
                work, on_gpu = partial(write, projection=projection), self.device.type != "cpu"
                for number in overlapped(work, waiting) if on_gpu else map(work, waiting):
                    advance(len(chunks[number]))

            compute(range(len(chunks))[:PROJECTION_CHUNKS], None)
            sample = np.vstack([np.load(file) for file in files[:PROJECTION_CHUNKS]])
            projection = _projection(sample, final_width, len(order))
            compute(range(len(chunks))[PROJECTION_CHUNKS:], projection)
        outputs = len(projection.bias)
        width = outputs - APPEARANCE_WIDTH
        final, count = [], len(order)
        # On disk, since millions of photos' features do not fit in memory.
        with (
            writing_rows(folder / "features.npy", np.float16, (count, width)) as write_features,
            writing_rows(
                folder / f"{APPEARANCE}.npy", np.float16, (count, APPEARANCE_WIDTH)
            ) as write_appearance,
        ):
            for number, (rows, file) in enumerate(zip(chunks, files, strict=True)):
                block = np.load(file)
                if number < PROJECTION_CHUNKS:
                    block = np.hstack([projection(block), block[:, :final_width]])
                appearance = unit_length(block[:, width:outputs])
                for place, row in enumerate(rows):
                    write_features(row, block[place, :width])
                    write_appearance(row, appearance[place])
                if number < FINAL_CHUNKS:
                    final.append(block[:, outputs:])
        np.save(folder / "final.npy", np.vstack(final))
        np.save(folder / "final_rows.npy", order[: FINAL_CHUNKS * CHUNK])
        part = self.run.parts.put_arrays(vars(projection))
        write_json(
            folder / "card.json", TrunkCard(graph=self.graph, projection_part=part, width=width)
        )
        for file in files:
            file.unlink()


def _projection(sample: np.ndarray, final_width: int, photos: int) -> Affine:
    """The features, with a total variance of 1, and then the appearance.

    That is a random map, since one fitted to the training photos would hide what is new. Its
    constant last value makes a photo far from all of them unlike each, whatever its direction.
    """
    mean, spread = standardiser(sample[:, :final_width])
    scale = np.eye(sample.shape[1], final_width, dtype=np.float32) / (spread * final_width**0.5)
    standard = Affine(scale, -mean @ scale[:final_width])
    mixing = np.random.default_rng(0).standard_normal((final_width, APPEARANCE_WIDTH), np.float32)
    mixing[:, -1] = 0
    constant = np.eye(APPEARANCE_WIDTH, dtype=np.float32)[-1]
    appearance = standard.then(Affine(mixing / APPEARANCE_WIDTH**0.5, constant))
    main = standard
    if sample.shape[1] > final_width:
        main = fit_projection(sample, 512 if photos < 10_000 else 1024)
    return Affine(
        np.hstack([main.weight, appearance.weight]), np.append(main.bias, appearance.bias)
    )
