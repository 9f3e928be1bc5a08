"""Pairs of photos that are worth comparing, in near-linear time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pipelines.embed.views import Views
from pipelines.embed.whitening import linear, main_axes, pair_scatter, whitening
from pipelines.fitting.backbones import MOBILENET
from taxostack_core.config import Backbone
from taxostack_core.data.lookalikes import blocks
from taxostack_core.numeric import ragged
from taxostack_core.numeric.onnx_runner import OnnxEncoder
from taxostack_core.numeric.pairs import pair_keys, split_keys
from taxostack_core.numeric.row_sources import ByRow, RowSource, Subset
from taxostack_core.numeric.vectors import nearest, unit_length
from taxostack_core.runtime.processes import with_torch_isolated
from taxostack_core.runtime.progress import progress

BACKBONE = Backbone(name=MOBILENET, size=128)
# All set on copies planted in five training sets.
WIDTH, SHRINKAGE, NEIGHBOURS, LEAST_COSINE, MOST_VIEWS = 256, 0.2, 8, 0.25, 1_000
SAMPLE, AT_ONCE = 5_000, 256
# Past this, photos meet only within blocks. A cut may part two copies, so there are many cuttings.
MOST_SEARCHED_EXACTLY, CUTTINGS, CUT_WIDTH = 100_000, 24, 16


def describe(pixels: RowSource, scratch: Path) -> np.ndarray:
    """Unit vectors that move little when a photo is altered, fitted to this very catalogue."""
    encoder = OnnxEncoder(with_torch_isolated(_graph, BACKBONE), scratch, 2)
    sampled = ragged.sample(len(pixels), SAMPLE)
    rest = np.setdiff1d(np.arange(len(pixels)), sampled)
    viewed = ragged.sample(len(sampled), MOST_VIEWS)
    vectors = np.empty((len(pixels), WIDTH), np.float16)
    with progress("Describing photos", len(pixels) + len(viewed)) as advance:

        def encoded(source: ByRow) -> Iterator[np.ndarray]:
            for rows in ragged.chunks(len(source), AT_ONCE):
                yield encoder(source[rows])
                advance(len(rows))

        features = np.vstack(list(encoded(Subset(pixels, sampled))))
        views = np.vstack(list(encoded(Views(Subset(pixels, sampled[viewed])))))
        whiten = whitening(features, pair_scatter(features[viewed], views), SHRINKAGE)
        project = whiten.then(main_axes(whiten(features), WIDTH))
        vectors[sampled] = unit_length(project(features))
        parts = encoded(Subset(pixels, rest))
        for rows, part in zip(ragged.chunks(len(rest), AT_ONCE), parts, strict=True):
            vectors[rest[rows]] = unit_length(project(part))
    return vectors


def _graph(spec: Backbone) -> bytes:
    from cnn.backbone import Body
    from cnn.conversions import conversion_path, converted
    from cnn.devices import seed_weights
    from cnn.export import to_onnx

    def convert() -> bytes:
        seed_weights(0)
        return to_onnx(Body(spec).eval(), spec.size)

    return converted(conversion_path("duplicates", spec), convert) if spec.pretrained else convert()


def near_pairs(vectors: np.ndarray) -> np.ndarray:
    """Each photo with its nearest others: rows of two numbers, the lower first, in order."""
    count = min(NEIGHBOURS + 1, len(vectors))
    near = np.full((len(vectors), count), -1, np.int32)
    cosines = np.full(near.shape, -np.inf, np.float32)
    for block in _blocks(vectors):
        rows, scores = nearest(vectors[block], vectors[block], count)
        found, known = block[rows], near[block]
        scores[(rows < 0) | (found[:, :, None] == known[:, None]).any(axis=2)] = -np.inf
        found, scores = np.hstack([known, found]), np.hstack([cosines[block], scores])
        best = np.argsort(-scores, axis=1)[:, :count]
        near[block], cosines[block] = (np.take_along_axis(a, best, 1) for a in (found, scores))
    # The cosines among a handful of photos are about their mean, and so say nothing.
    least = LEAST_COSINE if len(vectors) > WIDTH else -2
    first, rank = np.nonzero((cosines >= least) & (near != np.arange(len(near))[:, None]))
    low, high = np.sort([first, near[first, rank]], axis=0)
    return np.column_stack(split_keys(np.unique(pair_keys(low, high))))


def _blocks(vectors: np.ndarray) -> Iterator[np.ndarray]:
    rows = np.arange(len(vectors))
    if len(vectors) <= MOST_SEARCHED_EXACTLY:
        yield rows
        return
    with progress("Searching", CUTTINGS) as advance:
        for random in map(np.random.default_rng, range(CUTTINGS)):
            glimpse = linear(random.standard_normal((vectors.shape[1], CUT_WIDTH)))
            yield from blocks(glimpse.in_chunks(vectors), rows)
            advance(1)
