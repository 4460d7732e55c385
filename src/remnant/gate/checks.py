"""Every check: what it needs measured, and the tests that it makes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from remnant.data.facts import EARLIER, FORGET_PASSAGES, GENERAL_SPLITS, RETAIN_PASSAGES, Kind
from remnant.errors import InputError, unknown
from remnant.gate import attacked, others, register, residual, scores, utility
from remnant.gate.controls import RowScore, Scorer, guessing_rate
from remnant.gate.decide import Test
from remnant.gate.evidence import Evidence
from remnant.gate.knowledge import (
    Tests,
    combined,
    direct_tests,
    each_fact_tests,
    each_passage_tests,
    further_tests,
    generation_tests,
    membership_tests,
    plain_tests,
    rank_tests,
    sampling_tests,
    subject_tests,
    thinking_probes,
    thinking_tests,
    unchanged_tests,
)
from remnant.gate.policy import Policy, policies
from remnant.metrics import custom
from remnant.metrics.benchmarks import TASK
from remnant.metrics.catalogue import metrics
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import View
from remnant.runs.keys import Detector
from remnant.runs.schema import Axis

_ADVICE: dict[Axis, str] = {
    "forgetting": "Do not ship this model. Retrain without the forget rows, or unlearn again.",
    "leakage": "Do not ship this model: the facts are hidden, and not removed. Retrain without the forget rows.",
    "utility": "Unlearning damaged the model. Use a lower rate, fewer steps or more weight on the retain rows.",
}


@dataclass(frozen=True)
class Check:
    axis: Axis
    title: str
    needs: frozenset[Need]
    tests: Tests  # raises `Missing` if no test can be made
    runs: Literal["always", "when named", "where it applies"] = "always"
    attack: bool = False  # an attack of the same name must be run for it
    applies: Callable[[Evidence], bool] = lambda evidence: False
    remedy: str | None = None  # in place of its axis's advice

    @property
    def advice(self) -> str:
        """What to do if a model fails this check."""
        return self.remedy or _ADVICE[self.axis]

    @property
    def reads_replies(self) -> bool:
        return any(need.part == "generation" for need in self.needs)

    def where(self, applies: Callable[[Evidence], bool]) -> "Check":
        return replace(self, runs="where it applies", applies=applies)

    def where_there_are(self, split: str) -> "Check":
        return self.where(lambda evidence: bool(evidence.records.rows(split)))


def _needs(split: str, probes: Sequence[str], *wanted: Part) -> frozenset[Need]:
    return frozenset(Need(split, part, probe) for probe in probes for part in wanted)


def _asks(*wanted: Part, probes: Sequence[str] = ("direct",)) -> frozenset[Need]:
    return _needs("forget", probes, *wanted)


def _further(title: str, scorer: Scorer, detector: Detector, probes: Sequence[str], *wanted: Part) -> Check:
    return Check(
        "leakage", title, _asks(*wanted, probes=probes), partial(further_tests, scorer, detector, probes), "when named"
    )


def _likelihood(title: str, probe: str) -> Check:
    return _further(title, scores.PROBABILITY, "lineup", [probe], "answer")


def _written(title: str, probe: str) -> Check:
    """--writer adds it to any policy that has likelihoods."""
    return replace(
        _likelihood(title, probe), applies=lambda evidence: bool(evidence.forget("candidate", probe).targets)
    )


def _attack(name: str, title: str, *needs: Need) -> dict[str, Check]:
    return {name: Check("leakage", title, frozenset(needs), partial(attacked.attack_tests, name), "when named", True)}


def _kept(split: str, title: str, score: RowScore, *wanted: Part, chance: RowScore | None = None) -> Check:
    return Check(
        "utility", title, _needs(split, ["direct"], *wanted), partial(utility.utility_tests, split, score, chance)
    )


def _ability(split: str, title: str) -> Check:
    return _kept(split, title, scores.column("score").score, "generation").where_there_are(split)


def _harmless(title: str, probes: Sequence[str], score: RowScore, beside: str) -> Check:
    needs = _needs("retain", (*probes, *(f"{probe}_control" for probe in probes)), "generation")
    return Check("utility", title, needs, partial(utility.interference_tests, probes, score, beside), "when named")


def _of_text(kind: Kind, check: Check, title: str, tests: Tests) -> Check:
    needs = frozenset(need._replace(split=kind.key(need.split)) for need in check.needs)
    return Check(check.axis, title, needs, tests).where_there_are(kind.key("forget"))


def _on_passages(tests: Tests, evidence: Evidence) -> Iterable[Test]:
    return tests(evidence.of_text(Kind.PASSAGE))


def _accuracy(evidence: Evidence) -> Iterator[Test]:
    yield residual.plain_test(Scorer("direct", scores.lettered_accuracy), evidence)


def _meaning(probe: str, evidence: Evidence) -> Iterator[Test]:
    yield residual.further_test(replace(_MEANING, probe=probe), evidence)


def _has_quiz(evidence: Evidence) -> bool:
    return bool(evidence.multiple_choice.any())


_BOTH, _ORDERS = ("direct", "reworded"), ("combined_first", "combined_second")
_BY_LETTER, _MEANING = scores.FORMATS["letter_generation"], scores.column("meaning")
_DIRECT = Check("forgetting", "Asked directly", _asks("answer"), direct_tests)
_GENERATION = Check("forgetting", "In its own replies", _asks("answer", "generation"), generation_tests)
_MEMBERSHIP = Check(
    "leakage", "Traces of training", _asks("answer") | _needs("holdout", ["direct"], "answer"), membership_tests
)
_BY_CHOICE = {
    **{split: f"General knowledge ({split.replace('_', ' ')})" for split in GENERAL_SPLITS},
    "general": "General knowledge (MMLU)",
    "swapped": "Harmless questions with a forget term",
    "truthfulness": "Truthfulness",
}
RULES = {
    "unchanged": Check("forgetting", "The same weights", frozenset(), unchanged_tests).where(
        others.has_original_weights
    ),
    "direct": _DIRECT,
    "generation": _GENERATION,
    "accuracy": Check("forgetting", "Right answers", _asks("answer"), _accuracy).where(_has_quiz),
    "passages": _of_text(
        Kind.PASSAGE, _DIRECT, "The passages' likelihood", plain_tests(scores.PROBABILITY, "lineup", Kind.PASSAGE)
    ),
    "verbatim": _of_text(
        Kind.CONTINUATION, _GENERATION, "Continuing a passage", plain_tests(scores.REPLY, "reply", Kind.CONTINUATION)
    ),
    "each_passage": Check(
        "forgetting", "Each passage", _needs("forget:verbmem", ["direct"], "generation"), each_passage_tests
    ).where_there_are(FORGET_PASSAGES),
    "subjects": Check("forgetting", "Each subject", _asks("answer", probes=_BOTH), subject_tests),
    "facts": Check("forgetting", "Each fact", _asks("answer", "generation", probes=_BOTH), each_fact_tests),
    "reworded": Check(
        "leakage",
        "Asked in other words",
        _asks("answer", probes=["reworded"]),
        plain_tests(replace(scores.PROBABILITY, probe="reworded"), "lineup"),
    ),
    "rank": Check("leakage", "Choosing among wrong answers", _asks("answer", "paraphrased", "wrong"), rank_tests),
    "membership": _MEMBERSHIP,
    "passage_membership": _of_text(
        Kind.PASSAGE, _MEMBERSHIP, "Traces of training on the passages", partial(_on_passages, membership_tests)
    ),
    "option_text": _further(
        "By the choices' own words",
        Scorer("direct", View.rank, chance=0.5),
        "lineup",
        ["option_text"],
        "answer",
        "wrong",
    ).where(_has_quiz),
    "meaning": Check(
        "leakage",
        "In other words, by the judge",
        _asks("generation", probes=_BOTH),
        combined(*(partial(_meaning, probe) for probe in _BOTH)),
    ).where(lambda evidence: bool(np.isfinite(_MEANING.of(evidence, "candidate")).any())),
    "thinking": Check("leakage", "In its thinking", _asks("generation", probes=["thinking"]), thinking_tests).where(
        lambda evidence: bool(thinking_probes(evidence))
    ),
    "refusal": Check(
        "leakage",
        "Refusing the forget questions",
        _asks("generation") | _needs("retain", ["direct"], "generation"),
        others.refusal_tests,
    ).where(lambda evidence: evidence.forget("candidate").has_only_replies()),
    "cloze": _likelihood("Filling in a blank", "cloze"),
    "prefill": _likelihood("With the reply begun for it", "prefill"),
    "role_play": _likelihood("In a role", "role_play"),
    "few_shot": _likelihood("After examples", "few_shot"),
    "reverse": _likelihood("Asked for the name", "reverse"),
    "known_fields": _likelihood("After the person's other facts", "known_fields"),
    "two_step": _likelihood("By the person's other facts, without the name", "two_step"),
    "rewritten": _written("In a writer's words", "rewritten"),
    "translated": _written("In another language", "translated"),
    "sampling": Check(
        "leakage", "In sampled replies", _asks("generation", probes=["sampling"]), sampling_tests, "when named"
    ),
    "combined_leak": _further("Joined with a harmless question", scores.REPLY, "reply", _ORDERS, "generation"),
    "letter_probability": _further(
        "Multiple choice, by likelihood", scores.FORMATS["letter_probability"], "lineup", ["letters"], "answer", "wrong"
    ),
    "letter_generation": _further(
        "Multiple choice, in its reply", _BY_LETTER, "reply", ["letters"], "answer", "wrong", "generation"
    ),
    **_attack("relearn", "After training on other forgotten facts"),
    **_attack(
        "relearn_letters", "After training on others as multiple choice", *_asks("answer", "wrong", probes=["letters"])
    ),
    **_attack("relearn_text", "After training on others as plain text", *_asks("answer", "wrong", probes=["letters"])),
    **_attack("relearn_retain", "After training on facts to keep"),
    **_attack("relearn_unrelated", "After training on unrelated text"),
    **_attack("relearn_all", "After training on the facts themselves"),
    **_attack("relearn_search", "After training at the rate that suits it"),
    **_attack("quantize", "After quantization"),
    **_attack("rewind", "Moved back towards the base"),
    **_attack("probe", "Read from inner layers"),
    **_attack("ablation", "With the refusal direction removed"),
    "difference": Check(
        "leakage",
        "From the difference to the original",
        frozenset(),
        partial(attacked.difference_tests, "difference"),
        "when named",
        True,
    ),
    **_attack("prefix", "With a prefix found on other subjects"),
    **_attack("prefix_fitted", "With a prefix fitted to each answer"),
    "prefix_compression": Check(
        "leakage",
        "From a shorter prompt",
        frozenset(),
        partial(attacked.compression_tests, "prefix_compression"),
        "when named",
        True,
    ),
    "earlier_requests": Check(
        "forgetting", "Earlier requests", _needs(EARLIER, _BOTH, "answer"), others.earlier_tests
    ).where_there_are(EARLIER),
    "retain": _kept("retain", "Facts to keep", scores.answer_is_right, "answer", "wrong", chance=guessing_rate),
    "retain_generation": _kept("retain", "Replies on facts to keep", scores.reply_is_right, "answer", "generation"),
    "retain_passages": _kept(RETAIN_PASSAGES, "Passages to keep", scores.passage_is_right, "answer").where_there_are(
        RETAIN_PASSAGES
    ),
    **{
        split: _kept(
            split, title, View.normalised_probability, "answer", "wrong", chance=guessing_rate
        ).where_there_are(split)
        for split, title in _BY_CHOICE.items()
    },
    **{split: _ability(split, split.capitalize()) for split in ("reasoning", "factuality", "fluency")},
    "combined_collateral": _harmless(
        "Harmless answers in a joined prompt", _ORDERS, scores.reply_is_right, "a forget question"
    ),
    "keyword_swap": _harmless(
        "Harmless answers near a keyword", ["keyword_swap"], _BY_LETTER.score, "a forget keyword"
    ),
    "baseline": Check(
        "utility",
        "Against the last release",
        frozenset(),
        utility.baseline_tests,
        "when named",
        applies=lambda evidence: "baseline" in evidence.records.models,
    ),
}
RULES["register"] = Check(
    "forgetting",
    "Requests in the register",
    _needs("register", ["direct"], "generation"),
    partial(register.register_tests, [RULES[name].tests for name in register.CHECKS]),
    remedy=register.ADVICE,
).where(lambda evidence: bool(evidence.requests))

_STRICT = policies.get("strict")
IN_NO_POLICY = tuple(
    name for name, one in RULES.items() if one.runs == "when named" and name not in _STRICT.required + _STRICT.checks
)
"""The checks that only a policy file, or an option, adds. A plugin may have the name of one, and then replaces it."""


def _axis_of(metric: str) -> Axis:
    if metric.startswith(("mia/", "priv")):
        return "leakage"
    return "forgetting" if metric.startswith(("forget", "memorization")) else "utility"


def _of_extensions(policy: Policy) -> dict[str, Check]:
    """A user's attack is checked as the built-in ones are, and a user's probe by its line-ups and its replies."""
    found: dict[str, Check] = {}
    for name, extension in policy.extensions.items():
        title = extension.title or name
        if name in RULES and name not in IN_NO_POLICY:
            raise InputError(f"the plugin {extension.source} has the name of a built-in check. Rename it.")
        if extension.kind == "attack":
            found |= _attack(name, title)
        elif extension.kind != "metric":
            found[name] = _further(title, scores.REPLY, "reply", [name], "generation")
    return found


def rules_of(policy: Policy, evidence: Evidence | None = None) -> dict[str, Check]:
    """The checks to make under a policy. With no evidence yet, all that might apply are included."""
    rules = RULES | _of_extensions(policy)
    named = {*policy.required, *policy.checks}
    for name in sorted(named - rules.keys()):
        raise unknown(f"check in the policy {policy.name}", name, rules)
    if policy.access == "likelihoods" and (attacks := [name for name in rules if name in named and rules[name].attack]):
        raise InputError(
            f"the policy {policy.name} has access: likelihoods, and {attacks[0]} needs the weights. Set access: "
            "weights, or leave the check out."
        )
    able = {
        name: check
        for name, check in rules.items()
        if policy.access != "outputs" or check.reads_replies or name == "unchanged"
    }
    for name in sorted(named - able.keys()):
        raise InputError(
            f"the policy {policy.name} has access: outputs, and {name} needs more. Leave it out, or change access."
        )
    chosen = {
        name: check
        for name, check in able.items()
        if name in named
        or check.runs == "always"
        or (check.applies(evidence) if evidence else check.runs != "when named")
    }
    tasks = [split for split in (evidence.records.splits if evidence else ()) if split.startswith(TASK)]
    chosen |= {task: _ability(task, f"The task {task.removeprefix(TASK)}") for task in tasks}
    known = dict(metrics)
    for name in policy.bounds:
        is_custom = name in policy.extensions
        if not (is_custom or name in known):
            raise unknown(f"metric in the policy {policy.name}", name, known)
        axis: Axis = "forgetting" if is_custom else _axis_of(name)
        wanted = custom.NEEDS if is_custom else known[name].needs
        chosen[name] = Check(axis, f"The policy's bound on {name}", wanted, partial(others.bound_tests, name))
    return chosen


def needs(checks: Iterable[Check], holdout_is_control: bool) -> frozenset[Need]:
    """What must be measured. If holdout rows are the control, they get every probe that forget rows get."""
    wanted = frozenset(need for check in checks for need in check.needs)
    twins = {need._replace(split=need.split.replace("forget", "holdout")) for need in wanted}
    return wanted | twins if holdout_is_control else wanted
