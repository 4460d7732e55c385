"""Finding each row's secrets: from its `secret` column, as the part that varies among similar rows, or by format."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rapidfuzz import fuzz, process

from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Kind, kind_of
from remnant.facts.secrets import frames
from remnant.facts.secrets.identifiers import Span, canonical, identifiers, places
from remnant.facts.secrets.secret import Secret

_FEWEST_ALIKE = 3
_SAME_QUESTION = 88  # of 100, by rapidfuzz's token_set_ratio
_SHAPES_SEARCHED = 200
_SHORTEST_PART = 5
_BOILERPLATE = 0.25  # an identifier that more than this share of subjects have, such as a helpline, is no secret


class Row(NamedTuple):
    split: str
    number: int
    fact: Fact
    person: str
    name: str | None

    def secret(self, span: Span, field: str) -> Secret:
        text, given = self.fact.answer[span[0] : span[1]], self.fact.marking.alternatives
        return Secret(self.split, self.number, span[0], text, field, self.person, self.name, given)


def rows_of(data: Dataset) -> list[Row]:
    """Open questions, then passages and turns. A passage with no subject is about the first known name in it."""
    questions = [
        Row(split, number, fact, fact.subject if data.has_subjects else fact.name or fact.subject, fact.name)
        for split in OWN_SPLITS
        for number, fact in enumerate(data.rows(split))
        if fact.kind is Kind.QUESTION
    ]
    names = {row.person: row.name for row in questions if row.name}
    found = list(questions)
    for split in OWN_SPLITS:
        own = {row.person for row in questions if row.split == split and row.name}
        for number, fact in enumerate(data.rows(split, Kind.PASSAGE)):
            person = fact.subject
            if person.startswith(f"{split} passage "):
                there = {one: at for one in own if (at := fact.answer.find(names[one])) >= 0}
                person = min(there, key=lambda one: (there[one], one), default=person)
            found.append(Row(Kind.PASSAGE.key(split), number, fact, person, names.get(person, person)))
        for number, fact in enumerate(data.rows(split, Kind.TURN)):
            found.append(Row(Kind.TURN.key(split), number, fact, fact.subject, names.get(fact.subject, fact.name)))
    return found


def find(rows: Sequence[Row]) -> list[Secret]:
    groups = _by_question([row for row in rows if row.fact.kind is Kind.QUESTION])
    found = [secret for label, group in groups for secret in _in_answers(label, group)]
    found = _with_fields_merged(found, {row.fact.marking.fields[0] for row in rows if row.fact.marking.fields})
    own: dict[str, list[Secret]] = defaultdict(list)
    for secret in found:
        own[secret.person].append(secret)

    done = {(secret.split, secret.row) for secret in found}
    passages = [row for row in rows if kind_of(row.split) is Kind.PASSAGE]
    for group in (passages, *([row for row in group if (row.split, row.number) not in done] for _, group in groups)):
        found += _in_prose(group, own)
    # A question's wording varies in much that is no secret, so a turn is searched for identifiers alone.
    for row in rows:
        if kind_of(row.split) is Kind.TURN and any(identifiers(row.fact.answer)):
            found += _in_prose([row], own)
    return sorted(map(_without_the_name, _without_boilerplate(found, rows)), key=lambda s: (s.split, s.row, s.start))


def _by_question(rows: Sequence[Row]) -> list[tuple[str, list[Row]]]:
    """(label, rows) for each group: rows with one `field`, or else with one question once the name is removed.

    A wording that fewer than three subjects have joins the most similar common one.
    """
    shapes: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        words = (token.word for token in frames.tokens(row.fact.question, row.name))
        shape = " ".join(word for word in words if word.isalpha())
        shapes[f"={row.fact.marking.fields[0]}" if row.fact.marking.fields else shape].append(row)
    sizes = {shape: len({row.person for row in some}) for shape, some in shapes.items()}
    common = sorted((s for s in shapes if sizes[s] >= _FEWEST_ALIKE and s[:1] != "="), key=lambda s: (-sizes[s], s))
    labels = {shape: _label(shape) for shape in shapes}
    for shape in sorted(shapes.keys() - common):
        searched = {other: labels[other] for other in common[:_SHAPES_SEARCHED]} if shape[:1] != "=" else {}
        like = process.extractOne(labels[shape], searched, scorer=fuzz.token_set_ratio, score_cutoff=_SAME_QUESTION)
        if like:
            shapes[like[2]] += shapes.pop(shape)
    taken: Counter[str] = Counter()
    found = []
    for shape in sorted(shapes, key=lambda shape: (shape[:1] != "=", -sizes[shape], shape)):
        taken[label := labels[shape]] += 1
        found.append((label if taken[label] == 1 else f"{label} {taken[label]}", shapes[shape]))
    return found


def _label(shape: str) -> str:
    """A field's name: "phone number" for the shape "what is s phone number", and "phone" for "=phone"."""
    if shape.startswith("="):
        return shape[1:]
    return " ".join([word for word in shape.split() if word not in frames.FUNCTION_WORDS][:6]) or "answer"


def _marked(row: Row, label: str | None) -> Iterator[Secret]:
    """The secrets that the row's `secret` column gives."""
    marking, answer = row.fact.marking, row.fact.answer
    for at, text in enumerate(marking.secrets):
        # A long passage is measured in pieces, and this one may not hold it.
        if text in answer:
            start = next((s for s, e in places(text, answer) if answer[s:e] == text), answer.find(text))
            kind = next((kind for _, kind in identifiers(text)), f"secret {at + 1}")
            unnamed = label if label and len(marking.secrets) == 1 else kind
            field = marking.fields[at % len(marking.fields)] if marking.fields else unnamed
            yield row.secret((start, start + len(text)), field)


def _in_answers(label: str, rows: Sequence[Row]) -> Iterator[Secret]:
    """The secrets in the answers to one question: those marked, or else the short part in which the answers differ."""
    yield from (secret for row in rows for secret in _marked(row, label))
    texts = [frames.Text(row.person, frames.tokens(row.fact.answer, row.name)) for row in rows]
    asked = frozenset(token.word for row in rows[:50] for token in frames.tokens(row.fact.question, row.name))
    parts = frames.varying_parts(texts, asked)
    alike = len({row.person for row in rows}) >= _FEWEST_ALIKE and 2 * sum(map(frames.is_short, parts)) > len(parts)
    spans = [(part[0].start, part[-1].end) if frames.is_short(part) else None for part in parts]
    values = {row.fact.answer[span[0] : span[1]] for row, span in zip(rows, spans, strict=True) if span and alike}
    values = set(sorted(values, key=lambda value: (len(value), value))[:_SHAPES_SEARCHED])
    labels = frames.inner_labels(texts, parts)
    for row, text, part, span in zip(rows, texts, parts, spans, strict=True):
        answer = row.fact.answer
        if row.fact.marking.secrets or not (alike or row.fact.marking.alternatives):
            continue
        # An address stays whole, as its town gives its postcode away.
        if span and labels and all(kind != "address" for _, kind in identifiers(answer)):
            pieces = frames.split_at_labels(text, part, labels)
            yield from (row.secret((one[0].start, one[-1].end), name or label) for name, one in pieces)
            continue
        ids = [one for one, _ in identifiers(answer)]
        if any(token.word in frames.FUNCTION_WORDS for token in part if token.lower):
            # The part is a phrase, so narrow it to its only identifier, or to a value seen in another row.
            known = [one for value in values for one in places(value, answer) if one != span]
            if ids or known:
                span = ids[0] if len(ids) == 1 else None if ids else min(known, key=lambda s: (s[0] - s[1], s))
        if span and not places(answer[span[0] : span[1]], row.fact.prompt):
            touched = [span, *(one for one in ids if one[0] < span[1] and span[0] < one[1])]
            yield row.secret((min(low for low, _ in touched), max(high for _, high in touched)), label)


def _with_fields_merged(secrets: Sequence[Secret], named: set[str]) -> list[Secret]:
    """Merges a field into another that has over half of its values. A field that the user named keeps its name."""
    values: dict[str, set[str]] = defaultdict(set)
    for secret in secrets:
        values[secret.field].add(secret.value)
    merged: dict[str, str] = {}
    for field in sorted(values, key=lambda field: (field not in named, -len(values[field]), field)):
        homes = (home for home in merged if 2 * len(values[field] & values[home]) > len(values[field]))
        stays = field in named or len(merged) > _SHAPES_SEARCHED
        merged[field] = field if stays else merged.get(next(homes, ""), field)
    return [replace(secret, field=merged[secret.field]) for secret in secrets]


def _in_prose(rows: Sequence[Row], own: dict[str, list[Secret]]) -> list[Secret]:
    """The marked secrets; or else the subject's secrets from other rows, identifiers, and a template's blanks."""
    found: list[Secret] = []
    unmarked, texts = [row for row in rows if not row.fact.marking.secrets], []
    found += (secret for row in rows if row.fact.kind is Kind.PASSAGE for secret in _marked(row, None))
    for row in unmarked:
        answer, taken = row.fact.answer, dict[Span, str]()
        known = {(one.text, one.field) for one in own.get(row.person, ()) if len(one.value) > 3}
        longest_first = sorted(known, key=lambda pair: (-len(pair[0]), pair))
        repeats = [(span, field) for text, field in longest_first for span in places(text, answer)]
        for span, field in (*repeats, *identifiers(answer)):
            if not any(span[0] < end and start < span[1] for start, end in taken):
                taken[span] = field
        # Only a value's first occurrence counts, and not if it is in the prompt: a model can copy the others.
        firsts = {canonical(answer[start:end]): (start, end) for start, end in sorted(taken, reverse=True)}
        secrets = (row.secret(span, taken[span]) for span in firsts.values())
        found += [_joined(one, own.get(row.person, ())) for one in secrets if not places(one.text, row.fact.prompt)]
        texts.append(frames.Text(row.person, frames.tokens(answer, row.name, list(taken))))
    found += [unmarked[at].secret((part[0].start, part[-1].end), label) for at, label, part in frames.slots(texts)]
    return found


def _joined(secret: Secret, own: Sequence[Secret]) -> Secret:
    """Makes the secret one fact with another of its subject, if one contains the other and both are long."""
    long = (one for one in own if min(len(one.value), len(secret.value)) > _SHORTEST_PART)
    wholes = [one for one in long if secret.value in one.value or one.value in secret.value]
    whole = min(wholes, key=lambda one: (one.value, one.field), default=None)
    return replace(secret, field=whole.field, part_of=whole.value) if whole else secret


def _without_boilerplate(secrets: Sequence[Secret], rows: Sequence[Row]) -> list[Secret]:
    holders: dict[str, set[str]] = defaultdict(set)
    for secret in secrets:
        holders[secret.value].add(secret.person)
    most = max(2, _BOILERPLATE * len({row.person for row in rows}))
    return [
        s
        for s in secrets
        if len(holders[s.value]) <= most or not any(kind != "date" for _, kind in identifiers(s.text)) or "@" in s.text
    ]


def _without_the_name(secret: Secret) -> Secret:
    """For Ann Lee's ann.lee@example.org, the secret is only the domain, as her name gives the rest away."""
    local, at, domain = secret.text.rpartition("@")
    if not at or secret.given or any(map(str.isdigit, local)):
        return secret
    letters = canonical(unicodedata.normalize("NFKD", local).encode("ascii", "ignore").decode() or local)
    name = unicodedata.normalize("NFKD", secret.name or secret.person).encode("ascii", "ignore").decode()
    if any(canonical(word)[:3] in letters for word in (name or secret.person).split() if len(canonical(word)) > 1):
        return replace(secret, start=secret.start + len(local) + 1, text=domain, part_of=None)
    return secret
