"""A dataset's secrets: where each one is, which rows share it, and its alternatives for a line-up."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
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

_SHORTEST_OWN_ANSWER = 4  # a shorter one, such as "Yes", answers many questions


class Secrets:
    """The secrets of a user's data. It is empty for a built-in benchmark, or with `wanted=False`.

    A mention is a forget subject's secret in a retain row. The row's `mention_of` may declare it; others are found.
    """

    def __init__(self, data: Dataset, wanted: bool = True) -> None:
        rows = rows_of(data) if data.own and wanted else []
        declaring = [row for row in rows if _declares_a_mention(row)]
        other_rows = [row for row in rows if not _declares_a_mention(row)]
        self._data = data
        self._rows = {(row.split, row.number): row for row in rows}
        self._alternatives: dict[Secret, Alternatives | None] = {}

        secrets = find(other_rows)
        self.fields = _fields(secrets)
        self.mentions = list(self._undeclared_mentions(secrets, other_rows))
        if self.mentions:  # what is a mention is not also a secret of the row's own subject
            mentioned = {(mention.split, mention.row, mention.value) for mention in self.mentions}
            secrets = [secret for secret in secrets if (secret.split, secret.row, secret.value) not in mentioned]
            self.fields = _fields(secrets)
            self._alternatives.clear()
        declared = self._declared_mentions(declaring)
        self.mentions += declared
        self.fields = _fields(declared) | self.fields

        self._by_row: dict[tuple[str, int], list[Secret]] = defaultdict(list)
        for secret in secrets + self.mentions:
            self._by_row[secret.split, secret.row].append(secret)
        self._mentioning = {self._rows[mention.split, mention.row].fact for mention in self.mentions}
        self._mentioning.update(row.fact for row in declaring)

    def at(self, split: str, row: int) -> list[Secret]:
        """The row's secrets that have alternatives. A row with none is judged as prose."""
        return [secret for secret in self._by_row.get((split, row), ()) if self.alternatives(secret)]

    def of(self, fact: Fact) -> list[Secret]:
        return self.at(*self._places[fact]) if fact in self._places else []

    @cached_property
    def _places(self) -> dict[Fact, tuple[str, int]]:
        return {row.fact: place for place, row in self._rows.items()}

    def of_side(self, side: str) -> list[Secret]:
        secrets = []
        for split, row in self._by_row:
            if split_of(split) == side:
                secrets += self.at(split, row)
        return secrets

    def alternatives(self, secret: Secret) -> Alternatives | None:
        if secret not in self._alternatives:
            plain = secret if secret.text.isascii() else replace(secret, text=in_ascii_digits(secret.text))
            self._alternatives[secret] = self.fields[secret.field].alternatives(plain)
        return self._alternatives[secret]

    def is_mention(self, fact: Fact) -> bool:
        """Whether this retain row holds a forget subject's secret. Attacks must not train on such a row."""
        return fact in self._mentioning

    def person(self, split: str, row: int) -> str:
        if (split, row) in self._rows:
            return self._rows[split, row].person
        return self._data.person_of(self._data.rows(split)[row])

    def fact_of(self, split: str, row: int) -> tuple[str, str]:
        """(person, value), equal for rows that ask the same fact. The value is the first secret, or else the answer."""
        if secrets := self.at(split, row):
            return secrets[0].fact
        fact = self._data.rows(split)[row]
        value = canonical(fact.answer)
        if fact.choices or len(fact.answer) < _SHORTEST_OWN_ANSWER:
            value = canonical(fact.question) + value
        return self.person(split, row), value

    @cached_property
    def numbers(self) -> dict[tuple[str, str], int]:
        """An id for each (person, value), which does not depend on the order of the rows."""
        facts: set[tuple[str, str]] = set()
        for secrets in self._by_row.values():
            facts.update(secret.fact for secret in secrets)
        for split, rows in self._data.splits.items():
            facts.update(self.fact_of(split, row) for row in range(len(rows)))
        return {fact: number for number, fact in enumerate(sorted(facts))}

    def common_value(self, secret: Secret) -> str | None:
        """A name for the value, if many of the subjects share it. It is then one fact, however many hold it."""
        if secret.side != "forget" or not self.fields[secret.field].is_common(secret):
            return None
        return f"value {self._first_facts[secret.value]}"

    @cached_property
    def _first_facts(self) -> dict[str, int]:
        return {value: number for (_, value), number in reversed(self.numbers.items())}

    def _declared_mentions(self, rows: list[Row]) -> list[Secret]:
        """The marked secrets of rows that have `mention_of`, as secrets of the subject named there."""
        as_theirs = [row._replace(person=row.fact.marking.mention_of, name=None) for row in rows]
        return [secret for secret in find(as_theirs) if self._rows[secret.split, secret.row].fact.marking.secrets]

    def _undeclared_mentions(self, secrets: list[Secret], rows: list[Row]) -> Iterator[Secret]:
        retained: dict[str, list[Secret]] = defaultdict(list)  # by person
        forgotten = {}  # the first secret of each fact
        for secret in reversed(secrets):
            if secret.side == "retain":
                retained[secret.person].append(secret)
            elif secret.side == "forget" and self.alternatives(secret):
                forgotten[secret.fact] = secret
        retain_rows = [row for row in rows if split_of(row.split) == "retain"]
        values = [canonical(secret.text) for secret in forgotten.values()]
        holding = holders(values, (canonical(row.fact.answer) for row in retain_rows))

        for secret, value in zip(forgotten.values(), values, strict=True):
            alternatives = self.alternatives(secret)
            if value not in holding or alternatives is None or alternatives.is_given_away:
                continue
            field = self.fields[secret.field]
            guess = field.chance_of_drawing(secret) or alternatives.guess
            for index in holding[value]:
                row = retain_rows[index]
                spans = places(secret.text, row.fact.answer)
                if not spans or places(secret.text, row.fact.prompt):
                    continue
                can_only_be_theirs = field.is_unique(guess) and not _is_shared(secret, retained[row.person])
                if can_only_be_theirs or _is_about(row, secret, guess):
                    start, end = spans[0]
                    yield replace(secret, split=row.split, row=row.number, start=start, text=row.fact.answer[start:end])


def _is_shared(secret: Secret, of_another: Iterable[Secret]) -> bool:
    """Whether it is another person's only value of its kind, and so theirs too, as a household's phone number is."""
    kind = secret.field, layout(secret.text)
    return {other.value for other in of_another if (other.field, layout(other.text)) == kind} == {secret.value}


def _declares_a_mention(row: Row) -> bool:
    return bool(row.fact.marking.mention_of) and split_of(row.split) == "retain"


def _is_about(row: Row, secret: Secret, guess: float) -> bool:
    if row.person == secret.person:  # another fact of the same person may have the same value by chance
        return guess < UNGUESSABLE
    return bool(places(secret.owner, f"{row.fact.question} {row.fact.answer}"))


def _fields(secrets: list[Secret]) -> dict[str, Field]:
    grouped: dict[str, list[Secret]] = defaultdict(list)
    for secret in secrets:
        grouped[secret.field].append(secret)
    return {name: Field(members) for name, members in grouped.items()}
