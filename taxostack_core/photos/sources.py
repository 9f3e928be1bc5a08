"""Where photos lie. Their bytes are read only on demand.

Each process that decodes photos imports this module, so pandas and rich load only when used.
"""

import hashlib
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from taxostack_core.errors import NO_MEMORY, UnreadablePhoto
from taxostack_core.limits import MAX_PHOTO_BYTES
from taxostack_core.links.urls import is_link
from taxostack_core.numeric import ragged
from taxostack_core.photos.linked import Fetcher, Link, require_extras

if TYPE_CHECKING:
    from taxostack_core.store.files import Arrays

WHOLE = -1
# Enough to keep every connection busy while one link is slow, or a network works.
LINKS_AHEAD = 4_096


def photo_hash(data: bytes | memoryview) -> int:
    """64 bits of the MD5: among 12 million photos, any collision has odds of 4 in a million."""
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


class Source(Protocol):
    """A place that holds the bytes of one photo, or of many."""

    @property
    def name(self) -> str: ...
    def read(self, start: int, length: int) -> bytes: ...

    def stamp(self) -> tuple[int, int, int]:
        """Its size, then numbers that change with its content. All are 0 if it is missing."""

    def stored(self, folder: Path) -> str:
        """A file from which a later stage can read it; a relative one lies in `folder`.

        A name to show in its place may follow, after a NUL.
        """


class LocalFile(str):
    """A file, by its absolute path. It is a string, so that millions take little memory."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self)

    def read(self, start: int, length: int) -> bytes:
        if length == WHOLE:
            status = os.stat(self)
            length = status.st_size
            if not stat.S_ISREG(status.st_mode):
                raise UnreadablePhoto("not a file")
        if length > MAX_PHOTO_BYTES:
            raise UnreadablePhoto(f"larger than the limit of {MAX_PHOTO_BYTES >> 20} MiB")
        with open(self, "rb") as file:
            file.seek(start)
            return file.read(length)

    def stamp(self) -> tuple[int, int, int]:
        """ctime catches copies that keep their mtime."""
        with suppress(OSError, ValueError):
            status = os.stat(self)
            return status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return 0, 0, 0

    def stored(self, folder: Path) -> str:
        return self.name


class _NamedFile(LocalFile):
    shown: str

    @property
    def name(self) -> str:
        return self.shown


def _stored_file(folder: Path, stored: str) -> LocalFile:
    path, _, shown = stored.partition("\0")
    if not shown:
        return LocalFile(os.path.join(folder, path))
    file = _NamedFile(os.path.join(folder, path))
    file.shown = shown
    return file


@dataclass(frozen=True)
class InMemory:
    """One photo's bytes, such as an upload."""

    content: bytes
    name: str = "a photo in memory"

    def read(self, start: int, length: int) -> bytes:
        return self.content

    def stamp(self) -> tuple[int, int, int]:
        return len(self.content), photo_hash(self.content), 0

    def stored(self, folder: Path) -> str:
        (file := folder / f"photo{photo_hash(self.content)}").write_bytes(self.content)
        return f"{file.name}\0{self.name}"


@dataclass(frozen=True)
class Photos:
    """Photo i is `length[i]` bytes from `start[i]` of `sources[file[i]]`, or all of it."""

    sources: np.ndarray
    file: np.ndarray
    start: np.ndarray
    length: np.ndarray
    # Known where making the index read every byte anyway, as with BSON.
    hashes: np.ndarray | None = None

    @staticmethod
    def of(sources: Sequence[Source], file: np.ndarray | None = None) -> Photos:
        file = np.arange(len(sources)) if file is None else file
        return Photos(
            np.array(sources, object), file, np.zeros_like(file), np.full_like(file, WHOLE)
        )

    @staticmethod
    def at(places: Sequence[str | InMemory]) -> Photos:
        """Each is a path, a link or a photo itself."""
        import pandas as pd

        file, distinct = pd.factorize(np.array(places, object))
        fetcher, sources = cache(Fetcher), list[Source]()
        for place in distinct:
            if isinstance(place, str):
                place = Link(place, fetcher()) if is_link(place) else LocalFile(place)
            sources.append(place)
        require_extras({s.url.partition(":")[0] for s in sources if isinstance(s, Link)})
        return Photos.of(sources, file)

    def prefetch(self, first: int = 0) -> None:
        """Starts to download the links among the rows from `first` on."""
        for source in self.sources[self.file[first : first + LINKS_AHEAD]]:
            if isinstance(source, Link):
                source.prefetch()

    def __len__(self) -> int:
        return len(self.file)

    def read(self, row: int) -> bytes:
        try:
            return self.sources[self.file[row]].read(int(self.start[row]), int(self.length[row]))
        except MemoryError as error:
            raise UnreadablePhoto(NO_MEMORY) from error
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError)
            raise UnreadablePhoto("missing" if missing else str(error)) from error

    def name(self, row: int) -> str:
        name = self.sources[self.file[row]].name
        return name if self.length[row] == WHOLE else f"{name} at byte {self.start[row]}"

    @property
    def source_names(self) -> list[str]:
        return [source.name for source in self.sources]

    def take(self, rows: np.ndarray) -> Photos:
        import pandas as pd

        file, used = pd.factorize(self.file[rows])
        hashes = None if self.hashes is None else self.hashes[rows]
        return Photos(self.sources[used], file, self.start[rows], self.length[rows], hashes)

    def followed_by(self, other: Photos) -> Photos:
        return Photos(
            np.append(self.sources, other.sources),
            np.append(self.file, other.file.astype(np.int64) + len(self.sources)),
            np.append(self.start, other.start),
            np.append(self.length, other.length),
        )

    def identities(self) -> np.ndarray:
        """Equal for rows that are known to hold the same bytes."""
        return self.start * len(self.sources) + self.file if self.hashes is None else self.hashes

    def mostly_missing(self) -> str | None:
        """The name of a missing source, if most of a sample are."""
        sample = self.sources[ragged.sample(len(self.sources), 400)]
        missing = [s.name for s in sample if isinstance(s, LocalFile) and not any(s.stamp())]
        return missing[0] if len(missing) > len(sample) / 2 else None

    def by_byte_size(self) -> np.ndarray:
        """The rows that have content, smallest first. Ties do not depend on the rows' order."""
        sizes = np.where(self.length == WHOLE, self._stamps[self.file, 0], self.length)
        names = np.argsort(np.argsort(np.array(self.source_names, object), kind="stable"))
        rows = np.lexsort((names[self.file] if self.hashes is None else self.hashes, sizes))
        return rows[sizes[rows] > 0]

    def fingerprint(self) -> list[object]:
        """Changes when any photo may have."""
        return [self.source_names, self._stamps, self.file, self.start, self.length]

    @property
    def _stamps(self) -> np.ndarray:
        from taxostack_core.runtime.progress import progress

        links = [source for source in self.sources if isinstance(source, Link)]
        with progress("Downloading photos", len(links)) as advance:
            for number, link in enumerate(links):
                for later in links[number + LINKS_AHEAD * bool(number) : number + LINKS_AHEAD + 1]:
                    later.prefetch()
                link.stamp()
                advance(1)
        return np.array([source.stamp() for source in self.sources], np.int64).reshape(-1, 3)

    def store(self, folder: Path) -> tuple[list[str], Arrays]:
        arrays = {"file": self.file, "start": self.start, "length": self.length}
        return [source.stored(folder) for source in self.sources], arrays

    @staticmethod
    def load(folder: Path, paths: list[str], arrays: Arrays) -> Photos:
        sources = np.array([_stored_file(folder, path) for path in paths], object)
        return Photos(sources, arrays["file"], arrays["start"], arrays["length"])
