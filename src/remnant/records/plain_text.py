"""Text and Markdown, which do not say where a record ends. The way in which the file repeats itself shows that."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import IO, Any, NamedTuple

from remnant.pronouns import PRONOUNS
from remnant.records.record import Part
from remnant.records.streams import LONGEST_RECORD, Piece, TextFile

LONGEST_DOCUMENT = 10_000  # characters. A longer record ends at its next blank line
_TITLES = 3  # lines that may stand before the first record
_BLANK_LINES = re.compile(r"\S[^\S\n]*\n((?:[^\S\n]*\n)+)(?=\s*\S)")
_RULE = re.compile(r"\s*(?:([-=*_~#])\1{2,}|<\|\w*(?:end|eot|eos)\w*\|>|</s>)\s*")
_OPENING = re.compile(r"#{1,6} (?:[^:\n]{1,20}:)?|[-*•] |\*\*|\W?\d[\d/.-]+|[^\W\d][\w -]{0,20}:")
_SIGNATURE = re.compile(r"[^\n.!?]{2,30},[^\S\n]*\n[^\n!?]{2,40}(?<![.,])\s*")
_HEADING = re.compile(r"#{1,6} .*|.{1,80}[,:：]|.{1,80}\r?\n[=-]{3,}", re.DOTALL)
_SHE = {pronouns.she.split()[0] for pronouns in PRONOUNS.values()}
_HE = {pronouns.he.split()[0] for pronouns in PRONOUNS.values()}
_SHE_OR_HE = (_SHE | _HE) - {"on", "il"}  # those two also begin sentences as other words
_GOES_ON = re.compile(rf"(?i)(?:{'|'.join(sorted(_SHE_OR_HE))}|her|his)(?![^\W\u3040-\u9fff])")


class _Pattern(NamedTuple):
    """What separates a file's records. The first of these fields that is set decides."""

    has_rules: bool  # lines such as --- or <|endoftext|>
    opening: str | None  # what the first line of each begins with, such as "## " or "From:"
    has_signatures: bool
    blank_lines: int  # between two records. With none, each line is one


class PlainText(TextFile):
    @cached_property
    def _pattern(self) -> _Pattern:
        text = re.sub(r"\r\n?", "\n", self.beginning)
        lines = [line for line in text.split("\n") if line.strip()]
        fewest = max(2, len(text) // LONGEST_DOCUMENT)  # a mark that is rarer than this would give too long records
        rules = re.findall(rf"(?m)(?:^\n|\A)(?:{_RULE.pattern})$|^<\|\w+\|>$|^</s>$", text)
        signatures = list(filter(_SIGNATURE.fullmatch, re.split(r"\n\s*\n", text)))
        return _Pattern(
            has_rules=len(rules) >= fewest,
            opening=_recurring_opening(lines, fewest),
            has_signatures=len(signatures) >= fewest,
            blank_lines=_blank_lines_between_records(text, fewest),
        )

    def paragraphs(self) -> Iterator[str]:
        with self._text(Part()) as stream:
            for _, raw in self._blocks(stream, 1, by_line=False):
                text = raw.strip().lstrip("\ufeff")
                if text:
                    yield text

    def _blocks(self, stream: IO[str], row: int, by_line: bool) -> Iterator[tuple[int, str]]:
        """(row, text) for each paragraph or line, with the blank lines after it."""
        held: list[str] = []
        size = 0
        for line in self.lines(stream, row):
            if held and not line.isspace() and (by_line or held[-1].isspace()):
                yield row, "".join(held)
                row += len(held)
                held = []
                size = 0
            held.append(line)
            size += len(line)
            if size > LONGEST_RECORD:
                raise self.too_long(row)
        if held:
            yield row, "".join(held)

    def _pieces(self, stream: IO[str], part: Part) -> Iterator[Piece]:
        pattern = self._pattern
        by_line = bool(pattern.has_rules or pattern.opening or not pattern.blank_lines)
        held: list[str] = []
        first_row = size = 0
        for row, raw in self._blocks(stream, part.row, by_line):
            is_too_long = size > LONGEST_DOCUMENT and (_blank_lines_after(held[-1]) or not pattern.blank_lines)
            if held and (is_too_long or _begins_a_record(raw, held, pattern)):
                yield _piece(first_row, "".join(held))
                held = []
            if not held:
                first_row = row
                size = 0
            held.append(raw)
            size += len(raw)
        if held:
            yield _piece(first_row, "".join(held))

    def _rewritten(self, piece: Piece, value: Any) -> str:
        return piece.raw.replace(piece.value["text"], value["text"], 1)


class Document(PlainText):
    """One of many short texts in a folder. It is one record."""

    def _pieces(self, stream: IO[str], part: Part) -> Iterator[Piece]:
        yield _piece(1, "".join(self.lines(stream)))


def _piece(row: int, raw: str) -> Piece:
    text = raw.strip()
    return Piece(row, raw, {"text": text} if text else None, header=())


def _opening(line: str) -> str | None:
    match = _OPENING.match(line)
    return match and re.sub(r"\d+", "0", match[0])


def _recurring_opening(lines: Sequence[str], fewest: int) -> str | None:
    """The opening of the file's first line, or of the first below its titles, if at least `fewest` lines have it."""
    counts = Counter(map(_opening, lines))
    for line in lines[:_TITLES]:
        opening = _opening(line)
        if opening and counts[opening] >= fewest:
            return opening
        if not line.startswith("#"):
            break
    return None


def _blank_lines_between_records(text: str, fewest: int) -> int:
    """2 if single blank lines separate paragraphs and wider gaps separate records. Else 1, or 0 if there is none."""
    gaps = [gap.count("\n") for gap in _BLANK_LINES.findall(text)]
    narrow = gaps.count(1)
    wide = len(gaps) - narrow
    if narrow >= wide >= max(fewest, narrow // 10):
        return 2
    return 1 if gaps else 0


def _blank_lines_after(block: str) -> int:
    ending = block[len(block.rstrip()) :]
    return max(0, len(re.findall(r"\r\n?|\n", ending)) - 1)


def _begins_a_record(block: str, held: Sequence[str], pattern: _Pattern) -> bool:
    """With no pattern, what follows a heading or a greeting belongs to it, and so does what begins with "she"."""
    if pattern.has_rules:
        return bool(_RULE.fullmatch(held[-1]))
    if pattern.opening:
        return _opening(block) == pattern.opening
    if pattern.has_signatures:
        return bool(_SIGNATURE.fullmatch(held[-1]))
    if pattern.blank_lines > 1:
        return _blank_lines_after(held[-1]) > 1
    if _HEADING.fullmatch(block.strip()):
        return True
    return not (_HEADING.fullmatch(held[0].strip()) or _GOES_ON.match(block))
