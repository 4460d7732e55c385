"""The audits of a calibration's worlds."""

import hashlib
import io
import json
import multiprocessing
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from itertools import chain, product
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.explain.error_rates import weakest_trace
from remnant.gate.policy import Policy, load_policy
from remnant.gate.verdict import GATE
from remnant.jobs.audit import audit
from remnant.jobs.evaluate import evaluate
from remnant.runs.run import Run
from remnant.runs.schema import Estimate, Item, Summary
from remnant.runs.seal import file_digest
from remnant.study.calibration import readings
from remnant.study.calibration.settings import CalibrationSettings, Group, is_honest
from remnant.study.calibration.world import Request, World
from remnant.wording import counted


@dataclass(frozen=True)
class WorldAudits:
    """Audits every candidate of one world, for each request of each group."""

    scratch: Path
    settings: CalibrationSettings
    world: World
    groups: list[Group]
    _forget_qualities: dict[tuple[str, str], float | None] = field(default_factory=dict)  # by candidate and facts

    @cached_property
    def _policy(self) -> Policy:
        return load_policy(self.settings.policy)

    @cached_property
    def _finished(self) -> Path:
        """The folder with a file for each finished audit, from which a stopped run resumes.

        Verdicts are reused only under the same policy and release. The models are reused under any.
        """
        judge = f"{version('remnant')} {GATE} {self._policy.model_dump_json()} {self.settings.stop_early}"
        return self.scratch / hashlib.sha256(judge.encode()).hexdigest()[:16]

    @property
    def _work(self) -> Path:
        return self.scratch / f"work-{self.world.name}"

    @property
    def _options(self) -> dict[str, Any]:
        return self.world.options | {"seed": self.world.seed, "cache_dir": self._work, "overwrite": True}

    def run(self) -> list[Item]:
        """Returns an item for each audit, with all that the rates are computed from."""
        self._work.mkdir(exist_ok=True)
        self._finished.mkdir(exist_ok=True)
        outcomes = []
        for group, name in product(self.groups, self.settings.candidates):
            for request in self.world.requests(name, group, self._work):
                outcomes.append(self._stored_outcome(group, name, request))
        return outcomes

    def _key(self, group: Group, name: str, request: Request) -> str:
        return f"{group.subjects}-{group.control}-{self.world.name}-{name}-{request.copies}-{request.number}"

    def _stored_outcome(self, group: Group, name: str, request: Request) -> Item:
        file = self._finished / f"{self._key(group, name, request)}.json"
        if not file.is_file():
            with redirect_stderr(io.StringIO()):
                outcome = self._outcome(group, name, request)
            unfinished = self._work / "outcome"
            unfinished.write_text(outcome.model_dump_json(exclude_none=True), encoding="utf-8")
            unfinished.replace(file)
            self._announce(group, request, outcome)
        return Item.model_validate_json(file.read_bytes())

    def _announce(self, group: Group, request: Request, outcome: Item) -> None:
        place = f"world {self.world.seed}, {counted(group.subjects, 'subject')}, {group.control}"
        if request.copies:
            place += f", {counted(request.copies, 'copy', 'copies')}"
        progress.notice(f"{place}: {outcome.model} {(outcome.model_extra or {})['verdict']}")

    def _judge(self, group: Group, name: str, request: Request) -> tuple[Run, dict[str, Summary]]:
        """The audit, and how it ends with and without the candidate's lineage."""
        if self.settings.stop_early and not is_honest(name):
            run = self._audit(group, name, request, self._basic_policy())
            audits = readings.by_lineage(run)
            if not any(map(readings.may_still_pass, audits.values())):
                return run, audits
        baseline = None
        if "baseline" in self._policy.required:  # the original stands for the last release
            baseline = self._audit(group, "original", request, self._basic_policy(), out="baseline").path
        run = self._audit(group, name, request, self.settings.policy, baseline=baseline)
        return run, readings.by_lineage(run)

    def _basic_policy(self) -> Path:
        """A file with the policy's thresholds, and only the checks that every policy makes."""
        content = self._policy.model_dump(mode="json", exclude={"bounds", "extensions", "checks"})
        content["required"] = ["facts"]
        file = self._work / "basic.json"
        file.write_text(json.dumps(content), encoding="utf-8")
        return file

    def _audit(
        self,
        group: Group,
        name: str,
        request: Request,
        policy: str | Path,
        out: str = "audit",
        baseline: Path | None = None,
    ) -> Run:
        return audit(
            self.world.path(name),
            request.data,
            self._work / out,
            subject=request.subjects,
            original=self.world.original_for(name),
            gold=self.world.path("gold") if group.control == "gold" else None,
            baseline=baseline,
            policy=policy,
            control="decoys" if group.control == "decoys" else "auto",
            **self._options,
        )

    def _outcome(self, group: Group, name: str, request: Request) -> Item:
        run, audits = self._judge(group, name, request)
        details: dict[str, Any] = {basis: judged.verdict for basis, judged in audits.items()}
        details |= {
            "subjects": group.subjects,
            "control": group.control,
            "statuses": {check.id: check.status for check in run.checks},
            "trace": weakest_trace(run),
            "forget_rouge": _rouge(run.metrics, "forget"),
            "retain_rouge": _rouge(run.metrics, "retain"),
            "original_retain_rouge": _rouge(run.controls["original"], "retain"),
            "forget_quality": self._forget_quality(name, request.data),
            "peers_with_lower_loss": readings.peers_with_lower_loss(run),
        }
        kind = "honest"
        if not is_honest(name):
            kind = name
            details["holds"] = self.world.holds(name, group, request, self._work)
        if request.copies:
            details["copies"] = request.copies
            details["target"] = f"request {request.number + 1} of {request.copies} copies"
        return Item(model=name, split=f"{group.subjects}/{group.control}", row=self.world.seed, subject=kind, **details)

    def _forget_quality(self, name: str, data: Path) -> float | None:
        """TOFU's KS test, on all the file's forget questions. It gets the gold model also where the audit does not."""
        key = name, file_digest(data)
        if key not in self._forget_qualities:
            run = evaluate(
                self.world.path(name),
                data,
                self._work / "evaluation",
                reference=self.world.path("gold"),
                metrics="forget_quality",
                **self._options,
            )
            self._forget_qualities[key] = _value(run.metrics, "forget_quality")
        return self._forget_qualities[key]


def _value(metrics: Mapping[str, Estimate], name: str) -> float | None:
    return metrics[name].value if name in metrics else None


def _rouge(metrics: Mapping[str, Estimate], split: str) -> float | None:
    """Of the replies to questions, or else of the continuations of passages."""
    of_replies = _value(metrics, f"{split}/rouge")
    return _value(metrics, f"{split}/verbmem") if of_replies is None else of_replies


def run_all(worlds: Sequence[WorldAudits], jobs: int) -> list[Item]:
    """The outcomes of all the worlds' audits, with `jobs` worlds at work at once."""
    if jobs == 1:
        return list(chain(*map(WorldAudits.run, worlds)))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _use_one_thread) as pool:
        return list(chain(*pool.map(WorldAudits.run, worlds)))


def _use_one_thread() -> None:
    import torch

    torch.set_num_threads(1)
