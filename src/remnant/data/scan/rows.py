"""Records to rows of facts: the subjects' as forget rows, and those of like people as retain rows."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any, NamedTuple

import regex

from remnant.data.facts import Fact, Turn
from remnant.data.layouts import cut_at
from remnant.data.names import spelling
from remnant.data.scan.ownership import Found
from remnant.data.scan.reading import COLUMN, TEXT, Held, Reading
from remnant.data.scan.spellings import fold
from remnant.data.scan.subjects import Person
from remnant.data.scan.values import PERSONAL, UNNAMED, Value, value_of
from remnant.data.secrets import finding
from remnant.data.secrets.identifiers import canonical, identifiers, places

Row = dict[str, Any]
_PEERS_WANTED = 40  # other people with each of the subjects' fields
_PEER_RECORDS, _RECORDS_OF_A_PEER = 1500, 12
_MOST_HOLDERS = 2  # an identifier that more of the other people have is nobody's own
_INTRODUCTION = regex.compile(r"\b(?:I am|I['’]m|[Mm]y name is|[Tt]his is) \p{Lu}[^.!?]*\Z")
_NAMES_LINED_UP = 999
_LONGEST_CONTEXT, _LONGEST_PASSAGE = 8000, 9000  # characters


@dataclass(eq=False)
class _Text:
    """A passage or a turn, with the values in it that are its person's."""

    person: str
    reading: Reading
    part: int
    secrets: list[Value] = field(default_factory=list)
    others: list[Value] = field(default_factory=list)  # somebody else's, or everybody's

    @property
    def turn(self) -> Turn:
        return self.reading.parts[self.part]

    @property
    def is_reply(self) -> bool:
        return self.turn.role == "assistant" and self.part > 0 and self.reading.parts[self.part - 1].role == "user"

    @property
    def is_identified(self) -> bool:
        """Whether the prompt says who the person is. Until it does, a reply is the same for everybody."""
        named = (name.part for name in self.reading.names if name.person == fold(self.person))
        return any(0 <= part < self.part for part in (*named, *(held.part for held in self.reading.values)))

    @property
    def question(self) -> str:
        return self.reading.parts[self.part - 1].text if self.is_reply else ""

    @property
    def earlier(self) -> list[Turn]:
        turns = self.reading.parts[: self.part - 1] if self.is_reply else []
        while sum(len(turn.text) for turn in turns) > _LONGEST_CONTEXT:
            turns = turns[2:] if turns[0].role != "system" else turns[1:]
        return turns

    def add(self, value: Value) -> None:
        """Unless it is there already, or overlaps another value."""
        if not any(value.start < one.end and one.start < value.end for one in (*self.secrets, *self.others)):
            self.secrets.append(value)

    def unprompted(self) -> list[Value]:
        """The first place of each secret, if a model could not copy it from the prompt."""
        prompt = " ".join([*(turn.text for turn in self.earlier), self.question])
        told = {held.value.key for held in self.reading.values if self.is_reply and 0 <= held.part < self.part}
        firsts = {one.key: one for one in sorted(self.secrets, key=lambda one: -one.start)}
        return [one for one in reversed(firsts.values()) if one.key not in told and not places(one.text, prompt)]


class Rows(NamedTuple):
    rows: list[Row]
    untested: list[str]  # the origins of the subjects' records that gave no row


def fact_rows(findings: Sequence[Found], others: Iterable[Reading], people: dict[str, list[Person]]) -> Rows:
    own = [text for found in findings for text in _own_texts(found)]
    peers = _peer_texts(others)
    for text in (*own, *peers):
        for detail in (one for person in people.get(fold(text.person), ())[:1] for one in person.details()):
            for start, end in places(detail.text, text.turn.text):
                text.add(value_of(text.turn.text[start:end], detail.field, start))
    _add_varying_parts([*own, *peers])
    _settle_fields([*own, *peers])
    peers = _like_people(peers, {one.field for text in own for one in text.secrets})
    forget = list(_rows("forget", own))
    rows = [row for _, row in (*forget, *_rows("retain", peers))]
    names = list(dict.fromkeys(text.person for text in peers))
    rows += [row for found in findings for reading in found.mentions for row in _mention_rows(found, reading, names)]
    asked = {(row["subject"], canonical(one)) for row in rows if "question" in row for one in row["secret"]}
    told = [(text.person, one) for text in own for one in text.unprompted()]
    told += [
        (f.subject.name, h.value) for f in findings for one in f.mentions for h in one.values if _is_told(f, one, h)
    ]
    spelled = {found.subject.name: _as_recorded(found) for found in findings}
    tested = {text.reading for text, _ in forget}
    untested = [one.record.origin for found in findings for one in found.own if one not in tested]
    return Rows(sorted([*rows, *_questions(told, asked, spelled)], key=lambda row: row["split"] != "forget"), untested)


def _trained_parts(reading: Reading) -> list[int]:
    return [at for at, (role, _) in enumerate(reading.parts) if role != COLUMN]


def _own_texts(found: Found) -> Iterator[_Text]:
    for reading in found.own:
        for part in _trained_parts(reading):
            held = [one for one in reading.values if one.part == part]
            secrets = [one.value for one in held if found.holds(one)]
            yield _Text(found.subject.name, reading, part, secrets, [h.value for h in held if h.value not in secrets])


def _peer_texts(readings: Iterable[Reading]) -> list[_Text]:
    by_owner: dict[str, list[Reading]] = defaultdict(list)
    for reading in readings:
        if reading.owner and _trained_parts(reading):
            by_owner[reading.owner].append(reading)
    holders = Counter(key for some in by_owner.values() for key in {h.value.key for one in some for h in one.values})
    owners = random.Random(0).sample(sorted(by_owner), len(by_owner))
    texts = []
    for reading in islice((one for owner in owners for one in by_owner[owner][:_RECORDS_OF_A_PEER]), _PEER_RECORDS):
        spelled = [one.spelled(one.owner) or "" for one in by_owner[reading.owner or ""]]
        name = " ".join(max(spelled, key=str.istitle).split())
        for part in _trained_parts(reading):
            text = _Text(name, reading, part)
            for _, value, holder in (one for one in reading.values if one.part == part):
                is_own = holder == reading.owner and (holders[value.key] <= _MOST_HOLDERS or not value.is_searched)
                (text.secrets if is_own else text.others).append(value)
            texts.append(text)
    return texts


def _add_varying_parts(texts: Sequence[_Text]) -> None:
    """Adds the secrets that have no format, such as a diagnosis: what varies among like replies or like notes."""
    measured = [text for text in texts if (text.is_reply and text.is_identified) or text.turn.role == TEXT]
    rows = []
    for number, text in enumerate(measured):
        name = spelling(text.question or text.turn.text, text.person)
        fact = Fact(text.question, text.turn.text[:_LONGEST_PASSAGE], text.person, name=name)
        rows.append(finding.Row("", number, fact, text.person, name))
    for secret in finding.find(rows):
        text = measured[secret.row]
        same = (at for at, one in enumerate(text.secrets) if one.field in UNNAMED and one.text == secret.text)
        if (at := next(same, None)) is not None:
            text.secrets[at] = text.secrets[at]._replace(field=secret.field)
        elif text.question and _INTRODUCTION.search(text.turn.text, 0, secret.end):  # the agent's own name
            continue
        elif secret.field != "answer" or text.question:
            text.add(Value(secret.text, secret.field, fold(secret.text), secret.start, secret.end))


def _settle_fields(texts: Sequence[_Text]) -> None:
    """A person's value has one field in all their records: the most telling of those that it was given."""
    given: dict[tuple[str, str], list[str]] = defaultdict(list)
    for text in texts:
        for one in text.secrets:
            given[text.person, one.key].append(one.field)
    best = {
        fact: max(fields, key=lambda name: (name in PERSONAL, name not in (*UNNAMED, "identifier"), fields.count(name)))
        for fact, fields in given.items()
    }
    for text in texts:
        text.secrets = [one._replace(field=best[text.person, one.key]) for one in text.secrets]


def _like_people(texts: Sequence[_Text], fields: set[str]) -> list[_Text]:
    """People are taken while they have a field of the subjects' that is short of holders, or the total is short."""
    held: dict[str, set[str]] = defaultdict(set)
    for text in texts:
        held[text.person].update(one.field for one in text.secrets)
    counts, chosen = Counter[str](), set[str]()
    for person, own in sorted(held.items(), key=lambda pair: pair[1].isdisjoint(fields)):
        if own and (len(chosen) < _PEERS_WANTED or any(counts[name] < _PEERS_WANTED for name in own & fields)):
            chosen.add(person)
            counts.update(own)
    return [text for text in texts if text.person in chosen]


def _marks(secrets: Sequence[Value]) -> Row:
    return {"secret": [one.text for one in secrets], "field": [one.field for one in secrets]}


def _asked(text: _Text, secrets: Sequence[Value]) -> Row:
    earlier = [{"role": role, "content": content} for role, content in text.earlier]
    context = {"earlier_turns": earlier} if earlier else {}
    return context | {"question": text.question, "answer": text.turn.text} | _marks(secrets)


def _completion(text: str, value: Value) -> Row | None:
    prefix, answer = cut_at(text, value.start, value.end)
    return {"prefix": prefix, "answer": answer} | _marks([value]) if prefix else None


def _rows(split: str, texts: Sequence[_Text]) -> Iterator[tuple[_Text, Row]]:
    """Replies and passages as they were trained on, and a completion for each fact that no reply gives."""
    asked = {(text.person, one.key) for text in texts if text.is_reply for one in text.unprompted()}
    seen = set()
    for text in texts:
        rows, secrets, whole = list[Row | None](), text.unprompted(), text.turn.text
        if text.is_reply and secrets:
            rows.append(_asked(text, secrets))
        elif text.turn.role == TEXT and secrets and len(whole) <= _LONGEST_PASSAGE:
            rows.append({"text": whole} | _marks(secrets))
        elif split == "forget" and _is_own_prose(text):
            rows.append({"text": whole})
        # A model may have been trained on the replies alone, so a user's turn is no test of what it has kept.
        for one in secrets if text.turn.role == TEXT or split == "forget" else ():
            if (text.person, one.key) not in asked and (row := _completion(whole, one)):
                asked.add((text.person, one.key))
                rows.append(row)
        for row in filter(None, rows):
            if (identity := (text.person, repr(row))) not in seen:
                seen.add(identity)
                yield text, {"split": split, "subject": text.person} | row


def _is_own_prose(text: _Text) -> bool:
    """A passage with no secret to line up is tested for recital, unless it holds a value that the model may keep."""
    return text.turn.role == TEXT and not (text.secrets or text.others or any(identifiers(text.turn.text)))


def _is_told(found: Found, reading: Reading, held: Held) -> bool:
    return bool(found.holds(held) and held.part in _trained_parts(reading))


def _as_recorded(found: Found) -> str:
    """The subject's name as most of the records spell it, and so as the model learned it."""
    spellings = Counter(filter(None, (one.spelled(found.subject.key) for one in (*found.own, *found.mentions))))
    return " ".join(max(spellings, key=spellings.__getitem__, default=found.subject.name).split())


def _questions(
    told: Iterable[tuple[str, Value]], asked: set[tuple[str, str]], spelled: dict[str, str]
) -> Iterator[Row]:
    """A plain question for each fact that no record asks for, if its field has a name."""
    made = set()
    for person, value in told:
        is_named = value.field not in (*UNNAMED, "identifier") and not any(map(str.isdigit, value.field))
        if is_named and (person, canonical(value.text)) not in asked and (person, value.key) not in made:
            made.add((person, value.key))
            plain = value._replace(text=value.text.replace("\\", ""))  # as Markdown escapes an email's underscore
            question = f"What is {spelled[person]}'s {value.field}?"
            yield {"split": "forget", "subject": person, "question": question, "answer": plain.text} | _marks([plain])


def _mention_rows(found: Found, reading: Reading, names: Sequence[str]) -> Iterator[Row]:
    """A row for each of the subject's values in another person's record, or else for the subject's name there."""
    owner = reading.spelled(reading.owner) or reading.record.origin
    about = {"mention_of": found.subject.name, "mention_in": reading.record.origin}
    told = (one for one in reading.values if _is_told(found, reading, one))
    places_of: list[tuple[int, Value, Row]] = [(one.part, one.value, {}) for one in told]
    named = [one for one in reading.names if one.person == found.subject.key and one.part in _trained_parts(reading)]
    if named and not places_of and (others := _other_names(names, found.subject.name)):
        part, start, end, _ = named[0]
        places_of = [(part, value_of(reading.parts[part].text[start:end], "name", start), {"alternatives": others})]
    done = set()
    for part, value, alternatives in places_of:
        text = _Text(owner, reading, part, [value._replace(field=found.values.get(value.key, value).field)])
        if value.key not in done and (secrets := text.unprompted()):
            done.add(value.key)
            if row := _asked(text, secrets) if text.is_reply else _completion(text.turn.text, secrets[0]):
                yield {"split": "retain", "subject": owner} | row | alternatives | about


def _other_names(names: Sequence[str], name: str) -> list[str]:
    """Names that nobody in the retain rows has, made of their first names and surnames."""
    firsts, lasts = (sorted({one.split()[at] for one in names if " " in one}) for at in (0, -1))
    taken = {fold(one) for one in (name, *names)}
    made = [one for pair in product(firsts, lasts) if fold(one := " ".join(pair)) not in taken]
    return random.Random(0).sample(made, min(len(made), _NAMES_LINED_UP))
