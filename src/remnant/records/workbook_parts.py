"""The XML parts of a workbook, edited as text. A library would write every cell again, and round its numbers."""

import posixpath
import re
import zipfile
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from html import escape, unescape
from itertools import count
from pathlib import Path

RowEdits = dict[int, dict[int, str] | None]
"""A row's number -> the new text of some of its columns, or None to leave the row out."""

_TAG = r"(?:\w+:)?"
_SECTION = "&amp;[LCR]"  # where the left, centre or right part of a header or footer begins
_TEXT = re.compile(rf"""(?:(?<=>)|(?<={_SECTION}))(?:(?!{_SECTION})[^<>])+|(?<==")[^"<>]+(?=")|(?<==')[^'<>]+(?=')""")
_SHEET_DATA = re.compile(rf"(<{_TAG}sheetData\b.*</{_TAG}sheetData>)", re.DOTALL)
_ELEMENT = rf"(?s)<(?P<prefix>{_TAG})(%s)\b(?P<attributes>[^>]*?)(?:/>|>.*?</\1\2>)"
_ROW = re.compile(_ELEMENT % "row")
_CELL = re.compile(_ELEMENT % "c")
_SHARED = re.compile(_ELEMENT % "si")
_COMMENT = re.compile(_ELEMENT % "comment|threadedComment")
_ADDRESS = re.compile(r'\b(?:r|ref)="(?P<column>[A-Z]*)(?P<row>\d+)"')
_USES_ADDRESSES = re.compile(rf"<{_TAG}(?:f|mergeCell|hyperlink|comment|table|definedName|conditionalFormatting)[ >]")
_SHARED_INDEX = re.compile(rf't="s"[^>]*>\s*<{_TAG}v>(\d+)<')
_IS_SHARED = re.compile(r"(?i)xl/sharedStrings\.xml")
_HOLDS_NO_DATA = re.compile(
    r"(?i)\[Content_Types\]\.xml|xl/(?:theme/.*|styles\.xml|printerSettings/.*)|.*/|.*thumbnail.*"
)
_IS_XML = re.compile(r"(?i).*\.(?:xml|rels|vml)")


def is_opaque(name: str) -> bool:
    """Whether the part may hold data in a form that cannot be edited. A pivot table's cache is a copy of the rows."""
    if _HOLDS_NO_DATA.fullmatch(name):
        return False
    return not _IS_XML.fullmatch(name) or "pivotCacheRecords" in name


def metadata(name: str, content: bytes) -> list[str]:
    """The texts and attributes of a part, other than a sheet's cells."""
    if _HOLDS_NO_DATA.fullmatch(name) or _IS_SHARED.fullmatch(name):
        return []
    texts = []
    for around_the_cells in _SHEET_DATA.split(content.decode())[::2]:
        texts += _TEXT.findall(around_the_cells)
    return list(map(unescape, texts))


def merged_down(sheet: bytes) -> dict[int, dict[int, int]]:
    """The first row of a merged range -> its first column -> its last row."""
    from openpyxl.utils import range_boundaries

    merged: dict[int, dict[int, int]] = {}
    for cells in re.findall(rb'mergeCell ref="([A-Z]{1,3}\d+:[A-Z]{1,3}\d+)"', sheet):
        column, first_row, _, last_row = range_boundaries(cells.decode())
        merged.setdefault(first_row, {})[column - 1] = last_row
    return merged


def write(source: Path, target: Path, rows: Mapping[str, RowEdits], texts: Mapping[str, Sequence[str]]) -> None:
    """Writes a copy with edited `rows`, and with new `texts` for what `metadata` gave. Both are keyed by part.

    A removed row leaves a gap only if something in the workbook refers to cells by their address.
    """
    with zipfile.ZipFile(source) as book:
        members = book.infolist()
        content = {member.filename: book.read(member) for member in members}
    xml = {name: raw.decode() for name, raw in content.items() if _IS_XML.fullmatch(name)}
    for name, new in texts.items():
        xml[name] = _with_metadata(xml[name], new)
    closes_gaps = not any(map(_USES_ADDRESSES.search, xml.values()))
    for name, edits in rows.items():
        xml[name] = _with_rows(xml[name], edits, closes_gaps)
        for related in _related(name, xml):
            xml[related] = _without_comments(xml[related], edits)
    used: set[int] = set()
    for text in xml.values():
        used.update(map(int, _SHARED_INDEX.findall(text)))
    for name in filter(_IS_SHARED.fullmatch, xml):
        xml[name] = _with_only(xml[name], used)
    with zipfile.ZipFile(target, "w") as copy:
        for member in members:
            name = member.filename
            copy.writestr(member, xml[name].encode() if name in xml else content[name])


def _with_metadata(xml: str, texts: Sequence[str]) -> str:
    remaining = iter(texts)

    def replaced(match: re.Match[str]) -> str:
        new = next(remaining)
        if new == unescape(match[0]):
            return match[0]
        return escape(new.replace("[", "(").replace("]", ")"))  # a sheet's name cannot hold brackets

    sections = _SHEET_DATA.split(xml)
    sections[::2] = [_TEXT.sub(replaced, section) for section in sections[::2]]
    return "".join(sections)


def _with_rows(xml: str, edits: RowEdits, closes_gaps: bool) -> str:
    removed = sorted(number for number, cells in edits.items() if cells is None)
    number = 0

    def rewritten(row: re.Match[str]) -> str:
        nonlocal number
        address = _ADDRESS.search(row["attributes"])
        number = int(address["row"]) if address else number + 1
        cells = edits.get(number, {})
        if cells is None:
            # Rows with no address are counted, so a gap among them needs an empty row.
            return "" if closes_gaps or address else f"<{row['prefix']}row/>"
        text = _with_cells(row[0], cells) if cells else row[0]
        removed_above = bisect_left(removed, number)
        if closes_gaps and removed_above:
            return re.sub(r'(<[^<>]*? r="[A-Z]*)\d+"', rf'\g<1>{number - removed_above}"', text)
        return text

    return _ROW.sub(rewritten, xml)


def _with_cells(row: str, texts: Mapping[int, str]) -> str:
    from openpyxl.utils import column_index_from_string

    column = -1

    def rewritten(cell: re.Match[str]) -> str:
        nonlocal column
        address = _ADDRESS.search(cell["attributes"])
        column = column_index_from_string(address["column"]) - 1 if address else column + 1
        if column not in texts:
            return cell[0]
        prefix = cell["prefix"]
        attributes = re.sub(r' t="\w+"', "", cell["attributes"])
        # XML cannot hold control characters, so a workbook spells them as _x000B_.
        text = re.sub(r"[\x00-\x08\x0b-\x1f]", lambda sign: f"_x{ord(sign[0]):04X}_", escape(texts[column]))
        inline = f'<{prefix}is><{prefix}t xml:space="preserve">{text}</{prefix}t></{prefix}is>'
        return f'<{prefix}c{attributes} t="inlineStr">{inline}</{prefix}c>'

    return _CELL.sub(rewritten, row)


def _related(sheet: str, xml: Mapping[str, str]) -> Iterator[str]:
    folder, name = posixpath.split(sheet)
    for target in re.findall(r'Target="([^"]*)"', xml.get(f"{folder}/_rels/{name}.rels", "")):
        path = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
        if path in xml:
            yield path


def _without_comments(xml: str, edits: RowEdits) -> str:
    """A comment on a removed row is part of that record."""

    def emptied(comment: re.Match[str]) -> str:
        address = _ADDRESS.search(comment["attributes"])
        if address and edits.get(int(address["row"]), {}) is None:
            return re.sub(r"(?<=>)[^<>]+(?=<)", "", comment[0])
        return comment[0]

    return _COMMENT.sub(emptied, xml)


def _with_only(xml: str, used: set[int]) -> str:
    """Empties the shared strings that no cell points to any more."""
    indices = count()

    def kept(string: re.Match[str]) -> str:
        if next(indices) in used:
            return string[0]
        prefix = string["prefix"]
        return f"<{prefix}si><{prefix}t/></{prefix}si>"

    return _SHARED.sub(kept, xml)
