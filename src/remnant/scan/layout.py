"""Where the shape of a text begins and ends what is said of a subject: paragraphs, lists and forms."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from remnant.scan.cues import NAME_WORDS, words_of
from remnant.scan.text import BLANK_LINE, Bounds, Plain

LONGEST_HEADING = 3  # words beside the name
_BULLET = regex.compile(r"(?m)(?<=^( *))[-*•] ")
_LABEL = regex.compile(r"([^:\n]{1,30}):")


class Mark(NamedTuple):
    """Words that point to a person."""

    start: int
    end: int
    is_hers: bool
    is_name: bool = True  # or else a pronoun, or a word such as "customer"


class Layout:
    """It is given one cell's sentences in order.

    An entry is a paragraph or an item of a list. A field is a line that begins with a label and a colon.
    """

    def __init__(self, plain: Plain) -> None:
        self._plain = plain
        self._is_under_her_heading = False
        self._indent: int | None = None  # of the current entry's bullet, if it has one
        self._her_indent: int | None = None  # the same for the entry that has her name
        self._her_label: set[str] = set()  # the words of the label before her name
        self._label_was_repeated = False
        self._fields: Bounds | None = None  # the current entry so far, if it is only fields that name nobody
        self._fields_above: Bounds | None = None  # the same before the last sentence

    def leaves_her(self, done: int, sentence: Bounds, names: Sequence[Mark]) -> bool:
        """Takes the next sentence and its names. `done` is where the one before it ended.

        What is said of her ends at a blank line, unless her name is a heading; at the next item of her list; or in a
        form, at the first label that no longer repeats a word of hers, as "Contact phone" does.
        """
        text = self._plain.text
        start, end = sentence
        label = _LABEL.match(text, start)
        label_words = set(words_of(label[1])) if label else set()
        bullet = _BULLET.match(text, start)
        indent = len(bullet[1]) if bullet else None
        is_a_new_paragraph = BLANK_LINE.search(text, done, start) is not None

        leaves_her_paragraph = is_a_new_paragraph and not self._is_under_her_heading
        leaves_her_item = indent is not None and self._her_indent is not None and indent <= self._her_indent
        repeats_her_label = not label_words.isdisjoint(self._her_label)
        leaves_her_fields = self._label_was_repeated and bool(label_words) and not repeats_her_label
        self._label_was_repeated |= repeats_her_label

        if bullet or is_a_new_paragraph or not done:
            self._indent = indent
            self._fields = (start, start)
        self._fields_above = self._fields
        self._fields = (self._fields[0], end) if self._fields and label and not names else None

        if names:
            self._is_under_her_heading = False
            self._her_indent = None
            self._her_label = set()
            self._label_was_repeated = False
        if names and names[-1].is_hers:
            follows_a_label = label and label.end() <= names[0].start
            self._is_under_her_heading = not follows_a_label and self._is_a_heading(sentence, names)
            self._her_indent = self._indent
            self._her_label = label_words
        return leaves_her_paragraph or leaves_her_item or leaves_her_fields

    def _is_a_heading(self, sentence: Bounds, names: Sequence[Mark]) -> bool:
        plain = self._plain
        start, end = sentence
        words_of_names = plain.count_words(names[0].start, names[-1].end)
        words_beside = plain.count_words(start, end) - words_of_names
        return words_beside <= LONGEST_HEADING and plain.text[end - 1] not in ".>"

    def fields_above(self, start: int) -> Bounds | None:
        """The fields before the last sentence in its entry, if that is a "Name:" line in a list of such entries."""
        text = self._plain.text
        label = _LABEL.match(text, start)
        above = self._fields_above
        if not (label and above and above[0] < above[1]):
            return None
        words = words_of(label[1])
        labels_a_name = NAME_WORDS.last_in(words[:1]) or "".join(words) in NAME_WORDS
        is_repeated = text.count(label[0]) > 1
        return above if labels_a_name and is_repeated else None
