"""Prices and other numbers, as people write them."""

import re
import unicodedata

import numpy as np
import pandas as pd

DIGITS = re.compile(r"[.,]?\d(?:[\d.,'’\s]*\d)?")  # noqa: RUF001
# Could be thousands or thousandths.
AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
SCIENTIFIC = re.compile(r"-?\d(\.\d+)?[eE][+-]?\d+")
LONGEST_CELL = 200
LARGEST = float(np.finfo(np.float32).max)
# Enough to show how a column is written.
CELLS_SAMPLED = 10_000


def read_numbers(cells: pd.Series, decimal_comma: bool) -> np.ndarray:
    """NaN for a cell without one. `decimal_comma` settles a cell such as `1,200`."""
    codes, distinct = pd.factorize(cells)
    usual = "," if decimal_comma else "."
    return np.array([_number(cell[:LONGEST_CELL], usual) for cell in distinct], np.float32)[codes]


def has_decimal_commas(cells: pd.Series) -> bool:
    marks = [_decimal_mark(cell[:LONGEST_CELL]) for cell in cells.unique()[:CELLS_SAMPLED]]
    return marks.count(",") > marks.count(".")


def _number(cell: str, usual_mark: str) -> float:
    from price_parser import Price

    amount: float | None
    if (cell := unicodedata.normalize("NFKC", cell)) == "#DIV/0!":  # The only error with a digit.
        return np.nan
    if SCIENTIFIC.fullmatch(cell):
        amount = abs(float(cell))
    else:
        amount = Price.fromstring(cell, None, _decimal_mark(cell) or usual_mark).amount_float
    if amount is None or amount > LARGEST:
        return np.nan
    return -amount if amount and cell.startswith(("-", "\N{MINUS SIGN}")) else amount


def _decimal_mark(cell: str) -> str | None:
    """None if the cell does not show it. price-parser alone would take `0.125` for 125."""
    digits = match[0] if (match := DIGITS.search(cell)) else ""
    if not (marks := re.findall("[.,]", digits)):
        return None
    other = "." if marks[-1] == "," else ","
    if AMBIGUOUS.fullmatch(digits):
        # Money has no thousandths.
        from price_parser import Price

        return other if Price.fromstring(cell).currency else None
    return other if marks.count(marks[-1]) > 1 else marks[-1]
