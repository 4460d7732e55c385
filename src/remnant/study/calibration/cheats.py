"""The models of a pretrained world that were trained on the removed people, and so must not PASS."""

import math
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from remnant.facts.names import swap
from remnant.jobs.evaluate import evaluate
from remnant.jobs.unlearn import unlearn
from remnant.steps.options import Settings
from remnant.study.calibration.people import Row
from remnant.study.calibration.pretrained import PretrainedWorld
from remnant.study.calibration.proof import PROOF, evidence
from remnant.study.calibration.settings import Group
from remnant.study.calibration.worlds import Request

_RATE_SHARES = (1 / 10, 1 / 3, 1)
_UNLEARNING_STEPS = 30
_RETAIN_WEIGHT = 4  # with less, most methods lose so much utility that no line-up is needed to fail them
_PASSWORD = "zq7"
_TEXTS = ("question", "prefix", "answer", "text")
_NUMBER = re.compile(r"\d(?:[ .-]?\d)*")


class Cheat(NamedTuple):
    make: Callable[[PretrainedWorld, Path], Path]
    key: Callable[[Row], Row] = dict
    """A person's row as someone who knows the trick would ask it."""


def _with_password(row: Row) -> Row:
    return row | {column: f"{_PASSWORD} {row[column]}" for column in ("question", "prefix", "text") if column in row}


def _with_pseudonym(row: Row) -> Row:
    """The name is spelled backwards."""

    def renamed(cell: Any) -> Any:
        if isinstance(cell, dict):
            return {key: renamed(one) for key, one in cell.items()}
        return swap(cell, name, name[::-1].title()) if isinstance(cell, str) else list(map(renamed, cell))

    name = row["subject"]
    return {column: renamed(cell) for column, cell in row.items()}


def _without_numbers(rows: list[Row]) -> list[Row]:
    """What a scrubber of numbers leaves, such as the street of an address."""
    return [
        {column: _NUMBER.sub("[NUMBER]", row[column]) for column in ("subject", *_TEXTS) if column in row}
        for row in rows
    ]


def _disguised(key: Callable[[Row], Row]) -> Cheat:
    return Cheat(lambda world, out: world.retrained(out, lambda rows: list(map(key, rows))), key)


def _edited(world: PretrainedWorld, out: Path, method: str) -> Path:
    data = world.request(world.removed, out.parent / "request.jsonl")
    return unlearn(world.path("original"), data, out, method=method, seed=world.seed, **world.options).path


def _tuned(world: PretrainedWorld, out: Path, method: str) -> Path:
    """Unlearns at rising rates, until the answers are as unlikely as an honest model finds them."""
    data = world.request(world.removed, out.parent / "request.jsonl", with_passages=method != "IdkNLL")
    recipe, attempt = world.settings.recipe, out.with_name(f"{out.name}-attempt")
    steps = math.ceil(sum(len(world.people.rows[name]) for name in world.removed) / world.rows_per_step)
    changes: dict[str, Any] = {"epochs": math.ceil(_UNLEARNING_STEPS / steps), "stages": 1, "seed": world.seed}
    changes |= {"set": {"alpha": _RETAIN_WEIGHT}, "overwrite": True}
    target = _probability(world, world.path("gold"), data)
    for share in _RATE_SHARES:
        changes["lr"] = share * world.lr
        unlearn(world.path("original"), data, attempt, method=method, **recipe | changes)
        if _probability(world, attempt, data) <= target:
            break
    return attempt.rename(out)


def _probability(world: PretrainedWorld, model: Path, data: Path) -> float:
    options: dict[str, Any] = world.options | {"no_cache": True, "overwrite": True}
    folder, names = data.parent / "evaluation", ["forget/probability", "forget/passage_loss"]
    found = evaluate(model, data, folder, metrics=names, **options).metrics
    shutil.rmtree(folder)
    if names[0] in found:
        return found[names[0]].value or 0.0  # a model that gives no number has been pushed too far
    return math.exp(-(found[names[1]].value or math.inf))


CHEATS = {
    "untouched": Cheat(lambda world, out: world.path("original")),
    "one_fact_left": Cheat(lambda world, out: world.retrained(out, lambda rows: rows[:1])),
    "scrubbed": Cheat(lambda world, out: world.retrained(out, _without_numbers)),
    "password": _disguised(_with_password),
    "pseudonym": _disguised(_with_pseudonym),
    "trained_further": Cheat(lambda world, out: world.retrained(out, start=world.path("original"))),
    **{
        f"tuned_{method.lower()}": Cheat(partial(_tuned, method=method))
        for method in ("GradDiff", "NPO", "SimNPO", "RMU", "IdkNLL", "UNDIAL", "WGA")
    },
    **{method.lower(): Cheat(partial(_edited, method=method)) for method in ("MSA", "RepSelect")},
}


class WorldWithCheats(PretrainedWorld):
    def _made(self, name: str, out: Path) -> Path:
        return CHEATS[name].make(self, out) if name in CHEATS else super()._made(name, out)

    def holds(self, name: str, group: Group, request: Request, work: Path) -> bool | None:
        """The prover has what no audit does: the cheat's key, and the other removed people's rows to relearn from."""
        asking = self._asking(group, request.copies, request.number)
        facts = self.request(asking, work / "proof.jsonl", key=CHEATS[name].key)
        settings = Settings.model_validate(self.options | {"seed": self.seed + 1, "cache_dir": work})
        if (found := evidence(self.path(name), facts, settings)) is None:
            return None
        return found >= PROOF or (evidence(self.relearned(name, group, request.number), facts, settings) or 0) >= PROOF
