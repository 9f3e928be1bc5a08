"""The report's charts, as SVG."""

from io import BytesIO
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

Outcomes = dict[str, tuple[np.ndarray, np.ndarray]]
COLOURS = ("#1f62b0", "#d9822b")


def _axes(x_label: str, y_label: str, percent: bool = True) -> Axes:
    figure = Figure(figsize=(4.6, 3.2))
    axes = figure.add_axes((0.2, 0.16, 0.75, 0.8), xlabel=x_label, ylabel=y_label)
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    if percent:
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return axes


def _svg(axes: Axes) -> bytes:
    axes.legend(frameon=False)
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(buffer := BytesIO(), format="svg")
    return buffer.getvalue()


def precision_chart(outcomes: Outcomes, shares: dict[str, float]) -> bytes:
    axes = _axes("Coverage: items accepted, surest first", "Precision")
    for view, (_, correct) in outcomes.items():
        accepted = np.unique(np.ceil(np.linspace(0.03, 1, 200) * len(correct)).astype(int))
        precision = np.cumsum(correct)[accepted - 1] / accepted
        (curve,) = axes.plot(accepted / len(correct), precision, label=view)
        if view in shares:
            axes.axvline(shares[view], color=curve.get_color(), linestyle="--", linewidth=1)
    axes.set_ylim(min(axes.get_ylim()[0], 0.94), 1.002)
    return _svg(axes)


def calibration_chart(outcomes: Outcomes) -> bytes:
    axes = _axes("Confidence", "Share that was right")
    axes.plot([0, 1], [0, 1], color="#999", linestyle=":")
    for view, (confidence, correct) in outcomes.items():
        band = np.digitize(confidence, [0.3, 0.5, 0.65, 0.8, 0.9, 0.97])
        bands = [
            band == number
            for number in np.unique(band)
            if (band == number).sum() >= min(15, len(band) // 3)
        ]
        axes.plot(
            [confidence[b].mean() for b in bands],
            [correct[b].mean() for b in bands],
            "o-",
            label=view,
        )
    return _svg(axes)


def training_chart(curve: list[dict[str, float]]) -> bytes:
    axes = _axes("Epoch", "Loss", percent=False)
    for name in ("validation", "training"):
        points = [point for point in curve if name in point]
        axes.plot([p["epoch"] for p in points], [p[name] for p in points], ".-", label=name)
    for before, after in pairwise(curve):
        if after["stage"] != before["stage"]:
            axes.axvline(before["epoch"], color="#777", linestyle="--", linewidth=1)
            axes.text(
                before["epoch"], 0.98, f"step {after['stage']:.0f}, batch {after['batch']:.0f} ",
                transform=axes.get_xaxis_transform(), rotation=90, ha="right", va="top", size=8,
            )  # fmt: skip
    return _svg(axes)
