"""What a scan learned to know a subject by, as text, and the same subject again for a search of later files."""

from collections.abc import Iterable, Iterator

from remnant.scan.claims import Found
from remnant.scan.cues import words_of
from remnant.scan.keys import is_a_persons_id, key_value
from remnant.scan.subjects import Subject
from remnant.scan.text import Plain
from remnant.scan.values import IDENTIFIER, Value, given, recognized

NAME = "name"
_NAMESAKES = "a namesake's "


def identifiers_of(found: Found) -> list[str]:
    """FIELD=VALUE for the name, for each value that is the subject's alone, and for those of any namesake."""
    subject = found.subject
    identifiers = [f"{NAME}={subject.name}"] if subject.is_named else []
    identifiers += [f"{IDENTIFIER}={value.text}" for value in subject.identifiers]
    identifiers += _lasting(subject.listed, found)
    for claim in found.claims:
        identifiers += _lasting(claim.values, found)
    for reading in found.namesakes:
        identifiers += [_NAMESAKES + identifier for identifier in _lasting(reading.values, found)]
    return list(dict.fromkeys(identifiers))


def _lasting(values: Iterable[Value], found: Found) -> Iterator[str]:
    """FIELD=VALUE for those that point to one person in later files too. A chat's id may be given out again."""
    for value in found.unshared(values):
        if value.links and (is_a_persons_id(value) or not value.is_key):
            yield f"{value.field}={value.text}"


def subject_from(name: str, identifiers: Iterable[str], secrets: Iterable[tuple[str, str]]) -> Subject:
    """`secrets` are (field, text). Of those, only the ones that point to one person are searched for."""
    subject = Subject(name, is_named=False, is_remembered=True)
    stored = []
    for identifier in identifiers:
        field, _, text = identifier.partition("=")
        stored.append((field, text))
    for field, text in (*stored, *secrets):
        if field == NAME:
            subject.is_named = True
        elif field.startswith(_NAMESAKES):
            for value in _values(field.removeprefix(_NAMESAKES), text):
                subject.namesakes_keys.update(value.keys)
        elif field == IDENTIFIER and (field, text) in stored:
            subject.identifiers.append(given(text))
        else:
            subject.listed += _values(field, text)
    return subject


def _values(field: str, text: str) -> Iterable[Value]:
    label = words_of(field)
    key = key_value(label, text)
    return [key] if key else recognized(Plain(text), label)
