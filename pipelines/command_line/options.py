"""The arguments and options that several commands take."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from taxostack_core import IMPORTED_AT
from taxostack_core.config import ColumnChanges, Config, Device, Preset, load_config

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

Command = Callable[..., None]
Fit = Callable[[Path, Path, Config, Path | None, float], None]


COLUMN_OPTIONS = {
    "image": Annotated[list[str] | None, Option(help="The manifest's photo column; repeatable.")],
    "label": Annotated[str | None, Option(help="The manifest's label column.")],
    "id": Annotated[str | None, Option(help="Rows that share this column are one item.")],
    "group": Annotated[str | None, Option(help="Items that share this column share a fold.")],
    "text": Annotated[
        list[str] | None, Option(help="A column of text, the title first; repeatable.")
    ],
    "number": Annotated[list[str] | None, Option(help="A column such as the price; repeatable.")],
    "encoding": Annotated[str | None, Option(help="Of text that is not UTF-8, such as cp1252.")],
}


def with_column_options(*roles: str) -> Callable[[Command], Command]:
    """Shows a command's `columns` as --ROLE-column for each role, and --encoding."""
    options = {f"{role}_column": role for role in roles} | {"encoding": "encoding"}

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            columns = {role: given.pop(name) for name, role in options.items()}
            command(**given, columns=columns)

        parameters = dict(inspect.signature(command).parameters)
        columns = parameters.pop("columns")
        more = [columns.replace(name=n, annotation=COLUMN_OPTIONS[r]) for n, r in options.items()]
        vars(gathering)["__signature__"] = inspect.Signature([*parameters.values(), *more])
        return gathering

    return decorate


def fit_command(fit: Fit) -> Callable[..., None]:
    @with_column_options("image", "label", "id", "group", "text", "number")
    def command(
        data: DataPath,
        out: OutRun,
        unlabelled: Annotated[Path | None, Option(help="Items like those to be predicted.")] = None,
        preset: Annotated[Preset | None, Option(help="Which members to fit.")] = None,
        backbone: Annotated[list[str] | None, Option(help="A timm name; repeatable.")] = None,
        photos_only: Annotated[
            bool, Option("--photos-only", help="Read no text or numbers.")
        ] = False,
        text_encoder: Annotated[
            str | None, Option(help="A name on huggingface.co, or a folder.")
        ] = None,
        time_limit: TimeLimit = None,
        config: ConfigFile = None,
        taxonomy: Annotated[Path | None, Option(help="A tree like category_names.csv.")] = None,
        scores: Scores = None,
        device: DeviceOption = None,
        cluster: Cluster = None,
        columns: ColumnChanges = None,
    ) -> None:
        settings = load_config(
            config,
            preset=preset,
            backbones=backbone,
            photos_only=photos_only or None,
            text_encoder=text_encoder,
            time_limit=time_limit,
            taxonomy=taxonomy,
            scores=scores,
            device=device,
            cluster=cluster,
            columns=columns,
        )
        fit(data, out, settings, unlabelled, IMPORTED_AT)

    command.__doc__ = fit.__doc__
    return command
