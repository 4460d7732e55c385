"""The audits of one world of a calibration."""

import io
import json
import shutil
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.gate.policy import load_policy
from remnant.jobs.audit import audit
from remnant.jobs.evaluate import evaluate
from remnant.runs.run import Run
from remnant.runs.schema import Item
from remnant.study.calibration import rates
from remnant.study.calibration.settings import CalibrationSettings, Group
from remnant.study.calibration.worlds import KnownWorld, Request


@dataclass(frozen=True)
class WorldAudits:
    outcomes: Path  # a file for each finished audit, from which a stopped run resumes
    settings: CalibrationSettings
    world: KnownWorld
    groups: list[Group]
    candidates: tuple[str, ...]

    @property
    def _work(self) -> Path:
        return self.outcomes.with_name(f"work-{self.world.name}")

    @property
    def _options(self) -> dict[str, Any]:
        return self.world.options | {"seed": self.world.seed, "cache_dir": self._work, "overwrite": True}

    def run(self) -> list[Item]:
        for folder in (self._work, self.outcomes):
            folder.mkdir(exist_ok=True)
        items = [
            self._stored(group, name, request)
            for group in self.groups
            for name in self.candidates
            for request in self.world.requests(group, self._work)
        ]
        shutil.rmtree(self._work, ignore_errors=True)
        return items

    def _stored(self, group: Group, name: str, request: Request) -> Item:
        parts = (group.subjects, group.control, self.world.name, name, request.copies, request.number)
        if not (file := self.outcomes / f"{'-'.join(map(str, parts))}.json").is_file():
            with redirect_stderr(io.StringIO()):
                outcome = self._outcome(group, name, request)
            (self._work / "outcome").write_text(outcome.model_dump_json(exclude_none=True), encoding="utf-8")
            (self._work / "outcome").replace(file)
            where = f"world {self.world.seed}, {group.subjects} subjects, {group.control}"
            where += f", {request.copies} copies" * bool(request.copies)
            progress.notice(f"{where}: {name} {(outcome.model_extra or {})['verdict']}")
        return Item.model_validate_json(file.read_bytes())

    def _outcome(self, group: Group, name: str, request: Request) -> Item:
        is_cheat, run = not name.startswith("honest"), None
        if is_cheat and self.settings.stop_early:
            run = self._audit(group, name, request.data, self._basic_policy())
        if run is None or run.verdict != "FAIL":
            run = self._audit(group, name, request.data, self.settings.policy, baseline=self._baseline(group, request))
        more = {"forget_quality": self._forget_quality(name, request.data)}
        more["holds"] = self.world.holds(name, group, request, self._work) if is_cheat else None
        return rates.outcome(run, name, group, self.world.seed, request, more)

    def _baseline(self, group: Group, request: Request) -> Path | None:
        """Where the policy requires a last release, that is the original."""
        if "baseline" not in load_policy(self.settings.policy).required:
            return None
        return self._audit(group, "original", request.data, self._basic_policy(), "baseline").path

    def _basic_policy(self) -> Path:
        """The policy's thresholds, with only the checks that every policy makes."""
        content = load_policy(self.settings.policy).model_dump(mode="json", exclude={"bounds", "extensions", "checks"})
        file = self._work / "basic.json"
        file.write_text(json.dumps(content | {"required": ["facts"]}), encoding="utf-8")
        return file

    def _audit(
        self, group: Group, name: str, data: Path, policy: str | Path, out: str = "audit", baseline: Path | None = None
    ) -> Run:
        return audit(
            self.world.path(name),
            data,
            self._work / out,
            original=self.world.path("original"),
            gold=self.world.path("gold") if group.control == "gold" else None,
            baseline=baseline,
            policy=policy,
            control="auto" if group.control in ("gold", "none") else group.control,
            **self._options,
        )

    def _forget_quality(self, name: str, data: Path) -> float | None:
        """TOFU's KS test gets the gold model, also where the audit does not. Passages have no such test."""
        model, gold, out = self.world.path(name), self.world.path("gold"), self._work / "evaluation"
        run = evaluate(model, data, out, reference=gold, metrics="forget_quality", **self._options)
        return run.metrics["forget_quality"].value if "forget_quality" in run.metrics else None
