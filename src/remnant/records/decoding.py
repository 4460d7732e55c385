"""Bytes to text."""

import codecs
import math
import re

from charset_normalizer import from_bytes

from remnant import progress
from remnant.errors import InputError
from remnant.records.notes import Notes

# Legacy code pages cannot be told apart reliably, and a wrong guess would change the secrets under test, so one is
# assumed. The library takes UTF-16 and UTF-32 only by their byte-order mark.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_OUTSIDE_ASCII = re.compile(r"[^\x00-\x7f]")
_LETTERS_SHOWN = 3
_NAME_IT = "Save it as UTF-8, or name its encoding, as in --encoding cp1250."


def require_encoding(encoding: str) -> None:
    try:
        b"ab".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise InputError(f'--encoding "{encoding}" is unknown. Give one such as utf-8, cp1250 or shift_jis.') from None


def encoding_of(sample: bytes, name: str, given: str | None, notes: Notes, lines_before: int = 0) -> str:
    """The codec for a user's data file, by --encoding or else by detection. It leaves a byte-order mark in the text."""
    encoding = given
    if not encoding:
        _, encoding = _detected(sample, name, notes, _NAME_IT, lines_before)
    codec = codecs.lookup(encoding).name
    if given and not codec.startswith("utf"):
        text = sample.decode(codec, "ignore")
        _show_letters(text, lines_before, f"{name} is read as {given}", "Give another --encoding.", notes)
    if codec in ("utf-16", "utf-32"):
        is_big_endian = sample.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
        return codec + ("-be" if is_big_endian else "-le")
    return codec.removesuffix("-sig")


def decode(raw: bytes, name: str) -> str:
    """Decodes a file to which --encoding does not apply, and prints any warning at once."""
    notes = Notes()
    text, _ = _detected(raw, name, notes, "Save it as UTF-8.")
    for note in notes:
        progress.notice(f"warning: {note}")
    return text


def _detected(raw: bytes, name: str, notes: Notes, remedy: str, lines_before: int = 0) -> tuple[str, str]:
    """(text, encoding)"""
    # The whole file must decode. Only one byte is sampled, so that no text is rejected for looking odd.
    best = from_bytes(
        raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if best is None or "\0" in str(best):
        raise InputError(f"{name} is not text in UTF-8, Windows-1252, or UTF-16 with a byte-order mark. {remedy}")
    text = str(best).removeprefix("\ufeff")
    if best.encoding == "cp1252":
        _show_letters(text, lines_before, f"{name} is not Unicode, and is read as Windows-1252 (cp1252)", remedy, notes)
    return text, best.encoding


def _show_letters(text: str, lines_before: int, how: str, remedy: str, notes: Notes) -> None:
    """Adds a warning with a few non-ASCII letters to check the code page by. A whole word could be a secret."""
    letters = list(dict.fromkeys(_OUTSIDE_ASCII.findall(text)))
    if not letters:
        return
    line = lines_before + text.count("\n", 0, text.index(letters[0])) + 1
    shown = ", ".join(dict.fromkeys(map(notes.quoted, letters[:_LETTERS_SHOWN])))
    notes.add(f"{how}: from line {line} it then has letters such as {shown}. Are they wrong? {remedy}")
