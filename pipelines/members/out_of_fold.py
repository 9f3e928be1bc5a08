"""From each fold's logits to held-out probabilities, under one fitted temperature."""

from collections.abc import Callable, Iterator

import numpy as np

from pipelines.members.examples import Examples
from taxostack_core.data.modalities import Has
from taxostack_core.numeric import ragged
from taxostack_core.numeric.probability import fit_temperature
from taxostack_core.numeric.topk import TopK
from taxostack_core.numeric.vectors import top_of_softmax
from taxostack_core.runtime.progress import progress

# For each fold. One number needs no more.
TEMPERATURE_ROWS = 400
# From row numbers to rows x classes.
Logits = Callable[[np.ndarray], np.ndarray]


def held_out_scores(
    title: str,
    blocks: list[tuple[int, np.ndarray]],
    fits: Iterator[Logits],
    labels: np.ndarray,
    scores: list[TopK],
) -> float:
    """Fills each view's `scores`, and returns the temperature. It takes one fit for each block."""
    of_blocks, logits, truth = [], [], []
    with progress(title, 2 * len(blocks)) as advance:
        for view, held in blocks:
            logits_of = next(fits)
            if len(rows := np.flatnonzero(held)):
                of_blocks.append((scores[view], rows, logits_of))
            # Strangers are always wrong, whatever the temperature.
            if len(rows) and view < len(scores) - 1:
                probe = rows[ragged.sample(len(rows), TEMPERATURE_ROWS)]
                logits.append(logits_of(probe))
                truth.append(labels[probe])
            advance(1)
        temperature = fit_temperature(np.vstack(logits), np.concatenate(truth))
        for of_view, rows, logits_of in of_blocks:
            for part in np.array_split(rows, len(rows) // 1024 + 1):
                of_view[part] = top_of_softmax(logits_of(part) / np.float32(temperature))
            advance(1)
    return temperature


def held_out_items(
    title: str, examples: Examples, needs: Has, fits: Iterator[Logits]
) -> tuple[list[TopK], float]:
    """For a member of whole items, which scores those that have what it `needs`."""
    scores = [TopK.empty(len(examples.labels)) for _ in range(len(examples.folds) + 1)]
    scored = examples.is_stacked & needs.within(examples.parts)
    blocks = [(view, held & scored) for view, held in examples.blocks()]
    return scores, held_out_scores(title, blocks, fits, examples.labels, scores)
