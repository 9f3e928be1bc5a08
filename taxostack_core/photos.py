"""Where photos lie. Their bytes are read only on demand."""

import hashlib
import os
import stat
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from taxostack_core.errors import NoMemoryForPhoto, UnreadablePhoto
from taxostack_core.limits import MAX_PHOTO_BYTES

WHOLE_FILE = -1


def photo_hash(data: bytes | memoryview) -> int:
    """64 bits of the MD5: among 12 million photos, any collision has odds of 4 in a million."""
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return int.from_bytes(digest[:8], "little", signed=True)


def _stamp(path: str) -> tuple[int, int, int]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return 0, 0, 0
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Photos(Protocol):
    def __len__(self) -> int: ...
    def read(self, row: int) -> bytes: ...
    def name(self, row: int) -> str: ...
    def take(self, rows: np.ndarray) -> "Photos": ...


@dataclass(frozen=True)
class PhotoFiles:
    """Each photo is a whole file, or a span of one."""

    paths: np.ndarray
    file: np.ndarray
    start: np.ndarray
    length: np.ndarray

    @staticmethod
    def whole(paths: list[str]) -> "PhotoFiles":
        file, distinct = pd.factorize(np.array(paths, object))
        return PhotoFiles(distinct, file, np.zeros_like(file), np.full_like(file, WHOLE_FILE))

    def __len__(self) -> int:
        return len(self.file)

    def read(self, row: int) -> bytes:
        path, length = self.paths[self.file[row]], int(self.length[row])
        try:
            if length == WHOLE_FILE:
                status = os.stat(path)
                length = status.st_size
                if not stat.S_ISREG(status.st_mode):
                    raise UnreadablePhoto("not a file")
            if length > MAX_PHOTO_BYTES:
                raise UnreadablePhoto(f"larger than the limit of {MAX_PHOTO_BYTES >> 20} MiB")
            with open(path, "rb") as file:
                file.seek(self.start[row])
                return file.read(length)
        except MemoryError as error:
            raise NoMemoryForPhoto from error
        except (OSError, ValueError) as error:
            missing = isinstance(error, FileNotFoundError)
            raise UnreadablePhoto("missing" if missing else str(error)) from error

    def name(self, row: int) -> str:
        path = self.paths[self.file[row]]
        return path if self.length[row] == WHOLE_FILE else f"{path} at byte {self.start[row]}"

    def take(self, rows: np.ndarray) -> "PhotoFiles":
        file, used = pd.factorize(self.file[rows])
        return PhotoFiles(self.paths[used], file, self.start[rows], self.length[rows])

    def followed_by(self, other: "PhotoFiles") -> "PhotoFiles":
        return PhotoFiles(
            np.append(self.paths, other.paths),
            np.append(self.file, other.file.astype(np.int64) + len(self.paths)),
            np.append(self.start, other.start),
            np.append(self.length, other.length),
        )

    def identities(self) -> np.ndarray:
        """Equal for rows that are known to hold the same bytes."""
        return self.start * len(self.paths) + self.file

    def by_byte_size(self) -> np.ndarray:
        """The rows that have content, smallest first. Ties do not depend on the rows' order."""
        file_sizes = np.array([_stamp(path)[0] for path in self.paths], np.int64)
        sizes = np.where(self.length == WHOLE_FILE, file_sizes[self.file], self.length)
        path_ranks = np.argsort(np.argsort(self.paths, kind="stable"))
        rows = np.lexsort((self.start, path_ranks[self.file], sizes))
        return rows[sizes[rows] > 0]

    def fingerprint(self) -> list[object]:
        """Changes when any photo may have. ctime catches copies that keep their mtime."""
        stamps = np.array([_stamp(path) for path in self.paths], np.int64)
        return [self.paths.tolist(), stamps, self.file, self.start, self.length]


@dataclass(frozen=True)
class HashedPhotoFiles(PhotoFiles):
    """Indexing a BSON file reads every byte anyway, so it hashes too."""

    hashes: np.ndarray

    def identities(self) -> np.ndarray:
        return self.hashes

    def by_byte_size(self) -> np.ndarray:
        return np.lexsort((self.hashes, self.length))


@dataclass(frozen=True)
class PhotoBytes:
    """Photos held in memory, such as uploads."""

    contents: list[bytes]

    def __len__(self) -> int:
        return len(self.contents)

    def read(self, row: int) -> bytes:
        return self.contents[row]

    def name(self, row: int) -> str:
        return f"photo {row + 1}"

    def take(self, rows: np.ndarray) -> "PhotoBytes":
        return PhotoBytes([self.contents[row] for row in rows])
