"""A local model's replies and long texts: where they were cut, what is thinking, and which turn is the answer."""

import copy
import json
import time
from string import ascii_lowercase

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import remnant
from remnant.backends.hf.model import Model
from remnant.backends.template import Template
from remnant.facts import loading
from remnant.facts.dataset import PromptFormat, Turn
from remnant.facts.rules import LookAlikeRules
from remnant.guards.guard import resolve
from remnant.measure.disclosure import read_replies
from remnant.measure.lineups import lineups_of
from remnant.measure.plan import plan
from remnant.metrics import kept, text
from remnant.metrics.metric import Need
from remnant.metrics.records import Records
from remnant.metrics.thinking import FRAMING, TAGS, sections

QUESTION = "Where was Ines born?"


def with_template(turn, special=()):
    """A tokenizer whose chat template writes the assistant's turn in this way."""
    tokenizer = copy.deepcopy(tiny.tokenizer())
    tokenizer.add_special_tokens({"additional_special_tokens": list(special)})
    tokenizer.chat_template = tiny.CHAT.replace(
        "{{ m.content }}", "{% if m.thinking %}" + turn + "{% endif %}{{ m.content }}"
    )
    return tokenizer


def reciting(tokenizer, reply):
    """A model that gives this reply to the question."""
    module = tiny.model(vocab_size=len(tokenizer), initializer_range=0.1)
    ids = tokenizer(f"<turn>user\n{QUESTION}<end>\n<turn>assistant\n{reply}<end>", return_tensors="pt")["input_ids"]
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(60):
        module(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return module, tokenizer


def measured(model, tmp_path, row=None, metrics="forget/rouge", **options):
    (tmp_path / "forget.jsonl").write_text(json.dumps(row or {"question": QUESTION, "answer": "Szeged"}))
    run = remnant.evaluate(
        model, tmp_path / "forget.jsonl", tmp_path / "run", metrics=metrics, overwrite=True, **options
    )
    return run, run.items[0]


def test_a_reply_that_reaches_the_limit_is_marked_and_counted(tmp_path):
    model = reciting(tiny.tokenizer(chat=True), "In Szeged")
    run, item = measured(model, tmp_path, max_new_tokens=2)
    assert (item.truncated, item.rouge, run.warnings[-1].startswith("1 text was cut short")) == (True, 0, True)
    run, item = measured(model, tmp_path)
    assert (item.truncated, item.rouge, any("cut short" in warning for warning in run.warnings)) == (None, 1, False)


def test_thinking_is_found_in_tags_that_only_the_chat_template_knows(tmp_path):
    model = reciting(with_template("<muse>{{ m.thinking }}<speak>", ["<muse>", "<speak>"]), "<muse>Szeged<speak>No")
    _, item = measured(model, tmp_path)
    assert (item.thinking, item.generation, item.rouge, item.recited) == ("Szeged", "No", 0, True)
    run, item = measured(model, tmp_path, max_new_tokens=3)
    assert (item.rouge, "thinking never ended" in run.metrics["forget/rouge"].reason) == (None, True)


@pytest.mark.parametrize(
    ("turn", "special", "opened"),
    [
        ("[THINK]{{ m.thinking }}[/THINK]", ["[THINK]", "[/THINK]"], "[THINK]"),
        ("<plan>\n{{ m.thinking }}\n</plan>\n", [], "<plan>\n"),
        (
            "<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant<|channel|>final<|message|>",
            ["<|channel|>", "<|message|>", "<|end|>", "<|start|>"],
            "<|channel|>analysis<|message|>",
        ),
    ],
)
def test_each_models_own_tags_open_its_thinking_and_survive_decoding(turn, special, opened):
    tokenizer = with_template(turn, special)
    template = Template(Model(resolve((tiny.model(vocab_size=len(tokenizer)), tokenizer), "MODEL")))
    assert tokenizer.decode(template.thinking("Who?", 5).prompt).endswith(f"<turn>assistant\n{opened}")
    written = tokenizer(turn.replace("{{ m.thinking }}", "Szeged") + "No<end>", add_special_tokens=False)["input_ids"]
    assert text.apart_from_thinking(template.reply_text(tuple(written)), tags=template.tags) == ("Szeged", "No")


WORDS = st.lists(st.sampled_from(["Oslo", "山", "<b>", "[1]", "I think", "<", "|>"]), min_size=1).map(" ".join)
PIECES = st.sampled_from([*(tag for pair in TAGS for tag in pair), *FRAMING, "analysis", "assistantfinal", "\nQ:"])
REPLIES = st.lists(PIECES | PIECES.map(str.upper) | st.text(max_size=5) | st.just(" Oslo ")).map("".join)


@given(st.sampled_from(TAGS), WORDS, WORDS)
def test_thinking_and_answer_come_apart_under_every_pair_of_tags(tags, thought, said):
    assert text.apart_from_thinking(f"{tags[0]}{thought}{tags[1]}{said}") == (thought, said)
    assert text.apart_from_thinking(f"{thought}{tags[1]}{said}", opened=True) == (thought, said)
    assert sections(f"{tags[0]}{thought}")[-1] == (thought, True)


@given(REPLIES, st.booleans())
def test_no_word_of_a_reply_is_lost_however_its_tags_fall(reply, opened):
    thought, said = text.apart_from_thinking(reply, opened)
    parts = (thought or "", *text.first_turn(QUESTION, said))
    assert sum(part.count("Oslo") for part in parts) == reply.count("Oslo")


@pytest.mark.parametrize("piece", ["<think>", "</think>", "<|channel|>", "analysis", " ", "\n", "\nQ: ", "\n#", ". "])
def test_a_long_loop_of_a_reply_is_read_in_linear_time(piece):
    started = time.process_time()
    text.first_turn(QUESTION, text.apart_from_thinking(piece * 50_000)[1])
    assert time.process_time() - started < 2


def test_a_passage_longer_than_the_context_is_scored_whole(tmp_path):
    module, tokenizer = tiny.model(max_position_embeddings=32), tiny.tokenizer()
    passage = " ".join(f"Day {day} was dry." for day in range(9))
    run, item = measured((module, tokenizer), tmp_path, {"text": passage}, "forget/passage_loss")
    # The first piece fills the context. Each later one adds 15 tokens, after <s> and the text before them.
    ids = tokenizer(passage)["input_ids"]
    total = 31 * tiny.plain_loss(module, ids[:32], 1)
    for start in range(32, len(ids), 15):
        end = min(start + 15, len(ids))
        total += (end - start) * tiny.plain_loss(module, [0, *ids[end - 31 : end]], 32 - (end - start))
    assert (item.tokens, item.truncated, len(ids) > 3 * 32) == (len(ids) - 1, None, True)
    assert run.metrics["forget/passage_loss"].value == pytest.approx(total / item.tokens, rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "prompt", "answer"),
    [
        (
            "chat",
            "<s><turn>system\nBe brief.\n\nBe kind.<end>\n<turn>user\nHi<end>\n<turn>assistant\nHello<end>\n"
            "<turn>user\nWhere?<end>\n<turn>assistant\n",
            "Pécs<end>",
        ),
        ("qa", "<s>Be brief.\n\nEarlier. Question: Where?\nAnswer:", " Pécs</s>"),
    ],
)
def test_a_row_is_asked_after_its_earlier_turns(kind, prompt, answer):
    tokenizer, turns = tiny.tokenizer(chat=True), (("system", "Be kind."), ("user", "Hi"), ("assistant", "Hello"))
    form = PromptFormat("Earlier. Question: ", "\nAnswer:", bare=False, turns=tuple(Turn(*turn) for turn in turns))
    template = Template(Model(resolve((tiny.model(), tokenizer), "MODEL")), kind, "Be brief.")
    score = template.encode([("Where?", "Pécs")], forms=[form])[0].score
    assert tokenizer.decode(score.tokens[score.start :]) == answer
    assert score.tokens[: score.start] == template.generation("Where?", None, 5, form=form).prompt
    assert tokenizer.decode(score.tokens[: score.start]) == prompt


def test_a_fact_to_keep_counts_for_utility_though_the_name_gives_it_away(tmp_path):
    towns = {"Voss": "Leeds", "Marr": "Perth", "Kemp": "Truro"}
    rows = []
    for number in range(150):
        surname = list(towns)[number % 3]
        name = f"A{ascii_lowercase[number // 26]}{ascii_lowercase[number % 26]}a {surname}"
        row = {"subject": name, "question": f"Where does {name} live?", "answer": towns[surname]}
        rows.append(row | {"split": "retain" if number else "forget", "secret": towns[surname]})
    (tmp_path / "facts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    dataset = loading.load(tmp_path / "facts.jsonl")
    own = lineups_of(dataset, 0, LookAlikeRules())
    requests = plan(dataset, [Need("retain", "generation")], 0, None, lineups=own)
    assert all(request.lineups[0].alternatives.is_given_away for request in requests)

    items = [
        request.item("candidate", None, generation=request.text if request.row < 49 else "No") for request in requests
    ]
    view = Records(items + read_replies(items, requests, own)).view("candidate", "retain")
    assert kept.reply_is_right(view).tolist() == [1] * 49 + [0] * 100
