"""The result file, and the page beside it."""

from pathlib import Path

from pipelines.duplicates.finder import Duplicates
from pipelines.report.page import render
from taxostack_core.errors import UnreadablePhoto
from taxostack_core.photos.decode import picture
from taxostack_core.photos.jpeg import as_jpeg, data_url
from taxostack_core.store.files import write_file
from taxostack_core.store.output import WRITERS, write_table
from taxostack_core.store.overwriting import has_header, require_harmless

# At about 6 kB a photo, these keep the page near 10 MB.
MOST_GROUPS, MOST_IN_A_GROUP, MOST_PLACEHOLDERS, PHOTO_SIDE = 500, 8, 24, 200
TITLE = b"<title>taxostack: Duplicates"


def page_beside(out: Path) -> Path:
    return out.with_suffix(".html")


def require_harmless_results(out: Path, inputs: list[str | Path]) -> None:
    require_harmless(out, WRITERS, has_header("group,id,score"), inputs)
    require_harmless(page_beside(out), [".html"], lambda old: TITLE in old.read_bytes(), inputs)


def write_results(out: Path, found: Duplicates) -> None:
    write_table(out, [found.table()])

    def photo(row: int) -> str | None:
        try:
            content = found.catalog.photos.read(row)
            return data_url(as_jpeg(picture(content, PHOTO_SIDE, square=False)))
        except UnreadablePhoto:
            return None

    members, count = found.members, found.members.group.nunique()
    # The groups most in need of a look have the highest numbers.
    shown = members[members.group > count - MOST_GROUPS].groupby("group")
    page = render(
        __package__,
        "duplicates.html",
        catalog=found.catalog,
        file=out.name,
        item_count=len(members),
        group_count=count,
        groups=[
            (number, len(rows), list(rows.nsmallest(MOST_IN_A_GROUP, "score").itertuples()))
            for number, rows in shown
        ][::-1],
        placeholder_count=len(found.placeholders),
        placeholders=list(found.placeholders.head(MOST_PLACEHOLDERS).itertuples()),
        photo=photo,
    )
    write_file(page_beside(out).resolve(), page.encode(errors="backslashreplace"))
