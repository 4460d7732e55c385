"""The tables and the plot of an `exposure` run."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from remnant.render.cells import Stored
from remnant.render.parts import Mark, Plot, Section
from remnant.runs.schema import SubjectResult, Summary
from remnant.wording import counted

_STATUSES = {"known": "Known", "doubtful": "In doubt", "not_found": "Not found"}
_MOST_PEOPLE = 30


def sections(run: Summary) -> Iterator[Section]:
    counts = Counter(str(subject.status) for subject in run.subjects)
    note = (
        f"At most about {run.exposure['false_discovery_rate']:.0%} of those called known are so by luck. These are "
        'plain questions, with no attack, so "not found" clears nobody. people.csv lists the known, for scan --people.'
    )
    yield Section("Whom the model holds", [["People", *_STATUSES.values()], _cells(counts)], note)
    yield _most_exposed(run.subjects)
    yield _by_copies(run.exposure["by_copies"])
    rows = [[field, *_cells(counts)] for field, counts in run.exposure["by_field"].items()]
    if rows:
        yield Section("By field", [["Field", "Secrets", *_STATUSES.values()], *rows])


def _most_exposed(subjects: Sequence[SubjectResult]) -> Section:
    table = [["Person", "Records", "p", "z", "Status"]]
    for subject in subjects[:_MOST_PEOPLE]:
        p = "not tested" if subject.p is None else f"{subject.p:.2g}"
        z = "" if subject.z is None else f"{subject.z:.1f}"
        table.append([subject.name, f"{subject.copies:,}", p, z, _STATUSES[str(subject.status)].lower()])
    rest = len(subjects) - _MOST_PEOPLE
    note = f"The other {counted(rest, 'is', 'are')} in run.json." if rest > 0 else ""
    return Section("The most exposed", table, note)


def _by_copies(groups: Stored) -> Section:
    """The people with 1 record, 2 to 3, 4 to 7 and so on. A group's key is its least number of records."""
    table = [["Records", "People", *_STATUSES.values()]]
    marks = []
    for key, counts in groups.items():
        least = int(key)
        label = f"{least} to {2 * least - 1}" if least > 1 else "1"
        table.append([label, *_cells(counts)])
        share_known = counts.get("known", 0) / sum(counts.values())
        marks.append(Mark(math.log2(least), share_known))
    plot = Plot("doublings of the number of records", "share of people known", {"known": marks})
    return Section("By number of copies", table, plot=plot)


def _cells(counts: Mapping[str, int]) -> list[str]:
    """The total, and then the count of each status."""
    by_status = [f"{counts.get(status, 0):,}" for status in _STATUSES]
    return [f"{sum(counts.values()):,}", *by_status]
