"""Class names and the tree above them."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from taxostack_core.data.labels import SEPARATOR, Rename, label_path, renamed


@dataclass(frozen=True)
class Taxonomy:
    """A class's code is its place in `labels`. Categories go by path, since names repeat."""

    labels: tuple[str, ...]
    paths: tuple[tuple[str, ...], ...]
    # Those that led to these names. A label from before them still finds its class.
    renames: tuple[Rename, ...] = ()

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def of(labels: Iterable[str], tree: Mapping[str, tuple[str, ...]] | None = None) -> Taxonomy:
        labels, paths = tuple(labels), {label_path(k): path for k, path in (tree or {}).items()}
        return Taxonomy(labels, tuple(paths.get(path, path) for path in map(label_path, labels)))

    def codes(self, labels: Iterable[str]) -> np.ndarray:
        """-1 for a label that is not a class."""
        exact = {label: code for code, label in enumerate(self.labels)}
        by_path = {path: code for code, path in enumerate(self.paths)}
        by_path |= {label_path(label): code for label, code in exact.items()}

        def code(label: str) -> int:
            return exact.get(label, by_path.get(label_path(label), -1))

        def latest(label: str) -> int:
            return code(renamed(label, label_path(label), self.renames)[0]) if self.renames else -1

        return np.array(
            [c if (c := code(label)) >= 0 else latest(label) for label in labels], np.intp
        )

    def names(self, codes: np.ndarray) -> np.ndarray:
        """The empty string for code -1."""
        return np.array([*self.labels, ""], object)[codes]

    def title(self, code: int) -> str:
        return SEPARATOR.join(self.paths[code])

    def take(self, codes: np.ndarray) -> Taxonomy:
        labels, paths = tuple(self.labels[c] for c in codes), tuple(self.paths[c] for c in codes)
        return Taxonomy(labels, paths, self.renames)

    def extended(self, other: Taxonomy) -> Taxonomy:
        """New classes go last, so that codes keep their meaning."""
        new = other.take(np.flatnonzero(self.codes(other.labels) < 0))
        new = replace(new, renames=()).renamed(self.renames).merged()[0]
        return Taxonomy(self.labels + new.labels, self.paths + new.paths, self.renames)

    def renamed(self, renames: Iterable[Rename]) -> Taxonomy:
        """Codes keep their meaning, so classes that merge are left with the same name."""
        classes, renames = list(zip(self.labels, self.paths, strict=True)), tuple(renames)
        for rename in renames:
            moved = [renamed(*own, [rename]) for own in classes]
            unmoved = {label_path(own[0]): own for own in set(classes) & set(moved)}
            classes = [unmoved.get(label_path(own[0]), own) for own in moved]
        labels, paths = tuple(own[0] for own in classes), tuple(own[1] for own in classes)
        return Taxonomy(labels, paths, self.renames + renames)

    def merged(self, by_path: bool = False) -> tuple[Taxonomy, np.ndarray]:
        """One class for each name or path, with the old ones' codes. The last is for code -1."""
        first: dict[Hashable, int] = {}
        keys = self.paths if by_path else self.labels
        leaders = [first.setdefault(key, code) for code, key in enumerate(keys)]
        kept, codes = np.unique(np.array(leaders, int), return_inverse=True)
        return self.take(kept), np.append(codes, -1).astype(np.int32)

    def cut_at(self, depth: int) -> np.ndarray:
        """For each class, a code for the first steps of its path. The last one is for code -1."""
        codes: dict[tuple[str, ...], int] = {}
        return np.array([*(codes.setdefault(p[:depth] or p, len(codes)) for p in self.paths), -1])

    @cached_property
    def families(self) -> np.ndarray:
        """By parent, and by top-level category. A class at the top of the tree is alone in both."""
        return np.stack([self.cut_at(-1), self.cut_at(1)])

    @cached_property
    def categories(self) -> tuple[list[str], np.ndarray]:
        """The names of all ancestors, and each class's ancestor at each depth (or -1)."""
        names: dict[str, int] = {}
        # The spare last row answers for code -1.
        table = np.full((len(self) + 1, max(map(len, self.paths), default=1) - 1), -1, np.int32)
        for code, path in enumerate(self.paths):
            for depth in range(len(path) - 1):
                table[code, depth] = names.setdefault(SEPARATOR.join(path[: depth + 1]), len(names))
        return list(names), table
