"""Class names and the tree above them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

SEPARATOR = " > "


def clean_label(text: str) -> str:
    """One spelling for labels that differ only in spacing or in how accents are stored."""
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ").strip("\0")
    return re.sub(r"\s+>\s+", SEPARATOR, text.strip())


@dataclass(frozen=True)
class Taxonomy:
    """A class's code is its place in `labels`. Categories go by path, since names repeat."""

    labels: tuple[str, ...]
    paths: tuple[tuple[str, ...], ...]

    def __len__(self) -> int:
        return len(self.labels)

    @staticmethod
    def of(labels: Iterable[str], tree: Mapping[str, tuple[str, ...]] | None = None) -> "Taxonomy":
        def path(label: str) -> tuple[str, ...]:
            parts = tuple(part.strip() for part in label.split(">"))
            return (tree or {}).get(label, parts if all(parts) else (label,))

        labels = tuple(labels)
        return Taxonomy(labels, tuple(map(path, labels)))

    def codes(self, labels: Iterable[str]) -> np.ndarray:
        """-1 for a label that is not a class."""
        return pd.Index(self.labels, dtype=str).get_indexer(pd.Index(labels, dtype=str))

    def names(self, codes: np.ndarray) -> np.ndarray:
        """The empty string for code -1."""
        return np.array([*self.labels, ""], object)[codes]

    def title(self, code: int) -> str:
        return SEPARATOR.join(self.paths[code])

    def take(self, codes: np.ndarray) -> "Taxonomy":
        return Taxonomy(tuple(self.labels[c] for c in codes), tuple(self.paths[c] for c in codes))

    def extended(self, other: "Taxonomy") -> "Taxonomy":
        """New classes go last, so that codes keep their meaning."""
        merged = dict(zip(self.labels, self.paths, strict=True))
        for label, path in zip(other.labels, other.paths, strict=True):
            merged.setdefault(label, path)
        return Taxonomy(tuple(merged), tuple(merged.values()))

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
