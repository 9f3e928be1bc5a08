"""The arguments and options that several commands take."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from taxostack_core.config import Config, Device, Preset, load_config

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A table, a folder, a photo or a glob.")]
OutRun = Annotated[Path, Option("--out", help="The run folder to write or resume.")]
OutFile = Annotated[Path, Option("--out", help="A .csv, .tsv, .parquet, .jsonl or .xlsx file.")]
Unlabelled = Annotated[Path | None, Option(help="Items like those to be predicted.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
TimeLimit = Annotated[str | None, Option(help="For the whole command, such as 90s or 10m.")]
ConfigFile = Annotated[Path | None, Option("--config", help="A TOML file of settings.")]
DeviceOption = Annotated[Device | None, Option("--device", help="Where networks run.")]
Cluster = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster to work on.")]
Scores = Annotated[list[Path] | None, Option(help="A Parquet file of outside scores; repeatable.")]

Command = Callable[..., None]
Gather = Callable[[dict[str, Any]], object]


COLUMN_OPTIONS = {
    "image": Annotated[list[str] | None, Option(help="The manifest's photo column; repeatable.")],
    "label": Annotated[str | None, Option(help="The manifest's label column.")],
    "id": Annotated[str | None, Option(help="Rows that share this column are one item.")],
    "group": Annotated[str | None, Option(help="Items that share this column share a fold.")],
    "text": Annotated[
        list[str] | None, Option(help="A column of text, the title first; repeatable.")
    ],
    "number": Annotated[list[str] | None, Option(help="A column such as the price; repeatable.")],
    "image_path": Annotated[
        str | None, Option(help="Where photos lie, such as 'images/{id}.jpg' or 'images/{}'.")
    ],
    "encoding": Annotated[str | None, Option(help="Of text that is not UTF-8, such as cp1252.")],
}


def with_options(
    parameter: str, options: dict[str, Any], gather: Gather
) -> Callable[[Command], Command]:
    """Shows one of a command's parameters as several options, from which `gather` makes it."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gathering(**given: Any) -> None:
            gathered = gather({name: given.pop(name) for name in options})
            command(**given, **{parameter: gathered})

        own = inspect.signature(command).parameters.values()
        more = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.items()
        ]
        vars(gathering)["__signature__"] = inspect.Signature(
            [*(kept for kept in own if kept.name != parameter), *more]
        )
        gathering.__annotations__ = command.__annotations__ | options
        return gathering

    return decorate


def _column_options(*roles: str) -> dict[str, Any]:
    options = {f"{role}_column": COLUMN_OPTIONS[role] for role in roles}
    return options | {name: COLUMN_OPTIONS[name] for name in ("image_path", "encoding")}


def _columns(given: dict[str, Any]) -> dict[str, Any]:
    return {name.removesuffix("_column"): value for name, value in given.items()}


def with_column_options(*roles: str) -> Callable[[Command], Command]:
    """Shows a command's `columns` as --ROLE-column for each role, --image-path and --encoding."""
    return with_options("columns", _column_options(*roles), _columns)


FIT_COLUMNS = _column_options("image", "label", "id", "group", "text", "number")
FIT_OPTIONS = {
    "preset": Annotated[Preset | None, Option(help="Which members to fit.")],
    "backbone": Annotated[list[str] | None, Option(help="A timm name; repeatable.")],
    "photos_only": Annotated[bool | None, Option("--photos-only", help="Read no text or numbers.")],
    "text_encoder": Annotated[str | None, Option(help="A name on huggingface.co, or a folder.")],
    "time_limit": TimeLimit,
    "config": ConfigFile,
    "taxonomy": Annotated[
        Path | None, Option(help="Google's or Shopify's list, or a tree like category_names.csv.")
    ],
    "classes": Annotated[Path | None, Option(help="A category a line, to start without labels.")],
    "scores": Scores,
    "device": DeviceOption,
    "cluster": Cluster,
}


def _config(given: dict[str, Any]) -> Config:
    columns = _columns({name: given.pop(name) for name in FIT_COLUMNS})
    file, backbones = given.pop("config"), given.pop("backbone")
    return load_config(file, backbones=backbones, columns=columns, **given)


with_fit_options = with_options("config", FIT_OPTIONS | FIT_COLUMNS, _config)
