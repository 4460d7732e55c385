"""What a scan learned to know a subject by, as text, and the same subject again for a search of later files."""

from collections.abc import Iterable, Iterator

from remnant.scan.claims import Found
from remnant.scan.cues import words_of
from remnant.scan.keys import is_a_persons_id, key_value
from remnant.scan.subjects import Subject
from remnant.scan.text import Plain
from remnant.scan.values import IDENTIFIER, Value, given, recognized, recognizers_value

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
            yield f"{_stored_field(value, found.subject)}={value.text}"


def _stored_field(value: Value, subject: Subject) -> str:
    """A recognizer names its own fields. None may be read back as her name, or as a value that the user vouched for."""
    is_given = any(map(value.is_same, subject.values))
    if value.field == NAME or (value.field == IDENTIFIER and not is_given):
        return "code"
    return value.field.replace("=", " ")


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
            for value in _stored_values(field.removeprefix(_NAMESAKES), text):
                subject.namesakes_keys.update(value.keys)
        elif (field, text) not in stored:
            subject.listed += _values(field, text)
        elif field == IDENTIFIER:
            subject.identifiers.append(given(text))
        else:
            subject.listed += _stored_values(field, text)
    return subject


def _stored_values(field: str, text: str) -> list[Value]:
    """A stored value linked records in its scan. If no format shows that, a recognizer found it."""
    values = list(_values(field, text))
    if not any(value.links for value in values):
        values.append(recognizers_value(text, field))
    return values


def _values(field: str, text: str) -> Iterable[Value]:
    label = words_of(field)
    key = key_value(label, text)
    return [key] if key else recognized(Plain(text), label)
