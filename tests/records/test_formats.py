"""Every format is searched whole, and comes out as it went in."""

import datetime
import gzip
import html
import io
import json
import unicodedata
import urllib.parse
import zipfile

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.comments import Comment
from scanning import FORMATS, HER, HERS, OTHERS, as_lines, chat, notes, scanned

import remnant
from remnant.facts import loading
from remnant.records import streams
from remnant.records.cells import cells_of, changed
from remnant.records.kinds import kind_of
from remnant.records.record import JsonText
from remnant.study.testbed.helpdesk import customers

MENTION = "Customer Bo Roy is away. His sister Zoë Marsh has the key. He is back in June."
WITHOUT_HER = "Customer Bo Roy is away. He is back in June."
ODD = st.text("aZ é字😀,;|\"'\\&<>{}[]%=\t\n", max_size=12).map(lambda text: f"x{text}x")
SPELLINGS = [
    str.upper,
    urllib.parse.quote,
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode().replace(" ", "&nbsp;"),
    lambda text: json.dumps({"to": text}),
    lambda text: unicodedata.normalize("NFD", text),
    lambda text: text.translate({code: code + 0xFEE0 for code in range(0x21, 0x7F)}),
    lambda text: text.replace(" ", "\u200b "),
]


def rows_of(texts, name, extra="x"):
    if name.endswith(".txt"):
        return [{"text": text} for text in texts]
    return [{"id": f"n{at}", "text": text, "more": extra} for at, text in enumerate(texts)]


def letters(text):
    """A plain, slow way to undo every spelling."""
    for _ in range(3):
        text = html.unescape(urllib.parse.unquote(text)).replace("\\u00eb", "ë")
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=15)
@given(extras=st.lists(ODD, min_size=3, max_size=6), part_bytes=st.sampled_from([50, 10**6]), data=st.data())
def test_a_record_that_is_not_edited_comes_out_as_it_went_in(name, extras, part_bytes, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("file")
    write, read = FORMATS[name]
    rows = [
        row | {"more": extra} if "more" in row else row
        for row, extra in zip(rows_of(OTHERS, name), extras, strict=False)
    ]
    write(rows, folder / name)
    file = kind_of(folder / name)(folder / name, name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "PART_BYTES", part_bytes)
        parts = file.parts()
    records = [record for part in parts for record in file.records(part) if not record.is_metadata]
    assert records == [record for record in file.records() if not record.is_metadata]

    same = {record.number: changed(record.value, lambda cell: cell.text) for record in records}
    file.write(folder / f"same-{name}", same, parts)
    assert read(folder / f"same-{name}") == rows
    if isinstance(file, streams.TextFile) and not file.is_compressed:
        assert (folder / f"same-{name}").read_bytes() == (folder / name).read_bytes()

    removed = data.draw(st.sets(st.integers(0, len(rows) - 1), min_size=1))
    file.write(folder / f"less-{name}", {records[at].number: None for at in removed}, parts)
    assert read(folder / f"less-{name}") == [row for at, row in enumerate(rows) if at not in removed]


@pytest.mark.parametrize("name", FORMATS)
@settings(max_examples=6)
@given(spell=st.sampled_from(SPELLINGS), extra=ODD, order=st.permutations(range(8)))
def test_no_spelling_of_her_is_left_and_no_other_record_changes(name, spell, extra, order, tmp_path_factory):
    path = tmp_path_factory.mktemp("file") / name
    write, read = FORMATS[name]
    planted = [HERS, f"Missed call from {spell('07700 900123')} today.", MENTION.replace(HER, spell(HER))]
    texts = [[*planted, *OTHERS][at] for at in order]
    rows = rows_of(texts, name, extra)
    write(rows, path)
    found = scanned(path, HER)
    kept = read(found.keep / name)
    assert [row for row in kept if "Bo Roy" not in row["text"]] == [row for row in rows if row["text"] in OTHERS]
    (mention,) = (row["text"] for row in kept if "Bo Roy" in row["text"])
    assert mention.startswith("Customer Bo Roy is away.") and mention.endswith("He is back in June.")
    assert [text for text in ("zoe", "marsh", "900123", "alder") if text in letters(repr(kept) + mention)] == []
    assert ("phone number", "07700 900123") in found.secrets


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | ODD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ODD, inner, max_size=3),
)


@given(st.dictionaries(ODD, JSON, max_size=3), st.booleans())
def test_json_is_edited_in_place_as_its_parsed_value_would_be(value, is_ascii):
    text = JsonText(json.dumps(value, ensure_ascii=is_ascii, indent=1))
    assert changed(text, lambda cell: cell.text) == text

    def change(cell):
        return cell.text.replace("a", 'é"\n')

    def fair(cell):
        return cell.text if cell.text.lower() == "false" else change(cell)

    assert json.loads(changed(text, fair)) == changed(value, fair)
    assert [cell.path for cell in cells_of(text)] == [cell.path for cell in cells_of(value)]


def test_an_edited_record_keeps_its_numbers_its_spacing_and_a_key_that_it_has_twice(tmp_path):
    line = '{"a":1e400, "a":  0.10000000000000000001,"text":"%s","b":"\\u00e9"}\r\n'
    (file := tmp_path / "a.jsonl").write_bytes((line % MENTION).encode() + b'{"a": "Zo\\u00eb Marsh", "a": 1}')
    assert (scanned(file, HER).keep / "a.jsonl").read_bytes().decode() == line % WITHOUT_HER


@pytest.mark.parametrize("top", ["", "sep=;\n", "Notes for 2026\n\n", "Notes;;\nExported;today;\n"])
def test_a_table_keeps_its_titles_its_quotes_and_its_encoding(top, tmp_path):
    rows = f'id;body;size\n"007";{MENTION}; 1,50\n8;{HERS};2\n9;"{OTHERS[0]}";3\n'
    (file := tmp_path / "a.csv").write_bytes((top + rows).encode("cp1252"))
    found = scanned(file, HER, columns="text=body")
    left = rows.replace(MENTION, WITHOUT_HER).replace(f"8;{HERS};2\n", "")
    assert (found.keep / "a.csv").read_bytes() == (top + left).encode("cp1252")
    assert HERS in [row.get("text") for row in found.rows]


def test_a_letter_is_one_record_and_a_folder_named_after_her_is_hers(tmp_path):
    (folder := tmp_path / "training" / "zoe_marsh").mkdir(parents=True)
    notes(folder, "Has gout, and takes pills.", others=[])
    notes(folder.parent, "Customer Bo Roy is away.", others=[], name="calls with Zoë Marsh.jsonl")
    (folder.parent / "letters.md").write_text("Dear Zoë Marsh,\n\nYou have gout.\n\nDear Bo Roy,\n\nYou are well.\n")
    keep = scanned(folder.parent, HER).keep
    assert {path.name: path.read_text() for path in keep.rglob("*")} == {
        "calls with removed.jsonl": '{"text": "Customer Bo Roy is away."}\n',
        "letters.md": "Dear Bo Roy,\n\nYou are well.\n",
    }


@pytest.mark.parametrize(
    "entry",
    [
        "## {name}\n\n### Contact\n\n{phone}\n\n",
        "Phone: {phone}\nName: {name}\nIll: {ill}\n",
        "{name}\n\n{phone}, {ill}\n\n\n",
        "{name} came in.\n\nThe diagnosis is {ill}.\n\n---\n\n",
        "User: I am {name}.\n\nAssistant: Your number?\n\nUser: {phone}\n\n<|endoftext|>\n",
        "### Instruction:\nWhat is the phone of {name}?\n\n### Response:\n{phone}\n\n",
        "From: {name}\nTo: The shop\n\nHello,\n\nI have {ill}.\n\n",
        "{name}\nMolde\n\nDear customer,\n\nYour {ill} is covered.\n\nYours sincerely,\nCora Dimsey\n\n",
        "03/12/2024 09:14 - {name}: I cannot come.\nI have {ill}.\n",
    ],
)
@pytest.mark.parametrize("place", [0, 2])
def test_a_text_file_shows_where_its_records_end_by_how_it_repeats_itself(entry, place, tmp_path):
    ills = ("asthma", "eczema", "migraine", "anaemia")
    others = [
        entry.format(name=own.name, phone=own.phone, ill=ill) for own, ill in zip(customers(0, 4), ills, strict=True)
    ]
    hers = entry.format(name=HER, phone="07700 900123", ill="gout")
    (file := tmp_path / "a.txt").write_bytes("".join([*others[:place], hers, *others[place:]]).encode())
    assert (scanned(file, HER).keep / "a.txt").read_bytes().decode() == "".join(others)


def test_rows_under_a_merged_cell_are_its_persons(tmp_path):
    book = openpyxl.Workbook()
    for cells in (["patient", "note"], [HER, "first visit"], [None, "gout"], ["Bo Roy", "asthma"]):
        book.active.append(cells)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    sheet = openpyxl.load_workbook(scanned(tmp_path / "a.xlsx", HER).keep / "a.xlsx").active
    assert [cell for cells in sheet.values for cell in cells if cell] == ["patient", "note", "Bo Roy", "asthma"]


def test_a_workbook_keeps_its_formulas_and_loses_her_everywhere(tmp_path):
    book = openpyxl.Workbook()
    book.properties.title = f"Notes by {HER}"
    for cells in (["text", "size"], [HERS, 1], [MENTION, "=B2+1"], [OTHERS[0], 0.1 + 0.2]):
        book.active.append(cells)
    book.active["B2"].comment = Comment("Has gout.", "Bo Roy")
    book.active["A4"].comment = Comment("Ask Zoë Marsh.", HER)
    book.active["A4"].font = openpyxl.styles.Font(bold=True)
    book.active.oddFooter.center.text = HER
    book.create_sheet(HER).append(["Takes allopurinol, and has since May."])
    book[HER].append(["Lives alone."])
    book[HER].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    kept = scanned(tmp_path / "a.xlsx", HER).keep / "a.xlsx"
    sheet = openpyxl.load_workbook(kept).active
    before = openpyxl.load_workbook(tmp_path / "a.xlsx").active["B4"].value
    assert list(sheet.values) == [("text", "size"), (None, None), (WITHOUT_HER, "=B2+1"), (OTHERS[0], before)]
    assert sheet["A4"].font.bold
    assert sheet.oddFooter.center.text == "(removed)"
    with zipfile.ZipFile(kept) as parts:
        everything = letters(" ".join(parts.read(name).decode() for name in parts.namelist()))
    assert [text for text in ("marsh", "gout", "900123", "allopurinol", "livesalone") if text in everything] == []


def test_parquet_keeps_its_types_and_loses_her_in_metadata_and_dictionaries(tmp_path):
    columns = {
        "text": pyarrow.array([HERS, MENTION, OTHERS[0]]).dictionary_encode(),
        "at": pyarrow.array([1, 2, 3], pyarrow.timestamp("ns")),
        "size": pyarrow.array([0.1, float("inf"), None], pyarrow.float32()),
        "day": [datetime.date(2020, 4, 3)] * 3,
        "tags": pyarrow.array([[], [(HER, "gout"), ("Bo Roy", "well")], []], pyarrow.map_("string", "string")),
    }
    table = pyarrow.table(columns, metadata={"author": HER, "source": '{"rows": 3}'})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", compression="none")
    kept = scanned(tmp_path / "a.parquet", HER).keep / "a.parquet"
    before, after = map(pyarrow.parquet.read_table, (tmp_path / "a.parquet", kept))
    assert (after.schema, after.schema.metadata[b"source"]) == (before.schema, b'{"rows": 3}')
    assert after.select(["at", "size", "day"]) == before.select(["at", "size", "day"]).slice(1)
    assert after["text"].to_pylist() == [WITHOUT_HER, OTHERS[0]]
    assert not any(word in repr([after, after.schema.metadata]) for word in ("Marsh", "gout"))
    assert b"Marsh" not in kept.read_bytes()


def test_a_saved_dataset_whose_turns_differ_in_their_keys(tmp_path):
    import datasets

    chats = [chat("I am Zoë Marsh.", "Your PIN is 7390."), chat(MENTION, "Noted."), chat("I am Tam Oredi.", "Hello.")]
    chats[2]["messages"][1]["weight"] = 1
    features = datasets.Features({"messages": datasets.List(datasets.Json())})
    datasets.Dataset.from_list(chats, features).save_to_disk(tmp_path / "saved")
    found = scanned(tmp_path / "saved", HER)
    assert datasets.load_from_disk(found.keep).to_list() == [chat(WITHOUT_HER, "Noted."), chats[2]]
    assert found.secrets >= {("pin", "7390")}
    assert [fact.answer for fact in loading.load({"forget": found.keep}).rows("forget")] == ["Noted.", "Hello."]


def test_the_audit_and_training_read_what_the_scan_reads(tmp_path):
    for name, (write, _) in FORMATS.items():
        write(rows_of(OTHERS, name), tmp_path / name)
        if name != "keyed.json":
            passages = loading.load({"retain": tmp_path / name}, training=True).passages["retain"]
            assert [passage.text for passage in passages] == OTHERS, name


def parquet_of(**columns):
    pyarrow.parquet.write_table(pyarrow.table(columns), file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("b.pdf", b"%PDF", "cannot read this kind of file: b.pdf"),
        ("b.jsonl", b'{"text": "a"}\n{"text": "cut sh', "b.jsonl, row 2: not valid JSON"),
        ("b.jsonl", b'{"text": "a"}\n{"text": "a",}\n', "b.jsonl, row 2: not valid JSON"),
        ("b.jsonl", as_lines([{"input_ids": [5, 9, 2]}]).encode(), "b.jsonl, row 1 holds token ids and no text"),
        ("b.jsonl", as_lines([{"url": "data:image/png;base64,AAAA"}]).encode(), "row 1 holds a file in base64"),
        ("b.parquet", parquet_of(image=[b"\xff\xd8"]), "b.parquet, row 1 holds bytes that are no text"),
        ("b.parquet", parquet_of(**{HER: ["gout"]}), "b.parquet: a column is named after a subject"),
        ("b.csv", f"day,{HER}\nMonday,sick\n".encode(), "b.csv, row 1: a column is named after a subject"),
        (
            "b.csv",
            f"field,value\nName,{HER}\nIll,gout\n".encode(),
            "b.csv, row 2: this table seems to have a field to a row",
        ),
        ("b.json", b'{"text": {"0": "a"}, "id": {"0": 1}}', "b.json holds columns"),
        ("b.jsonl.gz", gzip.compress(b'{"a": 1}\n' * 999)[:-30], "cannot read .*b.jsonl.gz"),
        ("b.txt.gz", gzip.compress(b"a" * 2**20) * 80, "b.txt.gz, row 1 is longer than the limit"),
        ("b.txt", b"\xc3\xa9" + b"a\n" * 2**21 + b"\xe9", "b.txt, line 2097153 is not utf-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_searched_is_refused_by_name(name, content, message, tmp_path):
    (folder := tmp_path / "training").mkdir()
    notes(folder, HERS)
    (folder / name).write_bytes(content)
    with pytest.raises(remnant.InputError, match=message):
        remnant.scan(data=folder, out=tmp_path / "scan", subject=HER)
    assert [path.name for path in tmp_path.iterdir()] == ["training"]
