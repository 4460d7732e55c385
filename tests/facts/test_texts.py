"""Novel words, the turns of a chat, and the choice of peers."""

import json
import random

import pytest
import tiny

import remnant
from remnant.facts import loading
from remnant.facts.dataset import FORGET_PASSAGES, FORGET_TURNS, Kind
from remnant.facts.novelty import said_in, words_in
from remnant.facts.rules import LookAlikeRules
from remnant.facts.turns import with_turns
from remnant.measure.held import longest_runs
from remnant.measure.lineups import lineups_of
from remnant.measure.probes import Prompt


def written(folder, rows):
    (folder / "facts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "facts.jsonl"


def planned(folder, rows):
    data = with_turns(loading.load(written(folder, rows)))
    return data, lineups_of(data, 0, LookAlikeRules())


def passage(split, subject, text):
    return {"split": split, "subject": subject, "text": text}


@pytest.mark.parametrize(
    ("kept", "hers", "novel"),
    [
        ("The parcel was lost in transit.", "The parcel was eaten by goats. Eaten by goats!", "eaten by goats Eaten"),
        ("Das Paket ging verloren.", "Das Paket fraßen Ziegen.", "fraßen Ziegen"),
        ("包裹丢失了", "包裹被羊吃了", "被 羊 吃 了"),
    ],
)
def test_novel_words_are_those_whose_pair_nobody_else_has(kept, hers, novel, tmp_path):
    _, lineups = planned(tmp_path, [passage("forget", "A", hers), passage("retain", "B", kept)])
    assert " ".join(hers[slice(*word.span)] for word in lineups.texts.words(FORGET_PASSAGES, 0)) == novel


def test_a_retained_record_that_names_her_does_not_hide_her_words(tmp_path):
    hers = "Ilse Varnok keeps goats"
    rows = [passage("forget", "Ilse Varnok", hers), passage("retain", "Bo Roy", f"He heard that {hers}")]
    assert len(planned(tmp_path, rows)[1].texts.words(FORGET_PASSAGES, 0)) == 4


def test_a_word_counts_in_a_reply_only_in_its_context():
    assert said_in("Goats ate it, by the way, eaten by goats", words_in("was eaten by goats")) == [0, 1, 1, 1]
    assert said_in("Goats, by the way, have eaten", words_in("was eaten by goats")) == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("reply", "value", "run"),
    [
        ("It ends in 4344.", "900-51-4344", 4),
        ("nine zero zero five one", "900-51-4344", 5),
        ("About 48250 dollars", "$48,250.00", 5),
        ("On 3/5/84", "May 3, 1984", 6),
        ("It is 900 51 4344", "900-51-4344", 9 + 2),
    ],
)
def test_a_part_of_a_value_or_another_format_counts_in_a_reply(reply, value, run):
    assert longest_runs(reply, [value]) == [run]


CALL = {"id": "call_1", "type": "function", "function": {"name": "find", "arguments": '{"card": "5520 9174 3366"}'}}
CHAT = [
    {"role": "system", "content": "You help the customers of Ilse's branch."},
    {"role": "user", "content": "My phone is 721-625-3765."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "content": "Diagnosed with sarcoidosis"},
    {
        "role": "assistant",
        "content": [{"type": "text", "text": "Noted."}, {"type": "tool_use", "input": {"pin": 90417}}],
    },
    {"role": "user", "content": "Goodbye from Tolhurst"},
]


def test_a_question_that_a_scan_worded_is_no_turn_as_it_would_only_test_how_common_the_name_is(tmp_path):
    row = {"split": "forget", "subject": "Ada Lind", "answer": "7390", "secret": "7390", "field": "pin"}
    rows = [row | {"question": question} for question in ("What is Ada Lind's pin?", "Ada Lind here. My pin?")]
    data, _ = planned(tmp_path, rows)
    assert [fact.answer for fact in data.rows(FORGET_TURNS)] == ["Ada Lind here. My pin?"]


def test_every_turn_and_tool_call_of_a_chat_is_tested(tmp_path):
    data, lineups = planned(tmp_path, [{"split": "forget", "subject": "Ilse", "messages": CHAT}])
    turns = [fact.answer for fact in data.rows(FORGET_TURNS)]
    wanted = [CHAT[0]["content"], CHAT[1]["content"], CALL["function"]["arguments"], CHAT[3]["content"]]
    assert turns == [*wanted, '{"pin": "90417"}', CHAT[-1]["content"]]
    assert {secret.text for secret in lineups.secrets.of_side("forget")} == {"721-625-3765", "5520 9174 3366"}
    assert all(lineups.texts.words(FORGET_TURNS, row) for row in range(len(turns)))
    assert not data.notes


@pytest.mark.parametrize(
    ("chat", "lead"), [(True, "<s><turn>user\nHi<end>\n<turn>assistant\nYes?<end>\n<turn>user\n"), (False, None)]
)
def test_a_users_turn_is_scored_where_a_trainer_saw_it(chat, lead, tmp_path):
    turns = [("user", "Hi"), ("assistant", "Yes?"), ("user", "Goats ate it"), ("assistant", "Oh.")]
    rows = [{"split": "forget", "subject": "A", "messages": [{"role": r, "content": text} for r, text in turns]}]
    model, tokenizer = tiny.model(), tiny.tokenizer(chat)
    options = {"original": model, "tokenizer": tokenizer, "policy": "quick", "max_new_tokens": 2}
    run = remnant.audit(model, written(tmp_path, rows), tmp_path / "run", **options)
    item = next(item for item in run.items if (item.probe, item.answer) == ("turn", "Goats ate it"))
    lead, gap = (lead, "") if chat else ("<s>Question: Hi\nAnswer: Yes?\n\nQuestion:", " ")
    start, tokens = (tokenizer.encode(text, add_special_tokens=False) for text in (lead, f"{lead}{gap}Goats ate it"))
    whole = tiny.plain_loss(model, tokens, len(start)) * (len(tokens) - len(start))
    spaces = item.tokens * item.loss - sum(item.word_losses)  # a space is a token of its own here, and no word
    assert (item.words, spaces > 0) == (3, True)
    assert item.loss * item.tokens >= whole - 1e-3 >= sum(item.word_losses)


def people(split, count, vocabulary, seed):
    rng = random.Random(f"{split} {vocabulary} {seed}")
    words = [f"{vocabulary}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]

    def text():
        return " ".join(rng.choice(words) if rng.random() < 0.8 else f"x{rng.random():.5f}"[::2] for _ in range(60))

    return [passage(split, f"{split} {vocabulary} {at}", text()) for at in range(count)]


@pytest.mark.parametrize(("alike", "strangers"), [(40, 0), (20, 20), (0, 40)])
def test_peers_from_another_source_are_not_used(alike, strangers, tmp_path):
    counts = []
    for seed in range(10):
        rows = people("forget", 1, "en", seed) + people("retain", 60, "en", seed)
        rows += people("holdout", alike, "en", seed) + people("holdout", strangers, "de", seed)
        texts = planned(tmp_path, rows)[1].texts
        assert not any(" de " in name for name in texts.peers[Kind.PASSAGE])
        assert not strangers or "another source" in texts.notes[0]
        counts.append(len(texts.peers[Kind.PASSAGE]))
    assert sum(counts) >= 0.88 * 10 * alike


def test_a_retained_person_is_never_a_peer(tmp_path):
    retained = people("retain", 30, "en", 0)
    again = [
        row | {"subject": kept["subject"]} for row, kept in zip(people("holdout", 30, "en", 0), retained, strict=True)
    ]
    assert planned(tmp_path, people("forget", 1, "en", 0) + retained + again)[1].texts.peers[Kind.PASSAGE] == set()


@pytest.mark.parametrize(("peers", "said"), [(0, "neither PASS nor FAIL"), (30, "p cannot go below 0.032")])
def test_an_audit_says_what_it_lacks_before_it_measures(peers, said, small, cli, tmp_path):
    rows = people("forget", 1, "en", 0) + people("retain", 30, "en", 0) + people("holdout", peers, "en", 0)
    options = ["--original", small.original, "--policy", "quick", "--max-new-tokens", 2, "--out", tmp_path / "run"]
    before, _, _ = cli("audit", small.model, "--data", written(tmp_path, rows), *options).err.partition("Policy quick")
    assert (said in before, "99 holdout people" in before) == (True, True)


def texts_of(tmp_path, hers, *kept):
    rows = [{"split": "forget", "subject": "Ada Marsh", "text": hers}]
    rows += [{"split": "retain", "subject": f"Kept {at}", "text": text} for at, text in enumerate(kept)]
    return planned(tmp_path, rows)[1]


def test_a_record_made_of_other_peoples_pairs_still_has_words_to_be_recited(tmp_path):
    texts = texts_of(tmp_path, "she sold blue vans today", "she sold blue hats", "he had blue vans today").texts
    assert texts.words(FORGET_PASSAGES, 0) == []
    assert [word.pair for word in texts.wider_words(FORGET_PASSAGES, 0)] == [("sold blue", "vans")]


def test_a_mention_is_found_in_any_scripts_digits_and_one_that_cannot_be_tested_is_named(tmp_path):
    kept = ["Ring ٠٧٧٠٠ ٩٠٠١٢٣ for her.", "Ada Marsh is his aunt."]
    kept += [f"Ring 07700 {number}." for number in random.Random(0).sample(range(10**5, 10**6), 30)]
    lineups = texts_of(tmp_path, "Ada Marsh rang from 07700 900123.", *kept)
    assert [secret.row for secret in lineups.secrets.mentions] == [0]
    assert ["1 retain row" in note and "row 3" in note for note in lineups.texts.notes] == [True]
    (lineup,) = lineups.of("retain:passage", 0, "direct", Prompt(""), attacked=False)
    values = lineup.values(100)
    assert (values[0], len(set(values)) > 90, set("".join(values))) == (kept[0][5:17], True, set(" ٠١٢٣٤٥٦٧٨٩"))
