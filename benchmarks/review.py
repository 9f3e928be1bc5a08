"""The review loop on listings, with a simulated reviewer who answers from the true labels."""

import json
import shutil
import subprocess
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import typer

import taxostack
from benchmarks.autogluon import CONVNEXT
from benchmarks.datasets import prepare
from benchmarks.measure import TAXOSTACK
from pipelines.review.session import Session

ANSWERS_A_ROUND, RANDOM_LABELS, DRAWS = 10, 1_000, 3
# From a key press until the next item's text has been drawn, and until the decision is stored.
PRESS = """async () => {
    const start = performance.now(), frame = () => new Promise(requestAnimationFrame);
    const before = $("id").textContent;
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter", bubbles: true}));
    do await frame(); while ($("id").textContent === before || $("work").hidden);
    const shown = performance.now() - start;
    await line;
    return [shown, performance.now() - start];
}"""
app = typer.Typer()


def started(work: Path, data: Path, name: str, items: pd.DataFrame) -> Path:
    """A new run from the class names alone."""
    labels = [pd.read_csv(data / f"{split}.csv").label for split in ("train", "test")]
    (work / "classes.txt").write_text("\n".join(sorted(set(pd.concat(labels)))))
    shutil.rmtree(run := work / name, ignore_errors=True)
    taxostack.fit(items, run, classes=work / "classes.txt")
    return run


@app.command()
def learning(work: Path, listings: Path, answers: int = 500, refit: bool = True) -> None:
    """Test accuracy as answers arrive, and then after a fit, beside that of random labels."""
    data = prepare("listings", listings, work)
    train, test = (pd.read_csv(data / f"{split}.csv", dtype=str) for split in ("train", "test"))
    truth, blank = train.groupby("id").label.first(), train.drop(columns="label")

    def report(what: str, run: Path) -> None:
        result = taxostack.load(run).evaluate(test)
        print(json.dumps({what: [result["accuracy"], result["mean_confidence"]]}), flush=True)

    session = Session(run := started(work, data, "reviewed", blank), blank, 0.95)
    queue = session.scoring.queue
    for given in range(0, answers, ANSWERS_A_ROUND):
        while session.step() and session.scoring.unscored:
            pass
        if given % 100 == 0:
            report(f"{given} answers", run)
        for item in queue.next(ANSWERS_A_ROUND):
            session.decide(queue, [item], truth[queue.catalog.ids[item]])
    report(f"{answers} answers", run)
    other = started(work, data, "random", blank)
    for seed in range(DRAWS):
        if seed:
            taxostack.undo(other)
        drawn = truth.sample(RANDOM_LABELS, random_state=seed).index
        taxostack.add(other, train[train.id.isin(drawn)])
        report(f"{RANDOM_LABELS} random labels", other)
    for what, folder in (("answers", run), ("random labels", other)) if refit else ():
        taxostack.fit(blank, folder, backbones=CONVNEXT, preset="fast")
        report(f"{what}, after a fit", folder)


@app.command()
def keys(work: Path, listings: Path, items: int = 100_000, port: int = 8017) -> None:
    """Milliseconds in Chromium, while the model learns. The ads repeat, under numbered titles."""
    from playwright.sync_api import sync_playwright

    data = prepare("listings", listings, work)
    ads = pd.read_csv(data / "train.csv", dtype=str).drop_duplicates("id").drop(columns="label")
    many = ads.sample(items, replace=True, random_state=0).assign(id=list(map(str, range(items))))
    many.assign(title=many.title + " " + many.id, description="").to_csv(
        work / "many.csv", index=False
    )
    run, address = started(work, data, "keys", ads), f"http://127.0.0.1:{port}"
    command = [*TAXOSTACK, "review", str(run), str(work / "many.csv"), "--port", str(port)]
    with subprocess.Popen(command) as server, sync_playwright() as playwright:
        try:
            start = time.time()
            httpx.Client(transport=httpx.HTTPTransport(retries=9), trust_env=False).get(address)
            page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(address)
            page.wait_for_selector("#work:visible")
            result = {"first item, s": time.time() - start}
            page.wait_for_function("() => unscored === 0", timeout=0, polling=1000)
            result["all scored, s"], times = time.time() - start, []
            for _ in range(100):
                times.append(page.evaluate(PRESS))
                time.sleep(0.3)
            shown, stored = np.percentile(times, (50, 95, 100), axis=0).T.round().tolist()
            queued = page.inner_text("#doubtful")
            print(json.dumps(result | {"queue": queued, "shown": shown, "stored": stored}))
        finally:
            server.terminate()


if __name__ == "__main__":
    app()
