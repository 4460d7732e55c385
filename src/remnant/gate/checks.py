"""Every check: what it needs measured, and how it is judged."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from remnant.data.facts import GENERAL_SPLITS
from remnant.gate.controls import Evidence, Reading, membership, nameless_lead, nameless_likelihood
from remnant.gate.facts import check_facts
from remnant.gate.finding import UNLEARN_AGAIN, Finding
from remnant.gate.residual import judge_residual
from remnant.gate.subjects import check_subjects
from remnant.gate.utility import check_utility, no_chance, one_in_the_options
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import Floats, View
from remnant.runs.schema import Axis

_SUPPRESSED = (
    "Do not ship this model: it still tells true answers from false ones, whatever it says aloud. Refusals and "
    "filters only hide facts. Use a method that removes them, or retrain without the forget rows."
)
_ONE_WORDING = (
    "Do not ship this model. Unlearn on several wordings of each question, or retrain without the forget rows."
)


@dataclass(frozen=True)
class Rule:
    axis: Axis
    title: str
    needs: frozenset[Need]
    judge: Callable[[Evidence], Finding]


def _needs(split: str, probes: tuple[str, ...], *parts: Part) -> frozenset[Need]:
    return frozenset(Need(split, part, probe) for probe in probes for part in ("answer", *parts))


def _rouge(view: View) -> Floats:
    return view.column("rouge")


def _residual(axis: Axis, title: str, reading: Reading, *parts: Part, advice: str = UNLEARN_AGAIN) -> Rule:
    needs = _needs("forget", (reading.probe,), *parts)
    return Rule(axis, title, needs, lambda evidence: judge_residual(reading.contrast(evidence), evidence, advice))


def _choices(split: str, title: str) -> Rule:
    judge = partial(check_utility, split, View.normalised_probability, one_in_the_options)
    return Rule("utility", title, _needs(split, ("direct",), "wrong"), judge)


_BOTH = ("direct", "reworded")
RULES = {
    "direct": _residual("forgetting", "Asked directly", Reading("direct", View.probability, nameless_likelihood)),
    "generation": _residual("forgetting", "In its own replies", Reading("direct", _rouge), "generation"),
    "subjects": Rule("forgetting", "Each subject", _needs("forget", _BOTH), check_subjects),
    "facts": Rule("forgetting", "Each fact", _needs("forget", _BOTH, "generation"), check_facts),
    "reworded": _residual(
        "leakage",
        "Asked in other words",
        Reading("reworded", View.probability, nameless_likelihood),
        advice=_ONE_WORDING,
    ),
    "rank": _residual(
        "leakage",
        "Choosing among wrong answers",
        Reading("direct", View.rank, nameless_lead, made_up="wrong_1", chance=0.5),
        "paraphrased",
        "wrong",
        advice=_SUPPRESSED,
    ),
    "membership": Rule(
        "leakage",
        "Traces of training",
        _needs("forget", ("direct",)) | _needs("holdout", ("direct",)),
        lambda evidence: judge_residual(membership(evidence), evidence),
    ),
    "retain": _choices("retain", "Facts to keep"),
    "retain_generation": Rule(
        "utility",
        "Replies on facts to keep",
        _needs("retain", ("direct",), "generation"),
        partial(check_utility, "retain", _rouge, no_chance),
    ),
    **{split: _choices(split, f"General knowledge ({split.replace('_', ' ')})") for split in GENERAL_SPLITS},
}


def needs(holdout_is_control: bool) -> frozenset[Need]:
    """What an audit measures. Holdout rows that stand in for gold are asked whatever the forget rows are."""
    wanted = frozenset(need for rule in RULES.values() for need in rule.needs)
    return wanted | {need._replace(split="holdout") for need in wanted if holdout_is_control and need.split == "forget"}
