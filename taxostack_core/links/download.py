"""Downloads, on a thread of their own. No fault quotes the link, which may hold credentials."""

import asyncio
import atexit
import os
import random
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cache
from threading import Lock, Thread
from typing import Any

import aiohttp

from taxostack_core import limits
from taxostack_core.errors import UnreadablePhoto
from taxostack_core.links import addresses

TRIES, FIRST_PAUSE_SECONDS, CONNECT_SECONDS = 4, 0.5, 10
PASSING_STATUSES = {408, 425, 429, 500, 502, 503, 504}
# After this many failures in a row, a host's other links would only fail as slowly.
FAILURES_OF_A_DEAD_HOST = TRIES * 2 * limits.DOWNLOADS_PER_HOST
BUCKET_SCHEMES = ("s3", "gs")


class _Passing(Exception):
    """A fault that another try may not meet."""


@dataclass
class _Host:
    turns: asyncio.Semaphore = field(
        default_factory=lambda: asyncio.Semaphore(limits.DOWNLOADS_PER_HOST)
    )
    paused_until: float = 0
    failures: int = 0
    cause: str = ""


class Downloads:
    """Those of one catalogue. What it learns of a host is forgotten with it."""

    def __init__(self) -> None:
        self._hosts: dict[str, _Host] = defaultdict(_Host)

    def start(self, url: str, use: Callable[[bytes], Any]) -> Future:
        """Gives what `use` makes of the content, or raises UnreadablePhoto."""
        with _starting:
            client = _client(os.getpid())
        return client.submit(self._download(client, url, use))

    async def _download(self, client: _Client, url: str, use: Callable[[bytes], Any]) -> Any:
        host = self._hosts[url.split("/")[2]]
        async with host.turns:
            for attempt in range(TRIES):
                if host.failures >= FAILURES_OF_A_DEAD_HOST:
                    break
                await asyncio.sleep(host.paused_until - time.time())
                try:
                    async with client.turns:
                        content = await client.get(url, host)
                        host.failures = 0
                        return await asyncio.to_thread(use, content)
                except _Passing as fault:
                    cause = host.cause = str(fault)
                if attempt + 1 == TRIES:
                    raise UnreadablePhoto(cause)
                await asyncio.sleep(FIRST_PAUSE_SECONDS * 2**attempt * random.uniform(0.5, 1))
        raise UnreadablePhoto(host.cause)


class _Client:
    def __init__(self) -> None:
        self.loop, self.turns = (
            asyncio.new_event_loop(),
            asyncio.Semaphore(limits.DOWNLOADS_AT_ONCE),
        )
        Thread(target=self.loop.run_forever, daemon=True).start()
        self.session: aiohttp.ClientSession = self.submit(self._open()).result()
        atexit.register(lambda: self.submit(self._close()).result(5))

    def submit(self, work: Coroutine) -> Future:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    async def _open(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_checked_socket),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"User-Agent": "taxostack"},
            middlewares=[_checked_request],
            trust_env=True,
        )

    async def _close(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self.session.close()

    async def get(self, url: str, host: _Host) -> bytes:
        try:
            async with asyncio.timeout(limits.DOWNLOAD_SECONDS):
                if url.partition(":")[0] in BUCKET_SCHEMES:
                    return await asyncio.to_thread(_from_bucket, url)
                return await self._from_server(url, host)
        except aiohttp.NonHttpUrlClientError, aiohttp.NonHttpUrlRedirectClientError:
            raise UnreadablePhoto("only http, https, s3 and gs links are fetched") from None
        except aiohttp.TooManyRedirects:
            raise UnreadablePhoto("too many redirects") from None
        except aiohttp.ClientSSLError:
            raise UnreadablePhoto("its server's certificate is not trusted") from None
        except ValueError:
            raise UnreadablePhoto("not a valid link") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            host.failures += 1
            is_slow = isinstance(error, TimeoutError)
            raise _Passing("its server is too slow" if is_slow else "no connection") from None

    async def _from_server(self, url: str, host: _Host) -> bytes:
        timeout = aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS)
        async with self.session.get(url, timeout=timeout) as response:
            cause = f"its server answered {response.status}"
            if response.status in PASSING_STATUSES:
                if (wait := _seconds(response.headers.get("Retry-After", ""))) is not None:
                    if wait > limits.DOWNLOAD_SECONDS:
                        host.failures, host.cause = FAILURES_OF_A_DEAD_HOST, cause
                    else:
                        host.paused_until = max(host.paused_until, time.time() + wait)
                host.failures += 1
                raise _Passing(cause)
            if response.status != 200:
                raise UnreadablePhoto(cause)
            _require_small(response.content_length or 0)
            content = bytearray()
            async for piece in response.content.iter_any():
                content += piece
                _require_small(len(content))
            return bytes(content)


_starting = Lock()


@cache
def _client(process: int) -> _Client:
    """A forked process does not inherit the thread, and so gets its own."""
    return _Client()


def _checked_socket(found: Any) -> socket.socket:
    """Sees the address that a name led to, just before the connection."""
    family, kind, protocol, _, address = found
    addresses.require_allowed(address[0])
    return socket.socket(family, kind, protocol)


async def _checked_request(request: aiohttp.ClientRequest, send: Any) -> Any:
    """Behind a proxy, the socket's address is the proxy's. Each redirect passes here too."""
    addresses.require_allowed(request.url.host or "")
    return await send(request)


def _seconds(retry_after: str) -> float | None:
    with suppress(ValueError):
        if retry_after.isdigit():
            return int(retry_after)
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    return None


def _require_small(size: int) -> None:
    if size > limits.MAX_DOWNLOAD_BYTES:
        raise UnreadablePhoto(f"larger than the limit of {limits.MAX_DOWNLOAD_BYTES >> 20} MiB")


def _from_bucket(url: str) -> bytes:
    """s3fs and gcsfs find their own credentials, and retry by themselves."""
    import fsspec

    try:
        bucket = fsspec.filesystem(url.partition(":")[0])
        _require_small(bucket.size(url))
        return bytes(bucket.cat_file(url))
    except UnreadablePhoto:
        raise
    except FileNotFoundError:
        raise UnreadablePhoto("missing") from None
    except Exception as error:  # Each cloud's client raises its own.
        raise UnreadablePhoto(f"its bucket cannot be read ({type(error).__name__})") from None
