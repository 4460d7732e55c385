"""Spreadsheets and Parquet, limits, and what is worth a warning."""

import datetime

import openpyxl
import pyarrow.parquet
import pytest

import remnant
from remnant.facts import loading
from remnant.gate.policy import load_policy
from remnant.records import tables

ANSWERS = [1984, 2.5, datetime.date(2020, 4, 3), "007", "None", "東京"]
CLEAN = "split,question,answer\n" + "".join(f"forget,Q{at}?,{answer}\n" for at, answer in enumerate(ANSWERS))


def read(path, text=None):
    if text is not None:
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return loading.load(path)


def test_a_workbook_as_people_keep_it_reads_as_the_clean_file(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes for the audit"])
    for title, rows in (("one", range(4)), ("two", range(4, 6)), ("old", range(2))):
        sheet = book.create_sheet(title)
        for line in (["Requests"], [], [None, " Split", "QUESTION", "Answer "], []):
            sheet.append(line)
        for at in rows:
            sheet.append([None, "Forget ", f"Q{at}?", ANSWERS[at]])
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "facts.xlsx")
    found = read(tmp_path / "facts.xlsx")
    assert found.digests() == read(tmp_path / "clean.csv", CLEAN).digests()
    assert "read as YYYY-MM-DD (facts.xlsx, sheet one, row 7)" in found.notes[0]


@pytest.mark.parametrize(
    ("stored", "text"), [(1984.0, "1984"), (0.1 + 0.2, "0.3"), (datetime.datetime(2020, 4, 3), "2020-04-03")]
)
def test_parquet_gives_the_text_of_a_typed_cell(stored, text, tmp_path):
    columns = {
        "Split": ["forget", None],
        "question": ["Q?", None],
        "answer": [stored, None],
        "wrong_answers": [[1, 2], None],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "facts.parquet")
    (fact,) = read(tmp_path / "facts.parquet").rows("forget")
    assert (fact.answer, fact.wrong_answers) == (text, ("1", "2"))


@pytest.mark.parametrize("split", ["forget.", "ｆｏｒｇｅｔ", "\xa0FORGET"])
def test_a_split_may_be_typed_carelessly(split, tmp_path):
    assert (
        read(tmp_path / "a.csv", CLEAN.replace("forget", split)).digests() == read(tmp_path / "b.csv", CLEAN).digests()
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", CLEAN, "not a readable workbook"),
        ("a.parquet", CLEAN, "not a readable Parquet file"),
        ("a.csv", "split,question,answer\nforget,家は？,東京。\n".encode("shift_jis"), "Save it as UTF-8.*--encoding"),
        ("a.csv", CLEAN, "limit of 5 rows"),
        ("a.json", '{"split": "forget", "question": "Q", "answer": "A"}' * 6, "limit of 5 rows"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(name, content, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 5)
    with pytest.raises(remnant.InputError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


@pytest.mark.parametrize(
    ("rows", "warning"),
    [
        ("forget,Ivo,Is Ivo from Molde or Pune?,molde", "1 answer stands in its own question (a.csv, row 2)"),
        ("forget,Ivo,Where is\xa0Ivo?,Molde", "no-break spaces"),
        ("forget,Ivo,Where is Ivo’s home?,Molde", "curly quotation marks (a.csv, row 2)"),
        ("forget,Ivo,Where?,Molde\nretain,IVO,When?,May", "more than one split (such as Ivo)"),
    ],
)
def test_what_would_mislead_an_audit_gives_a_warning(rows, warning, tmp_path):
    (note,) = read(tmp_path / "a.csv", f"split,subject,question,answer\n{rows}").notes
    assert warning in note


@pytest.mark.parametrize(
    "text",
    [
        "name: " + "[" * 9000,
        "a: &a [x]\n" + "".join(f"{chr(98 + n)}: &{chr(98 + n)} [{f'*{chr(97 + n)}, ' * 9}]\n" for n in range(9)),
    ],
)
def test_deep_or_exploding_yaml_is_refused(text, tmp_path):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(remnant.InputError, match="limit of 20 levels or 20 aliases"):
        load_policy(tmp_path / "p.yaml")
