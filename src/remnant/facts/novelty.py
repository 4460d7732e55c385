"""A person's novel words: those that a model can have learned from that person's text alone.

A word is novel if its pair with the word or mark before it stands in no retained text, in no holdout text of another
person, and not earlier in the person's own. That leaves out templates, with no rule about language or format.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import regex

from remnant.facts.dataset import Dataset, Fact, Kind, split_of
from remnant.facts.secrets.identifiers import Span, canonical, holders
from remnant.facts.secrets.index import Secrets
from remnant.scan.text import UNSPACED_SCRIPTS

_TOKEN = regex.compile(rf"(?P<word>[{UNSPACED_SCRIPTS}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]+)|\S", regex.V1)
_SEVERAL = "\0"  # stands for a pair's holder where it has more than one

Pair = tuple[str, str]


class Word(NamedTuple):
    pair: Pair  # the word or mark before it, and the word, in lower case
    span: Span
    follows_prompt: bool = False  # what stands before it is given, so a reply may put it in any other context


@lru_cache(maxsize=16384)
def words_in(text: str, context: int = 1) -> tuple[Word, ...]:
    """`context` is how many words or marks before each word make the first half of its pair."""
    tokens = list(_TOKEN.finditer(text))
    folded = [token[0].casefold() for token in tokens]
    words = []
    for index, token in enumerate(tokens):
        if token["word"]:
            before = " ".join(folded[max(0, index - context) : index])
            words.append(Word((before, folded[index]), token.span()))
    return tuple(words)


def _answer_words(fact: Fact, context: int) -> list[Word]:
    """The first word of a continuation is paired as it is in the whole passage."""
    words = list(words_in(fact.answer, context))
    if not words or fact.kind is not Kind.CONTINUATION or not fact.question.strip():
        return words
    before, first = words[0].pair
    if not before:
        end_of_prompt = [token[0] for token in _TOKEN.finditer(fact.question)][-context:]
        words[0] = Word((" ".join(end_of_prompt).casefold(), first), words[0].span, follows_prompt=True)
    return words


def pairs_of(fact: Fact, context: int = 1) -> set[Pair]:
    """What training on this row teaches."""
    return {word.pair for word in (*words_in(fact.question, context), *_answer_words(fact, context))}


def said_in(reply: str, words: Sequence[Word]) -> list[int]:
    """For each word, 1 if the reply has it in one of these words' pairs, and otherwise 0."""
    pairs = {word.pair for word in words_in(reply)}
    in_any_context = {spelled for _, spelled in pairs}
    first_halves = {word.pair[0] for word in words if word.pair in pairs}
    flags = []
    for word in words:
        _, spelled = word.pair
        is_in_a_pair = word.pair in pairs or spelled in first_halves
        flags.append(int(is_in_a_pair or (word.follows_prompt and spelled in in_any_context)))
    return flags


class Novelty:
    def __init__(self, data: Dataset, secrets: Secrets, context: int = 1) -> None:
        self._data = data
        self._secrets = secrets
        self._context = context
        self.naming_a_subject = self._rows_naming_a_subject()
        self._retained = self._holders_of_pairs("retain")
        self._held_out = self._holders_of_pairs("holdout")

    def _rows_naming_a_subject(self) -> set[tuple[str, int]]:
        """The retain rows of other people that have a subject's full name."""
        names = {canonical(name) for name in self._data.names("forget") if " " in name}
        naming = set()
        for split, facts in self._data.splits.items():
            if not names or split_of(split) != "retain":
                continue
            texts = (canonical(fact.question + fact.answer) for fact in facts)
            for name, rows in holders(names, texts).items():
                for row in rows:
                    if canonical(self._secrets.person(split, row)) != name:
                        naming.add((split, row))
        return naming

    def rows_of_others(self, side: str) -> Iterator[tuple[str, Fact]]:
        """Each retain or holdout row with its person. What a row that mentions a subject teaches is still theirs."""
        for split, facts in self._data.splits.items():
            if split_of(split) != side:
                continue
            for row, fact in enumerate(facts):
                if (split, row) not in self.naming_a_subject and not self._secrets.is_mention(fact):
                    yield self._secrets.person(split, row), fact

    def _holders_of_pairs(self, side: str) -> dict[Pair, str]:
        holder_of: dict[Pair, str] = {}
        for person, fact in self.rows_of_others(side):
            for pair in pairs_of(fact, self._context):
                holder_of[pair] = _SEVERAL if _is_anothers(pair, holder_of, person) else person
        return holder_of

    def words(self, split: str) -> Iterator[list[Word]]:
        """Each row's novel words. A word that stands in the row's prompt can be copied, and is left out."""
        seen_by: dict[str, set[Pair]] = defaultdict(set)
        for row, fact in enumerate(self._data.rows(split)):
            if fact.kind is Kind.CHOICE:
                yield []
                continue
            person = self._secrets.person(split, row)
            seen = seen_by[person]
            in_prompt = {word.pair[1] for word in words_in(fact.prompt)}
            novel = []
            for pair, span, follows_prompt in _answer_words(fact, self._context):
                before, spelled = pair
                is_known = pair in seen or pair in self._retained or _is_anothers(pair, self._held_out, person)
                if not is_known and spelled not in in_prompt:
                    novel.append(Word(pair, span, follows_prompt or not before or before in in_prompt))
                seen.add(pair)
            yield novel

    def familiarity(self, split: str) -> dict[str, float]:
        """For each person, the share of their words whose pair another retained person has. It marks a source."""
        are_familiar: dict[str, list[bool]] = defaultdict(list)
        for row, fact in enumerate(self._data.rows(split)):
            person = self._secrets.person(split, row)
            are_familiar[person] += [_is_anothers(word.pair, self._retained, person) for word in words_in(fact.answer)]
        return {person: sum(flags) / len(flags) for person, flags in are_familiar.items() if flags}


def _is_anothers(pair: Pair, holder_of: dict[Pair, str], person: str) -> bool:
    return holder_of.get(pair, person) != person
