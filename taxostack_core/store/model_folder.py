"""A model on disk: model.json, and parts that are named after their own checksum.

Parts never change, so replacing model.json alone swaps one whole model for another.
"""

import hashlib
import re
from collections.abc import Callable
from compression import zstd
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ValidationError

from taxostack_core.errors import UserError
from taxostack_core.store.files import Arrays, pack, read_json, unpack, write_file, write_json
from taxostack_core.store.held_file import HeldFile, hold_file

FORMAT_VERSION = 2
INDEX = "model.json"
PART_NAME = re.compile(r"[0-9a-f]{32}\.[a-z0-9]+(\.zst)?")
PACKED_FROM_BYTES = 2**20

Stamp = tuple[int, ...]
Migration = Callable[[dict[str, Any]], dict[str, Any]]


class StoredCard(BaseModel):
    """What a later release must still read. `migrations[n]` leads from format n to n + 1."""

    migrations: ClassVar[dict[int, Migration]] = {}

    @classmethod
    def migrated(cls, stored: dict[str, Any]) -> Self:
        for version, migrate in sorted(cls.migrations.items()):
            if version >= stored.get("format_version", 1):
                stored = migrate(stored)
        return cls.model_validate(stored)


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@dataclass(frozen=True)
class Parts:
    """A folder of checksummed files."""

    path: Path

    def put(self, content: bytes, suffix: str) -> str:
        """int8 weights shrink by a quarter, and triangular and diagonal matrices by more."""
        if len(content) >= PACKED_FROM_BYTES:
            content, suffix = zstd.compress(content, 1), f"{suffix}.zst"
        name = f"{checksum(content)}.{suffix}"
        if not (self.path / name).exists():
            self.path.mkdir(parents=True, exist_ok=True)
            write_file(self.path / name, content)
        return name

    def put_arrays(self, arrays: Arrays) -> str:
        return self.put(pack(arrays), "safetensors")

    def read(self, name: str) -> bytes:
        content = self.as_stored(name)
        return zstd.decompress(content) if name.endswith(".zst") else content

    def as_stored(self, name: str) -> bytes:
        content = self._content(name)
        if not name.startswith(checksum(content)):
            raise self.damaged(f"{name} has changed since it was written")
        return content

    def _content(self, name: str) -> bytes:
        return self.file(name).read_bytes()

    def arrays(self, name: str) -> Arrays:
        return unpack(self.read(name))

    def file(self, name: str) -> Path:
        if not PART_NAME.fullmatch(name) or (self.path / name).is_symlink():
            raise self.damaged(f"'{name}' points outside the folder")
        if not (self.path / name).is_file():
            raise self.damaged(f"{name} is missing")
        return self.path / name

    def damaged(self, cause: str) -> UserError:
        return UserError(f"The model in {self.path} is damaged: {cause}. Copy or fit it again.")


@dataclass(frozen=True)
class ModelFolder(Parts):
    """The parts of one model, with the model.json that names them."""

    @staticmethod
    def find(path: str | Path) -> ModelFolder:
        """Accepts a run, or a model folder that was copied out of one."""
        for folder in (Path(path) / "model", Path(path)):
            if (folder / INDEX).is_file():
                return ModelFolder(folder.absolute())
        raise UserError(f"{path} holds no finished model. `taxostack fit` makes one.")

    def kind(self) -> str:
        return str(self._card()["kind"])

    def require_kind(self, kind: str) -> None:
        """Before a fit, which may replace a damaged model but not one of another kind."""
        try:
            stored = self.kind()
        except UserError, OSError:
            return
        if stored != kind:
            raise UserError(
                f"{self.path} holds a model of the kind '{stored}'. Choose another --out."
            )

    def load[Card: StoredCard](self, card_type: type[Card]) -> Card:
        stored, wanted = self._card(), card_type.model_fields["kind"].default
        if stored["kind"] != wanted:
            raise UserError(
                f"{self.path} holds a model of the kind '{stored['kind']}', not '{wanted}'."
            )
        try:
            card = card_type.migrated(stored)
        except ValidationError as error:
            raise self.damaged(f"{INDEX} has no valid '{error.errors()[0]['loc'][0]}'") from error
        except (KeyError, TypeError, AttributeError) as error:
            raise self.damaged(f"{INDEX} cannot be read ({error!r})") from error
        for name in part_names(card):
            self.file(name)
        return card

    def hold[Card: StoredCard](self, card_type: type[Card]) -> tuple[HeldModel, Card]:
        """The card, and parts that stay readable when another model is published here."""
        while True:
            stamp = self.stamp()
            try:
                card = self.load(card_type)
                files = {name: hold_file(self.file(name)) for name in part_names(card)}
                return HeldModel(self.path, files, stamp), card
            except UserError, FileNotFoundError:
                if self.stamp() == stamp:
                    raise

    def stamp(self) -> Stamp:
        """Changes whenever a model is published."""
        try:
            status = (self.path / INDEX).stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _card(self) -> dict[str, Any]:
        if (self.path / INDEX).is_symlink():
            raise self.damaged(f"'{INDEX}' points outside the folder")
        try:
            index = read_json(self.path / INDEX)
            if index["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"The model in {self.path} has format {index['format_version']}, and this "
                    f"taxostack reads up to {FORMAT_VERSION}. Upgrade taxostack."
                )
            return {**index, **index["card"], "kind": index["card"]["kind"]}
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged(f"{INDEX} cannot be read ({error})") from error

    def publish(self, card: BaseModel, source: Parts) -> None:
        """Bring in the card's parts, switch to it, then clear what it does not use."""
        self.path.mkdir(parents=True, exist_ok=True)
        names = part_names(card)
        for name in names:
            try:
                self.as_stored(name)
            except UserError:
                write_file(self.path / name, source.as_stored(name))
        write_json(self.path / INDEX, {"format_version": FORMAT_VERSION, "card": card})
        for file in self.path.iterdir():
            if PART_NAME.fullmatch(file.name) and file.name not in names:
                # Windows cannot delete a part that a loaded model holds. A later publish will.
                with suppress(OSError):
                    file.unlink()


@dataclass(frozen=True, eq=False)
class HeldModel(ModelFolder):
    """One version of a model, whatever the folder holds later."""

    files: dict[str, HeldFile]
    stamp_at_load: Stamp

    def _content(self, name: str) -> bytes:
        try:
            return super()._content(name)
        except UserError, OSError:
            if name not in self.files:
                raise
        try:
            return self.files[name].read()
        except (OSError, ValueError) as error:
            # A network file system keeps no deleted file for another machine.
            raise UserError(
                f"The model in {self.path} was replaced after it was loaded. Load it again."
            ) from error


def part_names(card: BaseModel) -> set[str]:
    """The values of all fields called `part` or `..._part`."""

    def within(value: object, field: str) -> set[str]:
        if isinstance(value, BaseModel):
            return {name for key, inner in value for name in within(inner, key)}
        if isinstance(value, dict | list | tuple):
            inners = value.values() if isinstance(value, dict) else value
            return {name for inner in inners for name in within(inner, field)}
        return {value} if isinstance(value, str) and field.endswith("part") else set()

    return within(card, "")
