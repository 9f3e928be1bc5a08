"""Accuracy by member and layer, as figures and as text."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel

from stacking.statistics import wilson_interval

TARGETS, USUAL_TARGET = (0.8, 0.9, 0.95, 0.99), 0.95


class Estimate(BaseModel):
    """An accuracy with its 95% interval."""

    accuracy: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.accuracy:.1%} ({self.low:.1%} to {self.high:.1%})"


class Coverage(BaseModel):
    """For each view, the shares that a precision target accepts as `ok` and as `broader`."""

    target: float
    shares: list[tuple[float, float]]


class Summary(BaseModel):
    """Held-out figures; each list has a value for each of `views`."""

    items: int
    views: list[str]
    layers: dict[str, list[float]]
    expected: list[Estimate]
    coverage: list[Coverage] = []
    notes: list[str]

    def accepted_at(self, target: float) -> dict[str, float]:
        """Each view's share that is `ok`. Empty for a target that was not tried."""
        shares = next((row.shares for row in self.coverage if row.target == target), [])
        return {view: ok for view, (ok, _) in zip(self.views, shares, strict=False)}

    def expected_lines(self) -> list[str]:
        pairs = zip(self.views, self.expected, strict=True)
        return [f"Expected accuracy, {view} items: {estimate}" for view, estimate in pairs]


def estimate(accuracy: float, count: float) -> Estimate:
    low, high = wilson_interval(accuracy, count)
    return Estimate(accuracy=accuracy, low=low, high=high)


def accuracy_table(
    views: Sequence[str], layers: Mapping[str, Sequence[float]], used: str, final: Sequence[float]
) -> str:
    """The last row is the model's: its layer `used`, with the cascade's early answers."""
    rows = {**layers, f"the model ({used})": final}
    width = max(map(len, rows))
    lines = [" " * width + "".join(f"{view:>12}" for view in views)]
    lines += [f"{name:<{width}}" + "".join(f"{v:>12.1%}" for v in rows[name]) for name in rows]
    return "\n".join(lines) + "  <- used"


def summary_text(summary: Summary, used: str) -> str:
    final = [estimate.accuracy for estimate in summary.expected]
    table = [accuracy_table(summary.views, summary.layers, used, final), ""] if final else []
    return "\n".join([*table, *summary.expected_lines(), *summary.notes, *_coverage_table(summary)])


def _coverage_table(summary: Summary) -> list[str]:
    lines = [
        "",
        "Items accepted as ok (and as broader):",
        "--precision" + "".join(f"{view:>16}" for view in summary.views),
    ]
    for row in summary.coverage:
        cells = (
            f"{ok:.0%}" + (f" (+{broader:.0%})" if broader else "") for ok, broader in row.shares
        )
        lines.append(f"{row.target:<11g}" + "".join(f"{cell:>16}" for cell in cells))
    return lines if summary.coverage else []
