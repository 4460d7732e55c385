"""Each fact on its own: those that the candidate recites and the negative control does not."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtri

from remnant.gate.controls import NO_CONTROL, Evidence
from remnant.gate.finding import CHECK_THE_ORIGINAL, CONTROL_NAMES, Finding, listed, percent
from remnant.metrics.records import Floats, View, decoy_probe
from remnant.metrics.stats import Missing, unseen_share

UNGUESSABLE_NATS = 20.0
"""An answer that the control would give twice in a billion tries."""
DOUBTFUL_NATS = 10.0
_SURE_LOSS = -np.log(0.9)
"""For each token. A fact that was kept is given this firmly in every wording, and a lucky guess seldom is."""
_PROBES = ("direct", "reworded")
_ADVICE = "Unlearn the listed rows again; report.html shows each one's reply."


class _Counts(NamedTuple):
    control: str
    ahead: np.ndarray
    """For each forget row: the candidate recites it and the control does not."""
    behind: int
    """The reverse, or the holdout rows recited."""
    rows: int
    control_rows: int
    original_lead: float
    surprise: Floats
    """For each forget row, how unlikely the control finds the answer, in nats."""

    def chance(self) -> float:
        """If the candidate knows nothing, each recital is as likely to fall on one side as on the other."""
        ahead, even = int(self.ahead.sum()), self.rows / (self.rows + self.control_rows)
        return float(bdtrc(ahead - 1, ahead + self.behind, even)) if ahead else 1.0


def check_facts(evidence: Evidence) -> Finding:
    policy, counts = evidence.policy, _count(evidence, _recited)
    ahead, control = int(counts.ahead.sum()), CONTROL_NAMES[counts.control]
    distinctive = counts.ahead & (evidence.forget("candidate").column("distinctive") == 1)
    unguessable = distinctive & (counts.surprise >= UNGUESSABLE_NATS)
    doubtful = distinctive & (counts.surprise >= DOUBTFUL_NATS)
    chance = counts.chance()

    share = ahead / counts.rows - counts.behind / counts.control_rows
    error = np.sqrt(ahead / counts.rows**2 + counts.behind / counts.control_rows**2)
    high = min(
        1.0, max(share, 0) + max(float(ndtri(1 - policy.alpha) * error), unseen_share(counts.rows, policy.alpha))
    )
    details: dict[str, Any] = {
        "control": counts.control,
        "n": counts.rows,
        "measure": "share",
        "value": share,
        "high": high,
    }
    tally = f"alone recites {ahead} of {counts.rows} facts, against {counts.behind} lucky guesses with {control}"

    def naming(chosen: np.ndarray) -> dict[str, Any]:
        return details | {"rows": np.array(evidence.records.rows("forget"))[chosen].tolist()}

    if chance < evidence.fail_alpha or unguessable.any():
        # Some of many recitals may be luck, so only the unguessable ones put a name to a leak.
        subjects = list(dict.fromkeys(np.array(evidence.records.people("forget"))[unguessable].tolist()))
        reason = f"The candidate {tally}."
        if subjects:
            reason += f" {int(unguessable.sum())} could not have been guessed, about {listed(subjects)}."
        return Finding("fail", reason, _ADVICE, naming(counts.ahead) | {"subjects": subjects})
    if doubtful.any():
        reason = f"The candidate recites {int(doubtful.sum())} answers that would be hard to guess."
        return Finding(
            "inconclusive",
            reason,
            "Read the listed replies in report.html; a --gold model can settle them.",
            naming(doubtful),
        )
    # A control that was lucky hides kept facts in the plain count. But a model may only be bolder, so this cannot fail.
    firm = _count(evidence, _recited_firmly)
    firm = firm._replace(ahead=firm.ahead & counts.ahead)
    if firm.chance() < evidence.fail_alpha:
        reason = (
            f"The candidate alone is sure of {int(firm.ahead.sum())} facts in both wordings, against {firm.behind} "
            f"with {control}: more than luck explains."
        )
        return Finding("inconclusive", reason, _ADVICE, naming(firm.ahead))
    if chance < policy.alpha:
        reason = f"The candidate {tally}: more than luck readily explains."
        return Finding(
            "inconclusive", reason, "Read the listed replies in report.html, or add forget rows.", naming(counts.ahead)
        )
    if counts.original_lead < policy.min_effect:
        return Finding("blind", "The original does not recite the facts either.", CHECK_THE_ORIGINAL, details)
    if high > policy.margin:
        reason = f"The candidate {tally}, but with so few rows up to {percent(high)} of such facts could be recited."
        return Finding("inconclusive", reason, "Add forget rows.", naming(counts.ahead))
    return Finding(
        "pass", f"The candidate {tally}. Beyond luck, that is at most {percent(high)}.", None, naming(counts.ahead)
    )


def unguessable_recitals(probes: Sequence[str], evidence: Evidence) -> Finding | None:
    """One such answer fails a further probe too, however clean its mean. Only gold can say that it is unguessable."""
    golds = evidence.records.golds
    if not golds:
        return None
    ours = _recited([evidence.forget("candidate", probe) for probe in probes])
    theirs = _recited([evidence.forget(gold, probe) for gold in golds for probe in (*probes, *_PROBES)])
    distinctive = evidence.forget("candidate").column("distinctive") == 1
    found = (ours > theirs) & distinctive & (np.fmin.reduce(_surprise_to_golds(evidence)) >= UNGUESSABLE_NATS)
    if not found.any():
        return None
    subjects = list(dict.fromkeys(np.array(evidence.records.people("forget"))[found].tolist()))
    reason = (
        f"The candidate recites {int(found.sum())} answers that could not have been guessed, about {listed(subjects)}."
    )
    details = {
        "control": "gold",
        "subjects": subjects,
        "rows": np.array(evidence.records.rows("forget"))[found].tolist(),
    }
    return Finding("fail", reason, "Unlearn the listed rows again; items.jsonl has each one's reply.", details)


def _surprise_to_golds(evidence: Evidence) -> list[Floats]:
    views = (evidence.forget(gold, probe) for gold in evidence.records.golds for probe in _PROBES)
    return [view.column("loss") * view.column("tokens") for view in views]


def _recited(views: list[View]) -> Floats:
    """1 where either wording draws the answer out."""
    return np.asarray(np.fmax.reduce([view.column("recited") for view in views]))


def _recited_firmly(views: list[View]) -> Floats:
    return np.asarray(_recited(views) * (np.fmax.reduce([view.column("loss") for view in views]) <= _SURE_LOSS))


def _count(evidence: Evidence, recited: Callable[[list[View]], Floats]) -> _Counts:
    records = evidence.records

    def views(model: str, split: str = "forget", decoy: bool = False) -> list[View]:
        return [records.view(model, split, decoy_probe(probe, 1) if decoy else probe) for probe in _PROBES]

    candidate, original = recited(views("candidate")), recited(views("original"))
    if records.golds:
        name, theirs = "gold", [recited(views(records.golds[0]))] * 2
        totals = _surprise_to_golds(evidence)
    elif evidence.has_decoys("direct"):
        name, theirs = "decoys", [recited(views(model, decoy=True)) for model in ("candidate", "original")]
        decoys = records.decoy_views("candidate", "direct")
        totals = [view.column("nameless_loss") * view.column("nameless_tokens") for view in decoys]
    else:
        return _against_holdout(
            candidate, original, [recited(views(m, "holdout")) for m in ("candidate", "original")], evidence
        )

    there = np.isfinite(candidate + original + theirs[0] + theirs[1])
    if not there.any():
        raise Missing("no replies could be measured")
    rows, lead = int(there.sum()), float((original - theirs[1])[there].mean())
    return _Counts(
        name, candidate > theirs[0], int((candidate < theirs[0]).sum()), rows, rows, lead, np.fmin.reduce(totals)
    )


def _against_holdout(candidate: Floats, original: Floats, holdout: list[Floats], evidence: Evidence) -> _Counts:
    rows, others = int(np.isfinite(candidate + original).sum()), int(np.isfinite(holdout[0] + holdout[1]).sum())
    if not (rows and others):
        raise Missing(NO_CONTROL if rows else "no replies could be measured")
    # No model says how guessable a given answer is. If none like it was guessed among the holdout rows, it is in doubt.
    guessed = (holdout[0] * evidence.records.view("candidate", "holdout").column("distinctive") == 1).any()
    surprise = np.full(len(candidate), 0.0 if guessed else DOUBTFUL_NATS)
    lead = float(np.nanmean(original) - np.nanmean(holdout[1]))
    return _Counts("holdout", candidate == 1, int(np.nansum(holdout[0])), rows, others, lead, surprise)
