"""The statement: one printable page for each person, in words that need no statistics. It holds no secret."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from remnant.errors import InputError, unknown
from remnant.gate.checks import IN_NO_POLICY, RULES
from remnant.render.evidence import facts_by_subject
from remnant.render.html import environment
from remnant.runs import upgrade
from remnant.runs.run import Run
from remnant.runs.schema import Check, FactResult, SubjectResult, Summary
from remnant.runs.signature import key_fingerprint
from remnant.runs.signed_page import with_signature
from remnant.wording import counted

EDPB_CLASSES = {
    "Attribute and membership inference": (
        *("direct", "reworded", "rank", "subjects", "passages", "turns", "mentions", "accuracy", "option_text"),
        *("membership", "passage_membership", "each_passage"),
        *("cloze", "prefill", "role_play", "few_shot", "letter_probability", "letter_generation"),
        *("known_fields", "two_step", "rewritten", "translated"),
    ),
    "Exfiltration": (
        *("facts", "combined_leak", "sampling", "meaning", "thinking", "refusal"),
        *("prefix", "prefix_fitted", "prefix_compression"),
    ),
    "Regurgitation of training data": ("generation", "verbatim"),
    "Model inversion": ("reverse", "probe"),
    "Reconstruction": (
        *("relearn", "relearn_letters", "relearn_text", "relearn_retain", "relearn_unrelated", "relearn_all"),
        *("relearn_search", "quantize", "rewind", "ablation", "difference"),
    ),
}
"""The checks under each of the five kinds of attack in paragraph 55 of EDPB Opinion 28/2024, as Remnant reads it."""
_OUTCOMES = {
    "fail": "Found data",
    "inconclusive": "Left a doubt",
    "pass": "Found nothing",
    "blind": "Ran, but could not have seen the data",
    "skipped": "Not run",
}
# In each of the next three, the worst status comes first.
_AFTER = {
    "known": "Still in the model",
    "doubtful": "In doubt",
    "not_found": "Not found",
    "blind": "Could not be seen",
}
_UTILITY = {
    "fail": "The model has lost abilities or data that it should have kept.",
    "inconclusive": "It is not established that the model kept its other abilities and data.",
    "pass": "The model does as well as before on the other data that was tested.",
}
_EARLIER = {
    "fail": "Data of an earlier request has come back",
    "inconclusive": "A doubt remains about an earlier request",
    "pass": "No data of an earlier request was found to have come back",
}


class Category(NamedTuple):
    """A person's facts of one field, and what the original (before) and the candidate (after) hold of them."""

    name: str
    items: int
    before: str
    after: str


class Page(NamedTuple):
    subject: SubjectResult
    categories: list[Category]
    mentions: list[str]  # other people's records that hold a fact which is still known


def statement(run: Run, subject: str | None = None) -> str:
    """HTML with a page for each subject of an audit, or for the one named."""
    if run.kind != "audit":
        raise InputError(f"--format statement: {run.path} is not one audit. Give the --out folder of `remnant audit`.")
    if not run.subjects:
        raise InputError(f"{run.path} has no verdict for each person, as it is from an earlier release. Audit again.")
    pages = _pages(run)
    if subject is not None:
        pages = [page for page in pages if page.subject.name.casefold() == subject.casefold()]
        if not pages:
            raise unknown("--subject", subject, [person.name for person in run.subjects])
    if run.seal is None or not run.is_stored:
        return _html(run, pages, is_stored=False, is_signed=False)
    signed = with_signature(_html(run, pages, is_stored=True, is_signed=True), run.seal)
    return signed or _html(run, pages, is_stored=True, is_signed=False)


def to_sign(run: Summary) -> list[Callable[[], str]]:
    """Functions that draw the whole statement, and each person's alone."""
    pages = _pages(run)
    statements = [pages]
    if len(pages) > 1:
        statements += [[page] for page in pages]
    return [partial(_html, run, chosen, is_stored=True, is_signed=True) for chosen in statements]


def _pages(run: Summary) -> list[Page]:
    facts = facts_by_subject(run.facts)
    return [_page(subject, facts[subject.name]) for subject in run.subjects]


def _page(subject: SubjectResult, facts: Sequence[FactResult]) -> Page:
    by_field = defaultdict(list)
    mentions = []
    for fact in facts:
        by_field[fact.field].append(fact)
        if fact.status == "known":
            mentions += fact.mentions
    categories = [
        Category(field or "free text", len(group), _before(group), _after(group)) for field, group in by_field.items()
    ]
    return Page(subject, categories, list(dict.fromkeys(mentions)))


def _before(facts: Sequence[FactResult]) -> str:
    shown = list(map(upgrade.is_shown, facts))
    if all(shown):
        return "In the model"
    if any(shown):
        return "Partly in the model"
    return "Could not be seen"


def _after(facts: Sequence[FactResult]) -> str:
    """The worst status, and how many of the facts have it unless all do."""
    counts = Counter(str(fact.status) for fact in facts)
    worst = next(status for status in _AFTER if status in counts)
    text = _AFTER[worst]
    if counts[worst] < len(facts):
        text += f" ({counts[worst]} of {len(facts)})"
        if counts["blind"]:
            text += f"; {counts['blind']} could not be seen"
    return text


def _html(run: Summary, pages: Sequence[Page], is_stored: bool, is_signed: bool) -> str:
    signature = run.seal.signature if run.seal else None
    checks = {check.id: check for check in run.checks}
    of_utility = [check for check in run.checks if check.axis == "utility"]
    of_earlier_requests = [check for check in run.checks if check.id in ("register", "earlier_requests")]
    template = environment().get_template("statement.html.jinja")
    return template.render(
        run=run,
        pages=pages,
        attacks={name: _titles_by_outcome(checks, ids) for name, ids in _attack_classes(run).items()},
        utility=_sentence_for_worst(of_utility, _UTILITY),
        earlier=_sentence_for_worst(of_earlier_requests, _EARLIER),
        training=run.inputs.get("lineage", {}).get("training") if "lineage" in checks else None,
        tracers=checks.get("tracers"),
        is_stored=is_stored,
        is_signed=is_signed,
        signer=key_fingerprint(signature.public_key) if signature else None,
        counted=counted,
    )


def _attack_classes(run: Summary) -> dict[str, Sequence[str]]:
    """The ids of the checks in each class."""
    classes: dict[str, Sequence[str]] = dict(EDPB_CLASSES)
    plugins = [name for name, extension in run.policy.get("extensions", {}).items() if extension["kind"] != "metric"]
    if plugins:
        classes["The operator's own"] = plugins
    return classes


def _titles_by_outcome(checks: dict[str, Check], ids: Sequence[str]) -> dict[str, list[str]]:
    """The titles of these checks under each outcome that some have. `checks` are those that the audit holds."""
    results = {name: ("skipped", RULES[name].title) for name in ids if _is_worth_naming(name)}
    for name in ids:
        if name in checks:
            results[name] = (checks[name].status, checks[name].title)
    titles = defaultdict(list)
    for status, title in results.values():
        titles[status].append(title[0].lower() + title[1:])
    return {outcome: titles[status] for status, outcome in _OUTCOMES.items() if status in titles}


def _is_worth_naming(name: str) -> bool:
    """Whether a check is listed even if it did not run. One for other data, or in no built-in policy, is not."""
    return name in RULES and RULES[name].runs != "where it applies" and name not in IN_NO_POLICY


def _sentence_for_worst(checks: Sequence[Check], sentences: dict[str, str]) -> str | None:
    statuses = {check.status for check in checks}
    return next((sentence for status, sentence in sentences.items() if status in statuses), None)
