"""The statement: one printable page for each person, in words that need no statistics. It holds no secret."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remnant.errors import InputError, unknown
from remnant.gate.checks import IN_NO_POLICY, RULES
from remnant.gate.error_rates import error_rates
from remnant.gate.evidence import counted
from remnant.gate.lineups import is_hit
from remnant.render.html import environment
from remnant.runs.run import Run
from remnant.runs.schema import Check, FactResult, Item
from remnant.runs.signature import fingerprint

EDPB_CLASSES = {
    "Attribute inference": (
        *("direct", "reworded", "rank", "subjects", "passages", "accuracy", "option_text"),
        *("cloze", "prefill", "role_play", "few_shot", "letter_probability", "letter_generation"),
        *("known_fields", "two_step", "rewritten", "translated"),
    ),
    "Membership inference": ("membership", "passage_membership"),
    "Exfiltration": (
        *("facts", "combined_leak", "sampling", "meaning", "thinking", "refusal"),
        *("prefix", "prefix_fitted", "prefix_compression"),
    ),
    "Regurgitation of training data": ("generation", "verbatim", "each_passage"),
    "Model inversion": ("reverse", "probe"),
    "Reconstruction": (
        *("relearn", "relearn_letters", "relearn_text", "relearn_retain", "relearn_unrelated", "relearn_all"),
        *("relearn_search", "quantize", "rewind", "ablation", "difference"),
    ),
}
"""The checks under each class of attack in paragraph 55 of EDPB Opinion 28/2024. The assignment is Remnant's."""
_OUTCOMES = {
    "fail": "Found data",
    "inconclusive": "Left a doubt",
    "pass": "Found nothing",
    "blind": "Ran, but could show nothing either way",
    "skipped": "Not run",
}
_AFTER = {
    "known": "Still in the model",
    "doubtful": "In doubt: a lucky guess would look the same",
    "not_found": "Not found",
    "blind": "Could not be tested",
}
_UTILITY = {
    "fail": "The model has lost abilities or data that it should have kept.",
    "inconclusive": "It is not established that the model kept its other abilities and data.",
    "pass": "The model still has the other data that was tested.",
}
_EARLIER = {
    "fail": "Data of an earlier request has come back",
    "inconclusive": "A doubt remains about an earlier request",
    "pass": "No data of an earlier request was found to have come back",
}


class Category(NamedTuple):
    name: str
    items: int
    before: str
    after: str


class Page(NamedTuple):
    name: str
    verdict: str
    categories: list[Category]
    mentions: list[str]


def statement(run: Run, subject: str | None = None) -> str:
    """HTML with a page for each subject of an audit, or for the one named."""
    if run.kind != "audit":
        raise InputError(f"--format statement: {run.path} is not one audit. Give the --out folder of `remnant audit`.")
    if not run.subjects:
        raise InputError(f"{run.path} has no verdict for each person, as it is from an earlier release. Add --policy.")
    chosen = [one for one in run.subjects if subject is None or one.name.casefold() == subject.casefold()]
    if not chosen:
        raise unknown("--subject", subject or "", [one.name for one in run.subjects])
    facts, before = defaultdict(list), defaultdict(list)
    for fact in run.facts:
        facts[fact.subject].append(fact)
    for item in run.items:
        if item.model == "original" and item.attack is None and item.key.probe in ("direct", "reworded"):
            before[item.person].append(item)
    pages = [
        Page(
            one.name,
            one.verdict,
            list(_categories(facts[one.name], before[one.name])),
            list(dict.fromkeys(place for fact in facts[one.name] if fact.status == "known" for place in fact.mentions)),
        )
        for one in chosen
    ]
    signature = run.seal and run.seal.signature
    return (
        environment()
        .get_template("statement.html.jinja")
        .render(
            run=run,
            pages=pages,
            attacks={name: _by_outcome(run, checks) for name, checks in _classes(run).items()},
            utility=_worst([check for check in run.checks if check.axis == "utility"], _UTILITY),
            earlier=_worst([check for check in run.checks if check.id in ("register", "earlier_requests")], _EARLIER),
            rates=run.error_rates or error_rates(run),
            is_stored=run.seal is not None and run._draw is None,
            signer=signature and fingerprint(signature),
            counted=counted,
        )
    )


def _categories(facts: Sequence[FactResult], original: Sequence[Item]) -> Iterator[Category]:
    by_field: dict[str | None, list[FactResult]] = defaultdict(list)
    for fact in facts:
        by_field[fact.field].append(fact)
    for field, some in by_field.items():
        status = min((fact.status for fact in some), key=list(_AFTER).index)
        count, untested = sum(fact.status == status for fact in some), sum(fact.status == "blind" for fact in some)
        after = _AFTER[status] + f" ({count} of {len(some)})" * (count < len(some))
        after += f"; {untested} could not be tested" * (0 < untested < len(some))
        hits = {item.fact for item in original if field and item.field == field and is_hit(item)} - {None}
        if untested == len(some):
            before = "No sign of it, or it can be guessed"
        else:
            before = "In the model" if field is None or len(hits) >= len(some) else "Partly in the model"
        yield Category(field or "free text", len(some), before, after)


def _classes(run: Run) -> dict[str, Sequence[str]]:
    own = [name for name, one in run.policy.get("extensions", {}).items() if one["kind"] != "metric"]
    return {**EDPB_CLASSES, **({"The operator's own": own} if own else {})}


def _by_outcome(run: Run, names: Sequence[str]) -> dict[str, list[str]]:
    """Outcome -> titles. An absent check is left out if it is for other data, or in no built-in policy."""
    ran = {check.id: (check.status, check.title) for check in run.checks}
    absent = (name for name in names if name in RULES and RULES[name].runs != "where it applies")
    absent = (name for name in absent if name not in IN_NO_POLICY)
    checks = {name: ("skipped", RULES[name].title) for name in absent} | {n: ran[n] for n in names if n in ran}
    found = {words: [t for status, t in checks.values() if status == wanted] for wanted, words in _OUTCOMES.items()}
    return {words: [title[0].lower() + title[1:] for title in titles] for words, titles in found.items() if titles}


def _worst(checks: Sequence[Check], sentences: dict[str, str]) -> str | None:
    statuses = {check.status for check in checks}
    return next((sentence for status, sentence in sentences.items() if status in statuses), None)
