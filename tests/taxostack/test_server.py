import asyncio
import base64
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import taxostack
from taxostack.web.app import LOOPBACK, create_app
from taxostack.web.batcher import Batcher
from taxostack_core import limits
from taxostack_core.limits import MAX_REQUEST_BYTES
from tests.support import encoded, manifest, noise, running


def serving(model):
    return running(create_app(model, LOOPBACK))


@pytest.fixture(scope="module")
def client(model):
    with serving(model) as opened:
        yield opened


def uploads(*contents):
    return [("photos", ("photo.jpg", content)) for content in contents]


def test_concurrent_answers_equal_those_for_one_item(client, model, drawn):
    table = manifest(drawn[1])
    items = (table[table.id == item] for item in table.id.unique()[:40])
    expected = pd.concat(model.predict(rows, top_k=2, precision=0.7) for rows in items)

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
    assert client.get("/health").json().items() >= {"status": "ok", "classes": 12}.items()


UPLOAD_START = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999\r\n"
    b"Content-Type: multipart/form-data; boundary=x\r\n\r\n"
    b'--x\r\nContent-Disposition: form-data; name="photos"; filename="a"\r\n\r\n'
)


def stalled(client, start):
    raw = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10)
    raw.sendall(start)
    return raw


@pytest.mark.parametrize("start", [UPLOAD_START[:30], UPLOAD_START], ids=["headers", "body"])
def test_a_stalled_or_trickling_request_gets_408(client, monkeypatch, start):
    monkeypatch.setattr(limits, "STALL_SECONDS", 0.2)
    with stalled(client, start) as raw:
        assert b" 408 " in raw.recv(100)
    with stalled(client, start) as raw:
        for _ in range(200):
            if select.select([raw], [], [], 0.03)[0]:
                break
            raw.sendall(b"x")
        else:
            pytest.fail("A trickle was let run.")
        assert b" 408 " in raw.recv(100)


@pytest.mark.parametrize(("limit", "value"), [("MAX_UPLOADS", 1), ("MAX_UPLOAD_BYTES_HELD", 6000)])
def test_a_full_server_refuses_and_then_drops_a_stalled_upload(client, monkeypatch, limit, value):
    photo = uploads(encoded(noise(0)))
    monkeypatch.setattr(limits, limit, value)
    monkeypatch.setattr("taxostack.web.uploads.QUIET_SECONDS", 99)
    with stalled(client, UPLOAD_START + bytes(5000)) as raw:
        for _ in range(3):
            assert client.get("/health").status_code == 200
        refused = client.post("/predict", files=photo)
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        monkeypatch.setattr("taxostack.web.uploads.QUIET_SECONDS", 0)
        assert [client.post("/predict", files=photo).status_code for _ in range(4)] == [200] * 4
        assert b" 408 " in raw.recv(100)


def test_the_server_moves_to_a_new_model_once_it_loads(run, drawn, monkeypatch, capsys):
    table = manifest(drawn[1])[:20].assign(label="New")
    photo, away = uploads(Path(table.image[0]).read_bytes()), run / "away"
    with serving(taxostack.load(run)) as client, ThreadPoolExecutor(4) as pool:
        taxostack.add(run, table)
        part = run / "model" / taxostack.load(run).card.index_part
        part.rename(away)
        monkeypatch.setattr("taxostack.web.latest.RETRY_SECONDS", 0)
        assert client.post("/predict", files=photo).status_code == 200
        assert client.get("/health").json()["classes"] == 12
        assert capsys.readouterr().err.count("Still serving the old model") == 1
        away.rename(part)
        answers = pool.map(lambda _: client.post("/predict", files=photo), range(12))
        assert {answer.status_code for answer in answers} == {200}
        assert client.get("/health").json()["classes"] == 13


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


def test_the_server_starts_without_a_warning(model, recwarn):
    create_app(model)
    assert not [str(warning.message) for warning in recwarn]


def test_the_page_and_the_docs_in_a_browser(client, drawn, browser):
    photo, name = Path(manifest(drawn[1]).image[0]).read_bytes(), "<img src=x onerror=alert(1)>.jpg"
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(str(client.base_url))
    page.set_input_files("#files", {"name": name, "mimeType": "image/jpeg", "buffer": photo})
    page.wait_for_selector("#neighbours img")
    answer = client.post("/predict?precision=0.95", files=uploads(photo)).json()
    assert page.inner_text("#label").endswith(answer["label"])
    assert answer["status"] in page.get_attribute("#status", "class")
    assert answer["reason"] in page.inner_text("#status")
    assert page.inner_text("#given") == name
    page.wait_for_function(
        "() => document.images.length == 7 && [...document.images].every(i => i.naturalWidth)"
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


def test_the_page_drops_late_answers_and_explains_failures(client, browser):
    page, held = browser.new_page(viewport={"width": 390, "height": 800}), []
    page.route("**/predict?*", lambda route: held.append(route))
    page.goto(str(client.base_url))
    tiff = {"name": "a.tiff", "mimeType": "image/tiff", "buffer": encoded(noise(0), "TIFF")}

    def choose():
        count = len(held)
        page.set_input_files("#files", tiff)
        while len(held) == count:
            page.wait_for_timeout(10)

    def answer(label):
        lists = dict.fromkeys(("alternatives", "neighbours", "skipped"), ())
        return {"label": label, "confidence": 0.4, "status": "review", "reason": "why", **lists}

    for _ in range(3):
        choose()
    assert page.is_visible("#busy")
    held[2].fulfill(json=answer("newer"))
    page.wait_for_function("() => document.querySelector('#given img')?.naturalWidth")
    held[0].fulfill(json=answer("older"))
    held[1].abort()
    page.wait_for_timeout(200)
    assert page.inner_text("#label") == "Best guess: newer" and not page.inner_text("#message")
    assert page.inner_text("#status") == "Needs review: why" and not page.is_visible("#busy")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    choose()
    held[3].abort()
    page.wait_for_selector("#message:has-text('The server does not answer')")


def test_a_batch_is_answered_as_its_items_are_and_errors_follow_the_schema(client, drawn):
    table = manifest(drawn[0])
    photos = [Path(path).read_bytes() for path in table.image.unique()[:3]]
    items = [{"id": "x", "photos": [base64.b64encode(p).decode()]} for p in [*photos, b"text"]]
    *answers, faulty = client.post("/predict/batch?neighbours=1", json=items).json()
    singly = [client.post("/predict", files=uploads(photo)).json()["label"] for photo in photos]
    assert [answer["label"] for answer in answers] == singly and faulty["status"] == "unreadable"
    assert answers[0]["neighbours"][0]["id"] == table.id[0]
    assert len(client.get("/health").json()["model"]) == 20
    schema, refusal = client.get("/openapi.json").json(), client.post("/predict/batch", json=[])
    assert refusal.status_code == 422 and isinstance(refusal.json()["detail"], str)
    for path in ("/predict", "/predict/batch"):
        route = schema["paths"][path]["post"]
        assert "Problem" in str(route["responses"]["422"])
        assert len([p for p in route["parameters"] if p["description"]]) == 4


def test_text_and_prices_as_fields_and_on_the_page(titled, titled_run, browser):
    model, item = taxostack.load(titled_run), manifest(titled[1]).iloc[:1]
    fields, photo = item[["title", "price"]].iloc[0].to_dict(), Path(item.image.item())
    with serving(model) as client:
        for files, columns in ((uploads(photo.read_bytes()), ["image"]), (None, [])):
            answer = client.post("/predict", data=fields | {"size": "L"}, files=files).json()
            expected = model.predict(item[[*fields, *columns]]).iloc[0]
            assert answer["label"] == expected.label
            assert answer["confidence"] == pytest.approx(expected.confidence, abs=2e-3)
            assert answer["skipped"] == ["size: not something that this model reads"]
        assert client.post("/predict", data={"title": " "}).status_code == 422
        page = browser.new_page()
        page.goto(str(client.base_url))
        for name, cell in fields.items():
            page.fill(f"[name={name}]", cell)
        page.click("text=Classify")
        page.wait_for_selector("#answer:visible")
        assert page.inner_text("#label").endswith(
            model.predict(item[[*fields]], precision=0.95).label.item()
        )
