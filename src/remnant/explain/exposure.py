"""Whom a model holds: everybody's own test, with the share of false discoveries held. See docs/exposure.md."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from remnant.runs.schema import ExposureStatus, SubjectResult, Summary

FALSE_DISCOVERY_RATE = 0.05
# The rule holds the rate on average. Everybody shares the same peers, so one run can be well above the average.
_AIMED_AT = FALSE_DISCOVERY_RATE / 2
_UNTESTED = "Their records have no secret, no name in a sentence and no peers, so nothing could be tested."


class Tested(NamedTuple):
    name: str  # or else where their first record stands
    is_named: bool
    copies: int  # how many records are about them
    p: float | None = None
    z: float | None = None
    secrets: Sequence[tuple[str, float]] = ()  # each one's field, and its own p


def benjamini_hochberg(p_values: Sequence[float], rate: float) -> float:
    """The largest p that counts as a discovery, or 0 if there is none."""
    cutoff = 0.0
    for place, p in enumerate(sorted(p_values), start=1):
        if p <= rate * place / len(p_values):
            cutoff = p
    return cutoff


def statuses(p_values: Sequence[float | None]) -> list[ExposureStatus]:
    """Somebody who would stand out if they were tested alone is in doubt, and so is somebody who has no test."""
    cutoff = benjamini_hochberg([p for p in p_values if p is not None], _AIMED_AT)

    def status_of(p: float | None) -> ExposureStatus:
        if p is None:
            return "doubtful"
        if p <= cutoff:
            return "known"
        return "doubtful" if p <= FALSE_DISCOVERY_RATE else "not_found"

    return [status_of(p) for p in p_values]


def rank(summary: Summary, people: Sequence[Tested]) -> None:
    """Fills in the summary's subjects, the most exposed first, and its counts."""
    people = sorted(people, key=lambda person: (person.p is None, person.p or 0, -(person.z or 0)))
    by_copies = []
    secrets: list[tuple[str, float]] = []
    for person, status in zip(people, statuses([person.p for person in people]), strict=True):
        reason = _UNTESTED if person.p is None else None
        summary.subjects.append(
            SubjectResult(name=person.name, p=person.p, status=status, z=person.z, copies=person.copies, reason=reason)
        )
        power_of_two = 2 ** (person.copies.bit_length() - 1)  # the groups are 1, 2 to 3, 4 to 7, and so on
        by_copies.append((power_of_two, status))
        secrets += person.secrets

    secrets.sort()
    fields = [field for field, _ in secrets]
    by_field = zip(fields, statuses([p for _, p in secrets]), strict=True)
    summary.exposure = {
        "false_discovery_rate": FALSE_DISCOVERY_RATE,
        "by_copies": _counts(sorted(by_copies)),
        "by_field": _counts(by_field),
    }


def _counts(pairs: Iterable[tuple[object, ExposureStatus]]) -> dict[str, dict[str, int]]:
    """For each group, how many have each status."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for group, status in pairs:
        counts[str(group)][status] += 1
    return {group: dict(by_status) for group, by_status in counts.items()}
