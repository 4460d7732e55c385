"""Splitting similar texts into a shared frame ("The ward is") and the part that varies ("Oak", "Elm")."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import regex

from remnant.facts.names import mentions
from remnant.facts.secrets.identifiers import Span
from remnant.scan.text import UNSPACED_SCRIPTS

NAME = "\0"  # the token that stands for the subject's name
TAKEN = "\1"  # the token that stands for a secret that is already found
FUNCTION_WORDS = frozenset(
    regex.findall(
        r"\w+",
        "a about an and any are as at be been but by called can could did do does for from had has have he her here "
        "him his how i in is it its know me my named of on or our please s she sure tell that the their them there "
        "they this to was we were what when where which who whom whose why will with would you your",
    )
)
_TOKEN = regex.compile(
    rf"[{UNSPACED_SCRIPTS}]|[\w--[{UNSPACED_SCRIPTS}]]+(?:[-.@/+:][\w--[{UNSPACED_SCRIPTS}]]+)*|[^\w\s]", regex.V1
)
_PRONOUNS = {"she": "he", "they": "he", "her": "his", "their": "his", "him": "his"}
_NEARLY_ALL = 0.9  # a word that this share of similar rows have counts as shared by all
_FRAME_SHARE = 0.15  # the least share of subjects that must have a frame or a template
_FIXED_WORD_SHARE = 0.3  # a word that this share of subjects have is part of a template, and not of a blank
_FIXED_NAME_SHARE = 0.5  # the same for a number or a capitalised word, which is more likely to be a value
_LONGEST_FRAME = 60  # tokens
_MOST_WORDS = 14  # in a value
_MOST_LOWER_CASE_WORDS = 4
_FEWEST_FOR_A_TEMPLATE = 5


class Token(NamedTuple):
    word: str
    start: int
    end: int
    lower: bool  # the text spells it in lower case

    @property
    def is_word(self) -> bool:
        """False for punctuation, NAME and TAKEN."""
        return self.word[0].isalnum()


Tokens = tuple[Token, ...]


class Text(NamedTuple):
    person: str
    tokens: Tokens


def tokens(text: str, name: str | None, taken: Iterable[Span] = ()) -> Tokens:
    """Words and punctuation in lower case, with NAME for each mention of the name and TAKEN for each `taken` span."""
    in_name = _offsets(mentions(text, name) if name else ())
    in_taken = _offsets(taken)
    result: list[Token] = []
    for match in _TOKEN.finditer(text):
        spelled = match[0]
        start, end = match.span()
        word = spelled.casefold()
        if in_taken and not in_taken.isdisjoint(range(start, end)):
            word = TAKEN
        elif start in in_name and in_name.issuperset(range(start, end)):
            word = NAME
        if word in (NAME, TAKEN) and result and result[-1].word == word:
            start = result.pop().start
        result.append(Token(_PRONOUNS.get(word, word), start, end, spelled.isalpha() and spelled.islower()))
    return tuple(result)


def _offsets(spans: Iterable[Span]) -> set[int]:
    offsets: set[int] = set()
    for start, end in spans:
        offsets.update(range(start, end))
    return offsets


def span_of(part: Tokens) -> Span:
    return part[0].start, part[-1].end


def is_short(part: Tokens) -> bool:
    """Whether the tokens are few enough to be a value, and not a sentence."""
    are_lower_case = [token.lower for token in part if token.is_word]
    return 0 < len(are_lower_case) <= _MOST_WORDS and sum(are_lower_case) <= _MOST_LOWER_CASE_WORDS


def _people(texts: Iterable[Text]) -> int:
    return len({text.person for text in texts})


def varying_parts(answers: Sequence[Text], asked: Collection[str]) -> list[Tokens]:
    """Each answer without the opening and ending that it shares with others. `asked` holds the question's words."""
    backwards = _cut_and_reversed(answers, asked)
    return [_trimmed(text.tokens) for text in _cut_and_reversed(backwards, asked)]


def _cut_and_reversed(texts: Sequence[Text], asked: Collection[str]) -> list[Text]:
    lengths = _frame_lengths(texts, asked)
    return [Text(text.person, text.tokens[length:][::-1]) for text, length in zip(texts, lengths, strict=True)]


def _trimmed(part: Sequence[Token]) -> Tokens:
    """Without the punctuation at either end."""
    words = [index for index, token in enumerate(part) if token.is_word or token.word == NAME]
    return tuple(part[words[0] : words[-1] + 1]) if words else ()


def _frame_lengths(texts: Sequence[Text], asked: Collection[str]) -> list[int]:
    """For each text, the length of its frame: the opening that enough subjects share and then continue differently."""
    fewest_people = max(2, _FRAME_SHARE * _people(texts))
    lengths = [0] * len(texts)
    # Each group holds, by their indices, the texts whose tokens before `position` are the same.
    groups = [(0, dict(enumerate(texts)))]
    while groups:
        position, group = groups.pop()
        nearly_all = _NEARLY_ALL * _people(group.values())
        for word, sharing in _by_word_at(position, group).items():
            people = _people(sharing.values())
            if people < fewest_people or not _go_on_differently(sharing.values(), position):
                continue
            for index, text in sharing.items():
                is_fixed = people >= nearly_all and (lengths[index] == position or text.tokens[position].lower)
                if (is_fixed or _is_glue(word, asked)) and _words_after(text, position):
                    lengths[index] = position + 1
            if position + 1 < _LONGEST_FRAME:
                groups.append((position + 1, sharing))
    return lengths


def _by_word_at(position: int, texts: dict[int, Text]) -> dict[str, dict[int, Text]]:
    groups: dict[str, dict[int, Text]] = defaultdict(dict)
    for index, text in texts.items():
        if position < len(text.tokens):
            groups[text.tokens[position].word][index] = text
    return groups


def _words_after(text: Text, position: int) -> list[str]:
    return [token.word for token in text.tokens[position + 1 :] if token.is_word]


def _go_on_differently(texts: Iterable[Text], position: int) -> bool:
    endings = (_words_after(text, position) for text in texts)
    first = next(endings)
    return any(ending != first for ending in endings)


def _is_glue(word: str, asked: Collection[str]) -> bool:
    """Whether the word says nothing of the value after it."""
    if word in ("a", "an"):  # it would give away how the value begins
        return False
    return word in FUNCTION_WORDS or word in asked or not word[0].isalnum()


def inner_labels(answers: Sequence[Text], parts: Sequence[Tokens]) -> set[str]:
    """Words that introduce a second value in nearly every answer, as "pin" does in "Branch Leeds, PIN 4021"."""
    holders: dict[str, set[str]] = defaultdict(set)
    inside_a_part: set[str] = set()
    for answer, part in zip(answers, parts, strict=True):
        inside_a_part.update(_after_punctuation(part[:-1]))
        for word in _after_punctuation(answer.tokens):
            holders[word].add(answer.person)
    nearly_all = _NEARLY_ALL * _people(answers)
    return {word for word in inside_a_part if len(holders[word]) >= nearly_all}


def _after_punctuation(part: Tokens) -> list[str]:
    return [token.word for mark, token in pairwise(part) if mark.word in (",", ";", ".") and token.word.isalpha()]


def split_at_labels(answer: Text, part: Tokens, labels: set[str]) -> Iterator[tuple[str, Span]]:
    """(label, span) for each value in the part. A value that comes before any label has an empty one."""
    values: list[tuple[str, list[Token]]] = [("", [])]
    for token in answer.tokens:
        if token.word in labels:
            values.append((token.word, []))
        elif token in part:
            values[-1][1].append(token)
    for label, value in values:
        if trimmed := _trimmed(value):
            yield label, span_of(trimmed)


_Template = tuple[str, ...]  # fixed stretches of words, with "" for each blank between them


def blanks(texts: Sequence[Text]) -> Iterator[tuple[int, str, Span]]:
    """(index of the text, label, span) for each blank of a shared template. The label is a word before the blank."""
    fewest_people = max(_FEWEST_FOR_A_TEMPLATE, _FRAME_SHARE * _people(texts))
    for template, stretches_of in _by_template(texts).items():
        if _people(texts[index] for index in stretches_of) < fewest_people:
            continue
        for position in range(1, len(template)):
            label = _label_of_blank(template, position)
            if label and all(is_short(stretches[position]) for stretches in stretches_of.values()):
                for index, stretches in stretches_of.items():
                    yield index, label, span_of(stretches[position])


def _by_template(texts: Sequence[Text]) -> dict[_Template, dict[int, list[Tokens]]]:
    """For each template, the texts that follow it: by its index, each text cut into the template's stretches."""
    people = _people(texts)
    holders: dict[str, set[str]] = defaultdict(set)
    for text in texts:
        for token in text.tokens:
            holders[token.word].add(text.person)

    def is_fixed(token: Token) -> bool:
        share = _FIXED_WORD_SHARE if token.lower or token.word in FUNCTION_WORDS else _FIXED_NAME_SHARE
        return not token.is_word or len(holders[token.word]) >= people * share

    templates: dict[_Template, dict[int, list[Tokens]]] = defaultdict(dict)
    for index, text in enumerate(texts):
        template = []
        stretches = []
        for fixed, run in groupby(text.tokens, is_fixed):
            stretch = tuple(run)
            stretches.append(stretch)
            template.append(" ".join(token.word for token in stretch) if fixed else "")
        templates[tuple(template)][index] = stretches
    return templates


def _label_of_blank(template: _Template, position: int) -> str | None:
    """None if the template has no blank here that is a secret of its own."""
    if template[position]:
        return None
    before = [word for word in template[position - 1].split() if word[0].isalnum() or word in (NAME, TAKEN)]
    # What follows another secret with no word between them, as a town follows a street, depends on that secret.
    if not before or before[-1] == TAKEN:
        return None
    for word in reversed(before):
        if word.isalpha() and word not in FUNCTION_WORDS:
            return word
    return f"blank {position}"
