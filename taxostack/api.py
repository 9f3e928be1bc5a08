"""The Python API. Stages are imported on use, so that prediction starts quickly."""

import time
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pipelines.model.predictor import Predictor
from taxostack_core.config import ColumnChanges, ConfigSource, Device, Preset, load_config
from taxostack_core.errors import UserError
from taxostack_core.readers import Data
from taxostack_core.readers.loose import as_frame, with_labels
from taxostack_core.store.model_folder import ModelFolder

if TYPE_CHECKING:
    from pipelines.fill import Filled


def fit(
    data: Data,
    out: str | Path,
    *,
    labels: Iterable[object] | None = None,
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
    if labels is not None:
        data = with_labels(as_frame(data), labels, chosen.columns.label or "label")
    fit_all(data, out, chosen, unlabelled, started)
    return load(out, chosen.device)


def fill(
    data: str | Path,
    out: str | Path,
    *,
    run: str | Path | None = None,
    precision: float = 0.95,
    config: ConfigSource = None,
    **settings: Any,
) -> Filled:
    """Write the table `data` to `out`, with its blank categories filled where that is safe."""
    started = time.time()
    from pipelines.fill import fill as fill_blanks

    chosen, folder = load_config(config, **settings), Path(run) if run else None
    return fill_blanks(Path(data), Path(out), folder, precision, chosen, started)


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


def review(
    run: str | Path,
    data: Data,
    *,
    port: int = 8001,
    precision: float = 0.95,
    columns: ColumnChanges = None,
) -> None:
    """Serve the review page on loopback, until interrupted."""
    require_web_extra()
    from pipelines.review.session import Session
    from taxostack.web.review import serve_review

    serve_review(Session(run, data, precision, columns), port)


def require_web_extra() -> None:
    for module in ("fastapi", "fastapi_offline", "python_multipart", "uvicorn"):
        if not find_spec(module):
            raise UserError(f'This needs {module}. In the checkout, run: pip install ".[serve]"')
