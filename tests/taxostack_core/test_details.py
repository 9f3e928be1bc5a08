import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from taxostack_core.config import ColumnNames
from taxostack_core.data.near_titles import title_groups
from taxostack_core.numeric.ngrams import Ngrams
from taxostack_core.readers import read_catalog
from taxostack_core.readers.details import plain_text
from taxostack_core.readers.numbers import has_decimal_commas, read_numbers


def numbers(*cells):
    return read_numbers(column := pd.Series(cells), has_decimal_commas(column)).tolist()


def details(**columns):
    table = pd.DataFrame(columns)
    table["label"] = np.resize(["a", "b"], len(table))
    return read_catalog(table, ColumnNames(), details=None).details


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("£1,200.00", 1200),
        ("1.200,00 €", 1200),
        ("12.00 USD", 12),
        ("1 200,50 zł", 1200.5),
        ("CHF 1'200.50", 1200.5),
        ("₹1,20,000", 120_000),
        ("1.200 €", 1200),
        ("0.125", 0.125),
        ("-3", -3),
        ("1e-3", 0.001),
        ("ask", np.nan),
        ("", np.nan),
    ],
)
def test_prices_as_people_write_them(cell, number):
    assert numbers(cell) == pytest.approx([number], nan_ok=True)


def test_the_column_settles_an_ambiguous_cell():
    assert numbers("1,200", "3.50") == [1200, 3.5]
    assert numbers("1,200", "3,50") == pytest.approx([1.2, 3.5])


@given(st.integers(0, 10**8), st.sampled_from(["${}", "{} €", "{}"]), st.booleans())
def test_any_amount_in_either_style(cents, pattern, is_continental):
    digits = f"{cents / 100:,.2f}"
    digits = digits.translate(str.maketrans(",.", ".,")) if is_continental else digits
    assert numbers(pattern.format(digits)) == pytest.approx([cents / 100])


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        ("<p>Oak</p><p>desk &amp; chair</p>", "Oak desk & chair"),
        ("<b>W</b>ool<br>hat<style>p{color:red}</style><script>go()</script>", "Wool hat"),
        ("size < 5 and > 2", "size < 5 and > 2"),
        ("R&D\N{NO-BREAK SPACE}kit", "R&D kit"),
    ],
)
def test_html_becomes_text(cell, text):
    assert plain_text(cell) == text


def test_usual_columns_are_read_in_any_case_and_no_others():
    read = details(
        Tags=["x", "y", "z"],
        BODY=["<p>Tall</p>", "Red", "Low"],
        Name=["Lamp", "Rug", ""],
        Price=["£3", "4", "n/a"],
    )
    assert read.columns.names == ("Name", "BODY", "Price")
    assert read.titles.tolist() == ["Lamp", "Rug", "Low"]
    assert read.texts.tolist() == ["Lamp. Tall", "Rug. Red", "Low"]
    assert read.has_numbers.tolist() == [True, True, False]


def test_repeated_and_near_titles_share_a_group():
    titles = [
        "Aurora merino crew jumper navy, size M",
        "Walnut bookcase with five shelves",
        "AURORA merino crew jumper navy (size M)",
        "Cast iron frying pan",
        "Aurora merino crew jumper navy, size L",
    ]
    read = details(title=titles, price=list("12345"))
    groups = title_groups(read, Ngrams.fit(titles, titles))
    assert pd.factorize(groups)[0].tolist() == [0, 1, 0, 2, 0]
