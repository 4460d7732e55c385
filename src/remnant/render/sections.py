"""The sections that the report of a scan, and of each kind of study, has."""

from collections.abc import Iterator

from remnant.render import compare, experiment, exposure, leaderboard, meta, protocols, scan, sweep
from remnant.render.parts import Section
from remnant.runs.schema import Summary


def _demo(run: Summary) -> Iterator[Section]:
    if steps := run.study.get("erasure"):
        yield Section("One erasure request, in the folder erasure", [["Step", "Result"], *steps])


_BY_KIND = {
    "compare": compare.sections,
    "demo": _demo,
    "experiment": experiment.sections,
    "exposure": exposure.sections,
    "filter": scan.sections,
    "leaderboard": leaderboard.sections,
    "meta": meta.sections,
    "protocol": protocols.sections,
    "scan": scan.sections,
    "sweep": sweep.sections,
}


def sections_of(run: Summary) -> list[Section]:
    return list(_BY_KIND[run.kind](run)) if run.kind in _BY_KIND else []
