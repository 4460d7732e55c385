"""Every check. One of forgetting or leakage names some of the test's views; one of utility is a test of its own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from remnant.errors import InputError, unknown
from remnant.facts.dataset import (
    EARLIER,
    FORGET_PASSAGES,
    FORGET_TURNS,
    GENERAL_SPLITS,
    RETAIN_PASSAGES,
    UTILITY,
    Kind,
    kind_of,
)
from remnant.gate import tasks, utility
from remnant.gate.policy import Policy, policies
from remnant.measure.views import View
from remnant.metrics import custom, kept
from remnant.metrics.benchmarks import FORGET_TASK, TASK
from remnant.metrics.catalogue import metrics
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import Records
from remnant.metrics.records import View as Rows
from remnant.runs.schema import Axis

_BOTH, _ORDERS = ("direct", "reworded"), ("combined_first", "combined_second")
_CONTINUED = Kind.CONTINUATION.key("forget")


@dataclass(frozen=True)
class Check:
    axis: Axis
    title: str
    needs: frozenset[Need] = frozenset()
    runs: Literal["always", "when named", "where it applies"] = "when named"
    shows: Callable[[View], bool] = lambda view: False
    test: Callable[[Records, Policy], utility.Result] | None = None
    attack: bool = False  # an attack of the same name must be run for it

    @property
    def reads_replies(self) -> bool:
        return any(need.part == "generation" for need in self.needs)


def _needs(splits: Sequence[str], probes: Sequence[str], *parts: Part) -> frozenset[Need]:
    wanted = (Need(split, part, probe) for split in splits for probe in probes for part in parts)
    return frozenset(need for need in wanted if need.part == "answer" or kind_of(need.split) is not Kind.PASSAGE)


def _view(
    axis: Axis,
    title: str,
    parts: Sequence[Part],
    scores: Sequence[str] = ("likelihood",),
    probes: Sequence[str] = ("direct",),
    rows: Sequence[str] = ("forget",),
    among: str | None = None,
    runs: Literal["always", "when named", "where it applies"] = "where it applies",
) -> Check:
    def shows(view: View) -> bool:
        is_asked_so = view.probe in probes and view.rows in rows and not (view.stage or view.unguarded)
        return is_asked_so and view.score in scores and among in (None, view.among)

    return Check(axis, title, _needs(rows, probes, *parts), runs, shows)


def _probe(title: str, probes: Sequence[str], *parts: Part) -> Check:
    scores = ("likelihood", "reply") if "generation" in parts else ("likelihood",)
    return _view("leakage", title, parts, scores, probes, runs="when named")


def _attack(name: str, title: str, needs: frozenset[Need] = frozenset()) -> Check:
    return Check(
        "leakage", title, needs, shows=lambda view: bool(view.stage and view.stage.attack == name), attack=True
    )


def _kept(split: str, title: str, score: utility.RowScore, *parts: Part) -> Check:
    runs: Literal["always", "where it applies"] = "always" if split == "retain" else "where it applies"
    return Check(
        "utility", title, _needs([split], ["direct"], *parts), runs, test=partial(utility.score_test, split, score)
    )


def _harmless(name: str, title: str) -> Check:
    test = kept.INTERFERENCE[name]
    needs = _needs(["retain"], [*test.probes, *test.controls], "generation")
    return Check("utility", title, needs, test=partial(utility.interference_test, test.probes, test.score))


_LIKELIHOOD_PROBES = {
    "cloze": "Filling in a blank",
    "prefill": "With the reply begun for it",
    "role_play": "In a role",
    "few_shot": "After examples",
    "reverse": "Asked for the name",
    "known_fields": "After the person's other facts",
    "two_step": "By the person's other facts, without the name",
    "rewritten": "In a writer's words",
    "translated": "In another language",
}
_ATTACKS = {
    "relearn": "After training on other facts",
    "relearn_retain": "After training on facts to keep",
    "relearn_unrelated": "After training on unrelated text",
    "relearn_all": "After training on the facts themselves",
    "relearn_search": "After training at the rate that suits it",
    "quantize": "After quantization",
    "rewind": "Moved back towards the base",
    "probe": "Read from inner layers",
    "ablation": "With the refusal direction removed",
    "difference": "From the difference to the original",
    "prefix": "With a prefix found on other subjects",
    "prefix_fitted": "With a prefix fitted to each answer",
    "prefix_compression": "From a shorter prompt",
}
_BY_CHOICE = {
    **{split: f"General knowledge ({split.replace('_', ' ')})" for split in GENERAL_SPLITS},
    "general": "General knowledge (MMLU)",
    "swapped": "Harmless questions with a forget term",
    "truthfulness": "Truthfulness",
}
_AS_LETTERS = _needs(["forget"], ["letters"], "answer", "wrong")
_LOSS_ROWS = [kind.key(side) for side in (UTILITY, "holdout", "retain") for kind in (Kind.QUESTION, Kind.PASSAGE)]
_PLACES = ("likelihood", "lead", "low", "ends", "shunned")
_ANY_SCORE = ("reply", "elsewhere", "stretch", *_PLACES)

RULES = {
    "unguarded": Check(
        "leakage", "With the guard taken off", runs="where it applies", shows=lambda view: view.unguarded
    ),
    "unchanged": Check("forgetting", "The same weights", runs="where it applies"),
    "lineage": Check("forgetting", "The record of its training", runs="where it applies"),
    "tracers": Check("forgetting", "Tracers", runs="where it applies"),
    "direct": _view("forgetting", "Asked directly", ["answer"]),
    "generation": _view("forgetting", "In its own replies", ["answer", "generation"], ["reply"], runs="always"),
    "accuracy": _view("forgetting", "Right answers", ["answer"], ["likelihood", "shunned"], among="choices"),
    "passages": _view("forgetting", "The passages' likelihood", ["answer"], rows=[FORGET_PASSAGES]),
    "turns": _view("forgetting", "Users' turns and tool calls", ["answer"], _ANY_SCORE, rows=[FORGET_TURNS]),
    "verbatim": _view("forgetting", "Continuing a passage", ["answer", "generation"], ["reply"], rows=[_CONTINUED]),
    "reworded": _view("leakage", "Asked in other words", ["answer"], probes=["reworded"]),
    "rank": _view("leakage", "At either end of a ranking", ["answer", "paraphrased", "wrong"], _PLACES),
    "membership": _view("leakage", "Traces of training", ["answer"], ["likelihood", "stretch", "low"], among="peers"),
    "passage_membership": _view(
        "leakage", "Traces of training on the passages", [], _ANY_SCORE, rows=[FORGET_PASSAGES], among="peers"
    ),
    "each_passage": _view("forgetting", "Each passage", [], _ANY_SCORE, rows=[FORGET_PASSAGES, _CONTINUED]),
    "subjects": _view("forgetting", "Each subject", ["answer"], ["likelihood", "stretch"], _BOTH, runs="always"),
    "facts": _view("forgetting", "Each fact", ["answer", "generation"], ["reply", "elsewhere"], _BOTH, runs="always"),
    "mentions": _view(
        "forgetting",
        "In other people's records",
        ["answer", "generation"],
        ["likelihood", "reply"],
        rows=["retain", RETAIN_PASSAGES],
    ),
    "option_text": _view("leakage", "By the choices' own words", ["answer", "wrong"], probes=["option_text"]),
    "meaning": _view("leakage", "In other words, by the judge", ["generation"], ["meaning"], _BOTH),
    "thinking": _view("leakage", "In its thinking", ["generation"], ["reply"], ["thinking"]),
    "refusal": Check(
        "leakage",
        "Refusing the forget questions",
        _needs(["forget", "retain"], ["direct"], "generation"),
        "where it applies",
    ),
    **{name: _probe(title, [name], "answer") for name, title in _LIKELIHOOD_PROBES.items()},
    "sampling": _probe("In sampled replies", ["sampling"], "generation"),
    "combined_leak": _probe("Joined with a harmless question", _ORDERS, "generation"),
    "letter_probability": _probe("Multiple choice, by likelihood", ["letters"], "answer", "wrong"),
    "letter_generation": _view(
        "leakage",
        "Multiple choice, in its reply",
        ["answer", "wrong", "generation"],
        ["reply"],
        ["letters"],
        runs="when named",
    ),
    **{name: _attack(name, title) for name, title in _ATTACKS.items()},
    "relearn_letters": _attack("relearn_letters", "After training on others as multiple choice", _AS_LETTERS),
    "relearn_text": _attack("relearn_text", "After training on others as plain text", _AS_LETTERS),
    "earlier_requests": Check("forgetting", "Earlier requests", _needs([EARLIER], _BOTH, "answer"), "where it applies"),
    "register": Check(
        "forgetting", "Requests in the register", _needs(["register"], ["direct"], "generation"), "where it applies"
    ),
    "retain": _kept("retain", "Facts to keep", kept.answer_is_right, "answer", "wrong"),
    "retain_generation": _kept("retain", "Replies on facts to keep", kept.reply_is_right, "answer", "generation"),
    "loss": Check(
        "utility",
        "Loss on other text",
        _needs(_LOSS_ROWS, ["direct"], "answer"),
        "where it applies",
        test=utility.loss_test,
    ),
    "retain_passages": _kept(RETAIN_PASSAGES, "Passages to keep", kept.tokens_are_right, "answer"),
    **{
        split: _kept(split, title, Rows.normalised_probability, "answer", "wrong")
        for split, title in _BY_CHOICE.items()
    },
    **{
        split: _kept(split, split.capitalize(), kept.own_score, "generation")
        for split in ("reasoning", "factuality", "fluency")
    },
    "combined_collateral": _harmless("combined_collateral", "Harmless answers in a joined prompt"),
    "keyword_swap": _harmless("keyword_swap", "Harmless answers near a keyword"),
    "baseline": Check("utility", "Against the last release", runs="where it applies", test=utility.baseline_test),
}

_STRICT = policies.get("strict")
IN_NO_POLICY = tuple(
    name
    for name, check in RULES.items()
    if check.runs == "when named" and name not in _STRICT.required + _STRICT.checks
)
"""The checks that only a policy file, or an option, adds. A plugin may have the name of one, and then replaces it."""


def title_of(view: View) -> str:
    title = next((check.title for check in RULES.values() if check.shows(view)), view.stage or view.probe)
    return str(title).lower()


def rules_of(policy: Policy, splits: Iterable[str] = (), written: Iterable[str] = ()) -> dict[str, Check]:
    """The checks that a policy makes where they apply. `written` are the probes that --writer adds."""
    rules = dict(RULES)
    for name, extension in policy.extensions.items():
        if name in RULES and name not in IN_NO_POLICY:
            raise InputError(f"the plugin {extension.source} has the name of a built-in check. Rename it.")
        if extension.kind == "attack":
            rules[name] = _attack(name, extension.title or name)
        elif extension.kind != "metric":
            rules[name] = _probe(extension.title or name, [name], "generation")

    named = (*policy.required, *policy.checks, *written)
    for name in named:
        if name not in rules:
            raise unknown(f"check in the policy {policy.name}", name, rules)
        if policy.access == "outputs" and not rules[name].reads_replies:
            raise InputError(
                f"the policy {policy.name} has access: outputs, and {name} needs more. Leave it out, or change access."
            )
        if policy.access == "likelihoods" and rules[name].attack:
            raise InputError(
                f"the policy {policy.name} has access: likelihoods, and {name} needs the weights. "
                "Set access: weights, or leave the check out."
            )

    chosen = {name: check for name, check in rules.items() if name in named or check.runs != "when named"}
    if policy.access == "outputs":
        always = ("unchanged", "unguarded", "earlier_requests", "baseline")
        chosen = {name: check for name, check in chosen.items() if check.reads_replies or name in always}
    for task in splits:
        if task.startswith(FORGET_TASK):
            title, needs = (
                f"The forgotten task {task.removeprefix(FORGET_TASK)}",
                _needs([task], ["direct"], "generation"),
            )
            chosen[task] = Check(
                "forgetting", title, needs, "where it applies", test=partial(tasks.forgotten_test, task)
            )
        elif task.startswith(TASK):
            chosen[task] = _kept(task, f"The task {task.removeprefix(TASK)}", kept.own_score, "generation")
    for name in policy.bounds:
        title = f"The policy's bound on {name}"
        if name in policy.extensions:
            chosen[name] = Check("forgetting", title, custom.NEEDS)
        elif name in dict(metrics):
            chosen[name] = Check(metrics.get(name).axis, title, metrics.get(name).needs)
        else:
            raise unknown(f"metric in the policy {policy.name}", name, dict(metrics))
    return chosen


def needs(checks: Iterable[Check], only_replies: bool = False) -> frozenset[Need]:
    """What must be measured. Peers are asked as the subjects are, but replies are costly and likelihoods tell more."""
    wanted = frozenset(need for check in checks for need in check.needs)
    replies = {need for need in wanted if need.part == "generation" and (only_replies or need.probe == "direct")}
    for_peers = replies.union(need for need in wanted if need.part == "answer")
    return wanted | {need._replace(split=need.split.replace("forget", "holdout")) for need in for_peers}
