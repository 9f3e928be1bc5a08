"""The `taxostack embed` commands."""

import json
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Option

from pipelines.command_line.app import new_app
from pipelines.command_line.options import (
    AsJson,
    ConfigFile,
    DataPath,
    DeviceOption,
    OutFile,
    OutRun,
    RunFolder,
    TimeLimit,
    with_column_options,
)
from pipelines.embed.encoder import Embedder
from pipelines.embed.fit import fit_embedder
from taxostack_core import IMPORTED_AT
from taxostack_core.config import ColumnChanges, EmbedConfig, read_settings
from taxostack_core.runtime.progress import say
from taxostack_core.store.output import WRITERS, write_table
from taxostack_core.store.overwriting import has_header, require_harmless

app = new_app("Compact embeddings, for finding similar items.")


@app.command()
@with_column_options("image", "label", "id", "text")
def fit(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="Data sets, with or without labels.")
    ],
    out: OutRun,
    unlabelled: Annotated[
        list[Path] | None, Option(help="The catalogue to be searched; repeatable.")
    ] = None,
    photos_only: Annotated[bool | None, Option("--photos-only", help="Read no text.")] = None,
    backbone: Annotated[str | None, Option(help="A timm name.")] = None,
    time_limit: TimeLimit = None,
    config: ConfigFile = None,
    device: DeviceOption = None,
    columns: ColumnChanges = None,
) -> None:
    """Fit a teacher, and distil it to 64 dimensions."""
    settings = read_settings(
        config,
        photos_only=photos_only,
        backbone=backbone,
        time_limit=time_limit,
        device=device,
        columns=columns,
    )
    card = fit_embedder(data, unlabelled or [], out, EmbedConfig.checked(settings), IMPORTED_AT)
    tuning = f"fine-tuned for {card.epochs:g} epochs" if card.epochs else "frozen"
    text = f", and the text of {', '.join(card.details.text)}" if card.text_encoder else ""
    print(
        f"{card.graph.backbone.title}, {tuning}: {card.photos:,} photos, "
        f"{card.classes:,} labelled classes{text}"
    )
    for note in card.notes:
        print(note)


@app.command()
@with_column_options("image", "id", "text")
def encode(
    run: RunFolder,
    data: DataPath,
    out: Annotated[Path, Option(help="A .parquet file.")],
    device: DeviceOption = None,
    columns: ColumnChanges = None,
) -> None:
    """Write a vector for each item."""
    embedder = Embedder(run, device or "auto")
    catalog = embedder.catalog(data, columns)
    require_harmless(out, [".parquet"], has_header("id,vector(,encoder)?"), [data])
    write_table(out, embedder.stream(catalog))
    say(f"Wrote {len(catalog):,} rows to {out}")


@app.command()
@with_column_options("image", "id", "text")
def search(
    run: RunFolder,
    index: Annotated[Path, Argument(metavar="INDEX_DATA", help="DATA, or a file from `encode`.")],
    queries: Annotated[Path, Argument(metavar="QUERY_DATA", help="DATA, or a file from `encode`.")],
    out: OutFile,
    top_k: Annotated[int, Option(help="Items to find for each query.")] = 5,
    faiss: Annotated[bool, Option("--faiss", help="Approximate, for millions of items.")] = False,
    device: DeviceOption = None,
    columns: ColumnChanges = None,
) -> None:
    """Write each query's nearest items, with their cosines."""
    require_harmless(out, WRITERS, has_header("query_id,rank,id,score"), [index, queries])
    found = Embedder(run, device or "auto").search(
        index, queries, top_k=top_k, faiss=faiss, columns=columns
    )
    write_table(out, [found])
    say(f"Wrote {len(found):,} rows to {out}")


@app.command()
@with_column_options("image", "label", "id", "text")
def evaluate(
    run: RunFolder,
    data: DataPath,
    as_json: AsJson = False,
    device: DeviceOption = None,
    columns: ColumnChanges = None,
) -> None:
    """Score retrieval on labelled DATA, for the teacher and each way to 64 dimensions."""
    result = Embedder(run, device or "auto").evaluate(data, columns=columns)
    table = pd.DataFrame({name: values for name, values in result.items() if name != "items"})
    print(json.dumps(result) if as_json else table.to_string(float_format="{:.3f}".format))
