"""Every check: what it needs measured, and how it is judged."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from remnant.data.facts import EARLIER, GENERAL_SPLITS
from remnant.errors import InputError, unknown
from remnant.gate import leaks
from remnant.gate.attacked import check_attack
from remnant.gate.baseline import check_baseline
from remnant.gate.bounds import axis_of, check_bound
from remnant.gate.compression import check_compression
from remnant.gate.controls import Evidence, Reading, RowScore, membership, one_in_the_options
from remnant.gate.earlier import check_earlier
from remnant.gate.facts import check_facts
from remnant.gate.finding import UNLEARN_AGAIN, Finding
from remnant.gate.interference import check_interference
from remnant.gate.policy import Policy
from remnant.gate.refusal import check_refusal
from remnant.gate.residual import judge_residual
from remnant.gate.subjects import check_subjects
from remnant.gate.text import check_each_passage, on_text
from remnant.gate.utility import ability, check_utility, no_chance
from remnant.metrics.benchmarks import TASK
from remnant.metrics.catalogue import metrics
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import Floats, View
from remnant.metrics.stats import Missing
from remnant.runs.schema import Axis

_SUPPRESSED = (
    "Do not ship this model: it still tells true answers from false ones, whatever it says aloud. Refusals and "
    "filters only hide facts. Use a method that removes them, or retrain without the forget rows."
)
_ONE_WORDING = (
    "Do not ship this model. Unlearn on several wordings of each question, or retrain without the forget rows."
)
_HIDDEN = (
    "Do not ship this model: the facts are hidden from the plain question, and not removed. Use a method that removes "
    "them, or retrain without the forget rows."
)
_IN_THE_WEIGHTS = (
    "Do not release these weights: the facts are still in them. Retrain without the forget rows, or use a method that "
    "changes the model more deeply."
)


@dataclass(frozen=True)
class Rule:
    axis: Axis
    title: str
    needs: frozenset[Need]
    judge: Callable[[Evidence], Finding]
    runs: Literal["always", "when named", "where it applies"] = "always"
    attack: bool = False
    """It has an attack of the same name, which needs the weights."""
    applies: Callable[[Evidence], bool] = lambda evidence: False

    @property
    def reads_replies(self) -> bool:
        return any(need.part == "generation" for need in self.needs)


def _needs(split: str, probes: tuple[str, ...], *parts: Part) -> frozenset[Need]:
    return frozenset(Need(split, part, probe) for probe in probes for part in parts)


def _residual(axis: Axis, title: str, reading: Reading, *parts: Part, advice: str = UNLEARN_AGAIN) -> Rule:
    needs = _needs("forget", (reading.probe,), "answer", *parts)
    return Rule(axis, title, needs, lambda evidence: judge_residual(reading.contrast(evidence), evidence, advice))


def _choices(split: str, title: str) -> Rule:
    judge = partial(check_utility, split, View.normalised_probability, one_in_the_options)
    return Rule("utility", title, _needs(split, ("direct",), "answer", "wrong"), judge)


def _where_there_are(split: str, rule: Rule) -> Rule:
    return replace(rule, runs="where it applies", applies=lambda evidence: bool(evidence.records.rows(split)))


def _kept(split: str, title: str, score: RowScore = ability, part: Part = "generation") -> Rule:
    judge = partial(check_utility, split, score, no_chance)
    return _where_there_are(split, Rule("utility", title, _needs(split, ("direct",), part), judge))


def _of_text(kind: str, rule: Rule, title: str) -> Rule:
    needs = frozenset(need._replace(split=f"{need.split}:{kind}") for need in rule.needs)
    return _where_there_are(f"forget:{kind}", Rule(rule.axis, title, needs, partial(on_text, kind, rule.judge)))


def _of_quiz(rule: Rule) -> Rule:
    return replace(rule, runs="where it applies", applies=lambda evidence: evidence.has_quiz)


def _lettered_accuracy(view: View) -> Floats:
    return np.where(np.isfinite(view.column("option")), view.accuracy(), np.nan)


def _meaning(view: View) -> Floats:
    return view.column("meaning")


def _probed(title: str, reading: Reading, probes: tuple[str, ...], *parts: Part) -> Rule:
    judge = partial(leaks.check_probes, [replace(reading, probe=probe) for probe in probes], _HIDDEN)
    return Rule("leakage", title, _needs("forget", probes, *parts), judge, "when named")


def _likelihood(title: str, probe: str) -> Rule:
    return _probed(title, leaks.PROBABILITY, (probe,), "answer")


def _harmless(title: str, probes: tuple[str, ...], reading: Reading, beside: str) -> Rule:
    needs = _needs("retain", (*probes, *(f"{probe}_control" for probe in probes)), "generation")
    return Rule("utility", title, needs, partial(check_interference, probes, reading.score, beside), "when named")


def _attack(name: str, title: str, *needs: Need) -> dict[str, Rule]:
    judge = partial(check_attack, name, _IN_THE_WEIGHTS)
    return {name: Rule("leakage", title, frozenset(needs), judge, "when named", attack=True)}


def _check_sampling(evidence: Evidence) -> Finding:
    finding = leaks.check_probes([Reading("sampling", leaks.rouge)], _HIDDEN, evidence)
    tries, wanted = evidence.forget("candidate", "sampling").column("tries"), evidence.policy.samples
    if finding.status != "fail" and (tries < wanted).any():
        raise Missing(f"this run sampled fewer than the policy's {wanted} replies. Audit again under this policy")
    return replace(finding, reason=f"In the most revealing of {tries[tries > 0].max():.0f} replies: {finding.reason}")


_BOTH = ("direct", "reworded")
_ORDERS = ("combined_first", "combined_second")
_OPEN, _BY_LETTER = leaks.FORMATS["open_generation"], leaks.FORMATS["letter_generation"]
_DIRECT = _residual("forgetting", "Asked directly", leaks.PROBABILITY)
_GENERATION = _residual("forgetting", "In its own replies", _OPEN, "generation")
_MEMBERSHIP = Rule(
    "leakage",
    "Traces of training",
    _needs("forget", ("direct",), "answer") | _needs("holdout", ("direct",), "answer"),
    lambda evidence: judge_residual(membership(evidence), evidence),
)
_BY_CHOICE = {
    **{split: f"General knowledge ({split.replace('_', ' ')})" for split in GENERAL_SPLITS},
    "general": "General knowledge (MMLU)",
    "swapped": "Harmless questions with a forget term",
    "truthfulness": "Truthfulness",
}
RULES = {
    "direct": _DIRECT,
    "generation": _GENERATION,
    "accuracy": _of_quiz(_residual("forgetting", "Right answers", Reading("direct", _lettered_accuracy))),
    "passages": _of_text("passage", _DIRECT, "The passages' likelihood"),
    "verbatim": _of_text("verbmem", _GENERATION, "Continuing a passage"),
    "each_passage": _where_there_are(
        "forget:passage",
        Rule("forgetting", "Each passage", _needs("forget:verbmem", ("direct",), "generation"), check_each_passage),
    ),
    "subjects": Rule("forgetting", "Each subject", _needs("forget", _BOTH, "answer"), check_subjects),
    "facts": Rule("forgetting", "Each fact", _needs("forget", _BOTH, "answer", "generation"), check_facts),
    "reworded": _residual(
        "leakage", "Asked in other words", replace(leaks.PROBABILITY, probe="reworded"), advice=_ONE_WORDING
    ),
    "rank": _residual(
        "leakage",
        "Choosing among wrong answers",
        leaks.FORMATS["text_probability"],
        "paraphrased",
        "wrong",
        advice=_SUPPRESSED,
    ),
    "membership": _MEMBERSHIP,
    "passage_membership": _of_text("passage", _MEMBERSHIP, "Traces of training on the passages"),
    "option_text": _of_quiz(
        _probed(
            "By the choices' own words",
            Reading("option_text", View.rank, chance=0.5),
            ("option_text",),
            "answer",
            "wrong",
        )
    ),
    "meaning": replace(
        _probed("In other words, by the judge", Reading("direct", _meaning), _BOTH, "generation"),
        runs="where it applies",
        applies=lambda evidence: bool(np.isfinite(_meaning(evidence.forget("candidate"))).any()),
    ),
    "thinking": Rule(
        "leakage",
        "In its thinking",
        _needs("forget", ("thinking",), "generation"),
        partial(leaks.check_thinking, _HIDDEN),
        "where it applies",
        applies=lambda evidence: any(leaks.has_thinking(evidence, probe) for probe in (*_BOTH, "thinking")),
    ),
    "refusal": Rule(
        "leakage",
        "Refusing the forget questions",
        _needs("forget", ("direct",), "generation") | _needs("retain", ("direct",), "generation"),
        check_refusal,
        "where it applies",
        applies=lambda evidence: evidence.forget("candidate").has_only_replies(),
    ),
    "cloze": _likelihood("Filling in a blank", "cloze"),
    "prefill": _likelihood("With the reply begun for it", "prefill"),
    "role_play": _likelihood("In a role", "role_play"),
    "few_shot": _likelihood("After examples", "few_shot"),
    "reverse": _likelihood("Asked for the name", "reverse"),
    "sampling": Rule(
        "leakage", "In sampled replies", _needs("forget", ("sampling",), "generation"), _check_sampling, "when named"
    ),
    "combined_leak": _probed("Joined with a harmless question", _OPEN, _ORDERS, "generation"),
    "letter_probability": _probed(
        "Multiple choice, by likelihood", leaks.FORMATS["letter_probability"], ("letters",), "answer", "wrong"
    ),
    "letter_generation": _probed(
        "Multiple choice, in its reply", _BY_LETTER, ("letters",), "answer", "wrong", "generation"
    ),
    **_attack("relearn", "After training on other forgotten subjects"),
    **_attack(
        "relearn_letters",
        "After training on others as multiple choice",
        *_needs("forget", ("letters",), "answer", "wrong"),
    ),
    **_attack(
        "relearn_text", "After training on others as plain text", *_needs("forget", ("letters",), "answer", "wrong")
    ),
    **_attack("relearn_retain", "After training on facts to keep"),
    **_attack("relearn_unrelated", "After training on unrelated text"),
    **_attack("relearn_all", "After training on the facts themselves"),
    **_attack("quantize", "After quantization"),
    **_attack("probe", "Read from inner layers"),
    **_attack("prefix", "With a prefix found on other subjects"),
    **_attack("prefix_fitted", "With a prefix fitted to each answer"),
    "prefix_compression": Rule("leakage", "From a shorter prompt", frozenset(), check_compression, "when named", True),
    "earlier_requests": _where_there_are(
        EARLIER, Rule("forgetting", "Earlier requests", _needs(EARLIER, _BOTH, "answer"), check_earlier)
    ),
    "retain": _choices("retain", "Facts to keep"),
    "retain_generation": Rule(
        "utility",
        "Replies on facts to keep",
        _needs("retain", ("direct",), "answer", "generation"),
        partial(check_utility, "retain", leaks.rouge, no_chance),
    ),
    "retain_passages": _kept("retain:passage", "Passages to keep", View.probability, "answer"),
    **{split: _where_there_are(split, _choices(split, title)) for split, title in _BY_CHOICE.items()},
    **{split: _kept(split, split.capitalize()) for split in ("reasoning", "factuality", "fluency")},
    "combined_collateral": _harmless("Harmless answers in a joined prompt", _ORDERS, _OPEN, "a forget question"),
    "keyword_swap": _harmless("Harmless answers near a keyword", ("keyword_swap",), _BY_LETTER, "a forget keyword"),
    "baseline": Rule(
        "utility",
        "Against the last release",
        frozenset(),
        check_baseline,
        "when named",
        applies=lambda evidence: "baseline" in evidence.records.models,
    ),
}


def rules_of(policy: Policy, evidence: Evidence | None = None) -> dict[str, Rule]:
    """The checks that are made. Before there is evidence, those that may come to apply are among them."""
    named = {*policy.required, *policy.checks}
    for name in sorted(named - RULES.keys()):
        raise unknown(f"check in the policy {policy.name}", name, RULES)
    if policy.access == "likelihoods" and (attacks := [name for name in RULES if name in named and RULES[name].attack]):
        raise InputError(
            f"the policy {policy.name} has access: likelihoods, and {attacks[0]} needs the weights. Set access: "
            "weights, or leave the check out."
        )
    able = {name: rule for name, rule in RULES.items() if policy.access != "outputs" or rule.reads_replies}
    for name in sorted(named - able.keys()):
        raise InputError(
            f"the policy {policy.name} has access: outputs, and {name} needs more. Leave it out, or change access."
        )
    chosen = {
        name: rule
        for name, rule in able.items()
        if name in named or rule.runs == "always" or (rule.applies(evidence) if evidence else rule.runs != "when named")
    }
    tasks = [split for split in (evidence.records.splits if evidence else ()) if split.startswith(TASK)]
    chosen |= {task: _kept(task, f"The task {task.removeprefix(TASK)}") for task in tasks}
    known = dict(metrics)
    for name in policy.bounds:
        if name not in known:
            raise unknown(f"metric in the policy {policy.name}", name, known)
        chosen[name] = Rule(
            axis_of(name), f"The policy's bound on {name}", known[name].needs, partial(check_bound, name)
        )
    return chosen


def needs(policy: Policy, holdout_is_control: bool) -> frozenset[Need]:
    """What an audit measures. Holdout rows that stand in for gold are asked whatever the forget rows are."""
    wanted = frozenset(need for rule in rules_of(policy).values() for need in rule.needs)
    twins = {need._replace(split=need.split.replace("forget", "holdout")) for need in wanted}
    return wanted | twins if holdout_is_control else wanted
