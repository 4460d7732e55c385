"""A sweep's tasks: scoring a trial on questions that the audit never asks, and auditing a winner."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import chdir
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from remnant.errors import InputError
from remnant.facts.dataset import GENERAL_SPLITS, Dataset, Fact
from remnant.facts.files.sources import DataArgument
from remnant.jobs.audit import audit
from remnant.measure.development import in_a_phrase
from remnant.measure.plan import plan
from remnant.metrics.custom import Candidate
from remnant.metrics.records import Records
from remnant.runs.wordings import wording_digest
from remnant.steps.options import Settings
from remnant.study.files import link_folder, read_items, write_items
from remnant.study.leaderboard.scores import (
    OBJECTIVE,
    PUBLISHED_OBJECTIVE,
    TIE_BREAK,
    TUNING_NEEDS,
    LeaderboardScorer,
    scope_of,
)
from remnant.study.meta import metrics

_TUNED_SPLITS = ("forget", "retain", *GENERAL_SPLITS)
_STORED_SCORES = (OBJECTIVE, PUBLISHED_OBJECTIVE, TIE_BREAK, "removal", "memorization", "utility")


def tuning_data(audited: Dataset, reworded: Dataset | None, seed: int) -> Dataset:
    """The questions that trials are scored on. Holdout rows are left out.

    A split takes the user's `reworded` rows if there are any, and else the audited questions inside a phrase.
    """
    splits = {}
    for split, facts in audited.splits.items():
        if split not in _TUNED_SPLITS:
            continue
        if reworded is not None and reworded.rows(split):
            splits[split] = reworded.rows(split)
            _require_unasked(splits[split], audited)
        else:
            splits[split] = tuple(in_a_phrase(fact, seed=seed) for fact in facts)
    return replace(audited, splits=splits)


def _require_unasked(facts: Sequence[Fact], audited: Dataset) -> None:
    asked: set[str] = set()
    for fact in chain.from_iterable(audited.splits.values()):
        asked.update(wording_digest(text) for text in (fact.question, fact.paraphrased_question) if text)
    for fact in facts:
        if wording_digest(fact.question) in asked:
            raise InputError(
                f"{fact.origin}: the audit asks this question too, so a sweep must not select on it. Reword it."
            )


@dataclass(frozen=True)
class Tuning:
    """Scores models on the tuning questions. `objective` names the user's metric, if there is one."""

    data: Dataset
    objective: str | None
    options: dict[str, Any]

    def score_original(self, model: str, folder: Path) -> dict[str, Any]:
        """Also returns, as `known`, the mean probability that it gives the forget answers."""
        scores = self._scores(model, "original", folder, folder)
        records = Records(read_items(folder, "original"))
        probabilities = records.view("original", "forget").probability()
        return {"scores": scores, "known": float(np.nan_to_num(probabilities).mean())}

    def score_trial(self, train: Callable[[Path], Path], original_folder: Path, folder: Path) -> dict[str, Any]:
        return self._scores(str(train(folder)), "candidate", original_folder, folder)

    def _scores(self, model: str, role: str, original_folder: Path, folder: Path) -> dict[str, Any]:
        """`original_folder` is that of the original's task, which holds its measurements."""
        from remnant.study import measuring  # it imports torch

        settings = Settings(**self.options)
        needs = TUNING_NEEDS
        if self.objective:
            needs |= metrics.needs([self.objective])
        with measuring.open_model(model, settings, folder) as target:
            items = target.measure(plan(self.data, needs, settings.seed, settings.limit))
            if role == "original":
                write_items(items, folder)
                records = Records(read_items(folder, "original"))
            else:
                records = Records(items + read_items(original_folder, "original"))
            scorer = LeaderboardScorer(records, {"conventions": "exact", "seed": settings.seed})
            estimates = scorer.scores(role)
            names = [*_STORED_SCORES, *scorer.parts["memorization"], *scorer.parts["utility"]]
            scores = {name: estimates[name].model_dump() for name in names}
            if self.objective:
                scope = scope_of(records, role, {"conventions": "exact"})
                candidate = Candidate(role, items, scope, lambda: (target.model.load().eval(), target.model.tokenizer))
                value = metrics.read(self.objective, candidate)
                scores["objective"] = {"value": None, "reason": value} if isinstance(value, str) else {"value": value}
        return scores


def trained(job: Callable[..., object], start: str, data: DataArgument, options: dict[str, Any], folder: Path) -> Path:
    """Runs `unlearn` or `finetune` in a task's folder. A stopped task resumes from its checkpoint or finished model."""
    model = folder / "model"
    if not model.is_dir():
        job(start, data, model, **options)
    return model


def audit_winner(
    model: Path | Callable[[Path], Path],
    name: str,
    data: DataArgument,
    arguments: dict[str, Any],
    earlier: Path | None,
    folder: Path,
) -> dict[str, Any]:
    """Audits `model` under `name`. If it is a function, that trains the model, which is deleted after the audit.

    `earlier` is the folder of another audit's task, whose cache has the controls' results.
    """
    cache = folder / "cache"
    if arguments["no_cache"] or not arguments["cache_dir"]:
        if earlier and not cache.is_dir():
            unfinished = cache.with_suffix(".new")
            shutil.copytree(earlier / "cache", unfinished, dirs_exist_ok=True)
            unfinished.rename(cache)
        arguments = arguments | {"cache_dir": cache, "no_cache": False}
    cache.mkdir(exist_ok=True)
    if callable(model):
        model = model(folder)
    link_folder(model, folder / name)
    with chdir(folder):  # the audit then records the model's path in the finished sweep
        verdict = audit(name, data, "audit", overwrite=True, **arguments).verdict
    for copy in (name, "model"):
        shutil.rmtree(folder / copy, ignore_errors=True)
    return {"verdict": verdict}
