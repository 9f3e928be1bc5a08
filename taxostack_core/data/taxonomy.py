"""Class names and the tree above them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

SEPARATOR = " > "


def clean_label(text: str) -> str:
    """One spelling for labels that differ only in spacing or in how accents are stored."""
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip("\0")
    return re.sub(r"\s+>\s+", SEPARATOR, text.strip())


def label_path(label: str) -> tuple[str, ...]:
    """Labels with one path, such as `A>B` and `A > B`, are one class. `>5kg` is a single step."""
    steps = tuple(step.strip() for step in label.split(">"))
    return steps if all(steps) else (label,)


def one_spelling_each(labels: Iterable[str]) -> list[str]:
    """In order. A space sorts before `>`, so `A > B` stands for `A>B` where both occur."""
    return sorted({label_path(label): label for label in sorted(labels, reverse=True)}.values())


@dataclass(frozen=True)
class Taxonomy:
    """A class's code is its place in `labels`. Categories go by path, since names repeat."""

    labels: tuple[str, ...]
    paths: tuple[tuple[str, ...], ...]

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def of(labels: Iterable[str], tree: Mapping[str, tuple[str, ...]] | None = None) -> "Taxonomy":
        labels, paths = tuple(labels), {label_path(k): path for k, path in (tree or {}).items()}
        return Taxonomy(labels, tuple(paths.get(path, path) for path in map(label_path, labels)))

    def codes(self, labels: Iterable[str]) -> np.ndarray:
        """-1 for a label that is not a class."""
        exact = {label: code for code, label in enumerate(self.labels)}
        by_path = {label_path(label): code for label, code in exact.items()}
        codes = [exact.get(label, by_path.get(label_path(label), -1)) for label in labels]
        return np.array(codes, np.intp)

    def names(self, codes: np.ndarray) -> np.ndarray:
        """The empty string for code -1."""
        return np.array([*self.labels, ""], object)[codes]

    def title(self, code: int) -> str:
        return SEPARATOR.join(self.paths[code])

    def take(self, codes: np.ndarray) -> "Taxonomy":
        return Taxonomy(tuple(self.labels[c] for c in codes), tuple(self.paths[c] for c in codes))

    def extended(self, other: "Taxonomy") -> "Taxonomy":
        """New classes go last, so that codes keep their meaning."""
        new = np.flatnonzero(self.codes(other.labels) < 0)
        return Taxonomy(
            (*self.labels, *(other.labels[code] for code in new)),
            (*self.paths, *(other.paths[code] for code in new)),
        )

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
