"""A sweep's tasks: scoring a trial on questions that the audit never asks, and auditing a winner."""

import shutil
from collections.abc import Callable
from contextlib import chdir
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from remnant.errors import InputError
from remnant.facts.dataset import GENERAL_SPLITS, Dataset
from remnant.facts.files.sources import DataArgument
from remnant.jobs.audit import audit
from remnant.measure.development import in_a_phrase
from remnant.measure.plan import plan
from remnant.metrics.custom import Candidate
from remnant.metrics.records import Records
from remnant.runs.wordings import wording_digest
from remnant.steps.options import Settings
from remnant.study.executors.tasks import link, read_items, write_items
from remnant.study.leaderboard.scores import (
    OBJECTIVE,
    PUBLISHED_OBJECTIVE,
    TIE_BREAK,
    TUNING_NEEDS,
    LeaderboardScorer,
    scope_of,
)
from remnant.study.meta import metrics

_TUNED = ("forget", "retain", *GENERAL_SPLITS)


def tuning_data(audited: Dataset, own: Dataset | None, seed: int) -> Dataset:
    """The questions that trials are scored on: `own` for the splits that it has, and else the audited questions
    inside a phrase. Holdout rows are left out."""
    worded = partial(in_a_phrase, seed=seed)
    splits = {split: tuple(map(worded, facts)) for split, facts in audited.splits.items() if split in _TUNED}
    if own is not None:
        rows = [fact for facts in audited.splits.values() for fact in facts]
        asked = {wording_digest(text) for f in rows for text in (f.question, f.paraphrased_question) if text}
        for split in [split for split in splits if own.rows(split)]:
            for fact in own.rows(split):
                if wording_digest(fact.question) in asked:
                    raise InputError(
                        f"{fact.origin}: the audit asks this question too, so a sweep must not select on it. Reword it."
                    )
            splits[split] = own.rows(split)
    return replace(audited, splits=splits)


@dataclass(frozen=True)
class Tuning:
    """Scores models on the tuning questions. `objective` names the user's metric, if there is one."""

    data: Dataset
    objective: str | None
    options: dict[str, Any]

    def score_original(self, model: str, folder: Path) -> dict[str, Any]:
        scores = self._scores(model, "original", folder, folder)
        known = Records(read_items(folder, "original")).view("original", "forget").probability()
        return {"scores": scores, "known": float(np.nan_to_num(known).mean())}

    def score_trial(self, train: Callable[[Path], Path], original: Path, folder: Path) -> dict[str, Any]:
        return self._scores(str(train(folder)), "candidate", original, folder)

    def _scores(self, model: str, role: str, original: Path, folder: Path) -> dict[str, Any]:
        """`original` is the folder of the original's task, which holds its measurements."""
        from remnant.study import measuring  # it imports torch

        settings = Settings(**self.options)
        needs = TUNING_NEEDS | metrics.needs([self.objective] if self.objective else [])
        with measuring.open_model(model, settings, folder) as target:
            items = target.measure(plan(self.data, needs, settings.seed, settings.limit))
            if role == "original":
                write_items(items, folder)
            records = Records((items if role == "candidate" else []) + read_items(original, "original"))
            scorer = LeaderboardScorer(records, {"conventions": "exact", "seed": settings.seed})
            wanted = [OBJECTIVE, PUBLISHED_OBJECTIVE, TIE_BREAK, "removal", "memorization", "utility"]
            wanted += [*scorer.parts["memorization"], *scorer.parts["utility"]]
            every = scorer.scores(role)
            scores = {name: every[name].model_dump() for name in wanted}
            if self.objective:
                scope, weights = scope_of(records, role, {"conventions": "exact"}), target.model
                candidate = Candidate(role, items, scope, lambda: (weights.load().eval(), weights.tokenizer))
                value = metrics.read(self.objective, candidate)
                scores["objective"] = {"value": None, "reason": value} if isinstance(value, str) else {"value": value}
        return scores


def trained(job: Callable[..., object], start: str, data: DataArgument, options: dict[str, Any], folder: Path) -> Path:
    """Runs `unlearn` or `finetune` in a task's folder. A stopped task resumes from its checkpoint or finished model."""
    if not (folder / "model").is_dir():
        job(start, data, folder / "model", **options)
    return folder / "model"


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
    if arguments["no_cache"] or not arguments["cache_dir"]:
        if earlier and not (folder / "cache").is_dir():
            shutil.copytree(earlier / "cache", folder / "cache.new", dirs_exist_ok=True)
            (folder / "cache.new").rename(folder / "cache")
        arguments = arguments | {"cache_dir": folder / "cache", "no_cache": False}
    (folder / "cache").mkdir(exist_ok=True)
    link(model(folder) if callable(model) else model, folder / name)
    with chdir(folder):  # the audit then records the model's path in the finished sweep
        verdict = audit(name, data, "audit", overwrite=True, **arguments).verdict
    for copy in (name, "model"):
        shutil.rmtree(folder / copy, ignore_errors=True)
    return {"verdict": verdict}
