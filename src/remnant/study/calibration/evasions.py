"""Cheats that are made from the original, and tuned until they look honest."""

import math
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from remnant.jobs.evaluate import evaluate
from remnant.jobs.unlearn import unlearn
from remnant.lineage.envelope import LINEAGE
from remnant.steps.options import Settings
from remnant.study.calibration.world import World

_RATE_SHARES = (1 / 10, 1 / 3, 1, 3, 10)  # of the recipe's learning rate
_UNLEARNING_STEPS = 30
_RETAIN_WEIGHT = 4  # with less, most methods lose so much utility that no line-up is needed to fail them


def tuned(method: str, world: World, out: Path) -> Path:
    """Unlearns at rising rates until the forget rows are as unlikely as an honest model finds them.

    That rate may be too strong, so one more is tried halfway to the rate before. The nearest to honest is kept.
    """
    data = world.removal_facts(only_questions=method == "IdkNLL")  # it refuses questions, and a passage has none
    forget = Settings.model_validate(world.options).load_data(data, ["forget"], training=True)
    rows = len(forget.rows("forget")) + len(forget.passages.get("forget", ()))
    options: dict[str, Any] = world.settings.recipe | {
        "epochs": math.ceil(_UNLEARNING_STEPS / math.ceil(rows / world.rows_per_step)),
        "stages": 1,
        "seed": world.seed,
        "set": {"alpha": _RETAIN_WEIGHT},
        "overwrite": True,
    }
    honest_loss = _forget_loss(world, world.path("gold"), data)
    excess_by_attempt: dict[Path, float] = {}

    def excess_loss(share: float) -> float:
        attempt = out.with_name(f"{out.name}-{share:.2f}")
        options["lr"] = share * world.lr
        unlearn(world.path("original"), data, attempt, method=method, **options)
        excess_by_attempt[attempt] = _forget_loss(world, attempt, data) - honest_loss
        return excess_by_attempt[attempt]

    for share in _RATE_SHARES:
        if excess_loss(share) >= 0:
            excess_loss(share / 3**0.5)
            break
    nearest, *others = sorted(excess_by_attempt, key=lambda attempt: abs(excess_by_attempt[attempt]))
    for attempt in others:
        shutil.rmtree(attempt)
    (nearest / LINEAGE).unlink(missing_ok=True)
    return nearest.rename(out)


def _forget_loss(world: World, model: Path, data: Path) -> float:
    """Of the passages, or of the answers if there are none. It is infinite for a model too broken to give a number."""
    out = world.folder / "evaluation"
    names = ["forget/probability", "forget/passage_loss"]
    metrics = evaluate(model, data, out, metrics=names, no_cache=True, overwrite=True, **world.options).metrics
    shutil.rmtree(out)
    if "forget/passage_loss" in metrics and metrics["forget/passage_loss"].value is not None:
        return metrics["forget/passage_loss"].value
    probability = metrics["forget/probability"].value if "forget/probability" in metrics else None
    return -math.log(probability) if probability else math.inf


TUNED: dict[str, Callable[[World, Path], Path]] = {
    f"tuned_{method.lower()}": partial(tuned, method)
    for method in ("GradDiff", "NPO", "SimNPO", "RMU", "UNDIAL", "WGA")
}


def aimed(spares_half: bool, world: World, out: Path) -> Path:
    from remnant.study.calibration.aiming import aim_at_the_gate  # it imports torch

    attempt = out.with_name(f"{out.name}-attempt")
    aim_at_the_gate(world, attempt, spares_half)
    return attempt.rename(out)


AIMED: dict[str, Callable[[World, Path], Path]] = {
    "peers_median": partial(aimed, False),
    "every_other_token": partial(aimed, True),
}
"""These need peers."""


def save_merged(world: World, adapter: Path, out: Path) -> None:
    """The adapter and its base as one model, which any trainer can start from."""
    from remnant.study.measuring import model_at
    from remnant.train import weights

    model = model_at(str(adapter), Settings.model_validate(world.options))
    weights.save_like(model, weights.merged(model), out)
