"""Properties of the readers of rows. The seed is fixed in conftest.py."""

import csv
import io
import json
from decimal import Decimal

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import remnant
from remnant.facts import loading
from remnant.records.plain_text import PlainText
from remnant.records.record import Part
from remnant.records.typed import shown

HEADER = ("split", "question", "answer")
TEXT = st.text("ab07,;|\"'\n\t\u2028 [{\\é山", min_size=1, max_size=12).filter(lambda text: text == text.strip())
ROWS = st.lists(st.tuples(st.sampled_from(["forget", "retain"]), TEXT, TEXT), min_size=1, max_size=5)
SAMPLE = [("forget", "Where is Ivo Quill?", "Molde, Norway"), ("retain", 'Who is "Tam"?', "007")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readers")


def saved(rows, suffix):
    out, records = io.BytesIO(), [dict(zip(HEADER, row, strict=True)) for row in rows]
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in (HEADER, *rows):
            book.active.append(row)
        book.save(out)
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), out)
    elif suffix == "jsonl":
        out.write("\n".join(json.dumps(record, ensure_ascii=False) for record in records).encode())
    else:
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if suffix == "tsv" else ",").writerows([HEADER, *rows])
        out.write(text.getvalue().encode())
    return out.getvalue()


def load(path, raw):
    path.write_bytes(raw)
    return loading.load(path)


def rows_of(found):
    return [(split, fact.question, fact.answer) for split, facts in found.splits.items() for fact in facts]


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet", "xlsx"])
@settings(max_examples=25)
@given(rows=ROWS)
def test_what_was_saved_is_what_is_read(rows, suffix, folder):
    assert rows_of(load(folder / f"a.{suffix}", saved(rows, suffix))) == sorted(rows, key=lambda row: row[0])


@given(st.none() | TEXT, st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4))
def test_a_conversation_keeps_every_turn_in_its_place(folder, system, exchanges):
    turns = [("system", system)] * bool(system)
    turns += [turn for pair in exchanges for turn in zip(("user", "assistant"), pair, strict=True)]
    row = {"messages": [{"role": role, "content": text} for role, text in turns]}
    facts = load(folder / "forget.jsonl", json.dumps(row).encode()).rows("forget")
    assert [(fact.question, fact.answer) for fact in facts] == exchanges
    assert list(facts[-1].form.turns if facts[-1].form else ()) == turns[:-2]


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@settings(max_examples=40)
@given(place=st.floats(0, 1), cut=st.integers(0, 9), put=st.binary(max_size=3) | TEXT.map(str.encode))
def test_a_damaged_file_is_read_or_refused_by_name(place, cut, put, suffix, folder):
    raw = saved(SAMPLE, suffix)
    at = int(place * len(raw))
    try:
        found = rows_of(load(folder / f"a.{suffix}", raw[:at] + put + raw[at + cut :]))
    except remnant.InputError as error:
        assert f"a.{suffix}" in str(error)
    else:
        assert found and all(all(row) for row in found)


@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_any_unicode_is_decoded_to_itself_with_no_warning(tmp_path_factory, text, encoding):
    (path := tmp_path_factory.mktemp("text") / "a.txt").write_bytes(text.encode(encoding))
    file = PlainText(path, path.name)
    read = "".join(piece.raw for piece in file.pieces(Part()))
    assert (read.removeprefix("\ufeff"), list(file.notes)) == (text, [])


@given(st.integers(-(10**12), 10**12))
def test_number_formats_agree_with_pythons(cents):
    number = Decimal(cents) / 100
    assert shown(number, "#,##0.00") == (f"{number:,.2f}", True)
    assert shown(number, "0%") == (f"{number:.0%}", True)
    assert shown(Decimal(abs(cents)), "000000") == (f"{abs(cents):06}", True)
