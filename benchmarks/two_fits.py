"""Seconds for one fit, and for two at once on the same cores."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import typer

from benchmarks.autogluon import MOBILENET
from benchmarks.measure import TAXOSTACK, timed
from taxostack_core.runtime.clock import seconds_of


def main(work: Path, data: Path) -> None:
    def fit(name: str) -> None:
        shutil.rmtree(run := work / "runs" / name, ignore_errors=True)
        timed(*TAXOSTACK, "fit", data, "--out", run, "--preset", "fast", "--backbone", MOBILENET)

    one = seconds_of(lambda: fit("alone"))
    two = seconds_of(lambda: list(ThreadPoolExecutor(2).map(fit, ("first", "second"))))
    print(f"One: {one:.0f} s. Two at once: {two:.0f} s.")


if __name__ == "__main__":
    typer.run(main)
