"""The Python API. Stages are imported on use, so that prediction starts quickly."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pipelines.model.predictor import Predictor
from taxostack_core.config import ConfigSource, Device, Preset, load_config
from taxostack_core.readers import Data
from taxostack_core.store.model_folder import ModelFolder


def fit(
    data: Data,
    out: str | Path,
    *,
    time_limit: str | float | None = None,
    preset: Preset | None = None,
    backbones: str | Sequence[str] | None = None,
    unlabelled: Data | None = None,
    config: ConfigSource = None,
    **settings: Any,
) -> Predictor:
    """Fit all three levels, or resume. Any setting can be a keyword, such as `columns={...}`."""
    started = time.time()
    from pipelines.fitting.stages import fit_all

    chosen = load_config(
        config, time_limit=time_limit, preset=preset, backbones=backbones, **settings
    )
    fit_all(data, out, chosen, unlabelled, started)
    return load(out, chosen.device)


def load(run: str | Path, device: Device = "auto") -> Predictor:
    """Open a run, or a model folder that was copied out of one."""
    return Predictor(run, device)


def pseudo_label(run: str | Path, data: Data, **options: Any) -> Predictor:
    """Options: `level`, `confidence`, `rounds`, `scores` and `columns`."""
    from pipelines.fitting.self_training import pseudo_label as retrain

    retrain(run, data, **options)
    return load(run)


def distil(
    run: str | Path,
    *,
    time_limit: str | float | None = None,
    backbone: str | None = None,
    size: int | None = None,
) -> Predictor:
    """Give the model a student, for `predict(..., student=True)`."""
    started = time.time()
    from pipelines.fitting.student import distil as train

    train(run, time_limit, backbone, size, started)
    return load(run)


def export(run: str | Path, out: str | Path, member: str | None = None) -> Path:
    """Write the student, one member or an encoder to OUT/model.onnx."""
    from pipelines.embed.export import export_encoder
    from pipelines.model.export import export_classifier, export_target

    folder, target = ModelFolder.find(run), export_target(out)
    if folder.kind() == "embedding":
        export_encoder(folder.path, target)
    else:
        export_classifier(folder.path, target, member)
    return target
