"""JSON Lines, a JSON list of records, or an object that holds such lists. Each is read as a stream."""

import json
import re
from collections.abc import Iterator
from itertools import chain, tee
from typing import IO, Any

from remnant.errors import InputError
from remnant.records import tables
from remnant.records.record import JSON_ADVICE, TOO_DEEP, Edits, JsonText, Part
from remnant.records.streams import LONGEST_RECORD, Piece, TextFile

_CHUNK = 2**20
_BLANK = re.compile(r"[\s\ufeff\x1a]*")
_LINE_END = re.compile(r"[^\S\r\n]*(?:\r\n?|\n)?")
_LONGEST_TOKEN = 16  # an error this near to the end of what has been read may only mean that more is needed
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)
_LISTS_OF_RECORDS = re.compile(
    r"(?i)data|dataset|records|rows|items|examples|samples|results|documents|texts|conversations|chats"
    r"|train|validation|dev|test|forget|retain|holdout"
)
_SURELY_RECORDS = 50  # a list of this many objects holds records, whatever its key
_ROLES = ("system", "developer", "user", "human", "assistant", "gpt")


class JsonFile(TextFile):
    def _pieces(self, stream: IO[str], part: Part) -> Iterator[Piece]:
        scanner = _Scanner(self, stream, part.row)
        if not part.offset:
            yield from scanner.first_value()
            yield from scanner.values()
        # A line that is plainly one object is not parsed here, for speed. The scanner takes any other.
        row = scanner.row
        while line := stream.readline(_CHUNK):
            text = line.strip()
            is_one_object = text[:1] == "{" and text[-1] == "}" and text.count("{") == text.count("}")
            if is_one_object and len(line) < _CHUNK and "}{" not in text and "} {" not in text:
                yield Piece(row, line, JsonText(text), ())
                row += 1
            else:
                scanner.resume(line, row)
                yield from scanner.values()
                row = scanner.row

    def _rewritten(self, piece: Piece, value: Any) -> str:
        if piece.value in piece.raw:
            return piece.raw.replace(piece.value, value, 1)
        return piece.raw.replace(piece.value[1:-1], value[1:-1], 1)  # a member of an object, which was given braces

    def _another(self, piece: Piece, value: Any) -> str:
        if piece.value not in piece.raw:
            raise InputError(f"no record can be added to {self.name}, as each has a key. Save it as JSON Lines.")
        if piece.in_a_list:
            return f",{value}"
        return super()._another(piece, value)

    def _edited(self, pieces: Iterator[Piece], edits: Edits, number: int) -> Iterator[str]:
        """A record holds the comma before it, so the one that becomes the first of its list must lose that."""
        to_look_at, to_edit = tee(pieces)
        is_first = False
        for piece, text in zip(to_look_at, super()._edited(to_edit, edits, number), strict=True):
            has_comma = piece.raw.lstrip().startswith(",")
            yield text.replace(",", "", 1) if is_first and has_comma else text
            was_first = is_first or not has_comma
            is_first = was_first and not text


class _Scanner:
    """Cuts JSON of any layout into pieces.

    `_text` is what has been read. The next piece begins at `_start`, and has been scanned up to `_position`.
    """

    def __init__(self, file: JsonFile, stream: IO[str], row: int) -> None:
        self._file = file
        self._stream = stream
        self._limit = max(LONGEST_RECORD, min(file.path.stat().st_size, tables.MAX_FILE_BYTES))
        self._is_in_a_list = False
        self.resume("", row)

    def resume(self, text: str, row: int) -> None:
        self._text = text
        self._start = self._position = 0
        self.row = row

    def _read_more(self, amount: int = 1) -> bool:
        held = len(self._text) - self._start
        if held > self._limit:
            raise self._file.too_long(self.row)
        lines = []
        while amount > 0 and (line := self._stream.readline(_CHUNK)):
            lines.append(line)
            amount -= len(line)
        if lines:
            self._text = "".join([self._text[self._start :], *lines])
            self._position -= self._start
            self._start = 0
        return bool(lines)

    def _skip(self, pattern: re.Pattern[str]) -> None:
        if match := pattern.match(self._text, self._position):
            self._position = match.end()

    def _next(self) -> str:
        """The next character that is not blank, or nothing at the end of the file."""
        self._skip(_BLANK)
        while self._position == len(self._text) and self._read_more():
            self._skip(_BLANK)
        return self._text[self._position : self._position + 1]

    def _take(self) -> str:
        raw = self._text[self._start : self._position]
        self._start = self._position
        self.row += raw.count("\n") + raw.count("\r") - raw.count("\r\n")
        return raw

    def _invalid(self, why: str, position: int) -> InputError:
        line = self.row + self._text.count("\n", self._start, position)
        where = f"line {line}" if self._is_in_a_list else f"row {self.row}"
        return InputError(f"{self._file.name}, {where}: not valid JSON ({why}). {JSON_ADVICE}")

    def _value(self) -> tuple[Any, str]:
        """The next value, and its text."""
        self._next()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                is_cut = error.msg.startswith("Unterminated") or error.pos >= len(self._text.rstrip()) - _LONGEST_TOKEN
                if is_cut and self._read_more(len(self._text) - self._position):
                    continue
                raise self._invalid(error.msg, error.pos) from None
            except RecursionError:
                raise InputError(f"{self._file.name}, row {self.row}: {TOO_DEEP}") from None
            if end < len(self._text) or not self._read_more():  # a number may go on
                text = self._text[self._position : end]
                self._position = end
                return value, text

    def _expect(self, mark: str) -> None:
        if self._next() != mark:
            raise self._invalid(f"Expecting {mark!r}", self._position)
        self._position += 1

    def values(self) -> Iterator[Piece]:
        """A record for each value that begins in the text that has been read."""
        while self._position < len(self._text):
            self._skip(_BLANK)
            if self._position > self._start:
                yield Piece(self.row, self._take())
            if self._position < len(self._text):
                _, text = self._value()
                self._skip(_LINE_END)
                yield Piece(self.row, self._take(), JsonText(text))

    def first_value(self) -> Iterator[Piece]:
        """The records in the file's first value, if it is a container of them. Any other is left to `values`."""
        opening = self._next()
        yield Piece(self.row, self._take())
        if opening == "[" and self._is_a_list_of_records():
            yield from self._list("")
        elif opening == "{":
            document = self._lone_value()
            if document is None:
                return
            keys = self._keys_of_lists(document)
            if keys or (self._is_named_json and _are_alike(list(document.values()))):
                yield from self._members(keys)

    @property
    def _is_named_json(self) -> bool:
        return ".json" in self._file.path.suffixes

    def _lone_value(self) -> Any:
        """The next value if the file has no other after it, or else None. The scanner does not move on."""
        value, _ = self._value()
        is_alone = not self._next()
        self._position = self._start
        return value if is_alone else None

    def _is_a_list_of_records(self) -> bool:
        """Looks ahead. A list may also be one record: the turns of a chat, or one line of JSON Lines."""
        self._position += 1
        first = None
        if self._next() != "]":
            first, _ = self._value()
        self._position = self._start
        if _is_turn(first):
            return False
        if self._is_named_json or isinstance(first, dict) or first is None:
            return True
        return self._lone_value() is not None

    def _keys_of_lists(self, document: dict[str, Any]) -> set[str]:
        """The keys whose lists hold records. There are none if all those lists are empty."""
        if len(document) > 1 and _are_columns(list(document.values())):
            raise InputError(
                f"{self._file.name} holds columns, and not records. Save it with a record on each line, as pandas "
                'does with orient="records", lines=True.'
            )
        lists = {key: cell for key, cell in document.items() if isinstance(cell, list) and not any(map(_is_turn, cell))}
        has_only_lists = len(lists) == len(document)
        keys = set()
        for key, items in lists.items():
            has_objects = _all_are(dict, items)
            if _LISTS_OF_RECORDS.fullmatch(key):
                holds_records = has_objects or has_only_lists or key == "data"
            else:
                holds_records = has_objects and (has_only_lists or len(items) >= _SURELY_RECORDS)
            if holds_records:
                keys.add(key)
        return keys if any(map(document.get, keys)) else set()

    def _entries(self, closing: str) -> Iterator[int]:
        """Steps over the commas of a list or an object, and yields each entry's number for the caller to scan it."""
        number = 0
        while self._next() != closing:
            if number:
                self._expect(",")
            number += 1
            yield number

    def _bracket(self, mark: str) -> Piece:
        self._expect(mark)
        return Piece(self.row, self._take())

    def _list(self, key: str) -> Iterator[Piece]:
        self._is_in_a_list = True
        yield self._bracket("[")
        for number in self._entries("]"):
            _, text = self._value()
            yield Piece(number, self._take(), JsonText(text), sheet=key, in_a_list=True)
        yield self._bracket("]")
        self._is_in_a_list = False

    def _members(self, keys_of_lists: set[str]) -> Iterator[Piece]:
        """Beside lists of records, all else in the object is metadata. With no such list, each member is a record."""
        yield self._bracket("{")
        for number in self._entries("}"):
            key, spelled_key = self._value()
            if key in keys_of_lists:
                yield Piece(0, self._take(), JsonText(spelled_key), is_metadata=True)
                self._expect(":")
                yield from self._list(key)
            else:
                self._expect(":")
                self._value()
                raw = self._take()
                member = raw[raw.index(spelled_key) :]
                yield Piece(number, raw, JsonText("{" + member + "}"), is_metadata=bool(keys_of_lists))
        yield self._bracket("}")


def _all_are(kind: type, values: list[Any]) -> bool:
    return all(isinstance(value, kind) for value in values)


def _are_alike(members: list[Any]) -> bool:
    """Whether they are all lists, or objects of which most have the keys of another."""
    if _all_are(list, members):
        return len(members) > 2
    if not _all_are(dict, members):
        return False
    key_sets = set(map(frozenset, members))
    return 2 * len(key_sets) <= len(members)


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and value.get("role", value.get("from")) in _ROLES


def _are_columns(members: list[Any]) -> bool:
    """Whether they are objects keyed by row number, as pandas writes by default, or flat lists of one length."""
    if _all_are(dict, members):
        return all(column and all(map(str.isdigit, column)) for column in members)
    if not _all_are(list, members):
        return False
    if any(isinstance(cell, dict | list) for cell in chain.from_iterable(members)):
        return False
    lengths = set(map(len, members))
    return len(lengths) == 1 and len(members[0]) > len(members)
