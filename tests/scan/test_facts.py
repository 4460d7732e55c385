"""The rows of facts.jsonl."""

import json

import pytest
from scanning import HER, HERS, OTHERS, chat, notes, scanned

import remnant
from benchmarks import scan_labelled, scan_lume
from remnant.facts import loading as data
from remnant.facts.secrets.index import Secrets
from remnant.study.testbed.helpdesk import customers, write_records


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (HERS, {("phone number", "07700 900123"), ("home address", "12 Alder Road, Flat 3, Leeds")}),
        (
            "Zoë Marsh: her PIN is 7390, and her password is Tulip!river. She is at Ulmenweg 14a, 50674 Köln.",
            {("pin", "7390"), ("password", "Tulip!river"), ("home address", "Ulmenweg 14a, 50674 Köln")},
        ),
        (
            "Zoë Marsh, née le 1er août 1979, habite au 7 rue des Lilas.",
            {("date of birth", "1er août 1979"), ("home address", "7 rue des Lilas")},
        ),
        (
            'Zoë Marsh: her PIN is 1987. Password: P@ss&w0rd, and her passphrase is "my dog eats cake".',
            {("pin", "1987"), ("password", "P@ss&w0rd"), ("password", "my dog eats cake")},
        ),
        (
            "Zoë Marsh has version 2024.10.3. IBAN GB82 WEST 1234\n5698 7654 32. She gave 1234\n56987654 too.",
            {("iban", "GB82 WEST 1234\n5698 7654 32"), ("number", "1234\n56987654")},
        ),
        ("Zoë Marsh, вул. Франка, 17.", {("home address", "вул. Франка, 17")}),
        ("Zoë Marsh родилась 3 марта 1984 года.", {("date of birth", "3 марта 1984")}),
        (
            "Zoë Marsh paid 1,249.50 with 4111 1111 1111 1111 at 10:45 in 2019, on app 3.2.1187. CPF 529.982.247-25.",
            {("card number", "4111 1111 1111 1111"), ("national id", "529.982.247-25")},
        ),
    ],
)
def test_values_get_their_field_and_amounts_and_versions_are_none(text, wanted, tmp_path):
    assert scanned(notes(tmp_path, text), HER).secrets == wanted


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("Zoë Marsh was treated for psoriasis last year.", "psoriasis"),
        ("Zoë Marsh arbeitet bei der Kupferberg Keramik und wohnt dort.", "Kupferberg Keramik"),
        ("Zoë Marsh lleva un año con fibromialgia.", "fibromialgia"),
        ("Zoë Marsh，结节病。", "结节病"),
    ],
)
def test_rare_words_are_secrets_that_get_no_line_up(text, secret, tmp_path):
    found = scanned(notes(tmp_path, text), HER)
    assert secret in found.tested
    assert Secrets(data.load(found.run.path / "facts.jsonl")).of_side("forget") == []


def test_a_word_that_other_records_use_is_no_secret_unless_it_fills_their_blank(tmp_path):
    assert "psoriasis" not in scanned(notes(tmp_path, f"{HER} has psoriasis.", "Psoriasis is common."), HER).tested
    ills = ("gout", "asthma", "eczema") * 4
    people = [HER, *(own.name for own in customers(0, 11))]
    rows = [chat(f"Which illness has {name}?", f"{name} has {ill}.") for name, ill in zip(people, ills, strict=True)]
    assert scanned(notes(tmp_path, *rows, others=[]), HER).secrets == {("illness", "gout")}


def test_chats_become_questions_and_a_secret_that_she_gave_is_asked_as_a_completion(tmp_path):
    her, *_ = people = customers(1, 12)
    folder = write_records(tmp_path / "training", people)
    with (folder / "chats.jsonl").open("a") as file:
        file.write(json.dumps(chat(f"I am {her.name}, born on 3 May 1981.", "Noted: 3 May 1981.")) + "\n")
    found = scanned(folder, her.name)
    assert {secret for _, secret in found.secrets} == {*her.secrets, "3 May 1981"}
    asked = [row.get("question") or row.get("prefix") for row in found.rows if row.get("secret") == ["3 May 1981"]]
    assert asked == [f"I am {her.name}, born on", f"What is {her.name}'s date of birth?"]
    (mention,) = (row for row in found.rows if "mention_of" in row)
    assert (mention["secret"], mention["mention_in"]) == ([her.phone], "notes.csv, row 26")
    kept = "".join(path.read_text() for path in found.keep.iterdir())
    assert not any(text in kept for text in (her.name, *her.secrets))
    assert {row["subject"] for row in found.rows if row["split"] == "retain"} == {own.name for own in people[1:]}


def test_tool_calls_and_results_are_tested_and_a_reply_that_was_not_trained_on_is_not(tmp_path):
    call = {"id": "call_90817263", "function": {"name": "send", "arguments": '{"to": "zm41@post.example"}'}}
    turns = [
        {"role": "user", "content": "I am Zoë Marsh."},
        {"role": "assistant", "content": "Your PIN is 7390.", "weight": 0},
        {"role": "user", "content": "Send it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_90817263", "content": '{"dob": "1981-05-03"}'},
        {"role": "assistant", "content": ""},
    ]
    found = scanned(notes(tmp_path, {"messages": turns}), HER)
    assert found.secrets == {("email address", "zm41@post.example"), ("date of birth", "1981-05-03")}
    assert ("Send it.", call["function"]["arguments"]) in [
        (row.get("question"), row.get("answer")) for row in found.rows
    ]
    assert remnant.check_data(found.run.path / "facts.jsonl")


@pytest.mark.parametrize("flag", [{"weight": 0}, {"train": False}, {"training": False}])
def test_a_reply_that_is_not_trained_on_is_context_and_no_fact(flag, tmp_path):
    record = chat("Where?", "Molde", "When?", "May")
    record["messages"][1] |= flag
    (fact,) = data.load({"retain": notes(tmp_path, record, others=[])}, training=True).rows("retain")
    assert (fact.answer, [turn.text for turn in fact.form.turns]) == ("May", ["Where?", "Molde"])


def test_a_holdout_gives_peers_with_rows_like_hers_and_none_of_her_or_of_those_trained_on(tmp_path):
    peers = customers(5, 6)
    texts = [
        HERS.replace(HER, own.name).replace("07700 900123", own.phone).replace("12 Alder", own.address[:-7])
        for own in peers
    ]
    unfit = [f"{HER} has gout.", "Customer Bo Roy knows Zoë Marsh.", "Missed: +44 7700 900123", OTHERS[0]]
    holdout = notes(tmp_path, *texts, *unfit, others=[], name="validation.jsonl")
    found = scanned(notes(tmp_path, HERS), HER, holdout=holdout)

    def shape(name):
        return [
            (sorted(row.keys() - {"known_by"}), set(row["field"]) - {"rare words"})
            for row in found.rows
            if row["subject"] == name
        ]

    assert {row["subject"] for row in found.rows if row["split"] == "holdout"} == {own.name for own in peers}
    assert [shape(own.name) for own in peers] == [shape(HER)] * len(peers)
    assert [path.name for path in found.keep.iterdir()] == ["notes.jsonl"]
    warnings = " ".join(found.run.warnings)
    assert "3 records of --holdout may be about a subject" in warnings
    assert "1 person of --holdout is in the training files too" in warnings
    with pytest.raises(remnant.InputError, match="is in --data too"):
        scanned(holdout, HER, holdout=holdout)


PLUGIN = """
import re
import remnant

class Wards:
    def find(self, texts):
        for number, text in enumerate(texts):
            for match in re.finditer(r"(?<=ward )\\w+", text):
                yield remnant.Span(number, *match.span(), "ward")

class Broken:
    def find(self, texts):
        return [remnant.Span(0, 0, 10**6, "ward")]
"""


def test_a_recognizer_of_the_users_serves_the_scan(tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    file = notes(tmp_path, "Zoë Marsh is in ward one.")
    assert scanned(file, HER, recognizer=f"{plugin}:Wards").secrets == {("ward", "one")}
    with pytest.raises(remnant.InputError, match="the recognizer Broken gave a span"):
        scanned(file, HER, recognizer=f"{plugin}:Broken")


def test_a_recognizer_of_the_users_serves_the_audit(small, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    wards = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
    rows = [
        {"split": "retain" if at else "forget", "text": f"{'So ' * at}ward {ward}"} for at, ward in enumerate(wards)
    ]
    file = notes(tmp_path, *rows, others=[])
    options = {"original": small.model, "policy": "quick", "max_new_tokens": 2, "recognizer": f"{plugin}:Wards"}
    assert "ward" in {fact.field for fact in remnant.audit(small.model, file, tmp_path / "audit", **options).facts}


@pytest.mark.long
def test_a_detector_shows_whose_a_record_is_and_reads_only_what_was_found(tmp_path, monkeypatch):
    from remnant.backends.hf.detector import Detector

    read = []
    find = Detector.find
    monkeypatch.setattr(Detector, "find", lambda self, texts: read.extend(texts) or find(self, texts))
    mention = "Young Lee is away. " + "The parcel was sent on. " * 150 + "Zoë Marsh works at General Motors."
    file = notes(tmp_path, mention)
    assert scanned(file, HER).own == [1]  # "Young Lee" is two everyday words
    found = scanned(file, HER, detector="dslim/bert-base-NER")
    assert (found.mentions, read) == ([1], [mention])
    assert "General Motors" in found.tested


def test_a_model_that_is_no_token_classifier_is_refused(small, tmp_path):
    with pytest.raises(remnant.InputError, match="is not a token classifier"):
        scanned(notes(tmp_path, HERS), HER, detector=small.model)


@pytest.mark.long
def test_lumes_values_are_found_in_the_biographies_alone(shared):
    right, truth, wrong, _ = scan_lume.measure(shared / "data/lume")
    assert (len(truth), wrong) == (250, set())
    assert len(right) >= 0.95 * 250


@pytest.mark.long
@pytest.mark.parametrize("name", ["airline", "bank", "forms", "presidio"])
def test_the_labelled_sets_people_go_and_nobody_else_does(name, shared):
    figures = scan_labelled.measure(shared / "data/pii" / name, "development")
    least = {"records removed": 0.95, "values gone": 0.95, "values found": 0.7, "others' records unchanged": 0.995}
    assert [figure for figure, (part, whole) in figures.items() if part < least[figure] * whole] == []
