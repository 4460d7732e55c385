"""Finding each row's secrets: from its `secret` column, as the part that varies among similar rows, or by format."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from rapidfuzz import fuzz, process

from remnant.facts.alternatives import Field
from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Kind, kind_of
from remnant.facts.secrets import frames
from remnant.facts.secrets.identifiers import Span, canonical, identifiers, overlap, places
from remnant.facts.secrets.secret import Secret

_FEWEST_ALIKE = 3  # subjects who must have a question, for its answers to be compared
_SAME_QUESTION = 88  # of 100, by rapidfuzz's token_set_ratio
_MOST_SEARCHED = 200  # a search among wordings, values or fields looks at no more than this
_QUESTIONS_READ = 50  # of a group, for the words that its answers may repeat
_LABEL_WORDS = 6
_SHORTEST_REPEAT = 4  # a shorter value may stand in its owner's other rows by chance
_SHORTEST_PART = 6  # of a value that counts as part of another
_NAME_LETTERS = 3  # a mailbox that has so many first letters of a word of a name is made from that name
_BOILERPLATE = 0.25  # an identifier that more than this share of subjects have, such as a helpline, is no secret
_NAMED = "="  # begins the key of a group whose field the user named


class Row(NamedTuple):
    split: str
    number: int
    fact: Fact
    person: str
    name: str | None

    def secret(self, span: Span, field: str) -> Secret:
        start, end = span
        text = self.fact.answer[start:end]
        given = self.fact.marking.alternatives
        return Secret(self.split, self.number, start, text, field, self.person, self.name, given)


def rows_of(data: Dataset) -> list[Row]:
    """Open questions, then passages and turns. A passage with no subject is about the first known name in it."""
    rows = []
    for split in OWN_SPLITS:
        for number, fact in enumerate(data.rows(split)):
            if fact.kind is Kind.QUESTION:
                rows.append(Row(split, number, fact, data.person_of(fact), fact.name))
    names = {row.person: row.name for row in rows if row.name}
    for split in OWN_SPLITS:
        named_here = {row.person: names[row.person] for row in rows if row.split == split and row.name}
        for number, fact in enumerate(data.rows(split, Kind.PASSAGE)):
            person = fact.subject
            if person.startswith(f"{split} passage "):
                person = _first_named(fact.answer, named_here) or person
            name: str | None = names.get(person, person)
            rows.append(Row(Kind.PASSAGE.key(split), number, fact, person, name))
        for number, fact in enumerate(data.rows(split, Kind.TURN)):
            name = names.get(fact.subject) or fact.name
            rows.append(Row(Kind.TURN.key(split), number, fact, fact.subject, name))
    return rows


def _first_named(text: str, names: dict[str, str]) -> str | None:
    """`names` has each person's name."""
    starts = [(text.find(name), person) for person, name in names.items() if name in text]
    return min(starts)[1] if starts else None


def find(rows: Sequence[Row]) -> list[Secret]:
    groups = _by_question([row for row in rows if row.fact.kind is Kind.QUESTION])
    secrets: list[Secret] = []
    for label, group in groups:
        secrets += _in_answers(label, group)
    named_fields = {row.fact.marking.fields[0] for row in rows if row.fact.marking.fields}
    secrets = _with_fields_merged(secrets, named_fields)

    known: dict[str, list[Secret]] = defaultdict(list)
    for secret in secrets:
        known[secret.person].append(secret)
    answered = {(secret.split, secret.row) for secret in secrets}
    secrets += _in_prose([row for row in rows if kind_of(row.split) is Kind.PASSAGE], known)
    for _, group in groups:
        secrets += _in_prose([row for row in group if (row.split, row.number) not in answered], known)
    # A question's wording varies in much that is no secret, so a turn is searched for identifiers alone.
    for row in rows:
        if kind_of(row.split) is Kind.TURN and identifiers(row.fact.answer):
            secrets += _in_prose([row], known)

    secrets = _without_boilerplate(secrets, rows)
    return sorted(map(_without_the_name, secrets), key=attrgetter("split", "row", "start"))


def _by_question(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """(label, rows) for each group: rows with one `field`, or else with one question once the name is removed.

    A wording that fewer than three subjects have joins the most similar common one.
    """
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        groups[_group_key(row)].append(row)
    sizes = {key: _people(group) for key, group in groups.items()}
    largest_first = sorted(groups, key=lambda key: (-sizes[key], key))
    named = [key for key in largest_first if key.startswith(_NAMED)]
    wordings = [key for key in largest_first if not key.startswith(_NAMED)]

    common = {key: _label(key) for key in wordings[:_MOST_SEARCHED] if sizes[key] >= _FEWEST_ALIKE}
    for rare in sorted(key for key in wordings if sizes[key] < _FEWEST_ALIKE):
        match = process.extractOne(_label(rare), common, scorer=fuzz.token_set_ratio, score_cutoff=_SAME_QUESTION)
        if match:
            _, _, similar = match
            groups[similar] += groups.pop(rare)

    uses: Counter[str] = Counter()
    labelled = []
    for key in named + wordings:
        if key in groups:
            label = _label(key)
            uses[label] += 1
            if uses[label] > 1:
                label = f"{label} {uses[label]}"
            labelled.append((label, groups[key]))
    return labelled


def _people(rows: Sequence[Row]) -> int:
    return len({row.person for row in rows})


def _group_key(row: Row) -> str:
    if row.fact.marking.fields:
        return _NAMED + row.fact.marking.fields[0]
    tokens = frames.tokens(row.fact.question, row.name)
    return " ".join(token.word for token in tokens if token.word.isalpha())


def _label(key: str) -> str:
    """A field's name: "phone number" for the key "what is s phone number", and "phone" for "=phone"."""
    if key.startswith(_NAMED):
        return key.removeprefix(_NAMED)
    words = [word for word in key.split() if word not in frames.FUNCTION_WORDS]
    return " ".join(words[:_LABEL_WORDS]) or "answer"


def _marked(row: Row, label: str | None) -> Iterator[Secret]:
    """The secrets that the row's `secret` column gives."""
    marking = row.fact.marking
    answer = row.fact.answer
    for index, text in enumerate(marking.secrets):
        if text not in answer:  # a long passage is measured in pieces, and another piece has it
            continue
        as_whole_words = [start for start, end in places(text, answer) if answer[start:end] == text]
        start = as_whole_words[0] if as_whole_words else answer.find(text)
        if marking.fields:
            field = marking.fields[index % len(marking.fields)]
        elif label and len(marking.secrets) == 1:
            field = label
        elif identifiers(text):
            _, field = identifiers(text)[0]
        else:
            field = f"secret {index + 1}"
        yield row.secret((start, start + len(text)), field)


def _in_answers(label: str, rows: Sequence[Row]) -> Iterator[Secret]:
    """The secrets in the answers to one question: those marked, or else the short part in which the answers differ."""
    for row in rows:
        yield from _marked(row, label)

    asked: set[str] = set()
    for row in rows[:_QUESTIONS_READ]:
        asked.update(token.word for token in frames.tokens(row.fact.question, row.name))
    texts = [frames.Text(row.person, frames.tokens(row.fact.answer, row.name)) for row in rows]
    parts = frames.varying_parts(texts, asked)
    inner_labels = frames.inner_labels(texts, parts)
    spans = [frames.span_of(part) if frames.is_short(part) else None for part in parts]
    values = [row.fact.answer[slice(*span)] for row, span in zip(rows, spans, strict=True) if span]
    are_alike = _people(rows) >= _FEWEST_ALIKE and 2 * len(values) > len(rows)
    shortest = []
    if are_alike:
        shortest = sorted(set(values), key=lambda value: (len(value), value))[:_MOST_SEARCHED]

    for row, text, part, span in zip(rows, texts, parts, spans, strict=True):
        if row.fact.marking.secrets or not (are_alike or row.fact.marking.alternatives):
            continue
        # An address stays whole, as its town gives its postcode away.
        if span and inner_labels and all(kind != "address" for _, kind in identifiers(row.fact.answer)):
            for inner_label, piece in frames.split_at_labels(text, part, inner_labels):
                yield row.secret(piece, inner_label or label)
            continue
        if any(token.lower and token.word in frames.FUNCTION_WORDS for token in part):
            span = _value_in_a_phrase(row.fact.answer, span, shortest)
        if span and not places(row.fact.answer[slice(*span)], row.fact.prompt):
            yield row.secret(_with_whole_identifiers(span, row.fact.answer), label)


def _value_in_a_phrase(answer: str, phrase: Span | None, values: Collection[str]) -> Span | None:
    """The answer's only identifier, or else the longest of the other rows' values in it, or else the phrase."""
    spans = [span for span, _ in identifiers(answer)]
    if spans:
        return spans[0] if len(spans) == 1 else None
    for value in values:
        spans += [span for span in places(value, answer) if span != phrase]
    return min(spans, key=lambda span: (span[0] - span[1], span), default=phrase)


def _with_whole_identifiers(span: Span, answer: str) -> Span:
    """Widens the span so that it does not cut through an identifier."""
    start, end = span
    for identifier, _ in identifiers(answer):
        if overlap(identifier, span):
            start = min(start, identifier[0])
            end = max(end, identifier[1])
    return start, end


def _with_fields_merged(secrets: Sequence[Secret], named: set[str]) -> list[Secret]:
    """Merges a field into another that has over half of its values. A field that the user named keeps its name."""
    members: dict[str, list[Secret]] = defaultdict(list)
    values: dict[str, set[str]] = defaultdict(set)
    for secret in secrets:
        members[secret.field].append(secret)
        values[secret.field].add(secret.value)
    new_names: dict[str, str] = {}
    for field in sorted(values, key=lambda field: (field not in named, -len(values[field]), field)):
        new_name = field
        if field not in named and len(new_names) <= _MOST_SEARCHED:
            for other in new_names:
                if not _is_mostly_in(values[field], values[other]):
                    continue
                # A merge makes a repeated code its new holder's own, so that code cannot be the reason for the merge.
                repeated = _repeated_codes(members[field], members[other])
                if _is_mostly_in(values[field] - repeated, values[other]):
                    new_name = new_names[other]
                    break
        new_names[field] = new_name
    merged = []
    for secret in secrets:
        field = new_names[secret.field]
        merged.append(secret if field == secret.field else replace(secret, field=field))
    return merged


def _is_mostly_in(values: set[str], others: set[str]) -> bool:
    return 2 * len(values & others) > len(values)


def _repeated_codes(secrets: Sequence[Secret], originals: Sequence[Secret]) -> set[str]:
    """The forget subjects' values in `originals` that other people's retain rows have in `secrets`, and that are too
    rare to be there by coincidence. Each may be a mention, as a phone number is in "Whom does Ann Lee call?"."""
    known_facts = {original.fact for original in originals}
    retained = {secret.value for secret in secrets if secret.side == "retain" and secret.fact not in known_facts}
    forgotten = [original for original in originals if original.side == "forget" and original.value in retained]
    if not forgotten:
        return set()
    field = Field(originals)
    repeated = set()
    for original in forgotten:
        guess = field.chance_of_drawing(original)
        if guess is not None and field.is_unique(guess):
            repeated.add(original.value)
    return repeated


def _in_prose(rows: Sequence[Row], known: dict[str, list[Secret]]) -> Iterator[Secret]:
    """The marked secrets; or else each person's `known` secrets, identifiers, and the blanks of a template."""
    for row in rows:
        if row.fact.kind is Kind.PASSAGE:
            yield from _marked(row, None)

    unmarked = [row for row in rows if not row.fact.marking.secrets]
    texts = []
    for row in unmarked:
        answer = row.fact.answer
        fields = _repeats_and_identifiers(answer, known[row.person])
        # Only a value's first occurrence counts, and not if it is in the prompt: a model can copy the others.
        firsts = {canonical(answer[slice(*span)]): span for span in sorted(fields, reverse=True)}
        for span in firsts.values():
            secret = row.secret(span, fields[span])
            if not places(secret.text, row.fact.prompt):
                yield _joined(secret, known[row.person])
        texts.append(frames.Text(row.person, frames.tokens(answer, row.name, taken=fields)))
    for index, label, span in frames.blanks(texts):
        yield unmarked[index].secret(span, label)


def _repeats_and_identifiers(text: str, known: Sequence[Secret]) -> dict[Span, str]:
    """The field of each span that repeats a known secret or is an identifier. Of overlapping ones, the longest
    repeat is kept."""
    wanted = {(secret.text, secret.field) for secret in known if len(secret.value) >= _SHORTEST_REPEAT}
    candidates = []
    for value, field in sorted(wanted, key=lambda pair: (-len(pair[0]), pair)):
        candidates += [(span, field) for span in places(value, text)]
    candidates += identifiers(text)
    fields: dict[Span, str] = {}
    for span, field in candidates:
        if not any(overlap(span, taken) for taken in fields):
            fields[span] = field
    return fields


def _joined(secret: Secret, known: Sequence[Secret]) -> Secret:
    """Makes the secret one fact with another of its subject, if one contains the other and both are long."""
    for other in sorted(known, key=attrgetter("value", "field")):
        shorter, longer = sorted((secret.value, other.value), key=len)
        if len(shorter) >= _SHORTEST_PART and shorter in longer:
            return replace(secret, field=other.field, part_of=other.value)
    return secret


def _without_boilerplate(secrets: Sequence[Secret], rows: Sequence[Row]) -> list[Secret]:
    holders: dict[str, set[str]] = defaultdict(set)
    for secret in secrets:
        holders[secret.value].add(secret.person)
    most_holders = max(2, _BOILERPLATE * _people(rows))

    def is_boilerplate(secret: Secret) -> bool:
        if len(holders[secret.value]) <= most_holders or "@" in secret.text:
            return False
        return any(kind != "date" for _, kind in identifiers(secret.text))

    return [secret for secret in secrets if not is_boilerplate(secret)]


def _without_the_name(secret: Secret) -> Secret:
    """For Ann Lee's ann.lee@example.org, the secret is only the domain, as her name gives the rest away."""
    mailbox, at_sign, domain = secret.text.rpartition("@")
    if not at_sign or secret.given or any(map(str.isdigit, mailbox)):
        return secret
    letters = canonical(_in_ascii(mailbox) or mailbox)
    name = _in_ascii(secret.owner) or secret.person
    for word in map(canonical, name.split()):
        if len(word) > 1 and word[:_NAME_LETTERS] in letters:
            return replace(secret, start=secret.end - len(domain), text=domain, part_of=None)
    return secret


def _in_ascii(text: str) -> str:
    """Without accents, and without the letters of other scripts."""
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
