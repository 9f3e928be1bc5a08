"""A file that is kept open, so that it can be read after it is deleted."""

import mmap
import os
from pathlib import Path
from weakref import WeakValueDictionary, finalize


class HeldFile:
    """Closes when nothing refers to it."""

    def __init__(self, path: Path) -> None:
        self._descriptor = os.open(path, os.O_RDONLY)
        finalize(self, os.close, self._descriptor)

    def read(self) -> bytes:
        # A map has no position, which threads and forked processes would have to share.
        with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as content:
            return content[:]


_held: WeakValueDictionary[tuple[Path, int], HeldFile] = WeakValueDictionary()


def hold_file(path: Path) -> HeldFile:
    """Holders of a file share a descriptor, so loading a model in a loop cannot use them all up."""
    key = path, path.stat().st_ino
    held = _held[key] = _held.get(key) or HeldFile(path)
    return held
