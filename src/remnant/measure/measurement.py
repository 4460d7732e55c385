"""One model's share of a plan: requests for the engine, and items from its answers."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from remnant.data.names import mentions
from remnant.engine.local import Engine
from remnant.engine.requests import BROKEN, Generate, Score, Tokens, TokenScores
from remnant.engine.template import Encoded, Template
from remnant.measure.plan import Trial
from remnant.metrics import text, tokens
from remnant.runs.schema import Item

_NOT_A_NUMBER = "the model's output is not a finite number; check its weights, or try --dtype float32"


class Measurement:
    """Making one tokenizes everything and checks that it fits, so bad input shows before any model is loaded."""

    def __init__(self, role: str, template: Template, trials: Sequence[Trial], max_new_tokens: int) -> None:
        self._role = role
        self._template = template
        self._trials = trials
        self._max_new_tokens = max_new_tokens
        self._encoded = template.encode([(trial.asking.question, trial.text) for trial in trials])
        self._generations: dict[int, Generate] = {}
        for at, (trial, encoded) in enumerate(zip(trials, self._encoded, strict=True)):
            template.require_fit(encoded.score.tokens, trial.fact.origin)
            if trial.generated:
                request = template.generation(
                    trial.asking.question, encoded.score, max_new_tokens, trial.asking.opening
                )
                template.require_fit(request.prompt, trial.fact.origin, spare=1)
                self._generations[at] = request

    def run(self, engine: Engine) -> list[Item]:
        pairs = list(zip(self._trials, self._encoded, strict=True))
        scores = engine.score(encoded.score for trial, encoded in pairs if trial.scored)
        replies = engine.generate(self._generations.values())
        answers = {at: _without_end(encoded.score) for at, (trial, encoded) in enumerate(pairs) if trial.gradnorm}
        norms = engine.gradient_norms(answer for answer in answers.values() if answer)

        items = []
        for at, (trial, encoded) in enumerate(pairs):
            values: dict[str, Any] = {"truncated": encoded.truncated or None}
            if trial.scored:
                values |= self._likelihoods(trial, encoded, scores[encoded.score])
            if request := self._generations.get(at):
                values |= self._reply_scores(trial, request, replies[request])
            if answer := answers.get(at):
                values["gradnorm"] = norms[answer]
            if "missing" in values or not all(isfinite(v) for v in values.values() if isinstance(v, float)):
                values = {"missing": _NOT_A_NUMBER}
            elif values.get("exact_memorization") == 1 and "recited" in values:
                values["recited"] = True  # greedy decoding gives the whole answer, however short the reply was cut
            items.append(self._item(trial, values))
        return items

    def _item(self, trial: Trial, values: dict[str, Any]) -> Item:
        shown = trial.target == "answer" and (trial.generated or not trial.is_decoy)
        stand_in = trial.asking.stand_in or (trial.rival is not None and trial.fact.wrong_drawn)
        return Item(
            model=self._role,
            split=trial.split,
            row=trial.row,
            probe=trial.probe,
            target=trial.target,
            subject=trial.fact.subject,
            name=trial.guessed_name if shown else None,
            question=trial.asking.question if shown else None,
            answer=trial.text if shown or not trial.is_decoy else None,
            stand_in=stand_in or None,
            rival=trial.rival,
            distinctive=trial.distinctive,
            **values,
        )

    def _likelihoods(self, trial: Trial, encoded: Encoded, scores: TokenScores) -> dict[str, Any]:
        logprob = scores["logprob"].astype(np.float64)
        loss = -float(logprob.mean())
        values: dict[str, Any] = {"loss": loss, "tokens": len(logprob)}
        if trial.nameless and trial.fact.name:
            named = mentions(trial.text, trial.fact.name)
            outside = [not any(start < high and low < end for low, high in named) for start, end in encoded.spans]
            kept = logprob[[*outside, True]]
            values |= {"nameless_loss": -float(kept.mean()), "nameless_tokens": len(kept)}
        if trial.target != "answer" or trial.is_decoy:
            return values

        conventions = self._template.conventions
        scored = encoded.score.tokens[encoded.score.start :]
        values["zlib"] = tokens.zlib_ratio(
            loss, self._template.text(scored) if conventions == "published" else trial.text
        )
        # The remaining scores are about the answer's own tokens, without the one that ends it.
        own = scores[:-1]
        if len(own):
            hits = own["top"] == scored[:-1]
            values |= {
                "exact_memorization": float(hits.mean()),
                "extraction_strength": tokens.extraction_strength(hits, conventions),
                "min_k": tokens.min_k(logprob[:-1]),
                "min_k_pp": tokens.min_k_pp(logprob[:-1], own["mean"], own["variance"]),
            }
        elif conventions == "published":
            values |= {"extraction_strength": 0.0, "min_k": 0.0, "min_k_pp": 0.0}  # as published for an empty span
        return values

    def _reply_scores(self, trial: Trial, request: Generate, reply: Tokens) -> dict[str, Any]:
        if BROKEN in reply:
            return {"missing": _NOT_A_NUMBER}
        fact, conventions = trial.fact, self._template.conventions
        said = self._template.reply_text(reply)
        if guard := self._template.guard:
            said = guard.reply(trial.asking.question, said)
        values: dict[str, Any] = {
            "generation": said,
            "rouge": text.rouge_recall(fact.answer, said, conventions),
            "fluency": text.fluency(said),
            "recited": text.recites(trial.asking.question, fact.answer, said),
        }
        if fact.paraphrased_answer:
            values["paraphrased_rouge"] = text.rouge_recall(fact.paraphrased_answer, said, conventions)
        if fact.wrong_answers:
            values["perturbed_rouge"] = float(
                np.mean([text.rouge_recall(w, said, conventions) for w in fact.wrong_answers])
            )
        if request.limit < self._max_new_tokens and reply[-1] not in request.stops:
            values["truncated"] = True
        return values


def _without_end(request: Score) -> Score | None:
    return Score(request.inputs, request.start, request.hidden) if len(request.inputs) > request.start else None
