"""Splitting similar texts into a shared frame ("The ward is") and the part that varies ("Oak", "Elm")."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import regex

from remnant.facts.names import mentions
from remnant.facts.secrets.identifiers import Span
from remnant.scan.text import UNSPACED_SCRIPTS

NAME, TAKEN = "\0", "\1"  # placeholder tokens for the subject's name, and for a secret that is already found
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
_ALL = 0.9  # a word that this share of similar rows have counts as shared by all
_SOME = 0.15  # the least share of subjects that must have a frame or a template
_MOST_WORDS, _MOST_LOWER_CASE = 14, 4
_FEWEST_FOR_A_TEMPLATE = 5


class Token(NamedTuple):
    word: str
    start: int
    end: int
    lower: bool  # the text spells it in lower case


class Text(NamedTuple):
    person: str
    tokens: tuple[Token, ...]


def tokens(text: str, name: str | None, taken: Sequence[Span] = ()) -> tuple[Token, ...]:
    """Words and punctuation in lower case, with NAME for each mention of the name and TAKEN for each `taken` span."""
    named = {at for span in mentions(text, name) for at in range(*span)} if name else set()
    used = {at for span in taken for at in range(*span)}
    found: list[Token] = []
    for match in _TOKEN.finditer(text):
        start, end = match.span()
        word = _PRONOUNS.get(match[0].casefold(), match[0].casefold())
        if not used.isdisjoint(range(start, end)):
            word = TAKEN
        elif named.issuperset(range(start, end)):
            word = NAME
        if found and word == found[-1].word and word in (NAME, TAKEN):
            start = found.pop().start
        found.append(Token(word, start, end, match[0].isalpha() and match[0].islower()))
    return tuple(found)


def is_short(part: Sequence[Token]) -> bool:
    """Whether the tokens are few enough to be a value, and not a sentence."""
    words = [token for token in part if token.word[0].isalnum()]
    return 0 < len(words) <= _MOST_WORDS and sum(token.lower for token in words) <= _MOST_LOWER_CASE


def varying_parts(answers: Sequence[Text], asked: frozenset[str]) -> list[tuple[Token, ...]]:
    """Each answer without the opening and ending that it shares with others. `asked` holds the question's words."""
    openings = _shared_lengths(answers, asked)
    rests = [Text(one.person, one.tokens[cut:][::-1]) for one, cut in zip(answers, openings, strict=True)]
    parts = [one.tokens[cut:][::-1] for one, cut in zip(rests, _shared_lengths(rests, asked), strict=True)]
    return [_trimmed(part) for part in parts]


def inner_labels(answers: Sequence[Text], parts: Sequence[Sequence[Token]]) -> set[str]:
    """Words that introduce a second value in nearly every answer, as "pin" does in "Branch Leeds, PIN 4021"."""
    holders: dict[str, set[str]] = defaultdict(set)
    for answer in answers:
        for word in _after_punctuation(answer.tokens):
            holders[word].add(answer.person)
    inner = {word for part in parts for word in _after_punctuation(part[:-1])}
    return {word for word in inner if len(holders[word]) >= _ALL * len({answer.person for answer in answers})}


def _after_punctuation(words: Sequence[Token]) -> list[str]:
    return [token.word for mark, token in pairwise(words) if mark.word in (",", ";", ".") and token.word.isalpha()]


def split_at_labels(answer: Text, part: Sequence[Token], labels: set[str]) -> Iterator[tuple[str, tuple[Token, ...]]]:
    """(label, tokens) for each value in the part. A value that comes before any label has an empty one."""
    cuts = [at for at, token in enumerate(answer.tokens) if token.word in labels]
    for at, end in pairwise([-1, *cuts, len(answer.tokens)]):
        if value := _trimmed([token for token in answer.tokens[at + 1 : end] if token in part]):
            yield answer.tokens[at].word if at >= 0 else "", value


def _trimmed(part: Sequence[Token]) -> tuple[Token, ...]:
    words = [at for at, token in enumerate(part) if token.word[0].isalnum() or token.word == NAME]
    return tuple(part[words[0] : words[-1] + 1]) if words else ()


def _shared_lengths(texts: Sequence[Text], asked: frozenset[str]) -> list[int]:
    """For each text, the length of its frame: the prefix that enough subjects share and then continue differently."""
    holders: dict[tuple[str, ...], set[str]] = defaultdict(set)
    endings: dict[tuple[str, ...], set[tuple[str, ...]]] = defaultdict(set)
    spelled = [tuple(token.word for token in text.tokens) for text in texts]
    for text, words in zip(texts, spelled, strict=True):
        for length in range(min(len(words), 60) + 1):
            holders[words[:length]].add(text.person)
            endings[words[:length]].add(tuple(word for word in words[length:] if word[0].isalnum()))
    least = max(2, _SOME * len(holders[()]))

    def frame_of(text: Text, words: tuple[str, ...]) -> int:
        frame = 0
        for at, token in enumerate(text.tokens[: min(len(words) - 1, 60)]):
            support = len(holders[words[: at + 1]])
            is_last_word = not any(t.word[0].isalnum() for t in text.tokens[at + 1 :])
            if support < least or len(endings[words[: at + 1]]) < 2 or is_last_word:
                break
            unanimous = support >= _ALL * len(holders[words[:at]])
            is_glue = token.word in FUNCTION_WORDS or token.word in asked or not token.word[0].isalnum()
            # "a" or "an" would give away how the value begins.
            if (unanimous and (frame == at or token.lower)) or (is_glue and token.word not in ("a", "an")):
                frame = at + 1
        return frame

    return list(map(frame_of, texts, spelled))


def slots(texts: Sequence[Text]) -> Iterator[tuple[int, str, tuple[Token, ...]]]:
    """(index of the text, label, tokens) for each blank of a shared template. The label is a word before the blank."""
    people = len({text.person for text in texts})
    holders = Counter(word for _, word in {(text.person, token.word) for text in texts for token in text.tokens})

    def is_fixed(token: Token) -> bool:
        if token.word in (NAME, TAKEN) or not token.word[0].isalnum():
            return True
        return holders[token.word] >= people * (2 * _SOME if token.lower or token.word in FUNCTION_WORDS else 0.5)

    templates: dict[tuple[str, ...], list[tuple[int, list[tuple[Token, ...]]]]] = defaultdict(list)
    for index, text in enumerate(texts):
        runs = [(fixed, tuple(run)) for fixed, run in groupby(text.tokens, is_fixed)]
        template = tuple(" ".join(token.word for token in run) if fixed else "" for fixed, run in runs)
        templates[template].append((index, [run for _, run in runs]))
    for template, rows in templates.items():
        if len({texts[index].person for index, _ in rows}) < max(_FEWEST_FOR_A_TEMPLATE, _SOME * people):
            continue
        for at in (at for at, fixed in enumerate(template) if at and not fixed):
            before = [word for word in template[at - 1].split() if word[0].isalnum() or word in (NAME, TAKEN)]
            # What follows another secret with no word between them, as a town follows a street, depends on it.
            if before and before[-1] != TAKEN and all(is_short(runs[at]) for _, runs in rows):
                label = next((w for w in reversed(before) if w.isalpha() and w not in FUNCTION_WORDS), f"blank {at}")
                yield from ((index, label, runs[at]) for index, runs in rows)
