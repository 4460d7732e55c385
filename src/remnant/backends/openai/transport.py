"""Posting to a server, with a deadline for the whole exchange."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import httpx2 as httpx

T = TypeVar("T")

_MOST_BYTES = 2**26  # llama.cpp lists a whole vocabulary in about 100 bytes a token


class Response(NamedTuple):
    status: int
    retry_after: str
    body: bytes  # only its beginning, if it is longer than any completion


Post = Callable[[str, dict[str, Any]], Response]
"""Takes a URL and a body. Raises `TimeoutError` or `httpx.HTTPError`. Any thread may call it."""


@contextmanager
def posting(headers: dict[str, str], connections: int, timeout: float) -> Iterator[Post]:
    """A function that posts, and gives up after `timeout` seconds.

    The HTTP client's own time-out starts again with every byte, and only a coroutine can be stopped from outside. So
    the requests run on an event loop in a thread of its own.
    """
    client = httpx.AsyncClient(
        headers=headers,
        timeout=None,
        limits=httpx.Limits(max_connections=connections, max_keepalive_connections=connections),
    )

    async def post(url: str, body: dict[str, Any]) -> Response:
        received = bytearray()
        async with asyncio.timeout(timeout), client.stream("POST", url, json=body) as response:
            async for chunk in response.aiter_bytes():
                received += chunk
                if len(received) > _MOST_BYTES:
                    break
        return Response(response.status_code, response.headers.get("Retry-After", ""), bytes(received))

    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def run(coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    try:
        yield lambda url, body: run(post(url, body))
    finally:
        run(client.aclose())
        run(loop.shutdown_asyncgens())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
