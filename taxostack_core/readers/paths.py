"""From the text of a manifest's cell to the files that it means."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from taxostack_core.config import PLACEHOLDER
from taxostack_core.links.urls import SCHEME, is_link

# A separator counts only after an extension, because file names contain commas too.
BETWEEN_PHOTOS = re.compile(r"(?:(?<=\.\w{3})|(?<=\.\w{4}))\s*[,;|]\s*|\s*[\r\n]\s*")
BETWEEN_LINKS = re.compile(rf"[\s,;|]+(?={SCHEME}|$)|\s*[\r\n]\s*")
NO_MAGENTO_PHOTO = "no_selection"
# Past this a cell is no path, but something like a pasted picture.
DEEPEST = 64


class PhotoFinder:
    """Windows writes backslashes and ignores case, and macOS stores accents apart from letters."""

    def __init__(self, base: str, template: str | None = None, folders: Sequence[str] = ()) -> None:
        self._base, self._template, self._folders = base, template, folders
        self._listing, self._folder = cache(_listing), cache(self._near_match)

    def paths(self, cell: str) -> list[str]:
        between = BETWEEN_LINKS if is_link(cell) else BETWEEN_PHOTOS
        parts = [part for part in between.split(cell) if part and part != NO_MAGENTO_PHOTO]
        if len(parts) > 1 and os.path.exists(os.path.join(self._base, cell)):
            parts = [cell]
        return [self._path(part) for part in parts]

    def _path(self, text: str) -> str:
        may_move = self._template or self._folders
        is_whole = not may_move or is_link(text) or os.path.isfile(os.path.join(self._base, text))
        if self._template and not is_whole:
            before, _, after = PLACEHOLDER.split(self._template)
            text = before + (text.lstrip("/") if before.endswith("/") else text) + after
        if is_link(text):
            return text
        for folder in () if is_whole else self._folders:
            if os.path.isfile(path := os.path.join(self._base, folder, text.lstrip("/"))):
                return path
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
