"""AutoGluon as a peer. Its limit covers training alone, so its whole command takes longer."""

import shutil
from pathlib import Path
from typing import Any

from benchmarks.measure import PEERS, kept, timed
from taxostack_core.runtime.pace import matrix_pace

MOBILENET, CONVNEXT = "mobilenetv3_large_100.ra_in1k", "convnext_tiny.fb_in22k"
RESNET = "resnet50.a1_in1k"
SCRIPT = PEERS / "autogluon_run.py"


def autogluon(python: Path, data: Path, seconds: int, backbone: str) -> dict[str, Any]:
    name = f"autogluon-{data.name}-{seconds}-{backbone}"
    model = data.parent / "runs" / name

    def measure() -> dict[str, Any]:
        shutil.rmtree(model, ignore_errors=True)
        # Its schedule must end with the time. A Zen 5 has a third of the Zen 3's pace.
        slowness = max(3 * matrix_pace(), 1)
        fit = timed(python, SCRIPT, "fit", model, data / "train.csv", backbone, seconds, slowness)
        scores = timed(python, SCRIPT, "predict", model, data / "test.csv")
        return scores | fit | {"backbone": backbone, "model": str(model)}

    return kept(data.parent, name, measure)
