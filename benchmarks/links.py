"""Photos as links to a local server that takes 100 ms over each, beside the same as files."""

import json
import os
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import pandas as pd
import typer

import taxostack
from benchmarks.autogluon import MOBILENET
from benchmarks.measure import TAXOSTACK, timed
from benchmarks.photos import write_photos

DELAY_SECONDS, GROCERY_SHAPE = 0.1, (348, 464)


class Slow(SimpleHTTPRequestHandler):
    # As a real server does. Nagle's algorithm could hold each answer back a further 40 ms.
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        time.sleep(DELAY_SECONDS)
        super().do_GET()

    def log_message(self, *_: object) -> None:
        pass


def main(work: Path, photos: int = 2_000) -> None:
    files, run = write_photos(work / "photos", photos, *GROCERY_SHAPE), work / "links-run"
    taxostack.fit(
        write_photos(work / "photos", 200, *GROCERY_SHAPE), run, preset="fast", backbones=MOBILENET
    )
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Slow, directory=str(files.parent)))
    Thread(target=server.serve_forever, daemon=True).start()
    table = pd.read_csv(files)
    table.image = f"http://127.0.0.1:{server.server_port}/" + table.image
    table.to_csv(links := work / "links.csv", index=False)
    with TemporaryDirectory() as os.environ["TAXOSTACK_CACHE"]:
        for name, data in (("files", files), ("links", links), ("links again", links)):
            cost = timed(*TAXOSTACK, "predict", run, data, "--out", work / "predictions.csv")
            readable = int((pd.read_csv(work / "predictions.csv").status == "ok").sum())
            print(name, json.dumps(cost | {"readable": readable}), flush=True)


if __name__ == "__main__":
    typer.run(main)
