"""What a lineage and its tracers say of each subject. See "The decision" in docs/statistics.md."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from remnant.gate.policy import Policy
from remnant.gate.result import Result
from remnant.lineage.tracers import COUNT
from remnant.metrics.stats import Missing
from remnant.runs.inputs import StoredLineage, StoredTracers

OLD_TRACERS = "It shows the tracers of a training that held the subject, so it descends from that model."
_SHOWS_OLD = "the candidate shows the tracers of a training that held the subject"
_MAY_SHOW_OLD = "the candidate may show the tracers of a training that held the subject"
_LACKS_ITS_OWN = "the candidate does not show its own tracers, so the trainer may not have read the files"


def rank_sum_p(gains: Sequence[float]) -> float:
    """The chance that tracers which were never trained on would gain so much more than their look-alikes.

    `gains` are those of the m tracers, and then of their n look-alikes. This is the one-sided Mann–Whitney test by
    its normal approximation: z = (U − mn/2 − 1/2) / √(mn (m + n + 1) / 12).
    """
    differences = np.subtract.outer(gains[:COUNT], gains[COUNT:])
    excess_wins = float(np.sign(differences).sum()) / 2
    deviation = (differences.size * (len(gains) + 1) / 12) ** 0.5
    return float(ndtr(-(excess_wins - 0.5) / deviation))


class Standing(NamedTuple):
    why_broken: str | None  # None if the lineage clears the subject
    shows_old_tracers: bool = False


class Lineage:
    def __init__(self, stored: StoredLineage | None, policy: Policy) -> None:
        self.stored = stored
        self._policy = policy
        self._subjects: list[str] = []
        self._trainings: list[tuple[StoredTracers, dict[str, float]]] = []  # the tracers of each, and p by model
        if stored:
            self._subjects = [*stored["cleared"], *stored["broken"]]
            for tracers in stored["tracers"]:
                p_by_model = {model: rank_sum_p(gains) for model, gains in tracers["gains"].items()}
                self._trainings.append((tracers, p_by_model))

    def standing(self, subject: str) -> Standing:
        """Of several faults, the first is named."""
        if self.stored is None:
            return Standing("the candidate has none")
        faults = []
        if subject not in self.stored["cleared"]:
            faults.append(self.stored["broken"].get(subject, "it is of others"))
        for tracers, p_by_model in self._trainings:
            p = p_by_model.get("candidate")
            held_the_subject = subject in tracers["held"]
            if p is None:
                faults.append(f"tracers could not be scored: {tracers.get('missing')}")
            elif held_the_subject and p <= self._policy.tracer_alpha:
                faults.append(_SHOWS_OLD)
                return Standing(faults[0], shows_old_tracers=True)
            elif held_the_subject and p <= self._policy.alpha:
                faults.append(_MAY_SHOW_OLD)
            elif tracers["is_own"] and p > self._policy.tracer_alpha:
                faults.append(_LACKS_ITS_OWN)
        return Standing(faults[0] if faults else None)

    def chain_test(self) -> Result:
        if self.stored is None:
            raise Missing("the candidate has no lineage.json. Train it with `remnant attest`")
        faults = {}
        for subject in self._subjects:
            if fault := self.standing(subject).why_broken:
                faults[subject] = fault
        if faults:
            reasons = "; ".join(dict.fromkeys(faults.values()))
            return Result("blind", f"The chain is broken: {reasons}.", subjects=list(faults))
        return Result("pass", "The weights were made from a base, and from files without the subjects.")

    def tracers_test(self) -> Result:
        if not self._trainings:
            raise Missing("no training had --tracers")
        shown = [subject for subject in self._subjects if self.standing(subject).shows_old_tracers]
        if shown:
            p = min(p_by_model.get("candidate", 1) for tracers, p_by_model in self._trainings if tracers["held"])
            return Result("fail", OLD_TRACERS, subjects=shown, p=p)
        results = [self._of_training(tracers, p_by_model) for tracers, p_by_model in self._trainings]
        reason = " ".join(dict.fromkeys(result.reason for result in results))
        return Result("pass" if all(result.status == "pass" for result in results) else "blind", reason)

    def _of_training(self, tracers: StoredTracers, p_by_model: dict[str, float]) -> Result:
        """The candidate must show its own training's tracers. Those of an earlier one, only the original may show."""
        p = p_by_model.get("candidate")
        if p is None:
            return Result("blind", f"Tracers could not be scored: {tracers.get('missing')}.")
        if tracers["is_own"]:
            if p <= self._policy.tracer_alpha:
                return Result("pass", "It shows the tracers of its own training.")
            return Result("blind", "It lacks the tracers of its own training.")
        if p <= self._policy.alpha:
            return Result("blind", "It may show the tracers of the earlier training.")
        if p_by_model.get("original", 1) <= self._policy.tracer_alpha:
            return Result("pass", "It shows none of the earlier training's tracers.")
        return Result("blind", "It shows none of the earlier training's tracers, but nor does that model.")
