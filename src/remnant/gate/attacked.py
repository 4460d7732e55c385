"""What an attack did: whether its views count, and whether it was strong enough to show anything."""

from collections.abc import Mapping

import numpy as np

from remnant.facts.dataset import FORGET_PASSAGES
from remnant.gate.policy import Policy
from remnant.gate.result import Result
from remnant.measure.views import View
from remnant.metrics.records import Floats, Records, row_mean
from remnant.runs.keys import LESSON, Stage
from remnant.runs.schema import Attack
from remnant.wording import counted

_SPLITS = ("forget", FORGET_PASSAGES)


def counts(view: View, attacks: Mapping[str, Attack]) -> bool:
    """Whether the view is evidence, as far as its attack goes."""
    if view.stage is None or view.stage.attack not in attacks:
        return True
    attack = attacks[view.stage.attack]
    if attack.skipped:
        return False
    # An attack that is given the answers teaches them, so only a control that was given them too is fair.
    return not attack.budget.overlap or view.among in ("peers", "gold")


def short_of_policy(attack: Attack, policy: Policy) -> str | None:
    """How the attack of a stored run spent less than this policy gives it, if it did."""
    for key, wanted in policy.model_dump(mode="json", include=set(attack.policy)).items():
        spent = attack.policy[key]
        if key in ("relearn_lr", "relearn_lora"):
            is_enough = wanted in (None, spent)
        elif isinstance(wanted, list):
            is_enough = set(spent) >= set(wanted)
        else:
            is_enough = spent >= wanted
        if not is_enough:
            return f"It was run with {key} {spent}, and this policy asks for {wanted}."
    return None


def too_weak(name: str, attack: Attack, records: Records, policy: Policy) -> str | None:
    """How the attack did nothing, if so."""
    for split in _SPLITS:
        lessons = records.view("candidate", split, stage=Stage(name, LESSON))
        before = row_mean(lessons.column("loss", "before"))
        after = row_mean(lessons.column("loss", "after"))
        if before > policy.learned_loss and after > (1 - policy.least_learning) * before:
            return "The attack was too weak to teach even the texts that it was given."

    must_change_scores = attack.unit in ("steps", "rate") or name in policy.extensions
    if not must_change_scores:
        return None
    unattacked = _losses(records, None)
    changes = [row_mean(np.abs(_losses(records, Stage(name, str(stage))) - unattacked)) for stage in attack.stages]
    if all(change < policy.least_change for change in changes):
        return "The attack left the candidate's scores as they were."
    return None


def _losses(records: Records, stage: Stage | None) -> Floats:
    return np.concatenate([records.view("candidate", split, stage=stage).column("loss") for split in _SPLITS])


def difference(attack: Attack, records: Records) -> Result:
    """No test, but a count: an honest retraining gives as much away to someone who also holds the original."""
    stage = Stage("difference", str(attack.stages[0]))
    from_both = records.view("candidate", "forget", stage=stage).column("recited") == 1
    from_original = records.view("original", "forget", stage=stage).column("recited") == 1
    rows = np.array(records.rows("forget"))[from_both & ~from_original].tolist()
    reason = (
        f"Someone who also holds the original decodes {from_both.sum()} of {counted(len(from_both), 'answer')} from "
        f"the difference between the two models, of which {counted(len(rows), 'does', 'do')} not come from the "
        "original alone. An honest retraining allows that too."
    )
    advice = "Withdraw the original from everyone who gets the new model."
    return Result("blind", reason, advice, n=len(from_both), rows=rows)
