"""Downloaded photos on disk. Those that were used longest ago make room for new ones."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock, get_ident

from platformdirs import user_cache_path

from taxostack_core.errors import UserError

DEFAULT_GB = 10
# A trim lists the whole folder, so it frees a tenth of the cap.
LEFT_AFTER_TRIM = 0.9


class LinkCache:
    """Several processes may share the folder."""

    def __init__(self, folder: Path, capacity: float) -> None:
        self.folder, self.capacity, self._lock = folder, capacity, Lock()
        self._used: int | None = None

    def file(self, url: str) -> Path:
        return self.folder / hashlib.sha256(url.encode()).hexdigest()[:40]

    def read(self, url: str) -> bytes | None:
        with suppress(FileNotFoundError):
            os.utime(file := self.file(url))
            return file.read_bytes()
        return None

    def write(self, url: str, content: bytes) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        (aside := self.folder / f"partial-{os.getpid()}-{get_ident()}").write_bytes(content)
        with self._lock:
            aside.replace(self.file(url))
            if self._used is None or self._used + len(content) > self.capacity:
                self._used = self._trim()
            else:
                self._used += len(content)

    def _trim(self) -> int:
        files = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                if not entry.name.startswith("partial-"):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        used = sum(size for _, size, _ in files)
        for _, size, path in sorted(files) if used > self.capacity else ():
            if used <= LEFT_AFTER_TRIM * self.capacity:
                break
            Path(path).unlink(missing_ok=True)
            used -= size
        return used


def link_cache() -> LinkCache:
    folder = os.environ.get("TAXOSTACK_CACHE") or user_cache_path("taxostack")
    try:
        gigabytes = float(os.environ.get("TAXOSTACK_CACHE_GB", DEFAULT_GB))
    except ValueError:
        raise UserError("TAXOSTACK_CACHE_GB must be a number.") from None
    return _shared(Path(folder, "links").absolute(), gigabytes * 10**9)


_shared = cache(LinkCache)
