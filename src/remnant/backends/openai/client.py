"""Many requests to one server: a few at once, retried, and kept for a stopped run."""

import json
import re
import threading
import time
from collections.abc import Callable, Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import httpx2 as httpx

from remnant import progress
from remnant.backends import cache
from remnant.backends.openai.completions import MALFORMED, Lost, repeats_key
from remnant.backends.openai.endpoint import Endpoint
from remnant.backends.openai.transport import Post, posting
from remnant.errors import InputError

ATTEMPTS = 8
FIRST_WAIT = 1.0  # in seconds
WAIT_GROWTH = 2  # over all the attempts, the waits allow two minutes for a restart
_LONGEST_WAIT = 300.0
_MOST_LOST_IN_A_ROW = 20
_PASSING_STATUSES = (408, 409, 425, 429)  # worth another attempt, as is every status from 500
_BUSY_STATUSES = (*_PASSING_STATUSES, 502, 503, 504)
_ERROR_NAME = re.compile(r"[a-z_.]{1,40}")


class Call(NamedTuple):
    """One request. Equal ones are sent once."""

    url: str
    body: str  # JSON

    @classmethod
    def to(cls, url: str, body: Mapping[str, Any]) -> "Call":
        return cls(url, json.dumps(body))


T = TypeVar("T")
Read = Callable[[Call, bytes], T]
"""Turns a response's body into a value that JSON can hold, or raises `Lost`."""


class Client:
    def __init__(self, endpoint: Endpoint, concurrency: int, timeout: float, cache_folder: Path | None) -> None:
        """The cache must belong to one run, as a server's weights can change while its name does not."""
        self.endpoint = endpoint
        self.counts = {"computed": 0, "cached": 0, "retries": 0, "lost": 0}
        self._concurrency = concurrency
        self._timeout = timeout
        self._cache_folder = cache_folder
        self._stop = threading.Event()
        self._quiet_until = 0.0

    def one(self, call: Call, read: Read[T], attempts: int = 3) -> T | Lost:
        """The value of a single call, which is neither cached nor counted."""
        with posting(self.endpoint.headers, 1, self._timeout) as post:
            return self._with_retries(post, call, read, attempts)

    def offers(self, call: Call, read: Read[T]) -> T | None:
        """The value of a call that the server may not know, or None if it does not. A busy server is asked again."""
        for attempts in (1, ATTEMPTS):
            value = self.one(call, read, attempts)
            if not isinstance(value, Lost):
                return value
            if value.status not in _BUSY_STATUSES:
                return None
        raise InputError(f"{self.endpoint.url} stays busy: {value}. Run the same command again later.")

    def many(self, calls: Iterable[Call], read: Read[Any], label: str) -> dict[Call, Any]:
        """Each call's value, with lists in place of tuples, or a `Lost`."""
        keys = {call: cache.key("served", call) for call in calls}
        with closing(cache.Cache(self._cache_folder)) as results:
            stored = results.get(list(keys.values()))
            values = {call: json.loads(stored[key].value) for call, key in keys.items() if key in stored}
            self.counts["cached"] += len(values)
            unsent = [call for call in keys if call not in values]
            with closing(self._send_all(unsent, read, label)) as answers:
                for call, value in answers:
                    if isinstance(value, Lost):
                        self.counts["lost"] += 1
                        values[call] = value
                    else:
                        self.counts["computed"] += 1
                        encoded = json.dumps(value).encode()
                        results.put([(keys[call], cache.Entry("served", encoded))])
                        values[call] = json.loads(encoded)  # as it would come from the cache
        return values

    def _send_all(self, calls: list[Call], read: Read[T], label: str) -> Generator[tuple[Call, T | Lost], None, None]:
        """Each call with its value, as they arrive. Closing the generator drops the calls that are left."""
        pool = ThreadPoolExecutor(self._concurrency)
        lost_in_a_row = 0
        with (
            posting(self.endpoint.headers, self._concurrency, self._timeout) as post,
            progress.bar(label, len(calls)) as advance,
        ):
            try:
                pending = {pool.submit(self._with_retries, post, call, read, ATTEMPTS): call for call in calls}
                for future in as_completed(pending):
                    value = future.result()
                    yield pending[future], value
                    if isinstance(value, Lost) and value.may_pass:
                        lost_in_a_row += 1
                    else:
                        lost_in_a_row = 0
                    if lost_in_a_row == _MOST_LOST_IN_A_ROW:
                        raise InputError(
                            f"{self.endpoint.url} has stopped answering: {value}. Mend it and run the same "
                            "command again, which resumes."
                        )
                    advance(1)
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                self._stop.clear()

    def _with_retries(self, post: Post, call: Call, read: Read[T], attempts: int) -> T | Lost:
        lost = Lost("the run was stopped")
        wait = 0.0
        for attempt in range(attempts):
            stopped = self._stop.wait(max(wait, self._quiet_until - time.monotonic()))
            if stopped:
                break
            if attempt:
                self.counts["retries"] += 1
            try:
                return read(call, self._once(post, call))
            except Lost as error:
                lost = error
            if not lost.may_pass:
                break
            wait = FIRST_WAIT * WAIT_GROWTH**attempt
            # Retry-After is about all of our requests, not only the one that was turned away.
            self._quiet_until = max(self._quiet_until, time.monotonic() + lost.wait)
        return lost

    def _once(self, post: Post, call: Call) -> bytes:
        try:
            status, header, body = post(call.url + self.endpoint.query, json.loads(call.body))
        except TimeoutError:
            unit = "second" if self._timeout == 1 else "seconds"
            why = f"the server gave no reply within {self._timeout:g} {unit} (--timeout)"
            raise Lost(why, may_pass=True) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Lost(f"the server could not be reached ({type(error).__name__})", may_pass=True) from None
        if status != 200:
            raise Lost(
                f"the server answered with status {status}{self._error_names(body)}",
                may_pass=status in _PASSING_STATUSES or status >= 500,
                wait=retry_after(header),
                status=status,
            )
        return body

    def _error_names(self, body: bytes) -> str:
        """The error's `code` and `param`, if they are plain names. Its message may quote the key or the question."""
        shown = []
        try:
            error = json.loads(body)["error"]
            for field in ("code", "param"):
                name = str(error.get(field) or "")
                if _ERROR_NAME.fullmatch(name):
                    shown.append(f"{field} {name}")
        except MALFORMED:
            return ""
        if not shown or repeats_key(self.endpoint.key, " ".join(shown)):
            return ""
        return f" ({', '.join(shown)})"


def retry_after(header: str) -> float:
    """In seconds, from a number of them or a date."""
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except (ValueError, OverflowError):
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_WAIT)
