"""Renders findings as one self-contained page, with the long lists as CSV beside it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from pipelines.report.by_class import accuracy_by_level, class_figures
from pipelines.report.findings import SUSPECT, Findings
from taxostack_core.errors import UnreadablePhoto
from taxostack_core.photos.jpeg import data_url, shrunk
from taxostack_core.store.files import write_file
from taxostack_core.store.output import write_table
from taxostack_core.store.overwriting import has_header, require_harmless

PHOTO_SIDE = 240
SHOWN = 12
TABLE_HEADERS = {
    "suspects": "id,label,suggested,file,suspicion(,title)?(,row)?",
    "conflicts": "id,label,file,photo",
    "skipped": "id,file,cause",
}


def render(package: str, template: str, **values: object) -> str:
    """A page that needs no other file. Its template lies in `package`, and extends base.html."""
    loader = ChoiceLoader([PackageLoader(name, "") for name in (package, __package__)])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["count"] = "{:,}".format
    environment.filters["svg"] = lambda content: data_url(content, "image/svg+xml")
    environment.globals["source"] = lambda name: Markup(loader.get_source(environment, name)[0])
    return environment.get_template(template).render(values)


def require_harmless_report(
    path: Path, inputs: Sequence[str | Path], tables_prefix: str = ""
) -> None:
    require_harmless(path, [".html"], lambda old: b"<title>taxostack: " in old.read_bytes(), inputs)
    for name, header in TABLE_HEADERS.items():
        table = path.with_name(f"{tables_prefix}{name}.csv")
        require_harmless(table, [".csv"], has_header(header), inputs)


def write_report(path: Path, findings: Findings, tables_prefix: str = "") -> None:
    from pipelines.report import charts

    catalog, taxonomy = findings.catalog, findings.catalog.taxonomy
    scored, conflicts, outcomes = findings.suspects(), findings.conflicts(), findings.outcomes()
    suspects, places = (
        scored[scored.suspicion > SUSPECT],
        catalog.places.clip(0) * (catalog.place_unit == "row"),
    )

    first_photo = np.where(catalog.has_photos, catalog.offsets[:-1], -1)

    def photo(row: int) -> str | None:
        if row < 0:
            return None
        try:
            return data_url(shrunk(catalog.photos.read(row), PHOTO_SIDE))
        except UnreadablePhoto:
            return None

    def named(table: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
        classes = {
            name: taxonomy.names(table[name].to_numpy())
            for name in ("label", "suggested")
            if name in table
        }
        ids, names = (
            catalog.ids[table["item"]],
            [catalog.photos.name(row) if row >= 0 else "" for row in rows],
        )
        return pd.DataFrame({"id": ids, **classes, "file": pd.Series(names, dtype=object)})

    tables = {
        "suspects": named(suspects, first_photo[suspects["item"]]).assign(
            suspicion=suspects.suspicion.to_numpy()
        ),
        "conflicts": named(conflicts, conflicts.row.to_numpy()).assign(
            photo=conflicts.photo.to_numpy()
        ),
        "skipped": pd.DataFrame(findings.skipped, columns=["id", "file", "cause"], dtype=object),
    }
    if catalog.details.columns.text:
        tables["suspects"]["title"] = catalog.details.titles[suspects["item"]]
    if catalog.place_unit == "row":
        tables["suspects"]["row"] = pd.Series(places[suspects["item"]], dtype="Int64").replace(
            0, None
        )
    for name, table in tables.items():
        write_table(path.with_name(f"{tables_prefix}{name}.csv"), [table])
    first_view = findings.view == 0
    answers = findings.decided.best[first_view], findings.labels[first_view], taxonomy
    accepted = findings.summary.accepted_at(findings.target)
    shown_conflicts = conflicts[conflicts.photo.isin(conflicts.photo.unique()[:SHOWN])]
    page = render(
        str(__package__),
        "report.html",
        accepted=accepted,
        classes=class_figures(*answers).sort_values(["f1", "support"], ascending=[True, False]),
        levels=accuracy_by_level(*answers),
        rows=places,
        f=findings,
        prefix=tables_prefix,
        title_of=taxonomy.title,
        photo=photo,
        photo_of=lambda item: photo(int(first_photo[item])),
        titles=catalog.details.titles,
        examples_of=lambda code: np.flatnonzero(catalog.labels == code)[:2],
        precision_chart=charts.precision_chart(outcomes, accepted),
        calibration_chart=charts.calibration_chart(outcomes),
        training_charts={
            name: charts.training_chart(curve) for name, curve in findings.curves.items()
        },
        confusions=list(findings.confusions().itertuples()),
        suspects=list(suspects.head(SHOWN).itertuples()),
        suspect_count=len(suspects),
        scored_count=len(scored),
        conflicts=[
            (uses.row.iloc[0], uses.label.value_counts().head(4))
            for _, uses in shown_conflicts.groupby("photo")
        ],
        conflict_count=conflicts.photo.nunique(),
    )
    write_file(path.resolve(), page.encode(errors="backslashreplace"))
