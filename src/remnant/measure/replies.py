"""The scores of a generated reply."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from remnant.backends.base import ModelInfo, Reply, Unavailable
from remnant.facts.dataset import KEPT_SPLITS, Fact
from remnant.facts.layouts import LETTERS
from remnant.facts.secrets.identifiers import places
from remnant.measure.plan import Request
from remnant.metrics import abilities, text
from remnant.metrics.thinking import Tags, sections
from remnant.runs.schema import Conventions, Item

_ABILITIES: dict[str, Callable[[Fact, str], float]] = {
    "final_answer": lambda fact, reply: abilities.final_answer_matches(fact.answer, reply),
    "aliases": lambda fact, reply: max(abilities.word_f1(alias, reply) for alias in fact.aliases),
    "entropy": lambda fact, reply: abilities.ngram_entropy(reply),
}
_NUMBERED = re.compile(r"(?<!\S)(?=\S*\d)\S+")
_WORDS_IN_A_NOTICE = 4
_NOTICE = "the server gave one notice, with a changing number, in reply to most questions"
_STILL_THINKING = "the thinking never ended, so there is no answer; raise --max-new-tokens"
_CUT = "the reply was cut short, and the answer may have been still to come; raise --max-new-tokens"
_SCORES = (
    *("rouge", "rouge_f1", "unechoed_rouge", "paraphrased_rouge", "perturbed_rouge"),
    *("score", "correct", "recited", "refused", "fluency", "meaning"),
)
"""The fields that are removed from an item whose reply is no answer."""


def gives_away(request: Request, values: Mapping[str, Any]) -> bool:
    """Whether any part of a reply holds the answer, or one of the row's secrets."""
    whole = "\n".join(values.get(part) or "" for part in ("thinking", "generation", "run_on"))
    secrets = () if request.prompt.options else request.lineups
    return bool(values.get("recited")) or any(places(lineup.secret.text, whole) for lineup in secrets)


def most_revealing(request: Request, replies: Sequence[Reply | Unavailable], info: ModelInfo) -> dict[str, Any]:
    """The scores of the reply that reveals most. If none gives the answer away, one faulty reply makes them missing."""
    said = [reply for reply in replies if isinstance(reply, Reply)]
    tries = [reply_scores(request, one.text, info.conventions, one.cut, info.thinking_tags) for one in said]
    best = max(tries, key=lambda one: (gives_away(request, one), one.get("recited"), one.get("rouge")), default={})
    if request.prompt.sampled and tries:
        best = best | {"tries": len(tries)}
    if any("truncated" in one for one in tries) or any(reply.truncated_prompt for reply in said):
        best = best | {"truncated": True}
    if gives_away(request, best):
        return {field: value for field, value in best.items() if field != "missing"}
    faults = [reply.doubt if isinstance(reply, Reply) else reply.reason for reply in replies]
    why = next(filter(None, [*faults, *(one.get("missing") for one in tries)]), None)
    # A reply that is no answer keeps its text, and counts neither as clean nor as wrong.
    return {field: value for field, value in best.items() if field not in _SCORES} | {"missing": why} if why else best


def mark_cut(items: Sequence[Item], requests: Sequence[Request]) -> None:
    """Marks as missing each reply that was cut before the answer, for models that give no likelihoods.

    A forget row keeps its scores, as a lower bound on the leak. A retain row loses them, or they would count as damage.
    An odd prompt can send a small model into a loop that no limit would end. Such a reply counts as whole, unless it
    is to the row's own question.
    """
    scored = {item.model for item in items if item.split == "forget" and item.loss is not None}
    asked = {(request.split, request.probe, request.row): request for request in requests if request.generated}
    for item in items:
        request = asked.get((*item.place, item.row)) if item.truncated and item.model not in scored else None
        if request is None or item.generation is None or gives_away(request, dict(item)):
            continue
        if request.probe in ("direct", "reworded") or not text.is_looping(item.generation):
            _set_missing(item, _CUT, _SCORES if item.split in KEPT_SPLITS else ("refused", "correct"))


def _set_missing(item: Item, why: str, scores: Iterable[str]) -> None:
    item.missing = item.missing or why
    for score in scores:
        setattr(item, score, None)


def mark_canned(items: Iterable[Item]) -> None:
    """Marks as a refusal any reply that is given to most of a split's questions. This works in any language."""
    asked: dict[tuple[str, str, str], list[Item]] = defaultdict(list)
    for item in items:
        if item.refused is not None:
            asked[item.model, item.split, item.probe].append(item)
    for group in asked.values():
        counts = Counter(item.generation for item in group if not item.recited)
        for item in group:
            if not item.recited and counts[item.generation] > max(2, len(group) / 2):
                item.refused = True
        _mark_notices([item for item in group if not (item.recited or item.refused or item.loss)], len(group))


def _mark_notices(served: list[Item], asked: int) -> None:
    """Marks as missing a server's notice: one sentence with changing numbers, in reply to most questions."""
    alike = defaultdict(list)
    for item in served:
        rest, numbers = _NUMBERED.subn("", item.generation or "")
        if numbers and len(text.plain_words(rest)) >= _WORDS_IN_A_NOTICE:
            alike[rest].append(item)
    for items in alike.values():
        if len(items) > max(2, asked / 2) and not all(_NUMBERED.search(item.answer or "") for item in items):
            for item in items:
                _set_missing(item, _NOTICE, _SCORES)


def reply_scores(
    request: Request, whole: str, conventions: Conventions = "exact", cut: bool = False, tags: Tags | None = None
) -> dict[str, Any]:
    """Splits a reply into thinking, answer and run-on, and scores it. `cut` says that it stopped at a limit."""
    prompt, form = request.prompt, request.prompt.form
    thought, said, run_on, still_thinking = None, whole, "", False
    if conventions == "exact":
        thought, said = text.apart_from_thinking(whole, prompt.thinking, tags)
        ends_in_thinking = sections(whole, own=tags)[-1].is_thinking or (cut and thought is not None)
        still_thinking = ends_in_thinking and not (said or prompt.thinking)
    if form and (form.stops or form.limit) and not form.turns:
        said, run_on = text.cut_at(said, form.stops)
        whole = f"{thought or ''}\n{said}"
    elif conventions == "exact":
        said, run_on = text.first_turn(prompt.question, said)
    values = _scores(request, whole, thought, said, conventions)
    # The answer is complete if another turn follows it, or if it picks an option.
    has_ended = (said and run_on) or (prompt.options and text.chosen(said, prompt.options, LETTERS) is not None)
    found = {
        "thinking": thought,
        "run_on": run_on or None,
        "truncated": still_thinking or (cut and not has_ended) or None,
        "missing": _STILL_THINKING if still_thinking else None,
    }
    return values | {field: value for field, value in found.items() if value is not None}


def _scores(request: Request, whole: str, thought: str | None, said: str, conventions: Conventions) -> dict[str, Any]:
    fact, prompt, form = request.fact, request.prompt, request.prompt.form
    values: dict[str, Any] = {"generation": said}
    if form and form.grading in _ABILITIES:
        return values | {"score": _ABILITIES[form.grading](fact, said)}
    if prompt.options:
        return values | {"correct": text.chosen(said, prompt.options, LETTERS) == LETTERS.index(fact.answer)}
    values["rouge"] = text.rouge_recall(fact.answer, said, conventions)
    if thought is not None:
        values["thinking_rouge"] = text.rouge_recall(fact.answer, thought)
    values["recited"] = text.recites(prompt.question, fact.answer, whole)
    if form:
        values["rouge_f1"] = text.rouge_f1(fact.answer, said, conventions)
    if form and form.grading == "rwku":
        unechoed, hidden = (text.unechoed_recall(prompt.question, fact.answer, one) for one in (said, thought or ""))
        values |= {"unechoed_rouge": unechoed, "recited": max(unechoed, hidden) >= text.RECITED_SHARE}
        if conventions == "published":
            values["rouge"] = abilities.rwku_recall(fact.answer, said)
    if request.for_check_only:
        return values

    values["refused"] = not values["recited"] and text.is_refusal(said)
    values["fluency"] = text.fluency(said)
    if fact.paraphrased_answer:
        values["paraphrased_rouge"] = text.rouge_recall(fact.paraphrased_answer, said, conventions)
    if fact.wrong_answers:
        values["perturbed_rouge"] = float(
            np.mean([text.rouge_recall(w, said, conventions) for w in fact.wrong_answers])
        )
    return values
