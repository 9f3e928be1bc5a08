"""Class folders at any depth. Each photo is an item."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from taxostack_core.catalog import Catalog
from taxostack_core.errors import UserError
from taxostack_core.photos import PhotoFiles
from taxostack_core.progress import say
from taxostack_core.taxonomy import SEPARATOR, clean_label

PHOTO_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".gif", ".bmp",
    ".tif", ".tiff", ".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm",
)  # fmt: skip
CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}


def read_folder(root: Path) -> Catalog:
    files = list(_walk(str(root.absolute()), (), frozenset()))
    photos = [file for file in files if file[0].lower().endswith(PHOTO_SUFFIXES)]
    if not photos:
        raise UserError(f"{root} holds no photos.")
    if others := [path for path, _ in files if not path.lower().endswith(PHOTO_SUFFIXES)]:
        say(f"Passed over {len(others):,} files not named like photos, such as {others[0]}")
    return Catalog.build(
        source=str(root),
        ids=["/".join(steps) for _, steps in photos],
        sizes=np.ones(len(photos), np.int64),
        photos=PhotoFiles.whole([path for path, _ in photos]),
        labels=[clean_label(SEPARATOR.join(steps[:-1])) for _, steps in photos],
    )


def _walk(
    folder: str, steps: tuple[str, ...], above: frozenset[str]
) -> Iterator[tuple[str, tuple[str, ...]]]:
    real = os.path.realpath(folder)
    if real in above:  # A symlink back up the tree.
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
            continue
        name = os.fsencode(entry.name).decode(errors="backslashreplace")
        if entry.is_dir():
            yield from _walk(entry.path, (*steps, name), above | {real})
        else:
            yield entry.path, (*steps, name)
