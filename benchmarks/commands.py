"""Times each command through the CLI and the Python API, on few and many, small and huge photos.

The model is MobileNetV3 alone, so that everything around the network shows.
"""

import shutil
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
import typer

import taxostack
from benchmarks.autogluon import MOBILENET
from benchmarks.measure import TAXOSTACK, kept, markdown, timed
from benchmarks.photos import write_photos
from taxostack_core.runtime.clock import seconds_of

SHAPES = {"thumbnails": (32, 24), "12 megapixels": (4000, 3000)}
# On many large photos, every command's time is that of the same decoding.
ON_MANY_LARGE = ("fit", "predict")


def measure(work: Path, kind: str, count: int) -> dict[str, Any]:
    folder = work / "photos" / kind
    train, data = (
        write_photos(folder, max(count, 20), *SHAPES[kind]),
        write_photos(folder, count, *SHAPES[kind]),
    )
    new, settings = (
        write_photos(folder, min(count, 100), *SHAPES[kind], first=10**6),
        work / "one-epoch.toml",
    )
    settings.write_text("max_epochs = 1")
    shutil.rmtree(runs := work / "runs" / "commands", ignore_errors=True)
    run, encoder, own, own_encoder, out = (
        runs / name for name in ("a", "b", "c", "d", "out.parquet")
    )
    pd.read_csv(data).assign(label="").to_csv(export := folder / "export.csv", index=False)
    commands = {
        "fit": (
            ["fit", train, "--out", run, "--preset", "fast", "--backbone", MOBILENET],
            lambda: taxostack.fit(train, own, preset="fast", backbones=MOBILENET),
        ),
        "predict": (
            ["predict", run, data, "--out", runs / "p.parquet"],
            lambda: taxostack.load(own).predict(data),
        ),
        "evaluate": (["evaluate", run, data], lambda: taxostack.load(own).evaluate(data)),
        "add": (["add", run, new], lambda: taxostack.add(own, new)),
        "export": (["export", run, "--out", runs / "e"], lambda: taxostack.export(own, runs / "f")),
        "fill": (
            ["fill", export, "--out", runs / "a.csv", "--run", run],
            lambda: taxostack.fill(export, runs / "b.csv", run=own),
        ),
        "duplicates": (
            ["duplicates", data, "--out", runs / "d.csv"],
            lambda: taxostack.duplicates(data),
        ),
        "embed fit": (
            [
                "embed",
                "fit",
                new if count > 1 else train,
                "--out",
                encoder,
                "--backbone",
                MOBILENET,
                "--config",
                settings,
            ],
            lambda: taxostack.embed.fit(
                new if count > 1 else train, own_encoder, backbone=MOBILENET, config=settings
            ),
        ),
        "embed encode": (
            ["embed", "encode", encoder, data, "--out", out],
            lambda: taxostack.embed.load(own_encoder).encode(data),
        ),
        "embed search": (
            ["embed", "search", encoder, out, out, "--out", runs / "found.csv"],
            lambda: taxostack.embed.load(own_encoder).search(out, out),
        ),
        "embed evaluate": (
            ["embed", "evaluate", encoder, data if count > 1 else train],
            lambda: taxostack.embed.load(own_encoder).evaluate(data if count > 1 else train),
        ),
    }
    return {
        name: timed(*TAXOSTACK, *arguments) | {"python_seconds": seconds_of(call)}
        for name, (arguments, call) in commands.items()
        if kind == "thumbnails" or count <= 100 or name in ON_MANY_LARGE
    }


def growth(work: Path) -> dict[str, Any]:
    """Predicts on 10,000 thumbnails and on ten times as many."""
    folder, run = work / "photos/thumbnails", work / "runs/growth"
    (settings := work / "small.toml").write_text("image_size = 64")
    options = ["--preset", "fast", "--backbone", MOBILENET, "--config", settings]
    timed(
        *TAXOSTACK, "fit", write_photos(folder, 100, *SHAPES["thumbnails"]), "--out", run, *options
    )
    return {
        str(count): timed(
            *TAXOSTACK,
            "predict",
            run,
            write_photos(folder, count, *SHAPES["thumbnails"]),
            "--out",
            run / "p.csv",
        )
        for count in (10_000, 100_000)
    }


def main(
    work: Path,
    most_large: Annotated[int, typer.Option(help="10,000 large photos take 25 GB.")] = 10_000,
) -> None:
    """Each cell is CLI / Python seconds. The Python process has its imports behind it."""
    # First, because a child's peak memory starts from that of this process.
    print("Growth:", kept(work, "commands growth", lambda: growth(work)))
    columns = {
        f"{count:,} {kind}": kept(
            work, f"commands {kind} {count}", lambda k=kind, c=count: measure(work, k, c)
        )
        for kind in SHAPES
        for count in (1, 100, 10_000)
        if kind == "thumbnails" or count <= most_large
    }
    cells = {
        title: {n: f"{r['seconds']:.1f} / {r['python_seconds']:.1f}" for n, r in c.items()}
        for title, c in columns.items()
    }
    print(
        markdown(
            [
                {"Command": name} | {title: c.get(name, "") for title, c in cells.items()}
                for name in next(iter(cells.values()))
            ]
        )
    )


if __name__ == "__main__":
    typer.run(main)
