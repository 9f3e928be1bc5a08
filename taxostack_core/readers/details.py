"""Which columns hold text and numbers, and their cells as the model reads them."""

import re
import unicodedata
from collections.abc import Container, Mapping
from dataclasses import replace

import numpy as np

from taxostack_core.config import ColumnNames, DetailColumns
from taxostack_core.data.catalog import NO_LABEL, Catalog
from taxostack_core.data.details import Details
from taxostack_core.errors import UserError
from taxostack_core.limits import MAX_TEXT_CHARACTERS, MAX_TITLE_CHARACTERS
from taxostack_core.readers.numbers import has_decimal_commas, read_numbers
from taxostack_core.readers.table import InputTable

# Names in a row stand in for each other. The first column that is used is the title.
USUAL_TEXT = (("title", "name"), ("brand", "vendor"), ("description", "body"))
USUAL_NUMBERS = (("price",),)
# Markup, such as a pasted picture, may be far longer than the text after it.
MARKUP_READ = 200_000


def possible_names(given: ColumnNames, learnt: DetailColumns | None) -> list[str]:
    kinds = _wanted(given, learnt)
    return [name for kind in kinds for _, tried, _ in kind for name in tried]


def find_details(
    table: InputTable,
    given: ColumnNames,
    learnt: DetailColumns | None,
    taken: Container[int],
    aliases: Mapping[str, tuple[str, ...]],
) -> tuple[DetailColumns, dict[str, int]]:
    """The model's names for the columns, and their places. `learnt` is None for a new model.

    `aliases` are a shop's names for the usual columns, which the model knows by the usual ones.
    """
    places: dict[str, int] = {}
    kinds = []
    for wanted in _wanted(given, learnt):
        kinds.append(names := list[str]())
        for own_name, tried, is_required in wanted:
            if not is_required and (others := aliases.get(tried[0].casefold())):
                own_name, tried = own_name or tried[0], (*others, *tried)
            found = [p for name in tried if (p := table.column(name, is_required)) is not None]
            if free := [p for p in found if p not in taken and p not in places.values()]:
                names.append(own_name or table.header[free[0]])
                places[names[-1]] = free[0]
            elif is_required:
                raise UserError(f"{table.source}: the column '{tried[0]}' has two roles.")
    return learnt or DetailColumns(text=tuple(kinds[0]), number=tuple(kinds[1])), places


# The model's name for a column if it has one, the names to try, and whether one must be there.
Wanted = tuple[str | None, tuple[str, ...], bool]


def _wanted(given: ColumnNames, learnt: DetailColumns | None) -> list[list[Wanted]]:
    def of_kind(kind: str, usual: tuple[tuple[str, ...], ...]) -> list[Wanted]:
        named = getattr(given, kind)
        if learnt is None and named is None:
            return [(None, (name,), False) for alike in usual for name in alike]
        if learnt is None:
            return [(None, (name,), True) for name in dict.fromkeys(named)]
        own, named = getattr(learnt, kind), named or ()
        if len(named) > len(own):
            raise UserError(f"This model's {kind} columns are: {', '.join(own) or 'none'}.")
        wanted: list[Wanted] = [(o, (name,), True) for o, name in zip(own, named, strict=False)]
        for name in own[len(named) :]:
            alike = next((names for names in usual if name.casefold() in names), ())
            spare = [other for other in alike if other not in map(str.casefold, own)]
            wanted.append((name, (name, *spare), False))
        return wanted

    return [of_kind("text", USUAL_TEXT), of_kind("number", USUAL_NUMBERS)]


def worth_learning(catalog: Catalog, found: DetailColumns, given: ColumnNames) -> DetailColumns:
    """Without the columns that cannot tell two classes apart, and with each one's decimal mark."""

    # Until there are two classes, any item may turn out to have one of its own.
    labels = catalog.labels if len(catalog.taxonomy) > 1 else np.arange(len(catalog))

    def is_useful(name: str, kind: str) -> bool:
        cells = catalog.columns[name]
        filled = ~np.isnan(read_numbers(cells, False)) if kind == "number" else cells != ""
        filled = filled & (labels != NO_LABEL)
        if len(np.unique(labels[filled])) > 1 and cells[filled].nunique() > 1:
            return True
        if getattr(given, kind):
            raise UserError(
                f"{catalog.source}: the column '{name}' has no {kind} that could tell two classes "
                "apart."
            )
        return False

    text = tuple(name for name in found.text if is_useful(name, "text"))
    number = tuple(name for name in found.number if is_useful(name, "number"))
    commas = tuple(name for name in number if has_decimal_commas(catalog.columns[name]))
    return DetailColumns(text=text, number=number, decimal_comma=commas)


def with_details(catalog: Catalog, columns: DetailColumns) -> Catalog:
    """A column that the catalogue lacks counts as empty."""
    if not columns.names:
        return replace(catalog, details=Details.none(len(catalog)))
    cells = catalog.columns.reindex(columns=list(columns.names), fill_value="")
    numbers = np.empty((len(cells), len(columns.number)), np.float32)
    for place, name in enumerate(columns.number):
        numbers[:, place] = read_numbers(cells[name], name in columns.decimal_comma)
    titles, texts = [""] * len(cells), [""] * len(cells)
    for item, row in enumerate(cells[list(columns.text)].itertuples(index=False, name=None)):
        if pieces := [text for cell in row if (text := plain_text(cell))]:
            titles[item] = pieces[0][:MAX_TITLE_CHARACTERS]
            texts[item] = ". ".join(pieces)[:MAX_TEXT_CHARACTERS]
    return replace(catalog, details=Details.of(columns, titles, texts, numbers))


def plain_text(cell: str) -> str:
    if re.search(r"<[a-zA-Z/!][^<]*>|&#?\w+;", cell := cell[:MARKUP_READ]):
        from selectolax.lexbor import LexborHTMLParser

        # A cell may end a paragraph without any space, and a tag such as <b> may split a word.
        page = LexborHTMLParser(re.sub(r"(?i)<(?!/?(?:b|i|u|em|strong|span|font)\b)", " <", cell))
        page.strip_tags(["script", "style"])
        cell = page.text()
    return " ".join(unicodedata.normalize("NFKC", cell).split())
