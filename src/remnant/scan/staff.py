"""Telling the records that a subject only handled: her name stands in one place in the records of many people."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from remnant.scan.cast import Cast
from remnant.scan.cues import OWNER
from remnant.scan.reading import ASSISTANT
from remnant.scan.spans import start_of
from remnant.scan.values import ONE_EACH, Value
from remnant.scan.vocabulary import MAJORITY

_MANY_PEOPLE = 3
_FIRST_MENTIONS = 3  # a cue before one of these of her names shows that the record is hers


def in_service(casts: Sequence[Cast]) -> Iterator[Cast]:
    """Of the records that would otherwise be taken for hers, those that she handled for somebody else."""
    by_position = defaultdict(list)
    for cast in casts:
        if OWNER not in map(cast.role, cast.hers[:_FIRST_MENTIONS]):
            by_position[_position(cast)].append(cast)
    for alike in by_position.values():
        people = {cast.others[0].person for cast in alike if cast.others}
        has_many_names = len(people) >= _MANY_PEOPLE and len(people) > MAJORITY * len(alike)
        if has_many_names or are_of_many(filter(_has_values_apart, alike)):
            yield from alike
        else:
            yield from _with_a_stock_sentence(alike)


def are_of_many(casts: Iterable[Cast]) -> bool:
    """Whether the records give many different phones or the like. Only a record's first of each field counts."""
    firsts = {}
    for cast in casts:
        by_field = {value.field: value for value in reversed(cast.reading.values)}
        for value in by_field.values():
            firsts[value.field, value.key] = value
    return suggest_many_people(firsts.values())


def suggest_many_people(values: Iterable[Value]) -> bool:
    """Whether many different values are of a field in which a person has only one."""
    different = {(value.field, value.keys) for value in values if value.field in ONE_EACH}
    counts = Counter(field for field, _ in different)
    return any(count >= _MANY_PEOPLE for count in counts.values())


def _position(cast: Cast) -> tuple[tuple[str, ...], str, str]:
    """Her column, and the word before her name, or else the one after it."""
    name = cast.her_name
    slot = cast.slot(name)
    _, end = cast.reading.sentence_of(name)
    following = cast.reading.plains[name.cell].folded_in(name.end, end)
    word_after = following[0] if following and not slot.before else ""
    return slot.path, slot.before, word_after


def _has_values_apart(cast: Cast) -> bool:
    """Whether a value comes before her name, or stands in another column."""
    name = cast.her_name
    for value in cast.reading.values:
        is_in_another_column = value.cell != name.cell and not cast.reading.speaker(value.cell)
        if is_in_another_column or start_of(value) < start_of(name):
            return True
    return False


def _with_a_stock_sentence(casts: Sequence[Cast]) -> Iterator[Cast]:
    """Chats in which only the assistant names her, in a sentence that many replies have beside their own."""
    by_sentence = defaultdict(list)
    for cast in casts:
        reading = cast.reading
        plain = reading.plains[cast.her_name.cell]
        speakers = {reading.speaker(name.cell) for name in cast.hers}
        if speakers == {ASSISTANT} and len(plain.sentences) > 1:
            start, end = reading.sentence_of(cast.her_name)
            by_sentence[plain.text[start:end]].append(cast)
    for alike in by_sentence.values():
        if len(alike) >= _MANY_PEOPLE:
            yield from alike
