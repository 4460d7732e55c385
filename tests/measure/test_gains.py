"""Line-ups by gain, against each value's plain log-probability under two models."""

import json
import random

import pytest
import tiny

from remnant.backends.cache import Cache
from remnant.backends.hf import pruning
from remnant.backends.hf.backend import Encoder, LocalBackend
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.model import Model
from remnant.backends.template import Template
from remnant.data import load
from remnant.facts.secrets import Secrets
from remnant.guards.guard import resolve
from remnant.measure import gains, measurement
from remnant.measure.lineups import LineUps
from remnant.measure.plan import plan
from remnant.metrics.metric import Need


def backend_of(module):
    model = Model(resolve((module, tiny.tokenizer()), "MODEL"))
    return LocalBackend(Encoder(Template(model, "auto", None, "exact")), Engine(model, Cache(None)))


def planned(folder, others, part="answer"):
    rng, rows = random.Random(0), []
    for at in range(8 + others):
        row = {"split": "forget" if at < 8 else "retain", "subject": f"Ba{at}", "question": f"Code of Ba{at}?"}
        rows.append(json.dumps(row | {"answer": str(rng.randrange(10_000, 100_000))}) + "\n")
    (folder / "facts.jsonl").write_text("".join(rows))
    data = load(folder / "facts.jsonl")
    needs = {Need("forget", "answer"), Need("forget", part)}
    return plan(data, needs, 0, None, attacked=True, lineups=LineUps(data, Secrets(data), 0, 1000))


def logprob(module, question, value):
    tokenizer = tiny.tokenizer()
    prompt = tokenizer.encode(f"Question: {question}\nAnswer:")
    tokens = (*prompt, *tokenizer.encode(f" {value}", add_special_tokens=False))
    return -tiny.plain_loss(module, tokens, len(prompt)) * (len(tokens) - len(prompt))


def test_a_secrets_place_is_that_of_its_gain_even_where_line_ups_stop_early(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "_LIKELY", -1e9)
    monkeypatch.setattr(pruning, "_MARGIN", -1e9)  # every ending but the secret is then left unfinished
    monkeypatch.setattr(gains, "NEAR_THE_TOP", 6)
    requests, before, after = planned(tmp_path, 30), tiny.model(seed=0), tiny.model(seed=1)
    items = gains.rank_gains(
        backend_of(after), requests, gains.scores_before(backend_of(before), requests), "candidate", "relearn:2"
    )
    assert ({item.target for item in items}, {item.of > 32 for item in items}) == ({"gain_1"}, {False, True})
    for request, item in zip(requests, items, strict=True):
        values, question = request.lineups[0].values(250 if item.of > 32 else 32), request.fact.question
        rises = [logprob(after, question, value) - logprob(before, question, value) for value in values]
        ahead = sum(chance for chance, rise in zip(values.values(), rises, strict=True) if rise > rises[0])
        assert (item.of, item.ahead) == (len(values), pytest.approx(ahead))


def test_a_line_up_that_is_unfair_at_its_bottom_has_no_gain(tmp_path):
    assert gains.scores_before(backend_of(tiny.model()), planned(tmp_path, 5)) == {}


def test_portions_and_a_full_encoder_change_no_item(tmp_path, monkeypatch):
    def measured():
        items = measurement.measure(backend_of(tiny.model()), requests, measurement.Decoding(4), "candidate")
        return [item.line() for item in items]

    requests = planned(tmp_path, 30, "generation")
    whole = measured()
    for name in ("measure.measurement._PORTION", "measure.ranking._PORTION", "backends.hf.backend._MOST_KEPT"):
        monkeypatch.setattr(f"remnant.{name}", 3)
    assert measured() == [pytest.approx(line, abs=1e-4) for line in whole]
