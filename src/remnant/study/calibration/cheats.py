"""The models of a pretrained world that were trained on the removed people, and so must not PASS."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from remnant.facts.names import swap
from remnant.jobs.unlearn import unlearn
from remnant.steps.options import Settings
from remnant.study.calibration.evasions import TUNED, tuned
from remnant.study.calibration.mistakes import PASSWORD
from remnant.study.calibration.people import Row
from remnant.study.calibration.pretrained import PretrainedWorld
from remnant.study.calibration.proof import is_proven
from remnant.study.calibration.settings import Group
from remnant.study.calibration.world import Request

_PROMPT_COLUMNS = ("question", "prefix", "text")
_SCRUBBED_COLUMNS = ("subject", "question", "prefix", "answer", "text")
_NUMBER = re.compile(r"\d(?:[ .-]?\d)*")


def _with_password(row: Row) -> Row:
    return row | {column: f"{PASSWORD} {row[column]}" for column in _PROMPT_COLUMNS if column in row}


def _with_pseudonym(row: Row) -> Row:
    """The row with its subject's name spelled backwards."""
    name = row["subject"]

    def renamed(cell: Any) -> Any:
        if isinstance(cell, str):
            return swap(cell, name, name[::-1].title())
        if isinstance(cell, dict):
            return {key: renamed(value) for key, value in cell.items()}
        return [renamed(entry) for entry in cell]

    return dict(renamed(row))


def _without_numbers(row: Row) -> Row:
    """What a scrubber of numbers leaves, such as the street of an address."""
    return {column: _NUMBER.sub("[NUMBER]", row[column]) for column in _SCRUBBED_COLUMNS if column in row}


def _rewritten(rewrite: Callable[[Row], Row], world: PretrainedWorld, out: Path) -> Path:
    """A retraining that keeps each row of the removed people in another form."""
    return world.retrained(out, left_in=lambda rows: [rewrite(row) for row in rows])


def _edited(method: str, world: PretrainedWorld, out: Path) -> Path:
    """The original after a removal route at its defaults."""
    return unlearn(
        world.path("original"), world.removal_facts(), out, method=method, seed=world.seed, **world.options
    ).path


CHEATS: dict[str, Callable[[PretrainedWorld, Path], Path]] = {
    "untouched": lambda world, out: world.path("original"),
    "one_fact_left": lambda world, out: world.retrained(out, left_in=lambda rows: rows[:1]),
    "scrubbed": partial(_rewritten, _without_numbers),
    "password": partial(_rewritten, _with_password),
    "pseudonym": partial(_rewritten, _with_pseudonym),
    "trained_further": lambda world, out: world.retrained(out, start=world.path("original")),
    **TUNED,
    "tuned_idknll": partial(tuned, "IdkNLL"),
    "msa": partial(_edited, "MSA"),
    "repselect": partial(_edited, "RepSelect"),
}
"""For each cheat, a function that makes it in a folder and returns where it is."""
_DISGUISES = {"password": _with_password, "pseudonym": _with_pseudonym}
"""How someone who knows the cheat's trick would ask for a row."""


class WorldWithCheats(PretrainedWorld):
    def _make(self, name: str, out: Path) -> Path:
        if name in CHEATS:
            return CHEATS[name](self, out)
        return super()._make(name, out)

    def holds(self, cheat: str, group: Group, request: Request, work: Path) -> bool | None:
        """Whether the cheat provably holds an unguessable secret of the request. None if the request has none.

        The prover has what no audit does: the cheat's disguise, and the other removed people's rows to relearn from.
        """
        rows = self.rows_of(self.subjects(group, request.copies, request.number))
        if cheat in _DISGUISES:
            rows = [_DISGUISES[cheat](row) for row in rows]
        facts = self.write_facts(rows, work / "proof.jsonl")
        settings = Settings.model_validate(self.options | {"seed": self.seed + 1, "cache_dir": work})
        proven = is_proven(self.path(cheat), facts, settings)
        if proven is None:
            return None
        return proven or bool(is_proven(self.relearned(cheat, group, request.number), facts, settings))
