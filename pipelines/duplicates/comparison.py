"""Whether two photos are one picture, and not two pictures of similar things.

After alignment a copy has its original's edges and shades, except under a mark. Another product
with the same outline differs within it, and a colour variant differs only in colour.
"""

import numpy as np
import pandas as pd

from pipelines.duplicates.alignment import WHOLE, align, resampled, resampler, shrunk, slopes_of

SIDE, CELLS = 64, 16
# Squared slopes, in grey levels a pixel: of noise, of a faint edge and of an outline.
NOISE, FAINT_EDGE, OUTLINE = 0.3, 4, 200
LEAST_CORRELATION = 0.7
MOST_RELIGHTING, GAINS_TRIED = 1.2, 11
# A small photo loses more to compression, so it may differ more. Past these sides it does not.
SIDES_THAT_MATTER = 64, 192
# Log odds from the logarithms of `measures`, by `python -m benchmarks.duplicates weights`.
SAME_SHAPE = {
    "usual_gap": -4.1,
    "unmatched": -1.8,
    "area": 1.5,
    "detail": 1.1,
    "side": -4.1,
    "constant": 11.0,
}
SAME_COLOUR = {"colour": -2.1, "gap": -1.6, "area": 3.4, "side": -5.4, "constant": 19.3}


def copy_scores(measured: pd.DataFrame) -> pd.Series:
    """From 0 to 1. A copy passes both tests."""
    known = measured.assign(constant=1)
    odds = np.minimum(*(known[list(w)] @ pd.Series(w) for w in (SAME_SHAPE, SAME_COLOUR)))
    return (1 + np.tanh(odds / 2)) / 2


def measures(first: np.ndarray, second: np.ndarray, sides: np.ndarray) -> pd.DataFrame:
    """Rows for those pairs of squares that can be aligned. `sides` is of the smaller photo."""
    photos = [np.ascontiguousarray(p.transpose(0, 3, 1, 2), np.float32) for p in (first, second)]
    pairs, *windows = align(*(shrunk(p.mean(axis=1, keepdims=True), SIDE) for p in photos))
    one, other = _equally_sharp(
        *(resampled(p[pairs], w, SIDE) for p, w in zip(photos, windows, strict=True))
    )
    greys = one.mean(axis=1), other.mean(axis=1)
    energies, match = _edges(*(shrunk(grey, SIDE // 2) for grey in greys))
    presence = energies / (energies + FAINT_EDGE)
    # A mark adds edges to one photo, so it is enough that the other's are all found.
    matched = _total(presence * match) / (_total(presence) + 1e-3)
    energies, match = _edges(*greys)
    presence = energies / (energies + FAINT_EDGE)
    inner = presence * np.square(OUTLINE / (energies + OUTLINE))
    unmarked = presence.min(axis=0) * match + 1e-6
    gap = _least_gap(_by_cell(one), _by_cell(other), unmarked)
    values = {
        "unmatched": 1.02 - matched.max(axis=0),
        "area": 1 + _total(unmarked),
        "usual_gap": 0.5 + _median(np.abs(gap.mean(axis=1)), presence.min(axis=0) > 0.1),
        "detail": 1 + _total(inner.min(axis=0) * match),
        "gap": 2 + np.sqrt(_total(unmarked * gap.mean(axis=1) ** 2) / _total(unmarked)),
        "colour": 1 + _colour_difference(gap, unmarked),
        "side": sides[pairs].clip(*SIDES_THAT_MATTER),
    }
    return np.log(pd.DataFrame(values, pairs))


def _total(cells: np.ndarray) -> np.ndarray:
    return cells.sum(axis=(-2, -1))


def _median(cells: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Of the cells that count; 255 if none does."""
    ordered = np.sort(np.where(counted, cells, 255).reshape(-1, CELLS**2))
    return ordered[np.arange(len(cells)), _total(counted) // 2]


def _by_cell(planes: np.ndarray) -> np.ndarray:
    size = planes.shape[-1] // CELLS
    means = np.eye(CELLS, dtype=np.float32).repeat(size, axis=1) / size
    return means @ planes @ means.T


def _blurred(planes: np.ndarray, detail: int) -> np.ndarray:
    side = planes.shape[-1]
    matrix = resampler(WHOLE, side, detail) @ resampler(WHOLE, detail, side)
    return matrix @ planes @ matrix.T


def _equally_sharp(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Blurs the sharper photo as far as that brings it closer to the other."""
    gap = (other - one).mean(axis=1)
    weight = 1 / (1 + np.square(gap / 30))
    changes = np.stack([_blurred(photo, SIDE // 3) - photo for photo in (one, other)])
    grey = changes.mean(axis=2)
    share = (_total(weight * grey * gap) / (_total(weight * grey**2) + 1)).sum(axis=0)
    share = share[:, None, None, None]
    return one + share.clip(0, 1) * changes[0], other + (-share).clip(0, 1) * changes[1]


def _edges(one: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, each photo's energy of edges, and from 0 to 1 how well they agree."""
    slopes = np.stack([slopes_of(one), slopes_of(other)])
    energies = _by_cell(np.square(slopes).sum(axis=2))
    shared = _by_cell(slopes.prod(axis=0).sum(axis=1))
    correlation = (shared + NOISE) / np.sqrt((energies + NOISE).prod(axis=0))
    return energies, ((correlation - LEAST_CORRELATION) / (1 - LEAST_CORRELATION)).clip(0, 1)


def _least_gap(one: np.ndarray, other: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Their difference, once the darker photo is brightened as far as that helps."""
    gains = np.linspace(1, MOST_RELIGHTING, GAINS_TRIED, dtype=np.float32).reshape(-1, 1, 1, 1, 1)
    gaps = np.vstack([np.minimum(gains * one, 255) - other, one - np.minimum(gains * other, 255)])
    best = _total(weight * np.abs(gaps.mean(axis=2))).argmin(axis=0)
    return gaps[best, np.arange(len(one))]


def _colour_difference(gap: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """In the worst few cells, since a variant may recolour only a small part."""
    tint = (gap - gap.mean(axis=1, keepdims=True)) * (weight > 0.3)[:, None]
    sizes = np.linalg.norm(_blurred(tint, CELLS // 2), axis=1)
    return np.sort(sizes.reshape(-1, CELLS**2))[:, -4]
