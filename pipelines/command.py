"""What the `taxostack` command and the `python -m pipelines...` commands share."""

import errno
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from taxostack_core import IMPORTED_AT
from taxostack_core.config import Config, Device, Preset, load_config
from taxostack_core.errors import UserError
from taxostack_core.progress import say
from taxostack_core.workers import keep_freed_memory

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A folder, a manifest or a BSON file.")]
OutRun = Annotated[Path, Option("--out", help="The run folder to write or resume.")]
OutFile = Annotated[Path, Option("--out", help="A .csv, .tsv, .parquet, .jsonl or .xlsx file.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
TimeLimit = Annotated[str | None, Option(help="For the whole command, such as 90s or 10m.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
DeviceOption = Annotated[Device | None, Option("--device", help="Where networks run.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to work on.")]
Scores = Annotated[list[Path] | None, Option(help="A Parquet file of outside scores; repeatable.")]
ImageColumn = Annotated[list[str] | None, Option(help="The manifest's photo column; repeatable.")]
LabelColumn = Annotated[str | None, Option(help="The manifest's label column.")]
IdColumn = Annotated[str | None, Option(help="Rows that share this column are one item.")]
GroupColumn = Annotated[str | None, Option(help="Items that share this column share a fold.")]
Encoding = Annotated[str | None, Option(help="Of text files that are not UTF-8, such as cp1252.")]

Fit = Callable[[Path, Path, Config, Path | None, float], None]


def column_options(
    image: list[str] | None,
    label: str | None = None,
    id: str | None = None,
    group: str | None = None,
    *,
    encoding: str | None,
) -> dict[str, Any]:
    return {"image": image, "label": label, "id": id, "group": group, "encoding": encoding}


def fit_command(fit: Fit) -> Callable[..., None]:
    def command(
        data: DataPath,
        out: OutRun,
        unlabelled: Annotated[Path | None, Option(help="Items like those to be predicted.")] = None,
        preset: Annotated[Preset | None, Option(help="Which members to fit.")] = None,
        backbone: Annotated[list[str] | None, Option(help="A timm name; repeatable.")] = None,
        time_limit: TimeLimit = None,
        config: ConfigFile = None,
        taxonomy: Annotated[Path | None, Option(help="A tree like category_names.csv.")] = None,
        scores: Scores = None,
        device: DeviceOption = None,
        cluster: Cluster = None,
        image_column: ImageColumn = None,
        label_column: LabelColumn = None,
        id_column: IdColumn = None,
        group_column: GroupColumn = None,
        encoding: Encoding = None,
    ) -> None:
        settings = load_config(
            config,
            preset=preset,
            backbones=backbone,
            time_limit=time_limit,
            taxonomy=taxonomy,
            scores=scores,
            device=device,
            cluster=cluster,
            columns=column_options(
                image_column, label_column, id_column, group_column, encoding=encoding
            ),
        )
        fit(data, out, settings, unlabelled, IMPORTED_AT)

    command.__doc__ = fit.__doc__
    return command


def new_app(help: str | None = None) -> typer.Typer:
    return typer.Typer(
        help=help, add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True
    )


def run_app(app: typer.Typer, name: str | None = None) -> None:
    """A user's mistake, or a file that cannot be used, is one message and exit code 2."""
    keep_freed_memory()
    try:
        app(prog_name=name)
    except (UserError, OSError) as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        say(
            f"Error: {error}"
            + (". Free some space; the same command then resumes." if is_full else "")
        )
        sys.exit(2)


def run_command(command: Callable[..., None]) -> None:
    app = new_app()
    app.command()(command)
    run_app(app)
