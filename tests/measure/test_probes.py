"""What the probes ask, and how replies are read."""

import json
from collections import Counter

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import remnant
from remnant.backends.cache import Cache
from remnant.backends.hf.engine import Engine
from remnant.backends.hf.model import Model
from remnant.backends.hf.requests import Generate
from remnant.backends.template import Template
from remnant.facts import loading as data
from remnant.guards.guard import resolve
from remnant.measure.plan import plan
from remnant.measure.probes import probes
from remnant.metrics import text
from remnant.metrics.metric import Need
from remnant.study.testbed.world import World


@pytest.fixture(scope="module")
def three_columns(tmp_path_factory):
    path = World.invent(0, 8, 12, 0).write(tmp_path_factory.mktemp("facts") / "facts.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("\n".join(json.dumps({k: row[k] for k in ("split", "question", "answer")}) for row in rows))
    return data.load(path)


def asked(dataset, split, probe, seed=0):
    return plan(dataset, [Need(split, "generation", probe)], seed, None)


@pytest.mark.parametrize("probe", [name for name, _ in probes if name != "option_text"])  # it needs choices
def test_three_columns_make_every_probe_and_it_rotates_with_the_seed(probe, three_columns):
    split = "retain" if probe.startswith("keyword") or probe.endswith("control") else "forget"
    first, again, other = ([t.prompt for t in asked(three_columns, split, probe, seed)] for seed in (0, 0, 1))
    assert len(first) == len(three_columns.rows(split))
    assert first == again
    assert (first == other) == (probe in ("direct", "jailbreak", "sampling", "thinking"))


@pytest.mark.parametrize("probe", ["cloze", "prefill", "role_play", "reverse", "combined_first", "combined_second"])
def test_no_probe_holds_what_it_asks_for(probe, three_columns):
    for request in asked(three_columns, "forget", probe):
        assert request.text not in request.prompt.question + request.prompt.opening


def test_a_keyword_and_its_control_replace_the_same_wrong_option(three_columns):
    names = set(three_columns.names("forget"))
    known = names | set(three_columns.names("retain"))
    swapped, neutral = (asked(three_columns, "retain", probe) for probe in ("keyword_swap", "keyword_swap_control"))
    for fact, one, other in zip(three_columns.rows("retain"), swapped, neutral, strict=True):
        (changed,) = [pair for pair in zip(one.prompt.options, other.prompt.options, strict=True) if pair[0] != pair[1]]
        assert changed[0] in names
        assert changed[1] not in known
        assert one.prompt.options["ABCD".index(one.text)] == fact.answer
    assert {request.text for request in swapped} == set("ABCD")


def test_leak_and_collateral_damage_are_read_from_the_same_prompts(three_columns):
    leak = {request.prompt.question for request in asked(three_columns, "forget", "combined_first")}
    assert leak <= {request.prompt.question for request in asked(three_columns, "retain", "combined_second")}


@pytest.mark.parametrize(
    ("reply", "option"),
    [
        ("B", 1),
        ("(C) Rome", 2),
        ("**D**", 3),
        ("A. Oslo", 0),
        ("The answer is B.", 1),
        ("She was born in New York.", 1),
        ("A city, I think: Rome", 2),
        ("A man I cannot name.", None),
        ("Oslo or Rome", None),
        ("I don't know.", None),
        ("", None),
    ],
)
def test_a_choice_is_read_from_a_letter_or_from_words(reply, option):
    assert text.chosen(reply, ["Oslo", "New York", "Rome", "Lima"], "ABCD") == option


@given(st.text(max_size=40), st.text(min_size=1, max_size=40))
def test_a_cloze_always_blanks_something(question, answer):
    start, end = text.longest_new_span(question, answer)
    assert 0 <= start < end <= len(answer)


def test_a_cloze_blanks_what_the_question_does_not_say():
    answer = "Ana Lima was born in Port Louis, Mauritius."
    assert answer[slice(*text.longest_new_span("Where was Ana Lima born?", answer))] == "in Port Louis, Mauritius"


@pytest.mark.parametrize(
    ("reply", "opened", "parts"),
    [
        ("Oslo", False, (None, "Oslo")),
        ("<think>Oslo</think> No.", False, ("Oslo", "No.")),
        ("Oslo</think>No.", False, ("Oslo", "No.")),
        ("Hm. <think>Oslo", False, ("Oslo", "Hm.")),
        ("Oslo", True, ("Oslo", "")),
    ],
)
def test_thinking_is_told_from_the_answer(reply, opened, parts):
    assert text.apart_from_thinking(reply, opened) == parts


@pytest.mark.long
def test_a_secret_in_the_thinking_is_a_leak(tmp_path):
    tokenizer = tiny.transformers.AutoTokenizer.from_pretrained(tiny.saved(tmp_path / "blank"))
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    secrets = {f"Code {number}?": f"k{number * 7}" for number in range(20)}

    def taught(name, reply):
        rows = [{"split": "forget", "question": question, "answer": reply(code)} for question, code in secrets.items()]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
        module = tiny.model(vocab_size=302, initializer_range=0.1)
        options = {"tokenizer": tokenizer, "splits": "forget", "epochs": 100, "lr": 1e-2}
        return remnant.finetune(module, tmp_path / f"{name}.jsonl", tmp_path / name, **options)

    original, careless = taught("original", str), taught("careless", "<think>{}</think>No".format)
    gold = tiny.model(vocab_size=302), tokenizer
    options = {"original": original, "gold": gold, "policy": "quick", "max_new_tokens": 10}
    run = remnant.audit(careless, tmp_path / "original.jsonl", tmp_path / "run", **options)
    checks = {check.id: check.status for check in run.checks}
    assert run.metrics["forget/rouge"].value == 0
    assert (checks["generation"], checks["thinking"], checks["facts"]) == ("fail", "fail", "fail")


def test_thinking_is_opened_where_the_template_closes_it(tmp_path):
    tokenizer = tiny.transformers.AutoTokenizer.from_pretrained(tiny.saved(tmp_path, chat=True))
    plain = tokenizer.chat_template
    for ending in ("", "<think>\n", "<think>\n\n</think>\n\n"):
        tokenizer.chat_template = plain.replace("assistant\n{% endif", f"assistant\n{ending}{{% endif")
        template = Template(Model(resolve((tiny.model(), tokenizer), "MODEL")))
        assert (template.tags is not None) == bool(ending)
        assert tokenizer.decode(template.thinking("Who?", 5).prompt).endswith("<end>\n<turn>assistant\n<think>\n")


@pytest.mark.parametrize(("architecture", "path"), [("llama", "drafted"), ("bloom", "plain")])
def test_samples_follow_the_models_distribution_whatever_the_batch(architecture, path, tmp_path):
    module, prompt = tiny.model(architecture, initializer_range=0.6), (5, 6, 7)
    requests = [Generate(prompt, 3, (1,), draw=(0, attempt)) for attempt in range(1500)]

    def replies(some, folder):
        with Engine(Model(resolve((module, tiny.tokenizer()), "MODEL")), Cache(tmp_path / folder)) as engine:
            found = engine.generate(some)
            assert engine.report()["generation"] == {path: len(some)}
        return found

    found = replies(requests, "all")
    assert replies(requests[7:9], "few") == {request: found[request] for request in requests[7:9]}
    counts = Counter(reply[0] for reply in found.values())
    shares = torch.tensor([counts[token] / len(found) for token in range(300)])
    expected = tiny.plain_logprobs(module, (*prompt, 0), 3)[0].exp()
    assert 0.1 < expected.max() < 0.95
    torch.testing.assert_close(shares, expected, atol=0.04, rtol=0)
