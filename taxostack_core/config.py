"""Settings: frozen, checked, and read from TOML. docs/configuration.md describes each."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_serializer,
)

from taxostack_core.errors import UserError

Preset = Literal["auto", "fast", "finetune", "cdiscount"]
Device = Literal["auto", "cpu", "cuda", "mps"]
Routes = Literal["joint", "separate", "both"]
Level2Learner = Literal["lightgbm", "xgboost", "catboost", "random_forest", "extra_trees"]
Level3Learner = Literal["lightgbm", "lightgbm_deep", "lightgbm_random", "xgboost"]


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    number = r"(\d+(?:\.\d+)?)"
    match = re.fullmatch(f"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s?)?", value.strip())
    if not match:
        raise ValueError(f"'{value}' is not a time such as 90s, 10m or 1h30m")
    return sum(float(n or 0) * unit for n, unit in zip(match.groups(), (3600, 60, 1), strict=True))


def _encoder(value: object) -> object:
    return False if value == "none" else str(value) if isinstance(value, Path) else value


PLACEHOLDER = re.compile(r"\{([^{}]*)\}")


def _template(value: object) -> object:
    if value is not None and len(PLACEHOLDER.findall(str(value))) != 1:
        raise ValueError("it must have one pair of braces, as in images/{id}.jpg or images/{}")
    return value if value is None else str(value)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


Seconds = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Size = Annotated[int, Field(ge=16, le=1024)]
Count = Annotated[int, Field(ge=1)]


class Settings(BaseModel):
    """A group of settings, whose mistakes become one clear message."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            cause = "no such setting" if first["type"] == "extra_forbidden" else first["msg"]
            name = ".".join(map(str, first["loc"]))
            raise UserError(f"Setting '{name}': {cause.removeprefix('Value error, ')}.") from error

    def changed(self, **values: Any) -> Self:
        """A copy with these values; None leaves a setting as it is."""
        return self.checked(_merged(self.model_dump(), values))


class ColumnNames(Settings):
    """None stands for the usual name, which a manifest may lack."""

    image: Names = ("image",)
    label: str | None = None
    id: str | None = None
    group: str | None = None
    text: Names | None = None
    number: Names | None = None
    # Such as `images/{id}.jpg`. Empty braces stand for each name in the image column.
    image_path: Annotated[str | None, BeforeValidator(_template)] = None
    # Not stored with a model, where it would garble a later file in UTF-8.
    encoding: str | None = Field(default=None, exclude=True)
    # Columns that predictions carry along.
    keep: Names = Field(default=(), exclude=True)

    @field_serializer("image_path", when_used="json")
    def _without_secrets(self, template: str | None) -> str | None:
        """One that may hold credentials is not stored, and so must be given again."""
        return template if template and not re.search("://.*[@?]", template) else None


class DetailColumns(Settings):
    """The columns that a model reads. The first text is the title."""

    text: Names = ()
    number: Names = ()
    # The number columns in which `1,200` is less than two.
    decimal_comma: Names = ()

    @property
    def names(self) -> tuple[str, ...]:
        return *self.text, *self.number


NO_DETAILS = DetailColumns()


class Backbone(Settings):
    """A timm architecture at one input size. It sees the middle `crop` of each side."""

    name: str
    size: Size = 224
    pretrained: bool = True
    crop: Annotated[float, Field(ge=0.5, le=1)] = 1

    @property
    def title(self) -> str:
        return f"{self.name}@{self.size}" + (" cropped" if self.crop < 1 else "")


class Network(Backbone):
    """A backbone to fine-tune."""

    mode: Literal["kfold", "holdout", "once"] = "kfold"
    from_head: bool = True
    frozen: Annotated[float, Field(ge=0, lt=1)] = 0

    @property
    def backbone(self) -> Backbone:
        return Backbone(**self.model_dump(include=set(Backbone.model_fields)))


class Training(Settings):
    """How networks are fine-tuned."""

    batch_size: Annotated[int, Field(ge=2)] | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] | None = None
    patience: Count = 2
    max_epochs: Count = 60


class FoldSettings(Settings):
    """How items are held out."""

    count: Annotated[int, Field(ge=2, le=20)] = 5
    lookalikes: bool = True


class EvidenceSettings(Settings):
    """A switch for each evidence source, by its name."""

    hashes: bool = True
    neighbours: bool = True
    frequency: bool = True
    id_prior: bool = False
    titles: bool = True
    numbers: bool = True
    tree: bool = True
    id_window: Annotated[int, Field(ge=2)] = 50_000


class StackSettings(Settings):
    """The learners of levels 2 and 3."""

    level2: tuple[Level2Learner, ...] = (
        "lightgbm", "xgboost", "catboost", "extra_trees", "random_forest",
    )  # fmt: skip
    level3: tuple[Level3Learner, ...] = ("lightgbm", "xgboost", "lightgbm_deep", "lightgbm_random")
    routes: Routes = "joint"
    max_items: Annotated[int, Field(ge=100)] = 100_000


class RunSettings(Settings):
    """What every kind of fit has."""

    time_limit: Seconds | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    device: Device = "auto"
    image_size: Size = 224
    pretrained: bool = True
    cache_gb: Annotated[float, Field(ge=0)] = 20
    columns: ColumnNames = ColumnNames()


class Config(RunSettings):
    """The settings of `fit`."""

    preset: Preset = "auto"
    backbones: Names = ()
    trunks: tuple[Backbone, ...] | None = None
    networks: tuple[Network, ...] | None = None
    scores: Annotated[tuple[Path, ...], BeforeValidator(_listed)] = ()
    embedding: bool = False
    photos_only: bool = False
    # A name on the hub or a folder; True for one that suits the language, if there is time.
    text_encoder: Annotated[bool | str, BeforeValidator(_encoder)] = True
    taxonomy: Path | None = None
    classes: Path | None = None
    cluster: str | None = None
    int8: bool = True
    training: Training = Training()
    folds: FoldSettings = FoldSettings()
    evidence: EvidenceSettings = EvidenceSettings()
    stack: StackSettings = StackSettings()

    @property
    def has_scores_alone(self) -> bool:
        """Then the plan has no network, and so no use for pixels."""
        named = self.backbones or self.trunks or self.networks
        return bool(self.scores) and self.preset == "auto" and not named

    @property
    def details(self) -> DetailColumns | None:
        """The text and number columns to read. With None they are chosen."""
        if self.photos_only and (self.columns.text or self.columns.number):
            raise UserError("--photos-only takes no --text-column or --number-column.")
        return NO_DETAILS if self.photos_only else None


class EmbedConfig(RunSettings):
    """The settings of `embed fit`."""

    recipe: Literal["auto", "published"] = "auto"
    dimensions: Literal[64, 256] = 64
    backbone: str | None = None
    photos_only: bool = False
    text_encoder: Annotated[bool | str, BeforeValidator(_encoder)] = True
    batch_size: Annotated[int, Field(ge=4)] = 32
    max_epochs: Count | None = None
    backbone_learning_rate: Annotated[float, Field(gt=0)] = 5e-5
    head_learning_rate: Annotated[float, Field(gt=0)] = 5e-3


# Unlike the other presets, the published recipe fixes more than its members.
CDISCOUNT_SETTINGS = {
    "image_size": 180,
    "columns": {"text": (), "number": ()},
    "folds": {"lookalikes": False},
    "evidence": {"id_prior": True, "tree": False},
    "stack": {"routes": "both"},
    "training": {"label_smoothing": 0},
}

# Values for ColumnNames, as a caller gives them.
ColumnChanges = dict[str, Any] | None
ConfigSource = str | Path | dict[str, Any] | None


def read_settings(source: ConfigSource, **options: Any) -> dict[str, Any]:
    """The file's values, overridden by the options that were given."""
    if isinstance(source, str | Path):
        try:
            source = _merged({}, tomllib.loads(Path(source).read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, RecursionError) as error:
            raise UserError(f"Cannot read the settings in {source}: {error}") from error
    return _merged(source or {}, options)


def load_config(source: ConfigSource = None, **options: Any) -> Config:
    values = read_settings(source, **options)
    if values.get("preset") == "cdiscount":
        values = _merged(CDISCOUNT_SETTINGS, values)
    return Config.checked(values)


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(name, {}), dict):
            merged[name] = _merged(base.get(name, {}), value)
        elif value is not None:
            merged[name] = value
    return merged
