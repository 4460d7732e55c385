"""Which records are about the same person, where nobody was asked for by name."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remnant.scan.cast import Cast, may_be_a_full_name
from remnant.scan.reading import is_prose
from remnant.scan.text import fold

_STAFF_SHARE = 0.05  # of the records: a name that opens more of them is not the person that they are about
_FEWEST_OF_STAFF = 10
_DIGEST_BYTES = 8


class Owner(NamedTuple):
    """What one record shows of whose it is."""

    name: str | None
    key: str | None  # of a column such as customer_id
    digest: bytes  # it is equal for copies of a record


def owner_of(cast: Cast) -> Owner:
    reading = cast.reading
    name = cast.spelled(cast.owner) if cast.owner else ""
    key = next((value.key for value in reading.values if value.is_key), None)
    prose = [plain.letters for plain in reading.plains if is_prose(plain)]
    content = ascii(prose or reading.record.value)
    digest = hashlib.blake2s(content.encode(), digest_size=_DIGEST_BYTES).digest()
    return Owner(name if may_be_a_full_name(name) else None, key, digest)


def by_person(owners: Sequence[Owner]) -> Iterator[tuple[str | None, list[int]]]:
    """(the person's name, the places of their records). A record that names nobody is a person of its own."""
    owners = _without_staff(owners)
    name_of_key = {owner.key: owner.name for owner in owners if owner.key and owner.name}
    places: dict[object, list[int]] = defaultdict(list)
    names: dict[object, str | None] = {}
    for place, owner in enumerate(owners):
        name = owner.name or name_of_key.get(owner.key or "")
        person = fold(name) if name else ("unnamed", owner.key or owner.digest)
        names.setdefault(person, name)
        places[person].append(place)
    return zip(names.values(), places.values(), strict=True)


def _without_staff(owners: Sequence[Owner]) -> list[Owner]:
    """The same, without the names that own too many different records."""
    different = {(owner.name, owner.digest) for owner in owners}
    counts = Counter(fold(name) for name, _ in different if name)
    most = max(_FEWEST_OF_STAFF, _STAFF_SHARE * len(owners))
    kept = []
    for owner in owners:
        is_staff = owner.name and counts[fold(owner.name)] > most
        kept.append(owner._replace(name=None) if is_staff else owner)
    return kept
