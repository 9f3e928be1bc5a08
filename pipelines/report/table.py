"""Accuracy by member and layer, as text."""

from collections.abc import Mapping, Sequence

from pipelines.card import ModelCard


def accuracy_table(views: Sequence[str], layers: Mapping[str, Sequence[float]], used: str) -> str:
    width = max(map(len, layers), default=0)
    lines = [" " * width + "".join(f"{view:>12}" for view in views)]
    for name, values in layers.items():
        cells = "".join(f"{value:>12.1%}" for value in values)
        lines.append(f"{name:<{width}}{cells}{'  <- used' * (name == used)}")
    return "\n".join(lines)


def summary_table(card: ModelCard) -> str:
    summary = card.summary
    expected = [
        f"Expected accuracy, {view} items: {estimate.accuracy:.1%} ({estimate.low:.1%} to "
        f"{estimate.high:.1%})"
        for view, estimate in zip(summary.views, summary.expected, strict=True)
    ]
    return "\n".join(
        [
            accuracy_table(summary.views, summary.layers, card.policy.layer),
            "",
            *expected,
            *summary.notes,
        ]
    )
