"""A file gives the right rows, or else a warning or a refusal that names the place and the cause."""

import csv
import io
import time
import tracemalloc

import openpyxl
import pyarrow.parquet
import pytest

import remnant
from remnant.facts import loading
from remnant.facts.files.settings import read_settings
from remnant.records import tables

HEADER = ["split", "question", "answer"]
ROW = ["forget", "Where does Ivo Quill live?", "Molde"]


def load(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return loading.load(path, **options)


def answers(found):
    return [fact.answer for fact in found.rows("forget")]


def workbook(folder, change=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    if change:
        change(book)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


@pytest.mark.parametrize(
    ("encoding", "word"),
    [
        ("cp1250", "Győr"),
        ("cp1251", "Тверь"),
        ("cp1253", "Πάτρα"),
        ("cp1254", "Muğla"),
        ("gbk", "成都"),
        ("mac_roman", "Orléans"),
    ],
)
def test_another_code_page_is_shown_as_it_was_read_and_can_be_named(encoding, word, tmp_path):
    raw = f"split,question,answer\nforget,Who?,Me\nforget,Where?,{word}\n".encode(encoding)
    (note,) = load(tmp_path / "a.csv", raw).notes
    misread = word.encode(encoding).decode("cp1252")
    letter, true_letter = (next(own for own in text if not own.isascii()) for text in (misread, word))
    assert all(part in note for part in ("a.csv", "Windows-1252", "line 3", f'"{letter}"', "--encoding"))
    assert (misread in note, letter in load(tmp_path / "a.csv", raw, redact=True).notes[0]) == (False, False)
    found = load(tmp_path / "a.csv", raw, encoding=encoding)
    assert answers(found) == ["Me", word]
    assert f'read as {encoding}: from line 3 it then has letters such as "{true_letter}"' in found.notes[0]


def test_every_character_of_windows_1252_is_read_as_such(tmp_path):
    letters = list(bytes([*range(0x80, 0xA0), *range(0xA1, 0x100)]).decode("cp1252", "ignore"))
    text = "split,question,answer\n" + "".join(f"forget,Which?,{letter}\n" for letter in letters)
    assert answers(load(tmp_path / "a.csv", text.encode("cp1252"), training=True)) == letters


@pytest.mark.parametrize(
    ("saved", "given"), [("utf-8", None), ("utf-16", None), ("utf-32", None), ("utf-16-be", "utf-16-be")]
)
def test_unicode_gets_no_warning(saved, given, tmp_path):
    found = load(tmp_path / "a.csv", "split,question,answer\nforget,Where?,Győr".encode(saved), encoding=given)
    assert (answers(found), found.notes) == (["Győr"], ())


@pytest.mark.parametrize(
    ("saved", "given", "message"),
    [
        ("cp1250", "utf-8", "a.csv, line 2 is not utf-8"),
        ("cp1250", "cp9999", '--encoding "cp9999" is unknown'),
        ("cp1250", "base64", '--encoding "base64" is unknown'),
        ("utf-16-le", None, "byte-order mark.*--encoding"),
    ],
)
def test_a_wrong_encoding_is_refused(saved, given, message, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        load(tmp_path / "a.csv", "split,question,answer\nforget,Where?,Győr".encode(saved), encoding=given)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('split\tquestion\tanswer\nforget\tMotto?\t"Go on\nforget\tHeight?\t6"\n', "row 2: a quotation mark opens"),
        (
            'question;answer;split\nMotto?;"Go;forget\nAge?;4;forget\nHeight?;6";forget\n',
            "row 2: a quotation mark opens",
        ),
        ("split,question,answer,,\nforget,Age?,40,,\nforget,Pay?,980,25,\n", "row 3: 5 cells under 3 columns"),
        ("forget,Where does Ivo live?,Molde\nsplit,question,answer\nforget,Age?,4\n", "row 1 is a forget row above"),
    ],
)
def test_rows_that_would_be_cut_or_swallowed_are_refused(text, message, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        load(tmp_path / "a.csv", text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ('question\tanswer\nMotto?\t"Go on\nAge?\t40\nHeight?\t6"\n', "lines that look like rows (forget.csv, row 2)"),
        ("question,answer,note\nTown?,Pune, India\nAge?,40\n", "row 3 has 2 cells under 3 columns, and row 2 has 3"),
        ("question,answer,\nTown?,Pune, India\n", "a column that has no name (forget.csv, row 2)"),
        ("Town?,Pune\nquestion,answer\nAge?,40\n", "above the header is as wide as it is (forget.csv, row 1)"),
    ],
)
def test_rows_that_may_be_cut_or_swallowed_get_a_warning(text, warning, tmp_path):
    assert any(warning in note for note in load(tmp_path / "forget.csv", text).notes)


def test_an_address_of_several_lines_gets_no_warning(tmp_path):
    address = "Flat 2, Mill Lane, Leith\nEdinburgh, EH6, Scotland"
    text = io.StringIO()
    csv.writer(text).writerows([HEADER, [*ROW[:2], address]])
    found = load(tmp_path / "a.csv", text.getvalue())
    assert (answers(found), found.notes) == ([address], ())


@pytest.mark.parametrize("lines", [[["split", "qestion", "answer"], ROW], [["Requests"], ROW]])
def test_a_sheet_of_forget_rows_without_a_header_is_refused(lines, tmp_path):
    with pytest.raises(remnant.InputError, match="sheet May, row 2 is a forget row under no header"):
        loading.load(workbook(tmp_path, April=[HEADER, ROW], May=lines))


def test_each_sheet_that_is_not_read_is_named(tmp_path):
    def hide(book):
        book["Old"].sheet_state = "hidden"

    found = loading.load(workbook(tmp_path, hide, New=[HEADER, ROW], Old=[HEADER, ROW], Key=[["Ask Ivo"]], Blank=[]))
    assert answers(found) == ["Molde"]
    assert found.notes[0].startswith("2 sheets of a.xlsx are not read: sheet Old is hidden; sheet Key has no header")


def test_a_sheets_name_may_be_its_split(tmp_path):
    found = loading.load(workbook(tmp_path, Forget=[HEADER[1:], ROW[1:]], Retain=[HEADER[1:], ["Age?", 40]]))
    assert (answers(found), found.rows("retain")[0].answer) == (["Molde"], "40")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["=A2", "=B2", "=C2"], "row 3: split is a formula with no stored value"),
        ([*ROW[:2], "=UPPER(C2)"], "row 3: answer is a formula with no stored value"),
        ([*ROW[:2], "#REF!"], "row 3: answer holds a spreadsheet's error value"),
    ],
)
def test_a_cell_without_a_value_is_refused(row, message, tmp_path):
    with pytest.raises(remnant.InputError, match=message):
        loading.load(workbook(tmp_path, One=[HEADER, ROW, row]))


@pytest.mark.parametrize(
    ("number", "number_format", "text", "warning"),
    [
        (42, "00000", "00042", None),
        (0.075, "0.0%", "7.5%", None),
        (-1250.5, '#,##0.00 "kr";(#,##0.00 "kr")', "(1,250.50 kr)", None),
        (1999, "[$€-407]#,##0", "€1,999", None),
        (12345678, "000-00-0000", "012-34-5678", None),
        (2025550142, r"[<=9999999]###\-####;\(###\)\ ###\-####", "2025550142", "without their format"),
        (3.14159, "0.00", "3.14", "rounds them"),
        (9.8765432109876543e19, "0", "98765432109876540000", "more digits than its type keeps"),
    ],
)
def test_a_number_is_read_as_the_sheet_shows_it(number, number_format, text, warning, tmp_path):
    def style(book):
        book["One"]["C2"].number_format = number_format

    found = loading.load(workbook(tmp_path, style, One=[HEADER, [*ROW[:2], number]]))
    assert answers(found) == [text]
    assert [warning in note and "sheet One, row 2" in note for note in found.notes] == [True] * bool(warning)


def test_a_narrow_float_gains_no_digits(tmp_path):
    numbers = pyarrow.array([36.6, 0.7, 5.0, 123456789.0], pyarrow.float32())
    table = pyarrow.table({"question": ["W?", "X?", "Y?", "Z?"], "answer": numbers})
    pyarrow.parquet.write_table(table, tmp_path / "forget.parquet")
    found = loading.load(tmp_path / "forget.parquet")
    assert answers(found) == ["36.6", "0.7", "5", "123456790"]
    assert "more digits than its type keeps (forget.parquet, row 4)" in found.notes[0]


def test_a_stray_cell_far_away_takes_no_memory(tmp_path):
    def stray(book):
        book["One"]["XFD20000"] = "x"

    path = workbook(tmp_path, stray, One=[HEADER, ROW])
    tracemalloc.start()
    try:
        found = loading.load(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert answers(found) == ["Molde"]
    assert "a column that has no name (a.xlsx, sheet One, row 20000)" in found.notes[0]
    assert peak < 20 * 2**20


@pytest.mark.parametrize(
    ("name", "header", "line", "end"),
    [
        ("forget.jsonl", "", '{"text":"a"}', "\n"),
        ("forget.jsonl", "", ' {"text":"a"}', "\r"),
        ("forget.csv", "text\n", "a", "\n"),
    ],
)
def test_one_row_past_the_limit_is_refused_before_any_is_read(name, header, line, end, tmp_path, monkeypatch):
    monkeypatch.setattr("remnant.facts.files.own.cell_text", lambda *_: pytest.fail("a row was read"))
    start = time.process_time()
    with pytest.raises(remnant.InputError, match=f"{name} is past the limit of 1,000,000 rows"):
        load(tmp_path / name, header + end.join([line] * 1_000_001))
    assert time.process_time() - start < 10


def test_the_limit_counts_rows_and_not_lines(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 3)
    assert len(answers(load(tmp_path / "forget.jsonl", '{"question": "Q?", "answer": "A"}\n\n' * 3))) == 3
    assert len(answers(load(tmp_path / "forget.csv", "question,answer\n" + 'Q?,"A\nB"\n\n' * 3))) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("margin: 0.1\nname: a\n'margin': 0.9\n", 'line 3: the key "margin" is already on line 1'),
        ("methods:\n- NPO:\n    lr: 1\n    lr: 2\n", 'line 4: the key "lr" is already on line 3'),
    ],
)
def test_a_key_twice_in_a_yaml_file_is_refused(text, message, tmp_path):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(remnant.InputError, match=message):
        read_settings(tmp_path / "a.yaml", "a policy", "margin: 0.1")


def test_a_yaml_merge_may_be_overridden(tmp_path):
    (tmp_path / "a.yaml").write_text("one: &one {lr: 1, beta: 2}\ntwo: {<<: *one, lr: 3}\n")
    assert read_settings(tmp_path / "a.yaml", "a sweep", "trials: 3")["two"] == {"lr": 3, "beta": 2}
