"""An item's text and numbers, as the model reads them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from taxostack_core.config import DetailColumns
from taxostack_core.photos.sources import photo_hash

NO_KEY = 0


@dataclass(frozen=True)
class Details:
    """A row an item. `texts` has the title and then the rest; a missing number is NaN.

    `keys` are hashes of all of it, and `title_keys` of the title's words in any case and order.
    """

    columns: DetailColumns
    titles: pd.Index
    texts: pd.Index
    numbers: np.ndarray
    keys: np.ndarray
    title_keys: np.ndarray

    @staticmethod
    def of(
        columns: DetailColumns, titles: Sequence[str], texts: Sequence[str], numbers: np.ndarray
    ) -> Details:
        words = (" ".join(sorted(set(re.findall(r"\w+", t.casefold())))) or t for t in titles)
        title_keys = _hashed(joined.encode() for joined in words)
        indexes = pd.Index(titles, dtype=str), pd.Index(texts, dtype=str)
        return Details(columns, *indexes, numbers, _keys(texts, numbers), title_keys)

    @staticmethod
    def none(count: int) -> Details:
        blank, keys = pd.Index([""], dtype=str).repeat(count), np.full(count, NO_KEY)
        return Details(DetailColumns(), blank, blank, np.zeros((count, 0), np.float32), keys, keys)

    @staticmethod
    def of_names(paths: Sequence[tuple[str, ...]]) -> Details:
        """Each class as an item, whose title is its name and whose text is its path."""
        paths = [tuple(step.replace("_", " ") for step in path) for path in paths]
        titles, texts = [path[-1] for path in paths], [" > ".join(path) for path in paths]
        return Details.of(DetailColumns(), titles, texts, np.zeros((len(paths), 0), np.float32))

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def has_text(self) -> np.ndarray:
        return self.title_keys != NO_KEY

    @property
    def has_numbers(self) -> np.ndarray:
        return ~np.isnan(self.numbers).all(axis=1)

    @property
    def has_any(self) -> np.ndarray:
        return self.keys != NO_KEY

    def take(self, items: np.ndarray) -> Details:
        if not self.columns.names:
            return Details.none(len(items))
        return Details(self.columns, *(values[items] for values in self._values()))

    @staticmethod
    def concatenate(parts: Sequence[Details]) -> Details:
        titles, texts, *arrays = zip(*(part._values() for part in parts), strict=True)
        indexes = (first.append(rest) for first, *rest in (titles, texts))
        return Details(parts[0].columns, *indexes, *map(np.concatenate, arrays))

    def _values(self) -> tuple:
        return self.titles, self.texts, self.numbers, self.keys, self.title_keys

    def without_text(self) -> Details:
        if not self.has_text.any():
            return self
        keys = _keys([""] * len(self), self.numbers)
        return replace(
            Details.none(len(self)), columns=self.columns, numbers=self.numbers, keys=keys
        )


def _keys(texts: Sequence[str], numbers: np.ndarray) -> np.ndarray:
    known = (row[~np.isnan(row)].tobytes() for row in numbers)
    return _hashed(text.encode() + row for text, row in zip(texts, known, strict=True))


def _hashed(contents: Iterable[bytes]) -> np.ndarray:
    return np.array([photo_hash(content) if content else NO_KEY for content in contents], np.int64)
