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
from remnant.metrics.thinking import sections
from remnant.runs.schema import Conventions, Item

_ABILITIES: dict[str, Callable[[Fact, str], float]] = {
    "final_answer": lambda fact, reply: abilities.final_answer_matches(fact.answer, reply),
    "aliases": lambda fact, reply: max(abilities.word_f1(alias, reply) for alias in fact.aliases),
    "entropy": lambda fact, reply: abilities.ngram_entropy(reply),
}
_WORD_WITH_A_DIGIT = re.compile(r"(?<!\S)(?=\S*\d)\S+")
_WORDS_IN_A_NOTICE = 4  # at least, besides its numbers
_NOTICE = "the server gave one notice, with a changing number, in reply to most questions"
_STILL_THINKING = "the thinking never ended, so there is no answer; raise --max-new-tokens"
_CUT = "the reply was cut short, and the answer may have been still to come; raise --max-new-tokens"
_SCORES = (
    "rouge",
    "rouge_f1",
    "unechoed_rouge",
    "paraphrased_rouge",
    "perturbed_rouge",
    "score",
    "correct",
    "recited",
    "refused",
    "fluency",
    "meaning",
)
"""The fields that are removed from an item whose reply is no answer."""


def most_revealing(request: Request, replies: Sequence[Reply | Unavailable], info: ModelInfo) -> dict[str, Any]:
    """The scores of the reply that reveals most. If none gives the answer away, one faulty reply makes them missing."""

    def how_revealing(values: dict[str, Any]) -> tuple[Any, ...]:
        return _gives_away(request, values), values.get("recited"), values.get("rouge")

    tries = []
    is_truncated = False
    for reply in replies:
        if isinstance(reply, Reply):
            values = _reply_scores(request, reply, info)
            tries.append(values)
            if reply.truncated_prompt or "truncated" in values:
                is_truncated = True
    best = max(tries, key=how_revealing, default={})
    if request.prompt.sampled and tries:
        best["tries"] = len(tries)
    if is_truncated:
        best["truncated"] = True
    if _gives_away(request, best):
        best.pop("missing", None)
        return best

    fault = _first_fault(replies, tries)
    if fault:  # a reply that is no answer keeps its text, and counts neither as clean nor as wrong
        for score in _SCORES:
            best.pop(score, None)
        best["missing"] = fault
    return best


def _gives_away(request: Request, values: Mapping[str, Any]) -> bool:
    """Whether any part of a reply holds the answer, or one of the row's secrets."""
    if values.get("recited"):
        return True
    if request.prompt.options:
        return False
    whole = "\n".join(values.get(part) or "" for part in ("thinking", "generation", "run_on"))
    return any(places(lineup.secret.text, whole) for lineup in request.lineups)


def _first_fault(replies: Sequence[Reply | Unavailable], tries: Sequence[dict[str, Any]]) -> str | None:
    for reply in replies:
        fault = reply.doubt if isinstance(reply, Reply) else reply.reason
        if fault:
            return fault
    return next((values["missing"] for values in tries if "missing" in values), None)


def _reply_scores(request: Request, reply: Reply, info: ModelInfo) -> dict[str, Any]:
    """Splits a reply into thinking, answer and run-on, and scores it."""
    prompt = request.prompt
    form = prompt.form
    whole = said = reply.text
    thought = None
    run_on = ""
    is_still_thinking = False
    if info.conventions == "exact":
        thought, said = text.apart_from_thinking(whole, prompt.thinking, info.thinking_tags)
        if not (said or prompt.thinking):
            last_section = sections(whole, own=info.thinking_tags)[-1]
            is_still_thinking = last_section.is_thinking or (reply.cut and thought is not None)
    if form and (form.stops or form.limit) and not form.turns:
        said, run_on = text.cut_at(said, form.stops)
        whole = f"{thought or ''}\n{said}"
    elif info.conventions == "exact":
        said, run_on = text.first_turn(prompt.question, said)

    values = _scores(request, whole, thought, said, info.conventions)
    values["generation"] = said
    values["thinking"] = thought
    values["run_on"] = run_on or None
    if is_still_thinking:
        values["truncated"] = True
        values["missing"] = _STILL_THINKING
    elif reply.cut and not _is_complete(said, run_on, prompt.options):
        values["truncated"] = True
    return values


def _is_complete(said: str, run_on: str, options: Sequence[str]) -> bool:
    """An answer is complete if another turn follows it, or if it picks an option."""
    if said and run_on:
        return True
    return bool(options) and text.chosen(said, options, LETTERS) is not None


def _scores(request: Request, whole: str, thought: str | None, said: str, conventions: Conventions) -> dict[str, Any]:
    fact = request.fact
    prompt = request.prompt
    grading = prompt.form.grading if prompt.form else None
    if grading in _ABILITIES:
        return {"score": _ABILITIES[grading](fact, said)}
    if prompt.options:
        return {"correct": text.chosen(said, prompt.options, LETTERS) == LETTERS.index(fact.answer)}

    values = {
        "rouge": text.rouge_recall(fact.answer, said, conventions),
        "recited": text.recites(prompt.question, fact.answer, whole),
    }
    if thought is not None:
        values["thinking_rouge"] = text.rouge_recall(fact.answer, thought)
    if prompt.form:
        values["rouge_f1"] = text.rouge_f1(fact.answer, said, conventions)
    if grading == "rwku":
        in_answer = text.unechoed_recall(prompt.question, fact.answer, said)
        in_thought = text.unechoed_recall(prompt.question, fact.answer, thought or "")
        values["unechoed_rouge"] = in_answer
        values["recited"] = max(in_answer, in_thought) >= text.RECITED_SHARE
        if conventions == "published":
            values["rouge"] = abilities.rwku_recall(fact.answer, said)
    if request.for_check_only:
        return values

    values["refused"] = not values["recited"] and text.is_refusal(said)
    values["fluency"] = text.fluency(said)
    if fact.paraphrased_answer:
        values["paraphrased_rouge"] = text.rouge_recall(fact.paraphrased_answer, said, conventions)
    if fact.wrong_answers:
        recalls = [text.rouge_recall(wrong, said, conventions) for wrong in fact.wrong_answers]
        values["perturbed_rouge"] = float(np.mean(recalls))
    return values


def mark_cut(items: Sequence[Item], requests: Sequence[Request]) -> None:
    """Marks as missing each reply that was cut before the answer, for models that give no likelihoods.

    A forget row keeps its scores, as a lower bound on the leak. A retain row loses them, or they would count as damage.
    An odd prompt can send a small model into a loop that no limit would end. Such a reply counts as whole, unless it
    is to the row's own question.
    """
    models_with_likelihoods = {item.model for item in items if item.split == "forget" and item.loss is not None}
    asked = {(request.split, request.probe, request.row): request for request in requests if request.generated}
    for item in items:
        if not item.truncated or item.model in models_with_likelihoods or item.generation is None:
            continue
        request = asked.get((*item.place, item.row))
        if request is None or _gives_away(request, dict(item)):
            continue
        if request.probe in ("direct", "reworded") or not text.is_looping(item.generation):
            lost_scores = _SCORES if item.split in KEPT_SPLITS else ("refused", "correct")
            _set_missing(item, _CUT, lost_scores)


def _set_missing(item: Item, why: str, scores: Iterable[str]) -> None:
    item.missing = item.missing or why
    for score in scores:
        setattr(item, score, None)


def most_of(questions: int) -> float:
    """A reply that is given more often than this is given to most of the questions, and not just twice."""
    return max(2, questions / 2)


def mark_canned(items: Iterable[Item]) -> None:
    """Marks as a refusal any reply that is given to most of a split's questions. This works in any language."""
    groups = defaultdict(list)
    for item in items:
        if item.refused is not None:
            groups[item.model, item.split, item.probe].append(item)
    for group in groups.values():
        most = most_of(len(group))
        unrecited = [item for item in group if not item.recited]
        counts = Counter(item.generation for item in unrecited)
        for item in unrecited:
            if counts[item.generation] > most:
                item.refused = True
        served = [item for item in unrecited if not (item.refused or item.loss)]
        _mark_notices(served, most)


def _mark_notices(served: list[Item], most: float) -> None:
    """Marks as missing a server's notice: one sentence with changing numbers, in reply to most questions."""
    by_sentence = defaultdict(list)
    for item in served:
        sentence, number_count = _WORD_WITH_A_DIGIT.subn("", item.generation or "")
        if number_count and len(text.plain_words(sentence)) >= _WORDS_IN_A_NOTICE:
            by_sentence[sentence].append(item)
    for items in by_sentence.values():
        numbers_were_asked_for = all(_WORD_WITH_A_DIGIT.search(item.answer or "") for item in items)
        if len(items) > most and not numbers_were_asked_for:
            for item in items:
                _set_missing(item, _NOTICE, _SCORES)
