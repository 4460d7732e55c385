"""What the report of each kind of study shows."""

from collections.abc import Callable, Iterable

from remnant.render import protocols, studies
from remnant.render.parts import Section
from remnant.runs.schema import Summary

_BY_KIND: dict[str, Callable[[Summary], Iterable[Section]]] = {
    "compare": studies.compare,
    "leaderboard": studies.leaderboard,
    "meta": studies.meta,
    "protocol": protocols.sections,
    "sweep": studies.sweep,
}


def sections_of(run: Summary) -> list[Section]:
    return list(_BY_KIND[run.kind](run)) if run.kind in _BY_KIND else []
