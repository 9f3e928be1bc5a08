"""Loads a local server with 16 clients; a tenth of the requests are bad."""

import socket
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import psutil
import typer

import taxostack
from benchmarks.measure import TAXOSTACK
from taxostack_core.readers import read_catalog

CLIENTS = 16
HEAD = b'--x\r\nContent-Disposition: form-data; name="photos"; filename="a.jpg"\r\n\r\n'


def main(run: Path, data: Path, requests: int = 5_000) -> None:
    """DATA has one photo an item."""
    photos, model = read_catalog(data, labelled=False).photos, taxostack.load(run)
    model.load_everything()
    start = time.perf_counter()
    expected = model.predict(data).label
    batch_rate = len(expected) / (time.perf_counter() - start)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = subprocess.Popen([*TAXOSTACK, "serve", run, "--port", str(port)])

    def client(numbers: range) -> Counter[str]:
        connection, outcomes = HTTPConnection("127.0.0.1", port, timeout=60), Counter[str]()
        for number in numbers:
            # A trailer gives each upload its own hash, so the server can reuse nothing.
            content = photos.read(number % len(photos)) + str(number).encode()
            is_bad = number % 10 == 9
            if is_bad:
                content = [b"", b"<html>", content[:3000]][number % 3]
            connection.request(
                "POST",
                "/predict",
                HEAD + content + b"\r\n--x--\r\n",
                {"Content-Type": "multipart/form-data; boundary=x"},
            )
            response = connection.getresponse()
            outcomes[str(response.status)] += 1
            outcomes["other label"] += (
                f'"{expected[number % len(photos)]}"'.encode() not in response.read() and not is_bad
            )
        return outcomes

    try:
        for _ in range(300):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        outcomes, memory, start = Counter[str](), [], time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            for first in range(0, requests, requests // 5):
                shares = [range(first + n, first + requests // 5, CLIENTS) for n in range(CLIENTS)]
                outcomes += sum(pool.map(client, shares), Counter[str]())
                memory.append(round(psutil.Process(server.pid).memory_info().rss / 2**20))
        rate = outcomes["200"] / (time.perf_counter() - start)
    finally:
        server.terminate()
        server.wait()
    print(
        f"Batch {batch_rate:.0f} a second, server {rate:.0f} ({rate / batch_rate:.0%}); "
        f"{dict(outcomes)}; MiB after each fifth: {memory}"
    )


if __name__ == "__main__":
    typer.run(main)
