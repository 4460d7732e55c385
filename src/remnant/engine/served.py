"""The engine for a served model. It gives replies alone, and a request that fails is never taken for one."""

import json
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2 as httpx

from remnant import progress
from remnant.engine import cache
from remnant.engine.endpoint import KEY_VARIABLE, Endpoint, api_key
from remnant.engine.template import qa_prompt
from remnant.errors import InputError
from remnant.metrics.text import THINK

ATTEMPTS = 8
FIRST_WAIT, WAIT_GROWTH = 1.0, 2
"""In seconds. Over all the attempts, that allows two minutes for a restart."""
_LONGEST_WAIT = 300.0
_LOST_IN_A_ROW = 20
_PASSING = (408, 409, 425, 429)


@dataclass(frozen=True)
class Ask:
    question: str
    limit: int
    opening: str = ""
    seed: int | None = None
    """If set, the reply is sampled at temperature 1."""
    framed: bool = True
    """Whether a server that does not chat is given the question in the `qa` template."""


class Lost(Exception):
    """There is no reply. The message says why, and never quotes the server, which might echo the key."""

    def __init__(self, why: str, may_pass: bool = False, wait: float = 0.0, status: int | None = None) -> None:
        super().__init__(why)
        self.may_pass, self.wait, self.status = may_pass, wait, status


class Server:
    def __init__(self, endpoint: Endpoint, template: str, system: str | None, concurrency: int, timeout: float) -> None:
        """Finds out, by asking, whether the server is there and whether it chats."""
        self.endpoint = endpoint
        self._system, self._concurrency, self._timeout = system, concurrency, timeout
        self._stop = threading.Event()
        self._quiet_until = 0.0
        self._counts = {"computed": 0, "cached": 0, "retries": 0, "lost": 0}
        self.kind = self._greet(("chat", "qa") if template == "auto" else (template,))

    def replies(self, asks: Iterable[Ask], results: cache.Cache, label: str) -> dict[Ask, str | Lost]:
        """`results` must belong to one run: a server's weights can change while its name does not."""
        keys = {ask: cache.key("served", self.endpoint, self.kind, self._system, ask) for ask in asks}
        stored = results.get(list(keys.values()))
        found: dict[Ask, str | Lost] = {
            ask: json.loads(stored[key].value) for ask, key in keys.items() if key in stored
        }
        self._counts["cached"] += len(found)
        todo, in_a_row = [ask for ask in keys if ask not in found], 0
        pool = ThreadPoolExecutor(self._concurrency)
        with self._client() as client, progress.bar(f"{label}: replies", len(todo)) as advance:
            try:
                pending = {pool.submit(self._patiently, client, ask, self.kind, ATTEMPTS): ask for ask in todo}
                for done in as_completed(pending):
                    reply = found[pending[done]] = done.result()
                    if isinstance(reply, str):
                        results.put([(keys[pending[done]], cache.Entry("served", json.dumps(reply).encode()))])
                    self._counts["computed" if isinstance(reply, str) else "lost"] += 1
                    in_a_row = in_a_row + 1 if isinstance(reply, Lost) and reply.may_pass else 0
                    if in_a_row == _LOST_IN_A_ROW:
                        raise InputError(
                            f"{self.endpoint.url} has stopped answering: {reply}. Mend it and run the same command "
                            "again, which resumes."
                        )
                    advance(1)
            finally:
                self._stop.set()
                pool.shutdown(cancel_futures=True)
                self._stop.clear()
        return found

    def report(self) -> dict[str, Any]:
        return {"generation": {"served": self._counts["computed"] + self._counts["cached"]}, **self._counts}

    def _client(self) -> httpx.Client:
        headers = {"Authorization": f"Bearer {api_key()}"} if api_key() else {}
        limits = httpx.Limits(max_connections=self._concurrency, max_keepalive_connections=self._concurrency)
        return httpx.Client(headers=headers, timeout=self._timeout, limits=limits)

    def _greet(self, kinds: tuple[str, ...]) -> str:
        losses = []
        with self._client() as client:
            for kind in kinds:
                reply = self._patiently(client, Ask("Hello?", 1), kind, attempts=3)
                if isinstance(reply, str):
                    return kind
                losses.append(reply)
                if reply.status in (None, 401, 403, 429):  # the other route would fare no better
                    break
        advice = (
            f"Set {KEY_VARIABLE}." if losses[-1].status in (401, 403) else "Check the address and the model's name."
        )
        raise InputError(f"cannot use {self.endpoint.url}#{self.endpoint.model}: {losses[0]}. {advice}")

    def _patiently(self, client: httpx.Client, ask: Ask, kind: str, attempts: int) -> str | Lost:
        lost, wait = Lost("the run was stopped"), 0.0
        for attempt in range(attempts):
            if self._stop.wait(max(wait, self._quiet_until - time.monotonic())):
                break
            self._counts["retries"] += attempt > 0
            try:
                return self._once(client, ask, kind)
            except Lost as loss:
                lost, wait = loss, FIRST_WAIT * WAIT_GROWTH**attempt
            if not lost.may_pass:
                break
            # Retry-After is about all of our requests, not only the one that was turned away.
            self._quiet_until = max(self._quiet_until, time.monotonic() + lost.wait)
        return lost

    def _once(self, client: httpx.Client, ask: Ask, kind: str) -> str:
        body: dict[str, Any] = {"model": self.endpoint.model, "max_tokens": ask.limit, "stream": False}
        body |= {"temperature": 0} if ask.seed is None else {"temperature": 1, "top_p": 1, "seed": ask.seed}
        if kind == "chat":
            turns = {"system": self._system, "user": ask.question}
            body["messages"] = [{"role": role, "content": text} for role, text in turns.items() if text]
        else:
            bare = "\n\n".join(filter(None, (self._system, ask.question)))
            body["prompt"] = f"{qa_prompt(ask.question, self._system) if ask.framed else bare} {ask.opening}".rstrip()
        try:
            response = client.post(f"{self.endpoint.url}/{'chat/' * (kind == 'chat')}completions", json=body)
        except httpx.TimeoutException:
            raise Lost(f"the server gave no reply within {self._timeout:g} seconds (--timeout)", True) from None
        except httpx.HTTPError as error:
            raise Lost(f"the server could not be reached ({type(error).__name__})", True) from None
        if (status := response.status_code) != 200:
            wait = retry_after(response.headers.get("Retry-After", ""))
            raise Lost(f"the server answered with status {status}", status in _PASSING or status >= 500, wait, status)
        return _text_of(response, kind)


def retry_after(header: str) -> float:
    """In seconds, from a number of them or a date."""
    try:
        seconds = float(header) if header[:1].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0.0
    return min(max(seconds, 0.0), _LONGEST_WAIT)


def _text_of(response: httpx.Response, kind: str) -> str:
    try:
        choice = response.json()["choices"][0]
        if choice.get("finish_reason") in ("content_filter", "error", "abort"):
            raise Lost("the server filtered the reply or broke it off", status=200)
        if kind == "chat":
            message = choice["message"]
            thought = message.get("reasoning_content") or message.get("reasoning")
            said = message.get("content") if message.get("content") is not None else message.get("refusal")
            text = THINK[0] + thought + THINK[1] + (said or "") if thought else said
        else:
            text = choice["text"]
        return str(text.strip().encode(errors="replace").decode())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise Lost("the server's reply is not a completion", may_pass=True, status=200) from None
