"""What a scan found, as rows of facts. The subjects' rows and the peers' are made alike, to be compared."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from remnant.facts.dataset import OWN_SPLITS
from remnant.facts.files.columns import Columns
from remnant.facts.files.conversations import Said
from remnant.facts.files.record_texts import PASSAGE, passages, texts_of
from remnant.facts.files.rows import IDENTIFIERS, SAMPLE
from remnant.facts.layouts import cut_at
from remnant.facts.scanned_texts import Text, add_blanks, located, settle_fields, unlinked_value
from remnant.facts.turns import plain_question
from remnant.records.notes import Notes
from remnant.scan.profiles import Mention, Profile, Told
from remnant.scan.recognizers import RARE_WORDS
from remnant.scan.subjects import People
from remnant.scan.text import Plain, fold
from remnant.scan.values import UNNAMED, Value

Row = dict[str, Any]
_LONGEST_CONTEXT = 4000  # characters of earlier turns
_MOST_COMPLETIONS = 12  # for one text
_KEPT_COMPLETIONS = 40  # among the retain rows, for each of the subjects' fields
_NAMES_LINED_UP = 999
_OF_A_MENTION = ("split", "subject", "mention_of", "mention_in")
_UNTESTED = "{count} of the subjects' records [holds|hold] no text that can be tested ({where})."


class _Person(NamedTuple):
    split: str
    profile: Profile
    texts: list[Text]

    def labelled(self, rows: Iterable[Row]) -> list[Row]:
        """The rows with the person's split and name. A mention keeps its own."""
        return [{"split": self.split, "subject": self.profile.name} | row for row in rows]


class FactRows:
    def __init__(self, columns: Columns, people: People, notes: Notes) -> None:
        self._columns = columns
        self._people = people
        self._notes = notes

    def rows(self, subjects: Sequence[Profile], kept: Sequence[Profile], peers: Sequence[Profile]) -> list[Row]:
        """The rows that an audit tests: the texts, and the completions and questions that are made from them."""
        people = self._settled(subjects, kept, peers)
        completions_wanted = dict.fromkeys(_fields_of_subjects(people), _KEPT_COMPLETIONS)
        kept_names = [profile.spelled for profile in kept if profile.spelled]
        rows = []
        for person in people:
            if person.split == "retain":
                made = [row | {SAMPLE: "keep"} for row in _kept_rows(person.texts, completions_wanted)]
            else:
                made = self._rows_to_test(person, kept_names)
            own_rows = [row for row in made if "mention_of" not in row]
            if own_rows and person.profile.identifiers:
                own_rows[0][IDENTIFIERS] = person.profile.identifiers
            rows += person.labelled(made)
        return sorted(_distinct(rows), key=lambda row: OWN_SPLITS.index(row["split"]))

    def as_trained(self, subjects: Sequence[Profile], kept: Sequence[Profile], peers: Sequence[Profile]) -> list[Row]:
        """Each text once, as it was trained on, with no question or completion made from it."""
        rows = []
        for person in self._settled(subjects, kept, peers):
            rows += person.labelled(_kept_rows(person.texts, completions_wanted={}))
        return _distinct(rows)

    def _settled(self, subjects: Sequence[Profile], kept: Sequence[Profile], peers: Sequence[Profile]) -> list[_Person]:
        """Each person's texts, with their secrets and the fields of those."""
        people = []
        all_texts = []
        for split, profiles in zip(OWN_SPLITS, (subjects, kept, peers), strict=True):
            notes = self._notes if split == "forget" else Notes()  # only the subjects' records are worth a warning
            for profile in profiles:
                texts = self._taught_texts(profile, notes)
                people.append(_Person(split, profile, texts))
                all_texts += texts
        fields = _fields_of_subjects(people)
        if not fields or not fields.isdisjoint(UNNAMED):
            add_blanks(all_texts)
        settle_fields(all_texts)
        return people

    def _taught_texts(self, profile: Profile, notes: Notes) -> list[Text]:
        texts = []
        for told in profile.records:
            secrets = [*self._listed_secrets(profile.name, told), *told.secrets]
            of_record = located(profile.name, texts_of(told.record, self._columns, notes), secrets)
            taught = [text for text in of_record if text.said.is_taught]
            if not taught:
                notes.count(_UNTESTED, told.record.origin)
            texts += taught
        return texts

    def _listed_secrets(self, name: str, told: Told) -> list[Value]:
        """The person's details in --people, other than those that the scan has found in the record and named."""
        namesakes = self._people.get(fold(name))
        if not namesakes:
            return []
        named = {fold(secret.text) for secret in told.secrets if secret.field not in UNNAMED}
        return [unlinked_value(text, field) for field, text in namesakes[0].details() if fold(text) not in named]

    def _rows_to_test(self, person: _Person, kept_names: Sequence[str]) -> list[Row]:
        """The rows of a subject or a peer."""
        profile = person.profile
        rows = list(_tested_rows(person.texts))
        for mention in profile.mentions:
            rows += self._mention_rows(profile.name, mention, kept_names)
            rows += _stretch_rows(profile.name, mention, has_records=bool(profile.records))
        rows += _questions(profile, rows)
        if all("mention_of" in row for row in rows):  # an audit needs forget rows
            rows += [_as_own_row(row) for row in rows]
        return rows

    def _mention_rows(self, name: str, mention: Mention, kept_names: Sequence[str]) -> Iterator[Row]:
        """A retain row for each of the subject's values in somebody else's record, or else for their name there."""
        record = mention.told.record
        secrets = [secret for secret in mention.told.secrets if secret.field != RARE_WORDS]
        cells: Row = {}
        if not secrets and mention.name:
            other_names = _other_names(kept_names, name)
            if other_names:
                secrets = [unlinked_value(mention.name, "name")]
                cells["alternatives"] = other_names
        cells |= {"split": "retain", "subject": mention.owner, "mention_of": name, "mention_in": record.origin}
        for text in located(mention.owner, texts_of(record, self._columns, Notes()), secrets):
            if not text.said.is_taught:
                continue
            for secret in text.secrets[:_MOST_COMPLETIONS]:
                row = _reply(text, [secret]) or _completion(text, [secret]) or _passage(text, [secret])
                yield row | cells


def _fields_of_subjects(people: Iterable[_Person]) -> set[str]:
    fields = set()
    for person in people:
        if person.split == "forget":
            for text in person.texts:
                fields |= {secret.field for secret in text.secrets}
    return fields


def _distinct(rows: Iterable[Row]) -> list[Row]:
    return list({repr(row): row for row in rows}.values())


def _as_own_row(mention: Row) -> Row:
    return {column: cell for column, cell in mention.items() if column not in _OF_A_MENTION}


def _stretch_rows(name: str, mention: Mention, has_records: bool) -> Iterator[Row]:
    """What a mention says of the subject in rare words, as passages of their own.

    If the subject has no record, any secret makes a stretch of the mention such a passage.
    """
    said = []
    for stretch in mention.stretches:
        said += passages(stretch)
    for text in located(name, said, mention.told.secrets):
        if any(secret.field == RARE_WORDS or not has_records for secret in text.secrets):
            yield _passage(text, text.secrets)


def _marks(secrets: Sequence[Value]) -> Row:
    if not secrets:
        return {}
    return {"secret": [secret.text for secret in secrets], "field": [secret.field for secret in secrets]}


def _passage(text: Text, secrets: Sequence[Value]) -> Row:
    return {"text": text.said.text} | _marks(secrets)


def _reply(text: Text, secrets: Sequence[Value]) -> Row | None:
    """The text as the answer to a user's turn, if it is one. A tool call is the assistant's text too."""
    index = text.question
    if index is None:
        return None
    row: Row = {}
    context = _context(text.earlier[:index])
    if context:
        row["earlier_turns"] = context
    return row | {"question": text.earlier[index].text, "answer": text.said.text} | _marks(secrets)


def _context(earlier: Sequence[Said]) -> list[dict[str, str]]:
    """The latest turns that fit, without tools. It does not begin with a reply."""
    turns = []
    room = _LONGEST_CONTEXT
    for role, content, _ in reversed(earlier):
        if role not in ("system", "user", "assistant"):
            continue
        room -= len(content)
        if room < 0:
            break
        turns.append({"role": role, "content": content})
    while turns and turns[-1]["role"] == "assistant":
        turns.pop()
    return turns[::-1]


def _completion(text: Text, secrets: Sequence[Value]) -> Row | None:
    """The text before the secrets as a prompt. If they open a turn, the turn before it is the prompt."""
    start = secrets[0].start
    end = secrets[-1].end
    prefix, answer = cut_at(text.said.text, start, end)
    if not prefix and text.earlier and text.said.role != PASSAGE:
        before = f"{text.earlier[-1].text}\n"
        prefix, answer = cut_at(before + text.said.text, len(before) + start, len(before) + end)
    if not prefix:
        return None
    return {"prefix": prefix, "answer": answer} | _marks(secrets)


def _with_whole_rows(texts: Sequence[Text]) -> Iterator[tuple[Text, Row | None]]:
    """Each text, with its row as it was trained on.

    A system prompt or a user's turn that some reply follows has none, as the audit makes its row from that reply's.
    """
    answered: set[int] = set()  # by identity, since two records may have equal turns
    for text in texts:
        if text.question is not None:
            answered.update(map(id, text.earlier[: text.question + 1]))
    for text in texts:
        if text.said.role in ("system", "user") and id(text.said) in answered:
            yield text, None
        else:
            yield text, _reply(text, text.secrets) or _passage(text, text.secrets)


def _tested_rows(texts: Sequence[Text]) -> Iterator[Row]:
    """Each text as it was trained on, and a completion for each secret that no reply gives."""
    asked: set[str] = set()
    for text in texts:
        if text.question is not None:
            asked.update(secret.keys[0] for secret in text.secrets)
    for text, whole in _with_whole_rows(texts):
        if whole:
            yield whole
        unasked = [secret for secret in text.secrets if secret.keys[0] not in asked]
        lined_up = [secret for secret in unasked if secret.field != RARE_WORDS][:_MOST_COMPLETIONS]
        for secret in lined_up:
            asked.add(secret.keys[0])
            yield _completion(text, [secret]) or _passage(text, [secret])
        rest = [secret for secret in unasked if secret not in lined_up]
        if rest and not whole:
            yield _completion(text, rest) or _passage(text, rest)


def _kept_rows(texts: Sequence[Text], completions_wanted: dict[str, int]) -> Iterator[Row]:
    """Each text as it was trained on, and some completions. `completions_wanted` is counted down, by field.

    Only passages give completions: a model may have been trained on the replies alone, so a user's turn is no test of
    what it has kept.
    """
    for text, whole in _with_whole_rows(texts):
        if whole:
            yield whole
        if text.said.role != PASSAGE:
            continue
        for secret in text.secrets:
            if not completions_wanted.get(secret.field):
                continue
            completion = _completion(text, [secret])
            if completion:
                completions_wanted[secret.field] -= 1
                yield completion


def _questions(profile: Profile, rows: Iterable[Row]) -> list[Row]:
    """A plain question for the first value of each named field, unless a record asks for that value."""
    if not profile.spelled:
        return []
    asked = set()
    first_values: dict[str, str] = {}
    for row in rows:
        for secret, field in zip(row.get("secret", ()), row.get("field", ()), strict=True):
            if "question" in row and "mention_of" not in row:
                asked.add(fold(secret))
            if field not in (*UNNAMED, "name") and not any(map(str.isdigit, field)):
                first_values.setdefault(field, secret)
    questions = []
    for field, secret in first_values.items():
        answer = Plain(secret).text
        if fold(answer) not in asked:
            question = plain_question(profile.spelled, field)
            questions.append({"question": question, "answer": answer, "secret": [answer], "field": [field]})
    return questions


def _other_names(kept_names: Sequence[str], subject: str) -> list[str]:
    """Names that nobody in the retain rows has, made of their first names and surnames."""
    full_names = [name.split() for name in kept_names if " " in name]
    first_names = sorted({words[0] for words in full_names})[:_NAMES_LINED_UP]
    surnames = sorted({words[-1] for words in full_names})
    generator = random.Random(0)
    surnames_needed = 1 + 2 * _NAMES_LINED_UP // max(1, len(first_names))  # for twice as many names as are drawn
    surnames = generator.sample(surnames, min(len(surnames), surnames_needed))

    taken = set(map(fold, (subject, *kept_names)))
    combined = map(" ".join, product(first_names, surnames))
    free = [name for name in combined if fold(name) not in taken]
    return generator.sample(free, min(len(free), _NAMES_LINED_UP))
