"""A loopback stand-in for an OpenAI-compatible server, which replies as a test tells it to."""

import json
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest


def choice(text, finish_reason="stop", **message):
    return {"text": text, "message": {"content": text, **message}, "finish_reason": finish_reason}


@pytest.fixture
def stub(monkeypatch):
    """`answer(question, attempt)` gives a reply's text, its choice, or its status, body and headers."""
    state = SimpleNamespace(answer=lambda question, attempt: "No.", seen=[], busy=0, busiest=0, chats=True)
    state.greeting, state.refuses = lambda: "Hi", set()
    lock, asked = threading.Lock(), Counter()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            question = body["messages"][-1]["content"] if "messages" in body else body["prompt"]
            with lock:
                attempt, asked[question] = asked[question], asked[question] + 1
                seen = SimpleNamespace(question=question, at=time.monotonic(), headers=self.headers, body=body)
                seen.path = self.path
                state.seen.append(seen)
                state.busy += 1
                state.busiest = max(state.busiest, state.busy)
            reply = state.greeting() if "Hello?" in question else state.answer(question, attempt)
            if "chat" in self.path and not state.chats:
                reply = 404, "", {}
            if state.refuses & body.keys():
                reply = 400, "", {}
            if isinstance(reply, str):
                reply = choice(reply)
            if isinstance(reply, dict):
                reply = 200, json.dumps({"choices": [reply]}), {}
            with lock:
                state.busy -= 1
            self.send_response(reply[0])
            for header in reply[2].items():
                self.send_header(*header)
            self.end_headers()
            with suppress(ConnectionError):
                for part in [reply[1]] if isinstance(reply[1], str) else reply[1]:
                    self.wfile.write(part.encode())

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    monkeypatch.setattr("remnant.backends.openai.client.FIRST_WAIT", 0.001)
    state.model = f"http://127.0.0.1:{server.server_port}#stub"
    yield state
    server.shutdown()
    server.server_close()
