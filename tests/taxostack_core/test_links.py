"""Every request goes to a server of the test's own, on loopback."""

import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Barrier, Thread

import pandas as pd
import pytest

import taxostack
from taxostack_core import limits
from taxostack_core.errors import UnreadablePhoto
from taxostack_core.links import addresses, download
from taxostack_core.links.cache import LinkCache
from taxostack_core.photos.sources import Photos
from tests.support import QUICK, encoded, noise

PHOTO = encoded(noise(0))


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Takes a function from a request to (status, headers, body)."""
    monkeypatch.setenv("TAXOSTACK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "FIRST_PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    servers = []

    def start(answer):
        asked = Counter()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                asked[self.path] += 1
                status, headers, body = answer(self)
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        Thread(target=server.serve_forever, args=(0.01,)).start()
        return f"http://127.0.0.1:{server.server_port}", asked

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def read(url):
    return Photos.at([url]).read(0)


def test_downloads_run_side_by_side_up_to_a_limit_and_are_cached(serve):
    together, active, most = Barrier(limits.DOWNLOADS_PER_HOST, timeout=20), set(), []

    def answer(request):
        active.add(request)
        most.append(len(active))
        together.wait()
        active.remove(request)
        return 200, {}, PHOTO

    host, asked = serve(answer)
    for _ in range(2):
        (photos := Photos.at([f"{host}/{n}" for n in range(2 * together.parties)])).prefetch()
        assert {photos.read(row) for row in range(len(photos))} == {PHOTO}
    assert max(most) == together.parties and set(asked.values()) == {1}


def test_a_busy_server_is_waited_for_and_a_dead_link_is_tried_next_time(serve):
    answers = [
        (429, {"Retry-After": "1"}, b""),
        (503, {}, b""),
        (404, {}, b""),
        (200, {}, b"<html>"),
    ]
    host, _ = serve(lambda _: answers.pop(0) if answers else (200, {}, PHOTO))
    start = time.time()
    for cause in ("404", "a web page"):
        with pytest.raises(UnreadablePhoto, match=cause):
            read(f"{host}/a")
    assert time.time() - start >= 1 and read(f"{host}/a") == PHOTO


def test_time_and_size_are_bounded(serve, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DOWNLOAD_BYTES", 100)
    with pytest.raises(UnreadablePhoto, match="larger than"):
        read(serve(lambda _: (200, {}, PHOTO))[0] + "/a")
    monkeypatch.setattr(limits, "DOWNLOAD_SECONDS", 0.02)
    with pytest.raises(UnreadablePhoto, match="too slow"):
        read(serve(lambda _: time.sleep(0.1) or (200, {}, b""))[0] + "/a")


def test_which_addresses_are_refused():
    """A pure function: nothing is sent."""
    assert all(
        map(addresses.is_refused, ("169.254.1.1", "fe80::1", "::ffff:169.254.1.1", "2851995905"))
    )
    assert not any(map(addresses.is_refused, ("127.0.0.1", "10.0.0.1", "::1", "shop.invalid")))


def test_a_redirect_is_checked_too(serve, monkeypatch):
    other, asked = serve(lambda _: (200, {}, PHOTO))
    targets = {"/refused": other.replace("127.0.0.1", "localhost"), "/file": "file:///a.png"}
    host, _ = serve(lambda request: (302, {"Location": targets[request.path]}, b""))
    monkeypatch.setattr(addresses, "is_refused", lambda name: name == "localhost")
    for url, cause in (
        (f"{host}/refused", "never contacted"),
        (f"{host}/file", "only http"),
        ("file:///a.png", "only http"),
    ):
        with pytest.raises(UnreadablePhoto, match=cause):
            read(url)
    assert not asked


def test_credentials_reach_only_their_own_host(serve, tmp_path, capsys):
    seen = {}

    def photo(request):
        seen["other"] = request.headers["Authorization"]
        return (
            (200, {}, encoded(noise(int(request.path[1:]))))
            if request.path != "/0"
            else (404, {}, b"")
        )

    def redirect(request):
        seen["own"] = request.headers["Authorization"]
        return 302, {"Location": other + request.path.partition("?")[0]}, b""

    other, host = serve(photo)[0], serve(redirect)[0].replace("//", "//me:hunter2@")
    links = [f"{host}/{n}?signature=hunter2" for n in range(12)]
    table = pd.DataFrame({"image": links, "label": list("xy" * 6)})
    table.to_csv(tmp_path / "m.csv", index=False)
    model = taxostack.fit(tmp_path / "m.csv", tmp_path / "run", config=QUICK)
    rows = model.predict(table)
    assert (
        seen["own"] and not seen["other"] and rows.status.tolist() == ["unreadable"] + ["ok"] * 11
    )
    assert "hunter2" not in str(capsys.readouterr()) + rows.to_csv()
    assert not [
        f for f in (tmp_path / "run").rglob("*") if f.is_file() and b"hunter2" in f.read_bytes()
    ]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path):
    cache = LinkCache(tmp_path, 350)
    for name in "abcd":
        cache.write(name, bytes(100))
        time.sleep(0.01)
        cache.read("a")
    assert [name for name in "abcd" if cache.read(name)] == ["a", "c", "d"]
