import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
import uvicorn

from taxostack.server.app import LOOPBACK, create_app
from taxostack.server.batcher import Batcher
from taxostack_core.limits import MAX_REQUEST_BYTES
from tests.support import manifest


@pytest.fixture(scope="module")
def client(model):
    with socket.create_server(("127.0.0.1", 0)) as listening:
        server = uvicorn.Server(uvicorn.Config(create_app(model, LOOPBACK), log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listening],))
        thread.start()
        with httpx.Client(
            base_url=f"http://127.0.0.1:{listening.getsockname()[1]}", trust_env=False, timeout=30
        ) as opened:
            yield opened
        server.should_exit = True
        thread.join()


def uploads(*contents):
    return [("photos", ("photo.jpg", content)) for content in contents]


def test_concurrent_answers_equal_the_batch_ones(client, model, drawn):
    table = manifest(drawn[1])
    expected = model.predict(table, top_k=2, precision=0.7)[:40]

    def ask(item):
        photos = uploads(b"", *(Path(path).read_bytes() for path in table.image[table.id == item]))
        return client.post("/predict?top_k=2&precision=0.7", files=photos, data={"id": item}).json()

    with ThreadPoolExecutor(8) as pool:
        for answer, row in zip(pool.map(ask, expected.id), expected.itertuples(), strict=True):
            assert (answer["id"], answer["label"], answer["status"]) == (
                row.id,
                row.label,
                row.status,
            )
            assert answer["confidence"] == pytest.approx(row.confidence, abs=2e-3)
            assert answer["alternatives"][0]["label"] == row.label_2
            assert answer["skipped"] == ["photo 1: an empty file"]


def test_bad_requests_get_4xx(client, drawn):
    path = manifest(drawn[1]).image[0]
    photo = Path(path).read_bytes()
    assert client.post("/predict", files=uploads(b"<html>")).json() == {
        "detail": "photo 1: a web page, not a photo"
    }
    bad = [
        client.post("/predict"),
        client.post("/predict", data={"photos": path}),
        client.post("/predict", json={"photos": [path]}),
        client.post(
            "/predict", content=b"junk", headers={"content-type": "multipart/form-data; boundary=x"}
        ),
        client.post("/predict", files=uploads(*[b"x"] * 1001)),
        client.get("/health", headers={"host": "elsewhere.example"}),
        *(
            client.post(f"/predict?{query}", files=uploads(photo))
            for query in ("top_k=9", "precision=nan", "student=1")
        ),
    ]
    assert all(400 <= response.status_code < 500 for response in bad)
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10) as raw:
        head = (
            "POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: "
            f"{MAX_REQUEST_BYTES + 1}\r\n"
        )
        raw.sendall(f"{head}Content-Type: multipart/form-data; boundary=x\r\n\r\n".encode())
        assert b" 413 " in raw.recv(100)
    assert client.get("/health").json() == {"status": "ok", "classes": 12}


def test_requests_that_wait_together_are_one_batch():
    sizes = []

    def work(jobs):
        sizes.append(len(jobs))
        return [-job for job in jobs]

    async def ask():
        batcher = Batcher(work)
        return await asyncio.gather(*map(batcher.submit, range(16)))

    assert asyncio.run(ask()) == [-job for job in range(16)]
    assert sizes == [16]


def test_the_page_and_the_docs_in_a_browser(client, drawn, browser):
    photo, name = Path(manifest(drawn[1]).image[0]).read_bytes(), "<img src=x onerror=alert(1)>.jpg"
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(str(client.base_url))
    page.set_input_files("#files", {"name": name, "mimeType": "image/jpeg", "buffer": photo})
    page.wait_for_selector("#neighbours img")
    assert (
        page.inner_text("#label") == client.post("/predict", files=uploads(photo)).json()["label"]
    )
    assert page.inner_text("#given") == name
    page.wait_for_function(
        "document.images.length == 7 && [...document.images].every(i => i.naturalWidth)"
    )
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["text"], "a.jpg"));
        document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }""")
    page.wait_for_selector("#message:has-text('not a photo')")
    page.click("text=API")
    page.wait_for_selector("text=/predict")
    assert all("127.0.0.1" in url or url.startswith("data:") for url in requests)
