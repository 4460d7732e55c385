"""Telling apart people who have one name: their records give different phones or the like, and share no value."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from remnant.errors import InputError
from remnant.scan.claims import Claim, Found
from remnant.scan.cues import BIRTH, CHANGES, NATIONAL_ID
from remnant.scan.keys import is_a_persons_id
from remnant.scan.values import ONE_EACH, Value

_SHORTEST_TELLING_WORD = 4  # letters


@dataclass(eq=False)
class _Group:
    """Claims that are surely about one person."""

    claims: list[Claim] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)  # of their values
    fields: set[str] = field(default_factory=set)  # of those values of which a person has only one

    def take(self, other: "_Group") -> None:
        self.claims += other.claims
        self.keys |= other.keys
        self.fields |= other.fields

    @property
    def origin(self) -> str:
        records = (claim.reading.record for claim in self.claims)
        return min(records, key=lambda record: record.place).origin


def apart(found: Found, claims: Sequence[Claim], given: Sequence[Value]) -> tuple[list[Claim], list[Claim]]:
    """(a namesake's claims, those that could be either's). `given` are the values that the user says are hers."""
    subject = found.subject
    lasting = [value for value in given if not (subject.is_remembered and value.is_key)]  # she may have a new account
    hers = _Group(keys=_keys(given), fields=_fields(lasting))
    unmatched = []
    for group in _groups(claims, found):
        if group.keys & hers.keys:
            hers.take(group)
        else:
            unmatched.append(group)

    theirs = [group for group in unmatched if group.fields & hers.fields or group.keys & subject.namesakes_keys]
    undecided = [group for group in unmatched if group not in theirs]
    surely_named = [group for group in undecided if not all(claim.doubt for claim in group.claims)]
    if not subject.is_remembered:
        _require_one_person(subject.name, surely_named)

    # A record with only a part of her name, and another phone or the like than she has, is somebody else's.
    known_fields = hers.fields.union(*(group.fields for group in surely_named))
    strangers = [group for group in undecided if group not in surely_named and group.fields & known_fields]
    undecided = [group for group in undecided if group not in strangers]

    either: list[_Group] = []
    if theirs:
        like_theirs, either = _by_wording(undecided, hers, theirs)
        theirs += like_theirs
    return _claims(theirs + strangers), _claims(either)


def _by_wording(groups: Sequence[_Group], hers: _Group, theirs: Sequence[_Group]) -> tuple[list[_Group], list[_Group]]:
    """(the groups that share words only with a namesake's records, those that share words with both or neither)"""
    her_words = _words(hers.claims)
    their_words = _words(_claims(theirs))
    like_theirs = []
    either = []
    for group in groups:
        words = _words(group.claims)
        is_like_hers = not words.isdisjoint(her_words - their_words)
        is_like_theirs = not words.isdisjoint(their_words - her_words)
        if is_like_hers == is_like_theirs:
            either.append(group)
        elif is_like_theirs:
            like_theirs.append(group)
    return like_theirs, either


def _claims(groups: Iterable[_Group]) -> list[Claim]:
    claims = []
    for group in groups:
        claims += group.claims
    return claims


def _words(claims: Iterable[Claim]) -> set[str]:
    words: set[str] = set()
    for claim in claims:
        for plain in claim.reading.plains:
            words.update(word for word in plain.folded if len(word) >= _SHORTEST_TELLING_WORD)
    return words


def _keys(values: Iterable[Value]) -> set[str]:
    return set[str]().union(*(value.keys for value in values))


def _fields(values: Iterable[Value]) -> set[str]:
    """One person can have the ids of several countries, so those of another form do not count against each other."""
    fields = set()
    for value in values:
        if value.field == NATIONAL_ID:
            form = re.sub("[a-z]", "A", re.sub("[0-9]", "0", value.key))
            fields.add(f"{value.field} of the form {form}")
        elif value.field in ONE_EACH or is_a_persons_id(value):
            fields.add(value.field)
    return fields


def _group_of(claim: Claim, found: Found) -> _Group:
    values = [value for value in found.unshared(claim.values) if value.links or value.field == BIRTH]
    group = _Group([claim], _keys(values))
    if claim.is_own:
        # "Her new number" is no sign of a second person.
        usual = [value for value in values if not CHANGES.last_in(claim.reading.lead(value))]
        group.fields = _fields(usual)
    return group


def _groups(claims: Sequence[Claim], found: Found) -> list[_Group]:
    """The claims, joined wherever two hold the same value. The largest group takes in the others, for speed."""
    by_key: dict[str, _Group] = {}
    groups: dict[_Group, None] = {}  # an ordered set
    for claim in claims:
        new = _group_of(claim, found)
        related = [by_key[key] for key in sorted(new.keys) if key in by_key]
        by_key |= dict.fromkeys(new.keys, new)
        joining = dict.fromkeys([*related, new])
        largest = max(joining, key=lambda group: len(group.claims))
        del joining[largest]
        for group in joining:
            largest.take(group)
            groups.pop(group, None)
            by_key |= dict.fromkeys(group.keys, largest)
        groups[largest] = None
    return list(groups)


def _require_one_person(name: str, groups: Sequence[_Group]) -> None:
    first_with: dict[str, _Group] = {}
    for group in groups:
        for kind in sorted(group.fields):
            first = first_with.setdefault(kind, group)
            if first is not group:
                raise InputError(
                    f"{name} may be two people: {first.origin} and {group.origin} each give another {kind}, and share "
                    "no value. Add the one that you mean as --identifier VALUE, or both if they are one person's."
                )
