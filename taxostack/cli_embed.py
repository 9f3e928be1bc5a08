"""The `taxostack embed` commands."""

import json
from pathlib import Path
from typing import Annotated

import pandas as pd
from typer import Argument, Option

from pipelines.command import (
    AsJson,
    ConfigFile,
    DataPath,
    DeviceOption,
    Encoding,
    IdColumn,
    ImageColumn,
    LabelColumn,
    OutFile,
    OutRun,
    RunFolder,
    TimeLimit,
    column_options,
    new_app,
)
from pipelines.embed.encoder import Embedder
from pipelines.embed.fit import fit_embedder
from taxostack_core import IMPORTED_AT
from taxostack_core.config import EmbedConfig, read_settings
from taxostack_core.output import WRITERS, write_table
from taxostack_core.overwriting import has_header, require_harmless
from taxostack_core.progress import say

app = new_app("Compact embeddings, for finding similar items.")


@app.command()
def fit(
    data: Annotated[
        list[Path], Argument(metavar="DATA...", help="One or more labelled data sets.")
    ],
    out: OutRun,
    backbone: Annotated[str | None, Option(help="A timm name.")] = None,
    time_limit: TimeLimit = None,
    config: ConfigFile = None,
    device: DeviceOption = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    id_column: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Train an ArcFace teacher, and distil it to 64 dimensions."""
    columns = column_options(image_column, label_column, id_column, encoding=encoding)
    settings = read_settings(
        config, backbone=backbone, time_limit=time_limit, device=device, columns=columns
    )
    card = fit_embedder(data, out, EmbedConfig.checked(settings), IMPORTED_AT)
    print(
        f"{card.graph.backbone.title}: {card.epochs:g} epochs on {card.photos:,} photos of "
        f"{card.classes:,} classes"
    )


@app.command()
def encode(
    run: RunFolder,
    data: DataPath,
    out: Annotated[Path, Option(help="A .parquet file.")],
    device: DeviceOption = None,
    image_column: ImageColumn = None,
    id_column: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Write a vector for each item."""
    embedder = Embedder(run, device or "auto")
    catalog = embedder.catalog(data, column_options(image_column, id=id_column, encoding=encoding))
    require_harmless(out, [".parquet"], has_header("id,vector(,encoder)?"), [data])
    write_table(out, embedder.stream(catalog))
    say(f"Wrote {len(catalog):,} rows to {out}")


@app.command()
def search(
    run: RunFolder,
    index: Annotated[Path, Argument(metavar="INDEX_DATA", help="DATA, or a file from `encode`.")],
    queries: Annotated[Path, Argument(metavar="QUERY_DATA", help="DATA, or a file from `encode`.")],
    out: OutFile,
    top_k: Annotated[int, Option(help="Items to find for each query.")] = 5,
    faiss: Annotated[bool, Option("--faiss", help="Approximate, for millions of items.")] = False,
    device: DeviceOption = None,
    image_column: ImageColumn = None,
    id_column: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Write each query's nearest items, with their cosines."""
    require_harmless(out, WRITERS, has_header("query_id,rank,id,score"), [index, queries])
    columns = column_options(image_column, id=id_column, encoding=encoding)
    found = Embedder(run, device or "auto").search(
        index, queries, top_k=top_k, faiss=faiss, columns=columns
    )
    write_table(out, [found])
    say(f"Wrote {len(found):,} rows to {out}")


@app.command()
def evaluate(
    run: RunFolder,
    data: DataPath,
    as_json: AsJson = False,
    device: DeviceOption = None,
    image_column: ImageColumn = None,
    label_column: LabelColumn = None,
    id_column: IdColumn = None,
    encoding: Encoding = None,
) -> None:
    """Score retrieval on labelled DATA, for the teacher and each way to 64 dimensions."""
    result = Embedder(run, device or "auto").evaluate(
        data, columns=column_options(image_column, label_column, id_column, encoding=encoding)
    )
    table = pd.DataFrame({name: values for name, values in result.items() if name != "items"})
    print(json.dumps(result) if as_json else table.to_string(float_format="{:.3f}".format))
