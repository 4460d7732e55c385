"""What all text files share: gzip, encodings, parts, and writing back what was not edited."""

import codecs
import gzip
import io
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from remnant.errors import InputError, first_line
from remnant.records.decoding import encoding_of
from remnant.records.record import Edits, Followed, Part, Record, RecordFile

LONGEST_RECORD = 2**26  # characters
PART_BYTES = 2**22
_SAMPLE_BYTES = 2**20
_MARK = "\ufeff"


class Piece(NamedTuple):
    """A file's pieces, joined, are the file."""

    row: int
    raw: str
    value: Any = None  # None for what is no record, such as a blank line
    header: tuple[str, ...] | None = None  # given only if a part can begin here; () in a file without columns
    sheet: str = ""
    is_metadata: bool = False
    in_a_list: bool = False  # of JSON, where commas stand between records


class TextFile(RecordFile):
    @abstractmethod
    def _pieces(self, stream: IO[str], part: Part) -> Iterator[Piece]:
        """Cuts the text of a part into pieces."""

    @abstractmethod
    def _rewritten(self, piece: Piece, value: Any) -> str:
        """The piece's text with a new value."""

    def _another(self, piece: Piece, value: Any) -> str:
        """The text of a record that is added after `piece`."""
        gap = "" if piece.raw.endswith(("\n", "\r")) else "\n"
        return gap + self._rewritten(piece, value)

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() == ".gz"

    @contextmanager
    def _bytes(self) -> Iterator[IO[bytes]]:
        opener = gzip.open if self.is_compressed else open
        try:
            with opener(self.path, "rb") as file:
                yield cast(IO[bytes], file)
        except UnicodeError:
            raise self._not_in_its_encoding() from None
        except (EOFError, zlib.error, gzip.BadGzipFile, PermissionError) as error:
            raise InputError(f"cannot read {self.path}: {first_line(error)}. Check the file.") from None

    def _not_in_its_encoding(self) -> InputError:
        line = 1
        decoder = codecs.getincrementaldecoder(self.encoding)()
        with self._bytes() as file, suppress(UnicodeError):
            while block := file.readline(_SAMPLE_BYTES):
                line += decoder.decode(block).count("\n")
        advice = "Give another --encoding, or leave it out" if self.given_encoding else "Name it with --encoding"
        return InputError(f"{self.name}, line {line} is not {self.given_encoding or self.encoding}. {advice}.")

    @cached_property
    def encoding(self) -> str:
        """By the first megabyte that is not plain ASCII. A byte-order mark is then read as a character."""
        lines_before = 0
        with self._bytes() as file:
            while sample := file.read(_SAMPLE_BYTES):
                if not sample.isascii() or b"\0" in sample:
                    break
                lines_before += sample.count(b"\n")
                if file.tell() > LONGEST_RECORD * (lines_before + 1):
                    raise self.too_long(1)
            if b"\0" not in sample:
                sample += file.readline(_SAMPLE_BYTES)  # so that no character is cut in two
        return encoding_of(sample, self.name, self.given_encoding, self.notes, lines_before)

    def prepare(self) -> None:
        _ = self.encoding

    def too_long(self, row: int) -> InputError:
        limit = f"the limit of {LONGEST_RECORD:,} characters"
        return InputError(f"{self.name}, row {row} is longer than {limit}. Cut it into several records.")

    def lines(self, stream: IO[str], row: int = 1) -> Iterator[str]:
        while line := stream.readline(LONGEST_RECORD):
            if len(line) == LONGEST_RECORD:
                raise self.too_long(row)
            row += 1
            yield line

    @cached_property
    def beginning(self) -> str:
        with self._text(Part()) as stream:
            return stream.read(_SAMPLE_BYTES).removeprefix(_MARK)

    @contextmanager
    def _text(self, part: Part) -> Iterator[IO[str]]:
        encoding = self.encoding
        with self._bytes() as file:
            file.seek(part.offset)
            content = file if part.is_last else io.BytesIO(file.read(part.size))
            yield io.TextIOWrapper(content, encoding, newline="")

    def pieces(self, part: Part) -> Iterator[Piece]:
        with self._text(part) as stream:
            if not part.offset:
                if stream.read(1) == _MARK:
                    yield Piece(1, _MARK)
                else:
                    stream.seek(0)
            yield from self._pieces(stream, part)

    def records(self, part: Part | None = None) -> Iterator[Record]:
        part = part or Part()
        number = part.number
        for row, _, value, _, sheet, is_metadata, _ in self.pieces(part):
            if value is not None:
                yield Record(self.name, number, row, value, sheet, is_metadata)
                number += 1

    def parts(self) -> list[Part]:
        can_split = self.encoding == "utf-8" and not self.is_compressed
        parts = []
        part = Part()
        number = count = size = 0
        for row, raw, value, header, _, is_metadata, _ in self.pieces(Part()):
            if size >= PART_BYTES and header is not None and can_split:
                parts.append(part._replace(records=count, size=size, is_last=False))
                part = Part(offset=part.offset + size, number=number, row=row, header=header)
                count = size = 0
            size += len(raw) if raw.isascii() else len(raw.encode())
            if value is not None:
                number += 1
                if not is_metadata:
                    count += 1
        parts.append(part._replace(records=count, size=size))
        return parts

    def write(self, target: Path, edits: Edits, parts: Sequence[Part]) -> None:
        encoder = codecs.getincrementalencoder(self.encoding)()
        ends = [part.number for part in parts[1:]]
        ends.append(max(edits) + 1)
        with target.open("wb") as file, self._bytes() as source:
            # With no name and no time in its header, the same records give the same bytes.
            copy = gzip.GzipFile("", "wb", 6, file, mtime=0) if self.is_compressed else file
            for part, end in zip(parts, ends, strict=True):
                if len(parts) > 1 and edits.keys().isdisjoint(range(part.number, end)):
                    source.seek(part.offset)
                    copy.write(source.read(part.size))
                    continue
                for text in self._edited(self.pieces(part), edits, part.number):
                    copy.write(encoder.encode(text))
            copy.write(encoder.encode("", final=True))
            copy.close()

    def _edited(self, pieces: Iterator[Piece], edits: Edits, number: int) -> Iterator[str]:
        """One text for each piece. `number` is that of the first record among them."""
        for piece in pieces:
            if piece.value is None:
                yield piece.raw
                continue
            if number not in edits:
                yield piece.raw
            elif edits[number] is None:
                yield ""
            elif isinstance(edits[number], Followed):
                yield piece.raw + "".join(self._another(piece, value) for value in edits[number].by)
            else:
                yield self._rewritten(piece, edits[number])
            number += 1
