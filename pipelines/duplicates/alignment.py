"""Lays one photo over another of which it may be a crop, a padded copy or a mirror image.

A window is a centre and a length for each axis, in a photo that spans -0.5 to 0.5. Such windows
resample by one matrix product an axis, so whole batches of pairs are aligned at once.
"""

from functools import cache

import numpy as np

WHOLE = np.array([0, 1], np.float32)
# The middle of one photo is looked for in the other, which may show up to twice as much each way.
MIDDLE, SHORTEST, LONGEST, LENGTHS_TRIED, SHIFT_STEP = 0.8, 0.4, 0.88, 8, 0.08
SEARCH_SIDE, MIDDLE_SIDE = 16, 8
LEAST_EDGE_FIT = 0.5  # Below that of every planted copy in the training data.
NOISE = 6  # Grey levels.
ROUNDS = (16, 3), (32, 3), (48, 2)  # The side, and the steps taken at it.


def resampler(windows: np.ndarray, side: int, source_side: int) -> np.ndarray:
    """For windows on one axis, matrices of side x source_side that smooth as they shrink."""
    centre, length = windows[..., :1], windows[..., 1:]
    places = np.clip(centre + length * _places(side), -0.5, 0.5)
    reach = np.maximum(np.abs(length) / side, 1 / source_side)[..., None]
    weights = np.maximum(1 - np.abs(places[..., None] - _places(source_side)) / reach, 0)
    return weights / weights.sum(axis=-1, keepdims=True)


def resampled(planes: np.ndarray, windows: np.ndarray, side: int) -> np.ndarray:
    """`planes` are photos x planes x height x width, and `windows` photos x axes x 2."""
    matrices = resampler(windows, side, planes.shape[-1])
    return matrices[:, :1] @ planes @ matrices[:, 1:].swapaxes(2, 3)


def shrunk(planes: np.ndarray, side: int) -> np.ndarray:
    matrix = resampler(WHOLE, side, planes.shape[-1])
    return matrix @ planes @ matrix.T


def slopes_of(grey: np.ndarray) -> np.ndarray:
    """Photos x axes x height x width."""
    return np.stack(np.gradient(grey, axis=(1, 2)), axis=1)


def align(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of grey photos that can be aligned, and the window on each that both show.

    Either may be the crop, and either way round. The four starts compete as detail is added.
    """
    small = shrunk(first, SEARCH_SIDE)[:, 0], shrunk(second, SEARCH_SIDE)[:, 0]
    forward, backward = _search(*small), _search(*small[::-1])
    backward = np.stack([-backward[..., 0], np.ones_like(backward[..., 1])], -1) / backward[..., 1:]
    placings = np.stack([forward, backward], axis=2).reshape(-1, 2, 2)
    pairs = np.arange(len(first))
    for side, steps in ROUNDS:
        starts, source_side = len(placings) // len(pairs), min(2 * side, first.shape[-1])
        one, other = (shrunk(p[pairs], source_side).repeat(starts, 0) for p in (first, second))
        for _ in range(steps):
            placings = _refined(one, other, placings, side)
        if starts > 1:
            fits = _edge_fit(
                *map(resampled, (one, other), _overlap(placings), (side, side), strict=True)
            )
            better = 2 * np.arange(len(fits) // 2) + fits.reshape(-1, 2).argmax(axis=1)
            is_hopeful = fits.reshape(-1, starts).max(axis=1) >= LEAST_EDGE_FIT
            pairs, placings = pairs[is_hopeful], placings[better[is_hopeful.repeat(starts // 2)]]
        if not len(pairs):
            break
    return pairs, *_overlap(placings)


def _edge_fit(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Faint edges count nearly as much as strong ones, so a symmetric outline does not decide."""
    slopes = slopes_of(one[:, 0]), slopes_of(other[:, 0])
    first, second = (s / np.sqrt(np.square(s).sum(axis=1, keepdims=True) + 4) for s in slopes)
    lengths = np.square(first).sum(axis=(1, 2, 3)) * np.square(second).sum(axis=(1, 2, 3))
    return (first * second).sum(axis=(1, 2, 3)) / np.sqrt(lengths + 1e-6)


def _places(side: int) -> np.ndarray:
    return (np.arange(side, dtype=np.float32) + 0.5) / side - 0.5


@cache
def _tried_windows() -> np.ndarray:
    windows = []
    for length in np.geomspace(SHORTEST, LONGEST, LENGTHS_TRIED):
        steps = int((1 - length) / 2 / (SHIFT_STEP * length))
        windows += [(step * SHIFT_STEP * length, length) for step in range(-steps, steps + 1)]
    return np.array([(0, MIDDLE), *windows], np.float32)


def _search(whole: np.ndarray, part: np.ndarray) -> np.ndarray:
    """The window on `whole` that correlates best with `part`, and that for its mirror image."""
    windows, pairs = _tried_windows(), len(whole)
    matrices, count = resampler(windows, MIDDLE_SIDE, SEARCH_SIDE), len(windows)
    middle = matrices[0] @ part @ matrices[0].T
    middle -= middle.mean(axis=(1, 2), keepdims=True)
    middle /= np.linalg.norm(middle, axis=(1, 2), keepdims=True) + 1e-3
    # Sums over every window are products of terms for each axis, so no window is ever drawn.
    rows = matrices @ (whole - whole.mean(axis=(1, 2), keepdims=True))[:, None]
    sums = rows.sum(axis=2) @ matrices.sum(axis=1).T
    squares = (rows.swapaxes(2, 3) @ rows).reshape(pairs, count, -1)
    squares = squares @ (matrices.swapaxes(1, 2) @ matrices).reshape(count, -1).T
    spreads = np.sqrt(np.maximum(squares - sums**2 / MIDDLE_SIDE**2, 1))
    sides = np.stack([middle, middle[..., ::-1]], axis=1)
    columns = (sides[:, :, None] @ matrices).reshape(pairs, 2, count, -1)
    fits = rows.reshape(pairs, 1, count, -1) @ columns.swapaxes(2, 3) / spreads[:, None]
    down, across = np.divmod(fits.reshape(pairs, 2, -1).argmax(axis=2), count)
    found = np.stack([windows[down], windows[across]], axis=2) / np.array([1, MIDDLE], np.float32)
    found[:, 1, 1, 1] *= -1
    return found


def _overlap(placing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`placing` is the window on the first photo that all of the second would fill."""
    centre, length = placing[..., 0], placing[..., 1]
    low, high = (np.clip(centre + side * np.abs(length), -0.5, 0.5) for side in (-0.5, 0.5))
    shared = np.stack([(low + high) / 2, high - low], axis=-1)
    return shared, (shared - placing * np.array([1, 0], np.float32)) / length[..., None]


def _refined(first: np.ndarray, second: np.ndarray, placing: np.ndarray, side: int) -> np.ndarray:
    """A Gauss-Newton step (Lucas and Kanade 1981) that allows for brightness and watermarks."""
    on_first, on_second = _overlap(placing)
    one, other = resampled(first, on_first, side)[:, 0], resampled(second, on_second, side)[:, 0]
    both = slopes_of(one), slopes_of(other)
    down, across = (both[0] + both[1]).swapaxes(0, 1) * (side / 2)
    places, level = _places(side), one - one.mean(axis=(1, 2), keepdims=True)
    columns = [down, down * places[:, None], across, across * places, level, np.ones_like(one)]
    terms = np.stack(columns, axis=1).reshape(len(one), len(columns), -1)
    errors = (other - one).reshape(len(one), 1, -1)
    errors = errors - np.median(errors[..., ::7], axis=2, keepdims=True)
    # An error where both photos have an edge is a misplacement. Elsewhere it is a mark.
    edges = np.minimum(*(np.square(slope).sum(axis=1) for slope in both)).reshape(errors.shape)
    weighted = terms / (1 + np.square(errors) / (NOISE**2 + edges))
    normal = weighted @ terms.swapaxes(1, 2) + np.eye(len(columns), dtype=np.float32)
    step = np.linalg.solve(normal.astype(float), weighted @ errors.swapaxes(1, 2))
    shift, growth = np.clip(step[:, :4, 0], -0.1, 0.1).astype(np.float32).reshape(-1, 2, 2).T
    centre, length = on_first[..., 0], on_first[..., 1]
    moved = centre + length * shift.T + (placing[..., 0] - centre) * (1 + growth.T)
    return np.stack([np.clip(moved, -0.45, 0.45), placing[..., 1] * (1 + growth.T)], axis=-1)
