"""What a scan found, as rows of facts. The subjects' rows and the peers' are made alike, to be compared."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from remnant.facts.files.columns import Columns
from remnant.facts.files.record_texts import PASSAGE, passages, texts_of
from remnant.facts.files.rows import IDENTIFIERS, SAMPLE
from remnant.facts.layouts import cut_at
from remnant.facts.scanned_texts import Text, add_blanks, located, settle_fields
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
_KEPT_COMPLETIONS = 40  # for each of the subjects' fields
_NAMES_LINED_UP = 999
_OF_A_MENTION = ("split", "subject", "mention_of", "mention_in")
_UNTESTED = "{count} of the subjects' records hold no text that can be tested ({where})."


class FactRows:
    def __init__(self, columns: Columns, people: People, notes: Notes) -> None:
        self._columns = columns
        self._people = people
        self._notes = notes

    def rows(self, subjects: Sequence[Profile], kept: Sequence[Profile], peers: Sequence[Profile]) -> list[Row]:
        splits = {"forget": subjects, "retain": kept, "holdout": peers}
        texts = self._settled(splits)
        fields = (secret.field for own in texts["forget"] for text in own for secret in text.secrets)
        wanted = Counter(dict.fromkeys(fields, _KEPT_COMPLETIONS))
        names = [profile.spelled for profile in kept if profile.spelled]
        rows = []
        for split, profiles in splits.items():
            for profile, own in zip(profiles, texts[split], strict=True):
                if split == "retain":
                    made = [row | {SAMPLE: "keep"} for row in _kept_rows(own, wanted)]
                else:
                    made = [*_tested_rows(own), *self._mention_rows(profile, names)]
                    made += _questions(profile, made)
                    if all("mention_of" in row for row in made):  # an audit needs forget rows
                        made += [{key: cell for key, cell in row.items() if key not in _OF_A_MENTION} for row in made]
                if first := next((row for row in made if profile.identifiers and "mention_of" not in row), None):
                    first[IDENTIFIERS] = profile.identifiers
                rows += [{"split": split, "subject": profile.name} | row for row in made]
        distinct = {repr(row): row for row in rows}.values()
        return sorted(distinct, key=lambda row: list(splits).index(row["split"]))

    def as_trained(self, subjects: Sequence[Profile], kept: Sequence[Profile], peers: Sequence[Profile]) -> list[Row]:
        """Each text once, as it was trained on, with no question or completion made from it."""
        splits = {"forget": subjects, "retain": kept, "holdout": peers}
        rows = []
        for split, texts in self._settled(splits).items():
            for profile, own in zip(splits[split], texts, strict=True):
                rows += [{"split": split, "subject": profile.name} | row for row in _kept_rows(own, Counter())]
        return list({repr(row): row for row in rows}.values())

    def _settled(self, splits: Mapping[str, Sequence[Profile]]) -> dict[str, list[list[Text]]]:
        """Each person's texts, with their secrets and the fields of those."""
        texts = {split: [self._texts(profile, split) for profile in profiles] for split, profiles in splits.items()}
        everything = [text for people in texts.values() for own in people for text in own]
        hers = [secret for own in texts["forget"] for text in own for secret in text.secrets]
        if any(secret.field in UNNAMED for secret in hers) or not hers:
            add_blanks(everything)
        settle_fields(everything)
        return texts

    def _located(self, name: str, told: Told, notes: Notes) -> list[Text]:
        details = (detail for person in self._people.get(fold(name), ())[:1] for detail in person.details())
        known = {fold(secret.text) for secret in told.secrets if secret.field not in UNNAMED}
        listed = [Value(text, field, (fold(text),), False) for field, text in details if fold(text) not in known]
        return located(name, texts_of(told.record, self._columns, notes), [*listed, *told.secrets])

    def _texts(self, profile: Profile, split: str) -> list[Text]:
        texts = []
        for told in profile.records:
            own = self._located(profile.name, told, self._notes if split == "forget" else Notes())
            texts += [text for text in own if text.said.is_taught]
            if split == "forget" and not any(text.said.is_taught for text in own):
                self._notes.count(_UNTESTED, told.record.origin)
        return texts

    def _mention_rows(self, profile: Profile, names: Sequence[str]) -> Iterator[Row]:
        """A retain row for each of the subject's values in somebody else's record, or else for their name there. What
        is said of them in rare words is a passage of their own."""
        for mention in profile.mentions:
            secrets = [secret for secret in mention.told.secrets if secret.field != RARE_WORDS]
            more: Row = {}
            if not secrets and mention.name and (others := _other_names(names, profile.name)):
                secrets = [Value(mention.name, "name", (fold(mention.name),), False)]
                more = {"alternatives": others}
            about = {"split": "retain", "subject": mention.owner, "mention_of": profile.name}
            about["mention_in"] = mention.told.record.origin
            for text in located(mention.owner, texts_of(mention.told.record, self._columns, Notes()), secrets):
                for secret in text.secrets[:_MOST_COMPLETIONS] if text.said.is_taught else ():
                    row = _reply(text, [secret]) or _completion(text, [secret]) or _passage(text, [secret])
                    yield row | more | about
            yield from _stretch_rows(profile.name, mention, has_records=bool(profile.records))


def _stretch_rows(name: str, mention: Mention, has_records: bool) -> Iterator[Row]:
    said = [passage for stretch in mention.stretches for passage in passages(stretch)]
    for text in located(name, said, mention.told.secrets):
        if any(secret.field == RARE_WORDS or not has_records for secret in text.secrets):
            yield _passage(text, text.secrets)


def _marks(secrets: Sequence[Value]) -> Row:
    return (
        {"secret": [secret.text for secret in secrets], "field": [secret.field for secret in secrets]}
        if secrets
        else {}
    )


def _passage(text: Text, secrets: Sequence[Value]) -> Row:
    return {"text": text.said.text} | _marks(secrets)


def _reply(text: Text, secrets: Sequence[Value]) -> Row | None:
    """A tool call is the assistant's text too."""
    if (asked := text.question) is None:
        return None
    earlier = []
    room = _LONGEST_CONTEXT
    for role, content, _ in reversed(text.earlier[:asked]):
        if role in ("system", "user", "assistant"):
            room -= len(content)
            if room < 0:
                break
            earlier.append({"role": role, "content": content})
    while earlier and earlier[-1]["role"] == "assistant":
        earlier.pop()
    context = {"earlier_turns": earlier[::-1]} if earlier else {}
    return context | {"question": text.earlier[asked].text, "answer": text.said.text} | _marks(secrets)


def _completion(text: Text, secrets: Sequence[Value]) -> Row | None:
    """The text before the secrets as a prompt. If they open a turn, the turn before it is the prompt."""
    before = f"{text.earlier[-1].text}\n" if text.earlier and text.said.role != PASSAGE else ""
    prefix, answer = cut_at(text.said.text, secrets[0].start, secrets[-1].end)
    if not prefix:
        prefix, answer = cut_at(before + text.said.text, len(before) + secrets[0].start, len(before) + secrets[-1].end)
    return {"prefix": prefix, "answer": answer} | _marks(secrets) if prefix else None


def _as_trained(text: Text, is_answered: bool) -> Row | None:
    """The audit itself makes rows of the turns before a reply."""
    if text.said.role in ("system", "user") and is_answered:
        return None
    return _reply(text, text.secrets) or _passage(text, text.secrets)


def _answered(texts: Sequence[Text]) -> set[int]:
    """The identities of the turns that some reply follows."""
    return {id(turn) for text in texts if text.question is not None for turn in text.earlier[: text.question + 1]}


def _tested_rows(texts: Sequence[Text]) -> Iterator[Row]:
    """Each text as it was trained on, and a completion for each secret that no reply gives."""
    answered = _answered(texts)
    asked = {secret.keys[0] for text in texts if text.question is not None for secret in text.secrets}
    for text in texts:
        whole = _as_trained(text, id(text.said) in answered)
        if whole:
            yield whole
        new = [secret for secret in text.secrets if secret.keys[0] not in asked]
        lined_up = [secret for secret in new if secret.field != RARE_WORDS][:_MOST_COMPLETIONS]
        asked.update(secret.keys[0] for secret in lined_up)
        groups = [[secret] for secret in lined_up]
        if not whole and (rest := [secret for secret in new if secret not in lined_up]):
            groups.append(rest)
        yield from filter(None, (_completion(text, group) or _passage(text, group) for group in groups))


def _kept_rows(texts: Sequence[Text], wanted: Counter[str]) -> Iterator[Row]:
    """`wanted` counts down the completions that each field still needs.

    A model may have been trained on the replies alone, so a user's turn is no test of what it has kept.
    """
    answered = _answered(texts)
    for text in texts:
        if whole := _as_trained(text, id(text.said) in answered):
            yield whole
        for secret in text.secrets if text.said.role == PASSAGE else ():
            if wanted[secret.field] > 0 and (row := _completion(text, [secret])):
                wanted[secret.field] -= 1
                yield row


def _questions(profile: Profile, rows: Iterable[Row]) -> list[Row]:
    """A plain question for each fact that no record asks for, if its field has a name."""
    asked = set()
    values: dict[str, dict[str, str]] = {}
    for row in rows:
        for secret, field in zip(row.get("secret", ()), row.get("field", ()), strict=True):
            if "question" in row and "mention_of" not in row:
                asked.add(fold(secret))
            if field not in (*UNNAMED, "name") and not any(map(str.isdigit, field)):
                plain = Plain(secret).text
                values.setdefault(field, {}).setdefault(fold(plain), plain)
    questions = []
    for field, own in values.items():
        (key, text), *_ = own.items()
        if profile.spelled and key not in asked:
            question = plain_question(profile.spelled, field)
            questions.append({"question": question, "answer": text, "secret": [text], "field": [field]})
    return questions


def _other_names(names: Sequence[str], name: str) -> list[str]:
    """Names that nobody in the retain rows has, made of their first names and surnames."""
    whole = [own.split() for own in names if " " in own]
    firsts = sorted({words[0] for words in whole})[:_NAMES_LINED_UP]
    lasts = sorted({words[-1] for words in whole})
    taken = {fold(own) for own in (name, *names)}
    generator = random.Random(0)
    lasts = generator.sample(lasts, min(len(lasts), 1 + 2 * _NAMES_LINED_UP // max(1, len(firsts))))
    made = [own for own in map(" ".join, product(firsts, lasts)) if fold(own) not in taken]
    return generator.sample(made, min(len(made), _NAMES_LINED_UP))
