"""From the text of a manifest's cell to the files that it means."""

import os
import re
import unicodedata
from contextlib import suppress
from functools import cache

# A separator counts only after an extension, because file names contain commas too.
BETWEEN_PHOTOS = re.compile(r"(?:(?<=\.\w{3})|(?<=\.\w{4}))\s*[,;|]\s*|\s*[\r\n]\s*")
# Past this a cell is no path, but something like a pasted picture.
DEEPEST = 64


class PhotoFinder:
    """Windows writes backslashes and ignores case, and macOS stores accents apart from letters."""

    def __init__(self, base: str) -> None:
        self._base = base
        self._listing, self._folder = cache(_listing), cache(self._near_match)

    def paths(self, cell: str) -> list[str]:
        parts = [part for part in BETWEEN_PHOTOS.split(cell) if part]
        if len(parts) > 1 and os.path.exists(os.path.join(self._base, cell)):
            parts = [cell]
        return [self._path(part) for part in parts]

    def _path(self, text: str) -> str:
        if "\\" in text and not os.path.exists(os.path.join(self._base, text)):
            text = text.replace("\\", "/")
        return self._near_match(os.path.join(self._base, text))

    def _near_match(self, path: str) -> str:
        """A folder is listed only if a path in it is missing. Of several matches, none is taken."""
        if os.path.exists(path) or path.count(os.sep) > DEEPEST:
            return path
        folder, name = os.path.split(path)
        if folder == path:
            return path
        folder = self._folder(folder)
        matches = self._listing(folder).get(_composed(name).casefold(), [])
        if len(matches) > 1:
            matches = [match for match in matches if _composed(match) == _composed(name)]
        return os.path.join(folder, matches[0] if len(matches) == 1 else name)


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _listing(folder: str) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    with suppress(OSError, ValueError):
        for name in os.listdir(folder):
            names.setdefault(_composed(name).casefold(), []).append(name)
    return names
