"""Class folders at any depth. Each photo is an item."""

import glob
import os
import re
from collections import deque
from pathlib import Path

import numpy as np

from taxostack_core.data.catalog import Catalog
from taxostack_core.data.labels import SEPARATOR, clean_label
from taxostack_core.errors import UserError
from taxostack_core.photos.sources import Photos
from taxostack_core.readers.text import is_photo
from taxostack_core.runtime.progress import say

CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir"}
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
SPLIT = re.compile(
    r"(?:\w+_)?(train|val|test|dev|eval)(?:ing|id|idation)?[ _-]?(?:set|data|images|\d+)?", re.I
)

# A path, and the names that lead to it from the root.
Entry = tuple[str, tuple[str, ...]]


def read_folder(root: Path, labelled: bool) -> Catalog:
    files = _walk(root)
    photos = [file for file in files if is_photo(file[0])]
    if not photos:
        raise UserError(f"{root} holds no photos.")
    if others := [path for path, _ in files if not is_photo(path)]:
        say(f"Passed over {len(others):,} files not named like photos, such as {others[0]}")
    if labelled:
        _refuse_splits(root, sorted({steps[0] for _, steps in photos}))
        if tables := [path for path in others if os.path.basename(path) in METADATA_FILES]:
            say(
                f"Labels come from the folders, not from {tables[0]}. To use that file, give it "
                "as DATA, with --image-column and --label-column if need be."
            )
    return _catalog(str(root), ["/".join(steps) for _, steps in photos], photos)


def read_pattern(pattern: Path) -> Catalog:
    """One photo, or those that a glob finds. Labels start at the first wildcard's folder."""
    found = [str(pattern)] if pattern.exists() else glob.glob(str(pattern), recursive=True)
    if not (paths := sorted(filter(is_photo, found))):
        raise UserError(f"No photo matches {pattern}.")
    fixed = next((n for n, step in enumerate(pattern.parts) if glob.has_magic(step)), -1)
    photos = [(os.path.abspath(path), Path(path).parts[fixed:]) for path in paths]
    return _catalog(str(pattern), paths, photos)


def _catalog(source: str, ids: list[str], photos: list[Entry]) -> Catalog:
    return Catalog.build(
        source=source,
        ids=ids,
        sizes=np.ones(len(photos), np.int64),
        photos=Photos.at([path for path, _ in photos]),
        labels=[clean_label(SEPARATOR.join(steps[:-1])) for _, steps in photos],
    )


def name_unlisted(root: Path, catalog: Catalog) -> None:
    """For a folder that was read through its metadata file."""
    listed = set(map(os.path.normpath, catalog.photos.source_names))
    photos = (os.path.normpath(path) for path, _ in _walk(root) if is_photo(path))
    if left := [path for path in photos if path not in listed]:
        say(f"Passed over {len(left):,} photos that {catalog.source} lacks, such as {left[0]}")


def _refuse_splits(root: Path, names: list[str]) -> None:
    """One such name alone may be a class, as `train` is among vehicles."""
    splits = {match[1].lower(): name for name in names if (match := SPLIT.fullmatch(name))}
    if len(splits) > 1:
        raise UserError(
            f"{root} holds the splits {', '.join(splits.values())}, which are not classes. Pass "
            f"one of them, such as {root / splits.get('train', min(splits.values()))}."
        )


def _walk(root: Path) -> list[Entry]:
    """Each folder is read once. Links wait until last, so that a folder keeps its own name."""
    files: list[Entry] = []
    waiting: deque[Entry] = deque([(str(root.absolute()), ())])
    seen, repeats = {*root.resolve().parents}, []
    while waiting:
        folder, steps = waiting.popleft()
        real = Path(folder).resolve()
        if real in seen or (steps and real in Path(folder).parent.resolve().parents):
            repeats.append(folder)
            continue
        seen.add(real)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
                continue
            found = entry.path, (*steps, os.fsencode(entry.name).decode(errors="backslashreplace"))
            # Unlike entry.is_dir, isdir does not raise for a link to itself.
            if entry.is_symlink() and os.path.isdir(entry.path):
                waiting.append(found)
            elif entry.is_dir(follow_symlinks=False):
                waiting.appendleft(found)
            else:
                files.append(found)
    if repeats:
        say(f"Passed over {len(repeats):,} links that repeat a folder, such as {repeats[0]}")
    return sorted(files, key=lambda file: file[1])
