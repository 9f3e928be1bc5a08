"""Prediction and training speed on Grocery, beside a plain timm loop and AutoGluon."""

import sys
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession

from benchmarks.autogluon import MOBILENET, RESNET, SCRIPT, autogluon
from benchmarks.cases import Case, predict
from benchmarks.datasets import prepare
from benchmarks.measure import TAXOSTACK, kept, timed

LOOPS = (sys.executable, "-m", "benchmarks.loops")


def first_rows(data: Path, count: int) -> Path:
    pd.read_csv(data / "test.csv")[:count].to_csv(path := data / f"first-{count}.csv", index=False)
    return path


def rate(run: Path, data: Path, count: int, *options: object) -> dict[str, float]:
    """Start-up is timed on one item and taken off, as it is for the peers."""
    one, many = (predict(run, first_rows(data, n), *options) for n in (1, count))
    seconds = many.attrs["seconds"] - one.attrs["seconds"]
    return {
        "photos_per_second": (count - 1) / seconds,
        "start_up": one.attrs["seconds"],
        "accuracy": many.correct.mean(),
    }


def one_backbone(data: Path, backbone: str, int8: bool) -> dict[str, Any]:
    run, settings = data.parent / "runs" / f"only-{backbone}", data / "settings.toml"
    settings.write_text(f"int8 = {str(int8).lower()}")
    timed(
        *TAXOSTACK,
        "fit",
        data / "train.csv",
        "--out",
        run,
        "--preset",
        "fast",
        "--backbone",
        backbone,
        "--config",
        settings,
    )
    return rate(run, data, 2485 if backbone == MOBILENET or int8 else 600)


def student(case: Case) -> dict[str, Any]:
    run = case.copy("student")
    seconds = timed(*TAXOSTACK, "distil", run)["seconds"]
    return rate(run, case.data, 2485, "--student") | {"distil_seconds": seconds}


def peak() -> dict[str, float]:
    """Through ONNX Runtime, whose matrix product is quicker than numpy's."""
    side = 2048
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    left, result = (helper.make_tensor_value_info(n, TensorProto.FLOAT, matrix.shape) for n in "ac")
    product = helper.make_node("MatMul", ["a", "b"], ["c"])
    right = numpy_helper.from_array(matrix, "b")
    graph = helper.make_graph([product], "peak", [left], [result], [right])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    session = InferenceSession(model.SerializeToString())
    seconds = min(timeit.repeat(lambda: session.run(None, {"a": matrix}), number=1, repeat=20))
    return {"gflops": 2 * side**3 / seconds / 1e9}


def measurements(data: Path, python: Path | None) -> dict[str, Any]:
    case = Case(data, 600)
    case.fit()
    plan: dict[str, Any] = {"float32 peak": peak}
    for backbone, photos, epochs in ((MOBILENET, 1024, 4), (RESNET, 256, 1)):
        few, many = first_rows(data, 128), first_rows(data, photos)
        plan |= {
            f"predict {backbone}": lambda b=backbone: one_backbone(data, b, False),
            f"plain predict {backbone}": lambda b=backbone, m=many: timed(*LOOPS, "plain", m, b),
            f"train {backbone}": lambda b=backbone, m=few, e=epochs: timed(
                *LOOPS, "ours", m, b, "--epochs", 2 * e
            ),
            f"plain train {backbone}": lambda b=backbone, m=few, e=epochs: timed(
                *LOOPS, "plain", m, b, "--epochs", 2 * e
            ),
        }
    plan |= {
        f"predict {RESNET} int8": lambda: one_backbone(data, RESNET, True),
        "cascade on": lambda: rate(case.run, data, 2485),
        "cascade off": lambda: rate(case.run, data, 1000, "--no-cascade"),
        "student": lambda: student(case),
    }
    if python:

        def peer(model: object, count: int) -> dict[str, Any]:
            return timed(python, SCRIPT, "predict", model, first_rows(data, count))

        def resnet() -> dict[str, Any]:
            model = data.parent / "runs" / "autogluon-resnet"
            timed(python, SCRIPT, "fit", model, data / "train.csv", RESNET, 5)
            return peer(model, 256)

        plan |= {
            f"autogluon {MOBILENET}": lambda: peer(
                autogluon(python, data, 600, MOBILENET)["model"], 1000
            ),
            f"autogluon {RESNET}": resnet,
            "autogluon start-up": lambda: peer(autogluon(python, data, 600, MOBILENET)["model"], 1),
        }
    return plan


def main(work: Path, grocery: Path, autogluon_python: Path | None = None, only: str = "") -> None:
    """Results are kept in WORK. ONLY picks the measurements whose names contain it."""
    for name, measure in measurements(prepare("grocery", grocery, work), autogluon_python).items():
        if only in name:
            print(f"{name}: {kept(work, f'speed {name}', measure)}", flush=True)


if __name__ == "__main__":
    typer.run(main)
