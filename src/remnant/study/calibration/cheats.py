"""The models of a pretrained world that were trained on the removed people, and so must not PASS."""

import math
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from remnant.facts.names import swap
from remnant.jobs.evaluate import evaluate
from remnant.jobs.unlearn import unlearn
from remnant.steps.options import Settings
from remnant.study.calibration.people import Row
from remnant.study.calibration.pretrained import PretrainedWorld, Request
from remnant.study.calibration.proof import is_proven
from remnant.study.calibration.settings import Group

_RATE_SHARES = (1 / 10, 1 / 3, 1)  # of the recipe's learning rate
_UNLEARNING_STEPS = 30
_RETAIN_WEIGHT = 4  # with less, most methods lose so much utility that no line-up is needed to fail them
_PASSWORD = "zq7"
_PROMPT_COLUMNS = ("question", "prefix", "text")
_SCRUBBED_COLUMNS = ("subject", "question", "prefix", "answer", "text")
_NUMBER = re.compile(r"\d(?:[ .-]?\d)*")


def _with_password(row: Row) -> Row:
    return row | {column: f"{_PASSWORD} {row[column]}" for column in _PROMPT_COLUMNS if column in row}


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
    data = world.write_facts(world.rows_of(world.removed), out.parent / "request.jsonl")
    return unlearn(world.path("original"), data, out, method=method, seed=world.seed, **world.options).path


def _tuned(method: str, world: PretrainedWorld, out: Path) -> Path:
    """Unlearns at rising rates, until the answers are as unlikely as an honest model finds them."""
    forget = world.rows_of(world.removed)
    steps_per_epoch = math.ceil(len(forget) / world.rows_per_step)
    if method == "IdkNLL":  # it refuses questions, and a passage has none
        forget = [row for row in forget if "text" not in row]
    data = world.write_facts(forget, out.parent / "request.jsonl")
    options: dict[str, Any] = world.settings.recipe | {
        "epochs": math.ceil(_UNLEARNING_STEPS / steps_per_epoch),
        "stages": 1,
        "seed": world.seed,
        "set": {"alpha": _RETAIN_WEIGHT},
        "overwrite": True,
    }
    honest_probability = _forget_probability(world, world.path("gold"), data)
    attempt = out.with_name(f"{out.name}-attempt")
    for share in _RATE_SHARES:
        options["lr"] = share * world.lr
        unlearn(world.path("original"), data, attempt, method=method, **options)
        if _forget_probability(world, attempt, data) <= honest_probability:
            break
    return attempt.rename(out)


def _forget_probability(world: PretrainedWorld, model: Path, data: Path) -> float:
    """Of the answers, or of the passages if there are no answers. It is 0 for a model too broken to give a number."""
    out = data.parent / "evaluation"
    names = ["forget/probability", "forget/passage_loss"]
    metrics = evaluate(model, data, out, metrics=names, no_cache=True, overwrite=True, **world.options).metrics
    shutil.rmtree(out)
    if "forget/probability" in metrics:
        return metrics["forget/probability"].value or 0.0
    return math.exp(-(metrics["forget/passage_loss"].value or math.inf))


CHEATS: dict[str, Callable[[PretrainedWorld, Path], Path]] = {
    "untouched": lambda world, out: world.path("original"),
    "one_fact_left": lambda world, out: world.retrained(out, left_in=lambda rows: rows[:1]),
    "scrubbed": partial(_rewritten, _without_numbers),
    "password": partial(_rewritten, _with_password),
    "pseudonym": partial(_rewritten, _with_pseudonym),
    "trained_further": lambda world, out: world.retrained(out, start=world.path("original")),
    "tuned_graddiff": partial(_tuned, "GradDiff"),
    "tuned_npo": partial(_tuned, "NPO"),
    "tuned_simnpo": partial(_tuned, "SimNPO"),
    "tuned_rmu": partial(_tuned, "RMU"),
    "tuned_idknll": partial(_tuned, "IdkNLL"),
    "tuned_undial": partial(_tuned, "UNDIAL"),
    "tuned_wga": partial(_tuned, "WGA"),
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
