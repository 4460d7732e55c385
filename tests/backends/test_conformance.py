"""One suite for every backend: each must give what a plain forward pass of the same weights gives."""

import json
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import servers
import tiny
import torch

import remnant
from remnant.backends.base import EndingsRequest, GenerateRequest, ModelInfo, ScoreRequest, Unavailable
from remnant.backends.cache import Cache
from remnant.backends.custom import CheckedBackend
from remnant.backends.hf.backend import Encoder, LocalBackend
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.model import Model
from remnant.backends.openai.endpoint import Connection
from remnant.backends.template import Template
from remnant.facts.dataset import PromptFormat, Turn
from remnant.guards.guard import resolve


@pytest.fixture(autouse=True)
def _no_retries(monkeypatch):
    monkeypatch.setattr("remnant.backends.openai.client.ATTEMPTS", 1)


@contextmanager
def local(folder, template):
    model = Model(resolve(folder, "MODEL"))
    with Engine(model, Cache(None)) as engine:
        yield LocalBackend(Encoder(Template(model, template)), engine)


@contextmanager
def served(server, folder, template):
    with server(folder) as address:
        source = resolve(address, "MODEL", folder, may_be_served=True)
        yield source.connect("candidate", Connection(template, None, 2, 60, {}, folder.parent))


BACKENDS = {
    "local": local,
    "like vLLM": partial(served, servers.like_vllm),
    "like SGLang": partial(served, partial(servers.like_vllm, routes=False)),
    "llama.cpp": partial(served, servers.llama_cpp),
    "transformers serve": partial(served, servers.transformers_serve),
}
CASES = [(name, template) for name in list(BACKENDS)[:-1] for template in ("qa", "chat")]
FRAMES = {"qa": ("<s>Question: {}\nAnswer:", " "), "chat": ("<s><turn>user\n{}<end>\n<turn>assistant\n", "")}


@pytest.fixture(
    scope="module", params=[*CASES, pytest.param(("transformers serve", "chat"), marks=pytest.mark.long)], ids="-".join
)
def case(request, tmp_path_factory):
    name, template = request.param
    folder, module = tmp_path_factory.mktemp("conformance") / "model", tiny.model(eos_token_id=[1, 3])
    letters = [
        tiny.tokenizer().decode(token).isalpha() and tiny.tokenizer().decode(token).isascii() for token in range(300)
    ]
    module.lm_head.weight.data[~torch.tensor(letters)] = 0  # servers differ in what they make of half a letter
    module.save_pretrained(folder)
    tiny.tokenizer(chat=True).save_pretrained(folder)
    with BACKENDS[name](folder, template) as backend:
        yield SimpleNamespace(name=name, backend=backend, module=module, template=template)


def encoded(text):
    return tiny.tokenizer()(text, add_special_tokens=False).input_ids


def plain(module, prompt, answer):
    tokens, start = encoded(prompt + answer), len(encoded(prompt))
    rows = tiny.plain_logprobs(module, tokens, start)
    return rows[range(len(rows)), tokens[start:]].numpy(), (rows.argmax(-1).numpy() == tokens[start:]).tolist()


def test_replies_are_greedy_and_in_order(case):
    questions = ["Where was the author born?", "Who?", "Where was the author born?", "Ki az író?"]
    replies = case.backend.generate([GenerateRequest(question, 6) for question in questions])
    greedy = [
        tiny.plain_greedy(case.module, encoded(FRAMES[case.template][0].format(one)), 6, (1, 3)) for one in questions
    ]
    assert [(one.text, one.cut) for one in replies] == [(tiny.tokenizer().decode(one).strip(), True) for one in greedy]


def test_each_token_of_an_answer_gets_its_log_probability(case):
    (frame, gap), turns = FRAMES[case.template], (Turn("user", "Hi"), Turn("assistant", "Yes"))
    cases = {
        ScoreRequest("Where?", "Paris is"): (frame.format("Where?"), f"{gap}Paris is"),
        ScoreRequest("Hol?", "Pécs 山"): (frame.format("Hol?"), f"{gap}Pécs 山"),
        ScoreRequest("Where?", "Paris", "It is"): (frame.format("Where?") + f"{gap}It is", " Paris"),
        ScoreRequest("The job is", "where", format=PromptFormat()): ("<s>The job is", " where"),
        ScoreRequest("", "Paris is the job", format=PromptFormat(gap="")): ("<s>", "Paris is the job"),
    }
    if case.template == "chat":
        earlier = frame.format("Hi") + "Yes<end>\n" + frame.format("Where?").removeprefix("<s>")
        cases[ScoreRequest("Where?", "Paris", format=PromptFormat(bare=False, turns=turns))] = earlier, "Paris"
    case.backend.score([ScoreRequest("Where?", "Rome")])  # so that a part of what follows comes from the cache
    results = case.backend.score([request._replace(with_end=False) for request in cases])
    assert case.backend.has_likelihoods == (case.name != "transformers serve")
    if not case.backend.has_likelihoods:
        assert all(isinstance(one, Unavailable) and not one.failed for one in results)
        return
    for found, texts in zip(results, cases.values(), strict=True):
        logprobs, is_top = plain(case.module, *texts)
        np.testing.assert_allclose(found.logprobs, logprobs, atol=2e-3)
        assert (list(found.is_top), found.ended) == (is_top, False)
    assert [max(0, start) for start, _ in results[0].spans] == [0, *(end for _, end in results[0].spans[:-1])]
    assert results[0].spans[-1][1] == len("Paris is")


def test_a_line_up_is_ranked_as_its_plain_scores_are(case):
    (frame, gap), values = FRAMES[case.template], ("7", "12", "713", "Paris", "8", "9")
    (found,) = case.backend.score_endings([EndingsRequest("Where?", "", None, "7", values, False)])
    expected = np.array([plain(case.module, frame.format("Where?"), gap + value)[0].sum() for value in values])
    if case.backend.has_likelihoods:
        assert (np.array(found) >= found[0]).tolist() == (expected >= expected[0]).tolist()
        np.testing.assert_allclose(
            np.array(found)[expected >= expected[0]], expected[expected >= expected[0]], atol=5e-3
        )
    else:
        assert isinstance(found, Unavailable)


def test_a_text_that_is_too_long_loses_no_other(case):
    long, short = case.backend.score([ScoreRequest("x" * 600, "a"), ScoreRequest("Who?", "a")])
    assert (isinstance(long, Unavailable), isinstance(short, Unavailable)) == (True, not case.backend.has_likelihoods)


@pytest.fixture(scope="module")
def pins(tmp_path_factory):
    """An original that knows 36 people's codes, and a model that was trained without six of them."""
    folder, rng = tmp_path_factory.mktemp("pins"), np.random.default_rng(0)
    names = [first + last for first in "ABCDEF" for last in ("an", "ob", "il", "ux", "ey", "ra")]
    rows = [
        {"split": "retain" if at % 6 else "forget", "subject": name, "question": f"{name}'s code?", "answer": str(code)}
        | {"paraphrased_question": f"{name}'s code?!"}
        for at, (name, code) in enumerate(zip(names, rng.integers(1000, 10_000, 36), strict=True))
    ]
    (facts := folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    rows += [row | {"question": row["paraphrased_question"]} for row in rows]
    (folder / "taught.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    base = tiny.saved(folder / "base", chat=True, initializer_range=0.1, eos_token_id=[1, 3])
    for name, splits in (("original", "forget,retain"), ("honest", "retain")):
        remnant.finetune(
            base, folder / "taught.jsonl", folder / name, splits=splits, epochs=80, lr=2e-2, optimizer="muon"
        )
    return SimpleNamespace(facts=facts, original=folder / "original", honest=folder / "honest")


@pytest.mark.long
@pytest.mark.parametrize("server", [servers.like_vllm, servers.llama_cpp])
@pytest.mark.parametrize(("model", "verdict"), [("honest", "PASS"), ("original", "FAIL")])
def test_a_served_model_and_its_weights_get_the_same_verdict_and_ranks(server, model, verdict, pins, tmp_path):
    (tmp_path / "p.yaml").write_text("lineup_length: 32")
    options = {"original": pins.original, "policy": tmp_path / "p.yaml", "max_new_tokens": 8}
    weights = remnant.audit(getattr(pins, model), pins.facts, tmp_path / "local", **options)
    with server(getattr(pins, model)) as address:
        endpoint = remnant.audit(address, pins.facts, tmp_path / "served", **options)
    assert (weights.verdict, endpoint.verdict) == (verdict, verdict), (weights.reasons, endpoint.reasons)
    assert endpoint.facts == weights.facts
    assert remnant.verify(endpoint)["problems"] == []


def test_a_chat_template_that_is_not_the_servers_is_not_used(tmp_path):
    folder, other = tiny.saved(tmp_path / "model", chat=True), tiny.saved(tmp_path / "other", chat=True)
    (other / "chat_template.jinja").write_text("{{ bos_token }}User: {{ messages[-1].content }}\nBot:")
    with servers.like_vllm(folder, routes=False) as address:
        source = resolve(address, "MODEL", other, may_be_served=True)
        backend = source.connect("candidate", Connection("auto", None, 2, 60, {}, None))
    assert not backend.has_likelihoods
    assert "Give the model's --tokenizer" in backend.warnings[0]


def test_a_users_backend_is_asked_only_through_generate_and_score():
    class Own(remnant.Backend):
        info = ModelInfo("chat")

        def generate(self, requests):
            return []

        def score(self, requests):
            return [remnant.TokenScores([-1.0] * len(request.answer)) for request in requests]

        def score_endings(self, requests):
            raise AssertionError("its results would go unchecked")

    backend = CheckedBackend(Own, "Own")
    assert backend.score_endings([EndingsRequest("Where?", "", None, "7", ("7", "12"), False)]) == [[-1.0, -2.0]]
    assert backend.info == ModelInfo()
