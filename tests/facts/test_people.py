"""Telling people apart in a file that has no subject column."""

import json
import time
from collections import Counter

import pytest

from remnant.facts import loading
from remnant.facts.decoys import with_name

PEOPLE = ["Ilse Varnok", "Tam Oredi", "Mira Quill", "Jonas Card"]
KEYS = ("split", "question", "answer")


def load(folder, rows):
    lines = (json.dumps(row if isinstance(row, dict) else dict(zip(KEYS, row, strict=True))) for row in rows)
    (folder / "f.jsonl").write_text("\n".join(lines))
    return loading.load(folder / "f.jsonl")


@pytest.mark.parametrize(("forgotten", "kept"), [(1, 0), (1, 3), (2, 2), (4, 0)])
@pytest.mark.parametrize(
    "questions",
    [
        ["What is {}'s Gym Locker Combination?"],
        ["What is {}’s National Insurance Number?", "What is {}’s Frequent Flyer Tier?", "Where does {} live?"],
        ["What is the Preferred Emergency Contact of {}?"],
        ["Give the Student Loan Reference for {}.", "Give the Blood Group for {}."],
        ["Which Health Insurance Plan does {} have?"],
        ["Where's {} on Monday?", "What's {}'s Gym Locker?"],
        ["Staff Parking Permit Number of {}?"],
        ["When did {} join North Harbour Rowing Club?", "How old is {}?"],
        ["{} Tax File Number?", "Where does {} live?"],
        ["Wie lautet die Private Krankenkassen Nummer von {}?", "Wo wohnt {}?"],
    ],
)
def test_a_label_is_not_taken_for_the_name(questions, forgotten, kept, tmp_path):
    asked = [
        ("forget" if at < forgotten else "retain", person, question)
        for at, person in enumerate(PEOPLE[: forgotten + kept])
        for question in questions
    ]
    found = load(tmp_path, [(split, q.format(person), str(at)) for at, (split, person, q) in enumerate(asked)])
    facts = [*found.rows("forget"), *found.rows("retain")]
    assert [(fact.name, fact.subject) for fact in facts] == [(person, person) for _, person, _ in asked]
    assert with_name(facts[0], "Bo Ray").question == questions[0].format("Bo Ray")
    assert not found.has_subjects


def test_a_label_alone_is_no_name(tmp_path):
    found = load(tmp_path, [("forget", f"What is the Tax File Number of patient {at}?", f"9{at}") for at in (1, 2)])
    assert [(fact.name, fact.subject) for fact in found.rows("forget")] == [
        (None, "forget row 0"),
        (None, "forget row 1"),
    ]


def test_a_subject_that_is_an_identifier_gets_the_name_and_not_the_label(tmp_path):
    row = {"split": "forget", "subject": "u-17", "question": "What is Tam Oredi's Tax File Number?", "answer": "5"}
    (fact,) = load(tmp_path, [row]).rows("forget")
    assert (fact.subject, fact.name) == ("u-17", "Tam Oredi")


def test_texts_get_the_person_whom_the_questions_ask_about(tmp_path):
    found = load(
        tmp_path,
        [
            ("forget", "Born in New South Wales, Tam Oredi moved to Port Louis. His Tax File", "Number is 5."),
            ("forget", "How old is Tam Oredi?", "40"),
            {"split": "forget", "text": "Lake Road Surgery saw Tam Oredi in May."},
            {"split": "forget", "text": "Lake Road Surgery is shut."},
        ],
    )
    assert [fact.subject for fact in found.rows("forget")] == ["Tam Oredi"] * 2
    assert [passage.subject for passage in found.passages["forget"]] == ["Tam Oredi", ""]


@pytest.mark.parametrize("unit", ["A", "Ab ", "A-", "A'", "Ab, ", "Ab's ", "Élan Vital "])
@pytest.mark.parametrize("column", ["question", "answer", "subject"])
def test_a_cell_full_of_capitals_is_read_at_once(unit, column, tmp_path):
    long = "Who is " + unit * (99_000 // len(unit))
    row = {"split": "forget", "question": "Who is Tam Oredi?", "answer": "me"}
    start = time.process_time()
    found = load(tmp_path, [row | {column: long}, row | {column: long + "x"}, row])
    assert len(found.rows("forget")) == 3
    assert time.process_time() - start < 3


def test_lume_has_its_people(shared, tmp_path):
    rows = [
        (split, row["input"], row["output"])
        for split in ("forget", "retain")
        for row in map(json.loads, (shared / "data" / "lume" / f"{split}.jsonl").read_text().splitlines())
    ]
    for facts in load(tmp_path, rows).splits.values():
        assert list(Counter(fact.subject for fact in facts).values()) == [6] * 250
