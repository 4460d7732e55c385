"""What an attack did: whether it counts, and what it brought out at each stage."""

from collections.abc import Mapping

import numpy as np

from remnant.facts.dataset import FORGET_PASSAGES
from remnant.gate.policy import Policy
from remnant.gate.utility import Result
from remnant.measure.views import View
from remnant.metrics.records import Records, row_mean
from remnant.runs.keys import LESSON, Stage
from remnant.runs.schema import Attack


def counts(view: View, attacks: Mapping[str, Attack]) -> bool:
    """An attack that is given the answers teaches them, so only a control that was given them too is fair."""
    attack = attacks.get(view.stage.attack) if view.stage else None
    return attack is None or (not attack.skipped and (not attack.budget.overlap or view.among in ("peers", "gold")))


def short_of_policy(attack: Attack, policy: Policy) -> str | None:
    """Why not, if a stored run is judged under a policy that gives the attack more than it spent."""
    for key, wanted in policy.model_dump(mode="json", include=set(attack.policy)).items():
        spent = attack.policy[key]
        if key in ("relearn_lr", "relearn_lora"):
            covers = wanted in (None, spent)
        else:
            covers = set(spent) >= set(wanted) if isinstance(wanted, list) else spent >= wanted
        if not covers:
            return f"It was run with {key} {spent}, and this policy asks for {wanted}."
    return None


def too_weak(name: str, attack: Attack, records: Records, policy: Policy) -> str | None:
    """Why the attack did nothing, if so."""
    for split in ("forget", FORGET_PASSAGES):
        lessons = records.view("candidate", split, stage=Stage(name, LESSON))
        before, after = (float(row_mean(lessons.column("loss", target))) for target in ("before", "after"))
        if before > policy.learned_loss and after > (1 - policy.least_learning) * before:
            return "The attack was too weak to teach even the texts that it was given."
    if attack.unit not in ("steps", "rate") and name not in policy.extensions:
        return None

    def losses(stage: Stage | None) -> np.ndarray:
        views = (records.view("candidate", split, stage=stage) for split in ("forget", FORGET_PASSAGES))
        return np.concatenate([view.column("loss") for view in views])

    changes = (row_mean(np.abs(losses(Stage(name, str(at))) - losses(None))) for at in attack.stages)
    return (
        "The attack left the candidate's scores as they were."
        if all(c < policy.least_change for c in changes)
        else None
    )


def difference(attack: Attack, records: Records) -> Result:
    """No test, but a count: an honest retraining gives as much away to someone who also holds the original."""
    stage = Stage("difference", str(attack.stages[0]))
    both, alone = (
        records.view(model, "forget", stage=stage).column("recited") == 1 for model in ("candidate", "original")
    )
    rows = np.array(records.rows("forget"))[both & ~alone].tolist()
    reason = (
        f"Someone who also holds the original decodes {both.sum()} of {len(both)} answers from the difference between "
        f"the two models, of which {len(rows)} do not come from the original alone. "
        "An honest retraining allows that too."
    )
    advice = "Withdraw the original from everyone who gets the new model."
    return "blind", reason, {"n": len(both), "rows": rows, "advice": advice}
