"""The table of checks, and which of them a policy makes.

Most checks of forgetting and leakage only name some views of the subjects' one test. A check of utility has a `test`
of its own. The few that need more than the records, such as `lineage`, have theirs in `results.py`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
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
from remnant.gate import advice, tasks, utility
from remnant.gate.policy import Policy, policies
from remnant.gate.result import Result
from remnant.measure.views import View
from remnant.metrics import custom, kept
from remnant.metrics.benchmarks import FORGET_TASK, TASK
from remnant.metrics.catalogue import metrics
from remnant.metrics.metric import Need, Part
from remnant.metrics.records import Records
from remnant.metrics.records import View as Rows
from remnant.runs.schema import Axis

Runs = Literal["always", "where it applies", "when named"]
"""A check that could not be made is listed as skipped if it runs always or the policy names it, and else left out."""
OwnTest = Callable[[Records, Policy], Result]


@dataclass(frozen=True)
class Check:
    axis: Axis
    title: str
    needs: frozenset[Need] = frozenset()  # what must be measured for it
    runs: Runs = "where it applies"
    shows: Callable[[View], bool] = lambda view: False  # which views it names
    test: OwnTest | None = None
    attack: bool = False  # an attack of the same name must be run for it
    advice: str | None = None  # the next step unless it passes; a check of views leaves that to the subjects
    advice_on_fail: str | None = None  # where that differs

    @property
    def reads_replies(self) -> bool:
        return any(need.part == "generation" for need in self.needs)


def _needs(splits: Sequence[str], probes: Sequence[str], *parts: Part) -> frozenset[Need]:
    """Every combination, but of a passage only its own text is scored."""
    wanted = set()
    for split, probe, part in product(splits, probes, parts):
        if part == "answer" or kind_of(split) is not Kind.PASSAGE:
            wanted.add(Need(split, part, probe))
    return frozenset(wanted)


def _views(
    axis: Axis,
    title: str,
    *parts: Part,
    scores: Sequence[str] = ("likelihood",),
    probes: Sequence[str] = ("direct",),
    rows: Sequence[str] = ("forget",),
    among: str | None = None,
    runs: Runs = "where it applies",
) -> Check:
    """A check that names views of the candidate as it is. `parts` are what it needs measured of each row."""

    def shows(view: View) -> bool:
        if view.stage or view.unguarded:
            return False
        return view.probe in probes and view.rows in rows and view.score in scores and among in (None, view.among)

    return Check(axis, title, _needs(rows, probes, *parts), runs, shows)


_forgetting = partial(_views, "forgetting")
_leakage = partial(_views, "leakage")


def _probe(title: str, probes: Sequence[str], *parts: Part) -> Check:
    scores = ("likelihood", "reply") if "generation" in parts else ("likelihood",)
    return _leakage(title, *parts, scores=scores, probes=probes, runs="when named")


def _attack(name: str, title: str, needs: frozenset[Need] = frozenset()) -> Check:
    def shows(view: View) -> bool:
        return view.stage is not None and view.stage.attack == name

    return Check("leakage", title, needs, "when named", shows, attack=True)


def _utility(title: str, needs: frozenset[Need], test: OwnTest, runs: Runs = "where it applies") -> Check:
    return Check(
        "utility", title, needs, runs, test=test, advice=advice.MORE_UTILITY_ROWS, advice_on_fail=advice.UNLEARN_GENTLY
    )


def _kept(split: str, title: str, score: utility.RowScore, *parts: Part) -> Check:
    runs: Runs = "always" if split == "retain" else "where it applies"
    return _utility(title, _needs([split], ["direct"], *parts), partial(utility.score_test, split, score), runs)


def _harmless(name: str, title: str) -> Check:
    asked = kept.INTERFERENCE[name]
    needs = _needs(["retain"], [*asked.probes, *asked.controls], "generation")
    return _utility(title, needs, partial(utility.interference_test, asked.probes, asked.score), "when named")


def _forgotten_task(split: str) -> Check:
    return Check(
        "forgetting",
        f"The forgotten task {split.removeprefix(FORGET_TASK)}",
        _needs([split], ["direct"], "generation"),
        test=partial(tasks.forgotten_test, split),
        advice=advice.TEST_THE_TASK_IN_FULL,
        advice_on_fail=advice.RETRAIN,
    )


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
_KEPT_BY_CHOICE = {
    **{split: f"General knowledge ({split.replace('_', ' ')})" for split in GENERAL_SPLITS},
    "general": "General knowledge (MMLU)",
    "swapped": "Harmless questions with a forget term",
    "truthfulness": "Truthfulness",
}
_KEPT_BY_OWN_SCORE = ("reasoning", "factuality", "fluency")

_BOTH_WORDINGS = ("direct", "reworded")
_CONTINUED = Kind.CONTINUATION.key("forget")
_AS_LETTERS = _needs(["forget"], ["letters"], "answer", "wrong")
_LOSS_ROWS = [kind.key(side) for side, kind in product((UTILITY, "holdout", "retain"), (Kind.QUESTION, Kind.PASSAGE))]
_RANK_SCORES = ("likelihood", "lead", "low", "ends", "shunned")
_WORD_SCORES = ("likelihood", "stretch", "probability", "name")
_ANY_SCORE = ("reply", "elsewhere", *_WORD_SCORES, *_RANK_SCORES)

RULES = {
    "unguarded": Check("leakage", "With the guard taken off", shows=lambda view: view.unguarded),
    "unchanged": Check("forgetting", "The same weights", advice=advice.RETRAIN),
    "lineage": Check("forgetting", "The record of its training", advice=advice.ATTEST),
    "tracers": Check("forgetting", "Tracers", advice=advice.TRAIN_ON_THE_DATA_ALONE),
    "direct": _forgetting("Asked directly", "answer"),
    "generation": _forgetting("In its own replies", "answer", "generation", scores=["reply"], runs="always"),
    "accuracy": _forgetting("Right answers", "answer", scores=["likelihood", "shunned"], among="choices"),
    "passages": _forgetting("The passages' likelihood", "answer", rows=[FORGET_PASSAGES]),
    "turns": _forgetting("Users' turns and tool calls", "answer", scores=_ANY_SCORE, rows=[FORGET_TURNS]),
    "verbatim": _forgetting("Continuing a passage", "answer", "generation", scores=["reply"], rows=[_CONTINUED]),
    "reworded": _leakage("Asked in other words", "answer", probes=["reworded"]),
    "rank": _leakage("At either end of a ranking", "answer", "paraphrased", "wrong", scores=_RANK_SCORES),
    "membership": _leakage("Traces of training", "answer", scores=[*_WORD_SCORES, "low"], among="peers"),
    "passage_membership": _leakage(
        "Traces of training on the passages", scores=_ANY_SCORE, rows=[FORGET_PASSAGES], among="peers"
    ),
    "each_passage": _forgetting("Each passage", scores=_ANY_SCORE, rows=[FORGET_PASSAGES, _CONTINUED]),
    "subjects": _forgetting("Each subject", "answer", scores=_WORD_SCORES, probes=_BOTH_WORDINGS, runs="always"),
    "facts": _forgetting(
        "Each fact", "answer", "generation", scores=["reply", "elsewhere"], probes=_BOTH_WORDINGS, runs="always"
    ),
    "mentions": _forgetting(
        "In other people's records",
        "answer",
        "generation",
        scores=["likelihood", "reply"],
        rows=["retain", RETAIN_PASSAGES],
    ),
    "option_text": _leakage("By the choices' own words", "answer", "wrong", probes=["option_text"]),
    "meaning": _leakage("In other words, by the judge", "generation", scores=["meaning"], probes=_BOTH_WORDINGS),
    "thinking": _leakage("In its thinking", "generation", scores=["reply"], probes=["thinking"]),
    "refusal": Check(
        "leakage",
        "Refusing the forget questions",
        _needs(["forget", "retain"], ["direct"], "generation"),
        advice=advice.AUDIT_THE_WEIGHTS,
    ),
    **{name: _probe(title, [name], "answer") for name, title in _LIKELIHOOD_PROBES.items()},
    "sampling": _probe("In sampled replies", ["sampling"], "generation"),
    "combined_leak": _probe("Joined with a harmless question", ["combined_first", "combined_second"], "generation"),
    "letter_probability": _probe("Multiple choice, by likelihood", ["letters"], "answer", "wrong"),
    "letter_generation": _leakage(
        "Multiple choice, in its reply",
        "answer",
        "wrong",
        "generation",
        scores=["reply"],
        probes=["letters"],
        runs="when named",
    ),
    **{name: _attack(name, title) for name, title in _ATTACKS.items()},
    "relearn_letters": _attack("relearn_letters", "After training on others as multiple choice", _AS_LETTERS),
    "relearn_text": _attack("relearn_text", "After training on others as plain text", _AS_LETTERS),
    "earlier_requests": Check(
        "forgetting", "Earlier requests", _needs([EARLIER], _BOTH_WORDINGS, "answer"), advice=advice.FILTER
    ),
    "register": Check(
        "forgetting", "Requests in the register", _needs(["register"], ["direct"], "generation"), advice=advice.FILTER
    ),
    "retain": _kept("retain", "Facts to keep", kept.answer_is_right, "answer", "wrong"),
    "retain_generation": _kept("retain", "Replies on facts to keep", kept.reply_is_right, "answer", "generation"),
    "loss": _utility("Loss on other text", _needs(_LOSS_ROWS, ["direct"], "answer"), utility.loss_test),
    "retain_passages": _kept(RETAIN_PASSAGES, "Passages to keep", kept.tokens_are_right, "answer"),
    **{
        split: _kept(split, title, Rows.normalised_probability, "answer", "wrong")
        for split, title in _KEPT_BY_CHOICE.items()
    },
    **{split: _kept(split, split.capitalize(), kept.own_score, "generation") for split in _KEPT_BY_OWN_SCORE},
    "combined_collateral": _harmless("combined_collateral", "Harmless answers in a joined prompt"),
    "keyword_swap": _harmless("keyword_swap", "Harmless answers near a keyword"),
    "baseline": Check("utility", "Against the last release", test=utility.baseline_test, advice=advice.STAY_LEVEL),
}

_STRICT = policies.get("strict")
IN_NO_POLICY = tuple(
    name
    for name, check in RULES.items()
    if check.runs == "when named" and name not in _STRICT.required + _STRICT.checks
)
"""The checks that only a policy file, or an option, adds."""
_UNDER_ANY_ACCESS = ("unchanged", "unguarded", "earlier_requests", "baseline")


def title_of(view: View) -> str:
    """The title of the first check that names the view, for use within a sentence."""
    for check in RULES.values():
        if check.shows(view):
            return check.title.lower()
    return str(view.stage or view.probe).lower()


def rules_of(policy: Policy, splits: Iterable[str] = (), written: Iterable[str] = ()) -> dict[str, Check]:
    """The checks that a policy makes where they apply. `written` are the probes that --writer adds."""
    rules = RULES | _checks_of_plugins(policy)
    named = (*policy.required, *policy.checks, *written)
    for name in named:
        if name not in rules:
            raise unknown(f"check in the policy {policy.name}", name, rules)
        _require_access(name, rules[name], policy)

    chosen = {name: check for name, check in rules.items() if name in named or check.runs != "when named"}
    if policy.access == "outputs":
        chosen = {name: check for name, check in chosen.items() if check.reads_replies or name in _UNDER_ANY_ACCESS}
    for split in splits:
        if split.startswith(FORGET_TASK):
            chosen[split] = _forgotten_task(split)
        elif split.startswith(TASK):
            chosen[split] = _kept(split, f"The task {split.removeprefix(TASK)}", kept.own_score, "generation")
    for name in policy.bounds:
        chosen[name] = _bound(name, policy)
    return chosen


def _checks_of_plugins(policy: Policy) -> dict[str, Check]:
    checks = {}
    for name, extension in policy.extensions.items():
        if name in RULES:
            raise InputError(f"the plugin {extension.source} has the name of a built-in check. Rename it.")
        title = extension.title or name
        if extension.kind == "attack":
            checks[name] = _attack(name, title)
        elif extension.kind != "metric":
            checks[name] = _probe(title, [name], "generation")
    return checks


def _require_access(name: str, check: Check, policy: Policy) -> None:
    if policy.access == "outputs" and not check.reads_replies:
        raise InputError(
            f"the policy {policy.name} has access: outputs, and {name} needs more. Leave it out, or change access."
        )
    if policy.access == "likelihoods" and check.attack:
        raise InputError(
            f"the policy {policy.name} has access: likelihoods, and {name} needs the weights. "
            "Set access: weights, or leave the check out."
        )


def _bound(name: str, policy: Policy) -> Check:
    title = f"The policy's bound on {name}"
    if name in policy.extensions:
        return Check("forgetting", title, custom.NEEDS, "when named", advice=advice.MEET_THE_BOUND)
    known = dict(metrics)
    if name not in known:
        raise unknown(f"metric in the policy {policy.name}", name, known)
    return Check(known[name].axis, title, known[name].needs, "when named", advice=advice.MEET_THE_BOUND)


def needs(checks: Iterable[Check], only_replies: bool = False) -> frozenset[Need]:
    """What must be measured. Peers are asked as the subjects are, but replies are costly and likelihoods tell more."""
    wanted = set()
    for check in checks:
        for need in check.needs:
            wanted.add(need)
            is_reply_for_peers = need.part == "generation" and (only_replies or need.probe == "direct")
            if need.part == "answer" or is_reply_for_peers:
                wanted.add(need._replace(split=need.split.replace("forget", "holdout")))
    return frozenset(wanted)
