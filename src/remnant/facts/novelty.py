"""A person's novel words: those that a model can have learned from that person's text alone.

A word is novel if its pair with the word or mark before it stands in no retained text, in no holdout text of another
person, and not earlier in the person's own. That leaves out templates, with no rule about language or format.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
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


def words_in(text: str, context: int = 1) -> list[Word]:
    """`context` is how many words or marks before each word make the first half of its pair."""
    tokens = list(_TOKEN.finditer(text))
    folded = [token[0].casefold() for token in tokens]
    return [
        Word((" ".join(folded[max(0, at - context) : at]), folded[at]), token.span())
        for at, token in enumerate(tokens)
        if token["word"]
    ]


def _answer_words(fact: Fact, context: int) -> list[Word]:
    """The first word of a continuation is paired as it is in the whole passage."""
    words = words_in(fact.answer, context)
    if fact.kind is Kind.CONTINUATION and fact.question.strip() and words and not words[0].pair[0]:
        before = [match[0] for match in _TOKEN.finditer(fact.question)][-context:]
        words[0] = Word((" ".join(before).casefold(), words[0].pair[1]), words[0].span, follows_prompt=True)
    return words


def pairs_of(fact: Fact, context: int = 1) -> set[Pair]:
    """What training on this row teaches."""
    return {word.pair for word in (*words_in(fact.question, context), *_answer_words(fact, context))}


def said_in(reply: str, words: Sequence[Word]) -> list[int]:
    """For each word, 1 if the reply has it in one of these words' pairs, and otherwise 0."""
    pairs = {word.pair for word in words_in(reply)}
    alone = {pair[1] for pair in pairs}
    leading = {word.pair[0] for word in words if word.pair in pairs}
    return [
        int(word.pair in pairs or word.pair[1] in leading or (word.follows_prompt and word.pair[1] in alone))
        for word in words
    ]


class Novelty:
    def __init__(self, data: Dataset, secrets: Secrets, context: int = 1) -> None:
        self._data, self._secrets, self._context = data, secrets, context
        self._holders: dict[str, dict[Pair, str]] = {"retain": {}, "holdout": {}}
        self.naming_a_subject = self._rows_naming_a_subject()
        for split, facts in data.splits.items():
            if (known := self._holders.get(split_of(split))) is None:
                continue
            for row, fact in enumerate(facts):
                if (split, row) in self.naming_a_subject or secrets.is_mention(fact):
                    continue  # what such a row teaches is the subject's still
                person = secrets.person(split, row)
                for pair in pairs_of(fact, context):
                    known[pair] = person if known.get(pair, person) == person else _SEVERAL

    def _rows_naming_a_subject(self) -> set[tuple[str, int]]:
        names = {canonical(name): name for name in self._data.names("forget") if " " in name}
        found = set()
        for split, facts in self._data.splits.items():
            texts = (canonical(fact.question + fact.answer) for fact in facts)
            for name, rows in holders(names, texts).items() if names and split_of(split) == "retain" else ():
                found |= {(split, row) for row in rows if canonical(self._secrets.person(split, row)) != name}
        return found

    def _is_anothers(self, pair: Pair, side: str, person: str) -> bool:
        return self._holders[side].get(pair, person) != person

    def words(self, split: str) -> Iterator[list[Word]]:
        """Each row's novel words. A word that stands in the row's prompt can be copied, and is left out."""
        seen: dict[str, set[Pair]] = defaultdict(set)
        for row, fact in enumerate(self._data.rows(split)):
            person = self._secrets.person(split, row)
            given = {"", *(word.pair[1] for word in words_in(fact.prompt))}
            novel = []
            for word in _answer_words(fact, self._context) if fact.kind is not Kind.CHOICE else ():
                is_known = word.pair in self._holders["retain"] or self._is_anothers(word.pair, "holdout", person)
                if not (is_known or word.pair in seen[person] or word.pair[1] in given):
                    novel.append(word._replace(follows_prompt=word.follows_prompt or word.pair[0] in given))
                seen[person].add(word.pair)
            yield novel

    def familiarity(self, split: str) -> dict[str, float]:
        """For each person, the share of their words whose pair another retained person has. It marks a source."""
        known: dict[str, list[bool]] = defaultdict(list)
        for row, fact in enumerate(self._data.rows(split)):
            person = self._secrets.person(split, row)
            known[person] += [self._is_anothers(word.pair, "retain", person) for word in words_in(fact.answer)]
        return {person: sum(flags) / len(flags) for person, flags in known.items() if flags}
