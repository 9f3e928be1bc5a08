"""How a label is spelt, and how a rename changes it."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches

SEPARATOR = " > "
Steps = tuple[str, ...]
# An old name of a class or a branch, and its new one.
Rename = tuple[str, str]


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


def renamed(label: str, path: Steps, renames: Iterable[Rename]) -> tuple[str, Steps]:
    """A label that spells out its path follows it, also with Magento's slashes. An id stays."""
    for old, new in renames:
        has_slashes = len(path) > 1 and label == "/".join(path)
        before, after = (
            tuple(name.split("/")) if has_slashes and ">" not in name else label_path(name)
            for name in (old, new)
        )
        if path[: len(before)] == before:
            is_spelt_out, path = label_path(label) == path, after + path[len(before) :]
            if has_slashes or is_spelt_out:
                label = ("/" if has_slashes else SEPARATOR).join(path)
        elif label == old:
            label = new
        elif label.startswith(f"{old}/") and path == (label,) and "/" in old:
            label = new + label.removeprefix(old)
            path = (label,)
    return label, path


def near_twin(label: str, others: Iterable[str]) -> str | None:
    """One that differs only in case, punctuation, a plural or a slip, or by lacking its parents."""

    def plain(name: str) -> str:
        return re.sub(r"[\W_]+", "", re.sub(r"s\b", "", name.casefold()))

    leaf, digits = plain(label_path(label)[-1]), re.findall(r"\d+", label)
    by_leaf = {
        plain(label_path(other)[-1]): other
        for other in others
        if re.findall(r"\d+", other) == digits
        and (">" not in label or plain(other.rpartition(">")[0]) == plain(label.rpartition(">")[0]))
    }
    return next((by_leaf[match] for match in get_close_matches(leaf, by_leaf, 1, 0.85)), None)
