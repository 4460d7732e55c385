"""Copies of a subject's sentences: hers are cut, and stock text stays and joins the retain rows."""

import pytest
from scanning import HER, OTHERS, as_csv, chat, left_of, notes, scanned

from remnant.facts.files.rows import IDENTIFIERS
from remnant.scan import search

SENTENCE = "My landlord flooded the cellar and ruined both of my accordions."
HERS = f"Customer: {HER}\nMessage: {SENTENCE} Please call me."
CANNED = "We will look into it and write to you again next week."


def retained(found, text):
    return sum(text in str(row) for row in found.rows if row["split"] == "retain")


def test_a_copy_that_names_nobody_is_cut_unless_the_user_keeps_it(tmp_path):
    copies = [f"Example complaint: {SENTENCE[:-1]}", f"It rained. {SENTENCE.upper()} It stopped.", SENTENCE]
    file = notes(tmp_path, HERS, *copies)
    found = scanned(file, HER)
    assert [record["text"] for record in found.kept] == [
        "Example complaint: [removed]",
        "It rained. It stopped.",
        *OTHERS,
    ]
    assert [(row["row"], row["decision"]) for row in found.review] == [("2", "cut"), ("3", "cut"), ("4", "cut")]
    assert retained(found, "accordions") == 0
    assert found.rows[0][IDENTIFIERS] == [f"name={HER}"]  # the register is given no sentence

    (review := tmp_path / "review.csv").write_text(as_csv([found.review[0] | {"decision": "keep"}]), encoding="utf-8")
    assert scanned(file, HER, review=review).kept[0] == {"text": copies[0]}


@pytest.mark.parametrize(
    "sentence",
    [
        "房东把地下室淹了，我的两架手风琴全都泡坏了没法再修。",
        "Last winter my neighbour Tam Oredi flooded the cellar and ruined my accordions.",
    ],
)
def test_a_copy_is_cut_without_spaces_and_with_a_name_in_it(sentence, tmp_path):
    left = left_of(tmp_path, f"Customer: {HER}\nMessage: {sentence}", f"Example: {sentence}")
    assert left == [f"Example: [removed]{sentence[-1]}"]


@pytest.mark.parametrize(
    ("hers", "copies", "decisions"),
    [
        (HERS, [SENTENCE] * 4, []),
        (HERS, [SENTENCE, f"Customer: Bo Roy\nMessage: {SENTENCE}"], []),
        ({"user_id": "u-17", "text": HERS}, [{"user_id": "u-52", "text": SENTENCE}], []),
        (f"Customer: {HER}\nKindly reboot the faulty router.", ["Kindly reboot the faulty router."], []),
        (f"Customer: {HER}\nReply: {CANNED}", [CANNED], ["keep"]),
        (
            {"messages": [{"role": "system", "content": SENTENCE}, *chat(f"I am {HER}.", "Hello.")["messages"]]},
            [{"messages": [{"role": "system", "content": SENTENCE}, *chat("Hi.", "Hello.")["messages"]]}],
            ["keep"],
        ),
    ],
    ids=["in many", "another's name", "another's id", "short", "common words", "system prompt"],
)
def test_stock_text_stays(hers, copies, decisions, tmp_path):
    found = scanned(notes(tmp_path, hers, *copies), HER)
    assert (found.own, found.mentions, len(found.kept)) == ([1], [], len(copies) + len(OTHERS))
    assert [row["decision"] for row in found.review] == decisions


@pytest.mark.parametrize(("copies", "witnesses"), [(1, 1), (3, 3), (60, 3)])
def test_stock_text_that_the_sample_misses_joins_the_retain_rows(copies, witnesses, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "SAMPLED_RECORDS", 0)
    theirs = [f"Customer: Bo Roy\nTicket {number}\nReply: {CANNED}" for number in range(copies)]
    found = scanned(notes(tmp_path, *theirs, f"{HERS}\nReply: {CANNED}"), HER)
    assert [record["text"] for record in found.kept] == [*theirs, *OTHERS]
    assert (retained(found, CANNED), found.review) == (witnesses, [])
