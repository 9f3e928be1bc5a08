"""A link as the source of a photo."""

from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from taxostack_core.errors import UnreadablePhoto, UserError
from taxostack_core.links.cache import link_cache
from taxostack_core.links.urls import without_credentials
from taxostack_core.photos.decode import longest_side, what_it_is

EXTRAS = {"s3": "s3fs", "gs": "gcsfs"}


class Fetcher:
    """Shared by the links of one catalogue."""

    def __init__(self) -> None:
        self.cache = link_cache()

    def __reduce__(self) -> Any:
        return Fetcher, ()

    @cached_property
    def downloads(self) -> Any:
        from taxostack_core.links.download import Downloads

        return Downloads()


@dataclass(slots=True, eq=False)
class Link:
    """A fault lasts as long as this object, so the next command tries again."""

    url: str
    fetcher: Fetcher
    _size: Future | None = None

    def __reduce__(self) -> Any:
        return Link, (self.url, self.fetcher)

    @property
    def name(self) -> str:
        return without_credentials(self.url)

    def prefetch(self) -> None:
        if not self._size and not self.fetcher.cache.file(self.url).exists():
            self._size = self.fetcher.downloads.start(self.url, lambda got: len(self._keep(got)))

    def _keep(self, content: bytes) -> bytes:
        # An error page that was sent as a success must not stand in for the photo for good.
        if not longest_side(content):
            raise UnreadablePhoto(what_it_is(content))
        self.fetcher.cache.write(self.url, content)
        return content

    def read(self, start: int, length: int) -> bytes:
        if self._size:
            self._size.result()
        cached = self.fetcher.cache.read(self.url)
        return cached or self.fetcher.downloads.start(self.url, self._keep).result()

    def stamp(self) -> tuple[int, int, int]:
        self.prefetch()
        with suppress(UnreadablePhoto, FileNotFoundError):
            file = self.fetcher.cache.file(self.url)
            return self._size.result() if self._size else file.stat().st_size, 0, 0
        return 0, 0, 0

    def stored(self, folder: Path) -> str:
        return f"{self.fetcher.cache.file(self.url)}\0{self.name}"


def require_extras(schemes: set[str]) -> None:
    for scheme in schemes & EXTRAS.keys():
        try:
            import_module(EXTRAS[scheme])
        except ImportError:
            raise UserError(
                f"{scheme}:// links need {EXTRAS[scheme]}. Run: pip install {EXTRAS[scheme]}"
            ) from None
