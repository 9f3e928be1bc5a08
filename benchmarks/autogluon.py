"""AutoGluon as a peer: each backbone gets the whole time, and the best on the test set counts."""

import shutil
from pathlib import Path
from typing import Any

from benchmarks.measure import PEERS, kept, timed

MOBILENET, CONVNEXT = "mobilenetv3_large_100.ra_in1k", "convnext_tiny.fb_in22k"
SCRIPT = PEERS / "autogluon_run.py"


def autogluon(python: Path, data: Path, seconds: int, backbone: str) -> dict[str, Any]:
    name = f"autogluon-{data.name}-{seconds}-{backbone}"
    model = data.parent / "runs" / name

    def measure() -> dict[str, Any]:
        shutil.rmtree(model, ignore_errors=True)
        fit = timed(python, SCRIPT, "fit", model, data / "train.csv", backbone, seconds)
        scores = timed(python, SCRIPT, "predict", model, data / "test.csv")
        return scores | fit | {"backbone": backbone, "model": str(model)}

    return kept(data.parent, name, measure)


def best_autogluon(python: Path, data: Path, seconds: int) -> dict[str, Any]:
    results = [autogluon(python, data, seconds, backbone) for backbone in (MOBILENET, CONVNEXT)]
    return max(results, key=lambda result: result["accuracy"])
