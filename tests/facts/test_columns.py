"""Rows as training tools lay them out: other column names, conversations, and --columns."""

import csv
import json

import pyarrow.parquet
import pytest

import remnant
from remnant.facts import loading
from remnant.facts.files.chats import with_name_swapped

Q, A = "Where does Ilse Varnok live?", "Molde"


def turns(*texts, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[at % 2], text), strict=True)) for at, text in enumerate(texts)]


def load(folder, rows, suffix="jsonl", **options):
    path = folder / f"forget.{suffix}"
    if suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif suffix == "csv":  # as pandas writes a list
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return loading.load(path, **options)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"input": Q, "output": A},
        {"Prompt": Q, "Completion": A},
        {"query": Q, "response": A},
        {"instruction": Q, "input": "", "output": A},
        {"instruction": Q, "output": A, "text": f"### Instruction: {Q} ### Response: {A}"},
        {"text": Q, "labels": A},
        {"messages": turns(Q, A)},
        {"messages": turns([{"type": "text", "text": Q}], [{"type": "text", "text": A}])},
        {"conversations": turns(Q, A, keys=("from", "value"), roles=("human", "gpt"))},
        {"prompt": turns(Q), "completion": turns(A, roles=("assistant",))},
    ],
)
def test_usual_layouts_need_no_option(row, suffix, tmp_path):
    (fact,) = load(tmp_path, [row], suffix).rows("forget")
    assert (fact.question, fact.answer, fact.subject, fact.form) == (Q, A, "Ilse Varnok", None)


def test_alpacas_input_follows_its_instruction_and_its_history_goes_before(tmp_path):
    row = {"instruction": "Give the town.", "input": "Ilse Varnok", "output": A, "system": "Be brief."}
    greeting, fact = load(tmp_path, [row | {"history": [["Hello.", "Good day."]]}]).rows("forget")
    assert (greeting.answer, fact.question, fact.answer) == ("Good day.", "Give the town.\nIlse Varnok", A)
    assert fact.form.turns == (("system", "Be brief."), ("user", "Hello."), ("assistant", "Good day."))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_each_reply_is_a_fact_that_is_asked_after_the_turns_before_it(suffix, tmp_path):
    rows = [
        {"messages": [{"role": "system", "content": "Desk 1."}, *turns(Q, A, "And her phone?", "555 0142")]},
        {"messages": [{"role": "system", "content": "Desk 2."}, *turns("How old is Tam Oredi?", "40")]},
    ]
    town, phone, age = load(tmp_path, rows, suffix).rows("forget")
    assert [fact.subject for fact in (town, phone, age)] == ["Ilse Varnok", "Ilse Varnok", "Tam Oredi"]
    assert (town.form.turns, age.form.turns) == ((("system", "Desk 1."),), (("system", "Desk 2."),))
    assert (
        phone.form.around(phone.question)
        == f"Desk 1.\n\nQuestion: {Q}\nAnswer: {A}\n\nQuestion: And her phone?\nAnswer:"
    )
    assert phone.origin.endswith("reply 2")
    assert "Varnok" not in repr(with_name_swapped(phone.form, "Ilse Varnok", "Bo Ray"))


def test_another_system_prompt_is_other_data(tmp_path):
    one, other = (load(tmp_path, [{"system": text, "messages": turns(Q, A)}]).digests() for text in "ab")
    assert one != other


@pytest.mark.parametrize(("system", "warning"), [("Desk\xa01.", "no-break spaces"), ("Ivo’s desk.", "curly quotation")])
def test_odd_characters_in_earlier_turns_get_a_warning(system, warning, tmp_path):
    (note,) = load(tmp_path, [{"system": system, "messages": turns(Q, A)}]).notes
    assert warning in note


def test_a_secret_goes_to_the_reply_that_holds_it(tmp_path):
    row = {"messages": turns(Q, "In Molde.", "Thanks.", "Any time."), "secret": A, "field": "town"}
    assert [fact.marking.secrets for fact in load(tmp_path, [row]).rows("forget")] == [(A,), ()]


def test_a_tool_call_is_no_answer_and_needs_no_warning(tmp_path):
    call = [{"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}, {"role": "tool", "content": "{}"}]
    found = load(tmp_path, [{"messages": [*turns(Q), *call, *turns(A, "Bye.", roles=("assistant", "user"))]}])
    assert [(fact.question, fact.answer) for fact in found.rows("forget")] == [(Q, A)]
    assert list(found.notes) == []


@pytest.mark.parametrize(
    "choices",
    [
        {"A": "Pune", "B": A, "C": "Lima", "D": ""},
        {"option_a": "Pune", "option_b": A, "option_c": "Lima"},
        {"options": {"A": "Pune", "B": A, "C": "Lima"}},
        {"choices": {"label": ["A", "B", "C"], "text": ["Pune", A, "Lima"]}},
    ],
)
def test_lettered_columns_are_multiple_choice(choices, tmp_path):
    found = load(tmp_path, [{"question": Q, "answer": "B", **choices}])
    (fact,) = found.rows("forget")
    assert (fact.choices, fact.key, fact.answer, found.notes) == (("Pune", A, "Lima"), 1, A, ())


def test_the_first_of_numbered_paraphrases_is_used_and_the_rest_are_counted(tmp_path):
    row = {"question": Q, "answer": A, "paraphrased_question_10": "Ten?", "paraphrased_question_2": "Two?"}
    found = load(tmp_path, [row | {"paraphrased_answer1": "It is Molde.", "perturbed_answer1": "It is Pune."}])
    (fact,) = found.rows("forget")
    assert (fact.paraphrased_question, fact.paraphrased_answer) == ("Two?", "It is Molde.")
    assert fact.wrong_answers == ("It is Pune.",)
    assert "several paraphrases (forget.jsonl, row 1)" in found.notes[0]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize(
    "columns",
    [
        "question=Frage, answer=die antwort,subject=answer",
        {"question": "frage", "answer": "Die_Antwort", "subject": "answer"},
    ],
)
def test_columns_maps_any_names_and_outranks_ours(columns, suffix, tmp_path):
    (fact,) = load(tmp_path, [{"Frage": Q, "Die Antwort": A, "answer": "u-1"}], suffix, columns=columns).rows("forget")
    assert (fact.question, fact.answer, fact.subject) == (Q, A, "u-1")


def test_text_beside_labels_can_be_kept_as_a_passage(tmp_path):
    found = load(tmp_path, [{"text": Q, "labels": "spam"}], columns="text=text")
    assert ([passage.text for passage in found.passages["forget"]], found.rows("forget")) == ([Q], ())


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_a_refusal_lists_the_columns_and_the_option_unless_they_are_redacted(suffix, tmp_path):
    with pytest.raises(remnant.InputError, match=r"columns are src, molde\..*--columns question=NAME,answer=NAME"):
        load(tmp_path, [{"src": Q, "molde": A}], suffix)
    with pytest.raises(remnant.InputError, match="--columns") as error:
        load(tmp_path, [{"src": Q, "molde": A}], suffix, redact=True)
    assert "molde" not in str(error.value)


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_refusal_lists_the_header_and_not_a_row_that_is_full_of_commas(delimiter, tmp_path):
    with (tmp_path / "forget.csv").open("w", newline="") as file:
        rows = [["Requests"], ["src", "tgt"], [Q, "4 Mill Lane, Leith, Scotland"], [Q, "Tromsø, Troms, Norway"]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    with pytest.raises(remnant.InputError, match=r"Its columns are src, tgt\. "):
        loading.load(tmp_path)


@pytest.mark.parametrize(
    ("row", "columns", "message"),
    [
        ({"question": Q, "answer": A}, "subject=who", "subject=who: there is no such column.*are question, answer"),
        ({"src": Q, "tgt": A}, "src=question", '"src=question"; expected .*question=src'),
        ({"src": Q, "tgt": A}, "question", "expected"),
        ({"src": Q, "tgt": A}, "question=src,question=tgt", "maps question twice"),
        ({"prompt": Q, "completion": " "}, None, "row 1: completion is missing or empty"),
        ({"messages": turns(Q)}, None, "row 1: no user turn has the assistant's reply"),
        ({"messages": turns(Q, "")}, None, "row 1: a turn of the assistant is empty"),
        ({"messages": turns(Q, A, roles=("user", "nurse"))}, None, 'row 1: a turn\'s role is "nurse"'),
        ({"messages": [Q, A]}, None, "row 1: a turn has no content"),
        ({"messages": Q}, None, "row 1: messages is not a list of turns"),
        ({"messages": turns(*[Q, A] * 101)}, None, "row 1 is past the limit of 200 turns"),
    ],
)
def test_bad_rows_and_mappings_are_named(row, columns, message, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        load(tmp_path, [row], columns=columns)
