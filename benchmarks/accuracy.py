"""Accuracy, confidence and precision on real data, beside AutoGluon and a linear probe."""

from pathlib import Path
from typing import Any

import typer
from matplotlib.figure import Figure

from benchmarks.autogluon import CONVNEXT, MOBILENET, autogluon
from benchmarks.cases import Case
from benchmarks.datasets import prepare
from benchmarks.measure import markdown

LIMITS = {
    "grocery": (600, 60),
    "caltech": (600, 120),
    "fashion": (600,),
    "listings-photos": (600,),
    "myntra-photos": (600,),
    "luma": (180,),
    "repeats": (180,),
    "eth": (180,),
}
TARGETS = (0.9, 0.95)
# For each set with peers: the probe's backbone and size, the best that fit the time.
PROBES = {
    "grocery": (CONVNEXT, 224),
    "caltech": (CONVNEXT, 224),
    "fashion": (MOBILENET, 64),
    "luma": (CONVNEXT, 224),
}
# AutoGluon trains ConvNeXt on 4 photos a second, so it is tried on the smallest set.
AUTOGLUON_TRIES_CONVNEXT = {"luma-180"}
LAYERS = ("average", "blend", "level2", "level3")


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def has_peers(case: Case) -> bool:
    return case.data.name in PROBES and case.seconds == LIMITS[case.data.name][0]


def best_peer(python: Path, case: Case) -> dict[str, Any]:
    backbones = [MOBILENET] + [CONVNEXT] * (case.name in AUTOGLUON_TRIES_CONVNEXT)
    return max(
        (autogluon(python, case.data, case.seconds, b) for b in backbones),
        key=lambda r: r["accuracy"],
    )


def headline(case: Case, python: Path | None) -> dict[str, Any]:
    fit, test = case.fit(), case.test()
    row = {
        "Case": case.name,
        "Seconds": round(fit["seconds"]),
        "GiB": f"{fit['peak_gib']:.1f}",
        "Accuracy": percent(test["accuracy"]),
        "Mean confidence": percent(test["mean_confidence"]),
        "Expected: unfamiliar, familiar": ", ".join(
            percent(e["accuracy"]) for e in fit["expected"]
        ),
    }
    if not has_peers(case):
        return row
    if python:
        peer = best_peer(python, case)
        row["AutoGluon"] = f"{percent(peer['accuracy'])} in {peer['seconds']:.0f} s"
        row["Errors against AutoGluon's"] = f"{(1 - test['accuracy']) / (1 - peer['accuracy']):.2f}"
    probe = case.probe(*PROBES[case.data.name])
    row["Linear probe"] = f"{percent(probe['accuracy'])} in {probe['seconds']:.0f} s"
    return row


def ablation(case: Case) -> dict[str, Any]:
    test = case.test()
    best = max(value for name, value in test["layers"].items() if name not in LAYERS)
    layers = {name: percent(test["layers"][name]) for name in LAYERS}
    return (
        {"Case": case.name, "Best member": percent(best)}
        | layers
        | {"Used": test["layer_used"], "Final": percent(test["accuracy"])}
    )


def evidence(case: Case) -> dict[str, Any]:
    def level2(fit: dict[str, Any]) -> str:
        return ", ".join(map(percent, fit["layers"]["level2"]))

    row = {"Case": case.name, "All evidence": level2(case.fit())}
    return row | {f"No {kind}": level2(case.without(kind)) for kind in ("hashes", "neighbours")}


def precision(case: Case) -> dict[str, Any]:
    row = {"Case": case.name}
    for target in TARGETS:
        result = {
            name: percent(value)
            for name, value in case.precision(target).items()
            if isinstance(value, float | None)
        }
        row[f"At {target}"] = "{precision} on {coverage}".format(**result)
        row[f"Best at {target}"] = result["best"]
    return row | {
        "With broader": "{precision_with_broader} on {coverage_with_broader}".format(**result)
    }


def plot(cases: list[Case], python: Path | None, path: Path) -> None:
    names = [name for name in PROBES if any(case.data.name == name for case in cases)]
    figure = Figure(figsize=(2.7 * len(names), 3), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        own = [case for case in cases if case.data.name == name]
        series = {
            "taxostack": [case.fit() | {"accuracy": case.test()["accuracy"]} for case in own],
            "AutoGluon": [best_peer(python, case) for case in own[:1] if python],
            "Linear probe": [own[0].probe(*PROBES[name])],
        }
        for (label, results), marker in zip(series.items(), "os^", strict=True):
            axes.plot(
                [r["seconds"] for r in results],
                [100 * r["accuracy"] for r in results],
                marker=marker,
                label=label,
            )
        axes.set(
            title=name.capitalize(), xlabel="Seconds to fit", xlim=(0, axes.get_xlim()[1] * 1.1)
        )
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Test accuracy, %")
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=3,
        frameon=False,
    )
    figure.savefig(path, dpi=110)


def main(
    work: Path,
    grocery: Path | None = None,
    caltech: Path | None = None,
    fashion: Path | None = None,
    luma: Path | None = None,
    eth: Path | None = None,
    listings: Path | None = None,
    myntra: Path | None = None,
    autogluon_python: Path | None = None,
) -> None:
    """Results are kept in WORK, so a second call does only what is missing."""
    sources = {
        "grocery": grocery,
        "caltech": caltech,
        "fashion": fashion,
        "luma": luma,
        "repeats": fashion,
        "eth": eth,
        "listings-photos": listings,
        "myntra-photos": myntra,
    }
    data = {name: prepare(name, source, work) for name, source in sources.items() if source}
    cases = {f"{name}-{s}": Case(folder, s) for name, folder in data.items() for s in LIMITS[name]}
    print(markdown([headline(case, autogluon_python) for case in cases.values()]))
    for table in (ablation, precision):
        print(markdown([table(case) for case in cases.values()]))
    print(
        markdown([evidence(cases[name]) for name in ("grocery-60", "repeats-180") if name in cases])
    )
    if grocery:
        print("Pseudo-labels:", cases["grocery-600"].pseudo_labelled())
        print("Flipped labels:", cases["grocery-60"].flipped_labels())
        print("Absent classes:", cases["grocery-60"].absent_classes("--backbone", MOBILENET))
        print("Imbalance:", cases["grocery-60"].imbalance("--backbone", MOBILENET))
        print("Added classes:", cases["grocery-60"].added_classes())
    if grocery and caltech:
        print("Non-food photos:", cases["grocery-600"].strangers(data["caltech"]))
    if eth:
        print("ETH-80, one view:", percent(cases["eth-180"].test("test-one-view")["accuracy"]))
    if data.keys() & PROBES.keys():
        plot(list(cases.values()), autogluon_python, work / "accuracy.png")


if __name__ == "__main__":
    typer.run(main)
