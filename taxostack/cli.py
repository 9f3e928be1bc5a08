"""The `taxostack` command."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Argument, Option

from pipelines.command_line.app import new_app, run_app
from pipelines.command_line.options import (
    AsJson,
    Cluster,
    DataPath,
    DeviceOption,
    OutFile,
    OutRun,
    RunFolder,
    Scores,
    TimeLimit,
    Unlabelled,
    with_column_options,
    with_fit_options,
)
from pipelines.model import teaching
from pipelines.model.card import summary_table
from pipelines.model.loaded import Request
from pipelines.model.predictor import Predictor
from pipelines.report.summary import accuracy_table
from taxostack import api, cli_duplicates, cli_embed
from taxostack_core import IMPORTED_AT
from taxostack_core.config import ColumnChanges, Config
from taxostack_core.errors import UserError
from taxostack_core.runtime.progress import say
from taxostack_core.store.output import WRITERS, write_table
from taxostack_core.store.overwriting import has_header, require_harmless

Precision = Annotated[float | None, Option(help="Accept items only so far as they reach this.")]
Port = Annotated[int, Option(min=1, max=65535)]
Cascade = Annotated[bool, Option(help="Let a cheap member answer where it is sure.")]
UseStudent = Annotated[bool, Option("--student", help="Answer with the student alone.")]

CLASSES_PRINTED = 20
PREDICTIONS_HEADER = (
    r"_id,category_id|id,label,confidence,status(,label_\d,confidence_\d)*(,reason)?"
)

app = new_app("Sort a product catalogue into categories.")
app.add_typer(cli_embed.app, name="embed")
app.command("duplicates")(cli_duplicates.command)


@app.command()
def demo(out: Annotated[Path, Option(help="The run folder to write.")] = Path("demo-run")) -> None:
    """Draw a small synthetic catalogue, fit all three levels, and score them."""
    from taxostack.demo import run_demo

    predictor, result = run_demo(out)
    print(summary_table(predictor.card), "", _evaluation_text(result), sep="\n")
    say(f"Report: {out / 'report.html'}")


@app.command()
@with_fit_options
def fill(
    data: Annotated[Path, Argument(metavar="DATA", help="A shop's export, or any table.")],
    out: Annotated[Path, Option(help="The same table, with categories filled.")],
    config: Config,
    run: Annotated[Path | None, Option(help="A run folder to keep, or to use and update.")] = None,
    precision: Annotated[float, Option(help="The share of answers that must be right.")] = 0.95,
) -> None:
    """Learn from the rows of DATA that have a category, and fill in the blank ones."""
    from pipelines.fill import fill as fill_blanks

    result = fill_blanks(data, out, run, precision, config, IMPORTED_AT)
    print(
        f"Filled {result.filled:,} items in {out}. {result.left:,} are left, in {result.doubtful}"
    )


@app.command()
@with_fit_options
def fit(data: DataPath, out: OutRun, config: Config, unlabelled: Unlabelled = None) -> None:
    """Fit a model on DATA, or resume one."""
    from pipelines.fitting.stages import fit_all

    card = fit_all(data, out, config, unlabelled, IMPORTED_AT)
    print(summary_table(card))
    say(
        f"Report: {out / 'report.html'}"
        if card.held_out_part
        else f"Next: taxostack review {out} {data}"
    )


@app.command()
@with_column_options("image", "id", "text", "number")
def predict(
    run: RunFolder,
    data: Annotated[list[Path], Argument(metavar="DATA", help="A table, a folder, or photos.")],
    out: OutFile,
    top_k: Annotated[int, Option(help="Classes to give for each item, up to 5.")] = 1,
    precision: Precision = None,
    keep: Annotated[
        list[str] | None, Option(help="A column of DATA to carry along; repeatable.")
    ] = None,
    submission: Annotated[
        bool, Option("--submission", help="Write Kaggle's _id,category_id.")
    ] = False,
    cascade: Cascade = True,
    student: UseStudent = False,
    scores: Scores = None,
    device: DeviceOption = None,
    cluster: Cluster = None,
    columns: ColumnChanges = None,
) -> None:
    """Write a row for each item of DATA: id, label, confidence and status."""
    if submission and (precision or top_k > 1):
        raise UserError(
            "A submission has one class for every item, so it takes no --precision or --top-k."
        )
    request, predictor = (
        Request(top_k, precision, cascade, student),
        Predictor(run, device or "auto"),
    )
    given, keep = data[0] if len(data) == 1 else data, keep or []
    catalog, statuses = predictor.read(given, {**(columns or {}), "keep": keep}), Counter[str]()
    kept = "".join(f"(,(input )?{re.escape(name)})?" for name in keep)
    require_harmless(out, WRITERS, has_header(PREDICTIONS_HEADER + kept), [catalog.source])

    def counted(frame: pd.DataFrame) -> pd.DataFrame:
        statuses.update(frame.status)
        return frame

    outside = predictor.outside(scores or [], catalog)
    frames: Iterable = map(counted, predictor.stream(catalog, request, outside, cluster, keep))
    if submission:
        # Kaggle takes no blanks, so an unreadable item gets the commonest class.
        commonest = predictor.card.labels[predictor.index.class_counts.argmax()]
        frames = (
            pd.DataFrame({"_id": f.id, "category_id": f.label.replace("", commonest)})
            for f in frames
        )
    write_table(out, frames)
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    say(f"Wrote {len(catalog):,} rows to {out}: {counts}")


@app.command()
@with_column_options("image", "label", "id", "text", "number")
def evaluate(
    run: RunFolder,
    data: DataPath,
    precision: Precision = None,
    as_json: AsJson = False,
    report: Annotated[Path | None, Option(help="Also write an HTML report here.")] = None,
    cascade: Cascade = True,
    student: UseStudent = False,
    scores: Scores = None,
    device: DeviceOption = None,
    columns: ColumnChanges = None,
) -> None:
    """Score the model, and each of its members and layers, on labelled DATA."""
    result = Predictor(run, device or "auto").evaluate(
        data,
        precision=precision,
        cascade=cascade,
        student=student,
        scores=scores or [],
        report=report,
        columns=columns,
    )
    print(json.dumps(result) if as_json else _evaluation_text(result))


def _evaluation_text(result: dict[str, Any]) -> str:
    views: dict[str, Any] = {name: result[name] for name in ("unseen", "seen") if name in result}
    views = views or {"test set": result}
    layers = {name: [view["layers"][name] for view in views.values()] for name in result["layers"]}
    final = [view["accuracy"] for view in views.values()]
    lines = [accuracy_table(list(views), layers, result["layer_used"], final)]
    for title, view in views.items():
        lines += ["", f"{title.capitalize()}:"]
        for name, value in view.items():
            if isinstance(value, float | int):
                style = ".1%" if isinstance(value, float) else ","
                lines.append(f"  {name.replace('_', ' ')}: {value:{style}}")
        if len(levels := view["accuracy_by_level"]) > 1:
            lines.append(
                f"  accuracy by level of the tree: {', '.join(map('{:.1%}'.format, levels))}"
            )
    classes = pd.DataFrame.from_dict(next(iter(views.values()))["classes"], orient="index")
    weakest = classes[classes.support > 0].sort_values(["f1", "support"], ascending=[True, False])
    more = "; --json and --report have them all" if len(weakest) > CLASSES_PRINTED else ""
    table = weakest[:CLASSES_PRINTED].to_string(float_format="{:.1%}".format)
    return "\n".join([*lines, "", f"Classes, the weakest first{more}:", table])


@app.command()
@with_column_options("image", "label", "id", "text", "number")
def add(run: RunFolder, data: DataPath, columns: ColumnChanges = None) -> None:
    """Teach the model new items and classes, without retraining a network."""
    added = teaching.add(run, data, columns)
    print(f"Added {added['items']:,} items and {added['classes']:,} new classes.")


@app.command()
def rename(
    run: RunFolder,
    old: Annotated[str, Argument(help="A class or a branch, such as 'Men > Tops'.")],
    new: Annotated[str, Argument(help="If it exists, the two merge.")],
) -> None:
    """Rename or merge classes."""
    counts = teaching.rename(run, old, new)
    print("Renamed {renamed:,} classes, of which {merged:,} merged with others.".format(**counts))


@app.command()
def undo(run: RunFolder) -> None:
    """Take back the last add, rename or decision."""
    print(f"Took back {teaching.undo(run)}.")


@app.command()
@with_column_options("image", "label", "id", "text", "number")
def review(
    run: RunFolder,
    data: DataPath,
    port: Port = 8001,
    precision: Annotated[float, Option(help="Items that miss this target are queued.")] = 0.95,
    columns: ColumnChanges = None,
) -> None:
    """Work through the doubtful items of DATA, and suspect labels, in a local page."""
    api.review(run, data, port=port, precision=precision, columns=columns)


@app.command()
def distil(
    run: RunFolder,
    time_limit: TimeLimit = None,
    backbone: Annotated[str | None, Option(help="The student's timm name.")] = None,
    size: Annotated[int | None, Option(help="The student's input size in pixels.")] = None,
) -> None:
    """Train one small network to answer as the stack does, for `predict --student`."""
    from pipelines.fitting.student import distil as train

    print(
        "Student's accuracy on held-out items: "
        f"{train(run, time_limit, backbone, size, IMPORTED_AT):.1%}"
    )


@app.command()
def serve(
    run: RunFolder,
    port: Port = 8000,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    device: DeviceOption = None,
) -> None:
    """Answer POST /predict, and serve a page to drop photos on."""
    api.require_web_extra()
    from taxostack.web.app import serve as run_server

    run_server(Predictor(run, device or "auto"), host, port)


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path, Option(help="The folder for model.onnx.")],
    member: Annotated[
        str | None, Option(help="By default the student, else the weightiest member.")
    ] = None,
) -> None:
    """Write the student, one member or an encoder as a single ONNX file."""
    print(api.export(run, out, member))


def main() -> None:
    run_app(app, "taxostack")
