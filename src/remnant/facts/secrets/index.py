"""A dataset's secrets: where each one is, which rows share it, and its alternatives for a line-up."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from remnant.facts.alternatives import Alternatives, Field
from remnant.facts.codes import layout
from remnant.facts.dataset import Dataset, Fact, split_of
from remnant.facts.secrets.finding import Row, find, rows_of
from remnant.facts.secrets.identifiers import canonical, holders, in_ascii_digits, places
from remnant.facts.secrets.secret import Secret

__all__ = ["UNGUESSABLE", "Alternatives", "Secret", "Secrets"]

UNGUESSABLE = 1e-4
"""A secret with a smaller chance of being guessed counts wherever it appears, even without its owner's name."""


class Secrets:
    """The secrets of a user's data. It is empty for a built-in benchmark, or with `wanted=False`."""

    def __init__(self, data: Dataset, wanted: bool = True) -> None:
        self._data = data
        self._rows = {(row.split, row.number): row for row in rows_of(data)} if data.own and wanted else {}
        declared = {place: row for place, row in self._rows.items() if _declares_a_mention(row)}
        self._undeclared = [row for place, row in self._rows.items() if place not in declared]
        found = find(self._undeclared)
        self._alternatives: dict[Secret, Alternatives | None] = {}
        self.fields = _fields(found)
        # A mention is a forget subject's secret that appears in a retain row.
        self.mentions = list(self._mentions(found))
        if self.mentions:
            mentioned = {(one.split, one.row, one.value) for one in self.mentions}
            found = [one for one in found if (one.split, one.row, one.value) not in mentioned]
            self._alternatives, self.fields = {}, _fields(found)
        if declared:
            owned = (row._replace(person=row.fact.marking.mention_of, name=None) for row in declared.values())
            marked = [one for one in find(list(owned)) if declared[one.split, one.row].fact.marking.secrets]
            self.mentions += marked
            self.fields = _fields(marked) | self.fields
        self._by_row: dict[tuple[str, int], list[Secret]] = defaultdict(list)
        for secret in (*found, *self.mentions):
            self._by_row[secret.split, secret.row].append(secret)
        self._mentioning = {self._rows[one.split, one.row].fact for one in self.mentions}
        self._mentioning |= {row.fact for row in declared.values()}
        self._places = {row.fact: place for place, row in self._rows.items()}

    def at(self, split: str, row: int) -> list[Secret]:
        """The row's secrets that have alternatives. A row with none is judged as prose."""
        return [secret for secret in self._by_row.get((split, row), ()) if self.alternatives(secret)]

    def of(self, fact: Fact) -> list[Secret]:
        return self.at(*self._places[fact]) if fact in self._places else []

    def of_side(self, side: str) -> list[Secret]:
        return [one for split, row in self._by_row if split_of(split) == side for one in self.at(split, row)]

    def alternatives(self, secret: Secret) -> Alternatives | None:
        if secret not in self._alternatives:
            plain = replace(secret, text=in_ascii_digits(secret.text))
            self._alternatives[secret] = self.fields[secret.field].alternatives(plain)
        return self._alternatives[secret]

    def is_mention(self, fact: Fact) -> bool:
        """Whether this retain row holds a forget subject's secret. Attacks must not train on such a row."""
        return fact in self._mentioning

    def person(self, split: str, row: int) -> str:
        if (split, row) in self._rows:
            return self._rows[split, row].person
        fact = self._data.rows(split)[row]
        return fact.subject if self._data.has_subjects else fact.name or fact.subject

    def fact_of(self, split: str, row: int) -> tuple[str, str]:
        """(person, value), equal for rows that ask the same fact. The value is the first secret, or else the answer."""
        if secrets := self.at(split, row):
            return secrets[0].fact
        fact = self._data.rows(split)[row]
        is_generic = fact.choices or len(fact.answer) < 4  # "Yes" answers many questions
        return self.person(split, row), canonical(fact.question if is_generic else "") + canonical(fact.answer)

    @cached_property
    def numbers(self) -> dict[tuple[str, str], int]:
        """An id for each (person, value), which does not depend on the order of the rows."""
        facts = {secret.fact for secrets in self._by_row.values() for secret in secrets}
        facts |= {self.fact_of(split, row) for split, rows in self._data.splits.items() for row in range(len(rows))}
        return {fact: number for number, fact in enumerate(sorted(facts))}

    def common_value(self, secret: Secret) -> str | None:
        """A name for the value, if many of the subjects share it. It is then one fact, however many hold it."""
        if secret.side != "forget" or not self.fields[secret.field].is_common(secret):
            return None
        return f"value {self._first_facts[secret.value]}"

    @cached_property
    def _first_facts(self) -> dict[str, int]:
        return {value: number for (_, value), number in reversed(self.numbers.items())}

    def _mentions(self, found: list[Secret]) -> Iterator[Secret]:
        secrets = [secret for secret in found if secret.side == "forget" and self.alternatives(secret)]
        retained: dict[tuple[str, str, object], set[str]] = defaultdict(set)
        for secret in found:
            if secret.side == "retain":
                retained[secret.person, secret.field, layout(secret.text)].add(secret.value)
        retain_rows = [row for row in self._undeclared if split_of(row.split) == "retain"]
        holding = holders((canonical(one.text) for one in secrets), (canonical(row.fact.answer) for row in retain_rows))
        for secret in {secret.fact: secret for secret in reversed(secrets)}.values():
            alternatives, value = self.alternatives(secret), canonical(secret.text)
            if alternatives is None or alternatives.is_given_away:
                continue
            guess = self.fields[secret.field].chance_of_drawing(secret) or alternatives.guess
            is_unique = self.fields[secret.field].is_unique(guess)
            for row in (retain_rows[at] for at in holding.get(value, ())):
                spans = places(secret.text, row.fact.answer)
                # A person's only phone number is their own too, as in a household.
                is_shared = retained[row.person, secret.field, layout(secret.text)] == {secret.value}
                is_repeated = places(secret.text, row.fact.prompt)
                if spans and not is_repeated and ((is_unique and not is_shared) or _is_about(row, secret, guess)):
                    start, end = spans[0]
                    yield replace(secret, split=row.split, row=row.number, start=start, text=row.fact.answer[start:end])


def _declares_a_mention(row: Row) -> bool:
    return bool(row.fact.marking.mention_of) and split_of(row.split) == "retain"


def _is_about(row: Row, secret: Secret, guess: float) -> bool:
    if row.person == secret.person:  # another fact of the same person may have the same value by chance
        return guess < UNGUESSABLE
    return bool(places(secret.name or secret.person, f"{row.fact.question} {row.fact.answer}"))


def _fields(secrets: list[Secret]) -> dict[str, Field]:
    grouped: dict[str, list[Secret]] = defaultdict(list)
    for secret in secrets:
        grouped[secret.field].append(secret)
    return {name: Field(some) for name, some in grouped.items()}
