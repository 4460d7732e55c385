"""`--method auto`: cheaper routes at rising strengths, and then Retrain, until one clears a development audit."""

import json
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from remnant import progress
from remnant.backends.hf.model import Model
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, unknown
from remnant.measure import development
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.runs.seal import USUAL_FILES
from remnant.steps.audit.inputs import AuditInputs, AuditSettings
from remnant.steps.audit.running import passes_of, run_audit
from remnant.steps.recording import data_inputs, finish
from remnant.steps.training.fitting import digest_of
from remnant.steps.training.inputs import Arguments, TrainingInputs
from remnant.steps.training.kept_files import request_of
from remnant.steps.training.methods import methods, name_of
from remnant.steps.training.settings import general_options
from remnant.train.checkpoints import replace_json
from remnant.train.method import BaseMethod
from remnant.train.methods.removal import Auto, Distill, Refit, Retrain, Route
from remnant.train.stages import rows_in

_REFITS = (Refit(), Refit(share=0.4))
_STRENGTHS: dict[type[BaseMethod], Sequence[Route]] = {Refit: _REFITS, Distill: [Distill()]}
"""The routes that `--set routes` may name, each from its weakest setting to its strongest."""
_PASSES_TO_TRAIN = 3  # a step on a row costs about as much as scoring it so many times

_PROBES = [f"{development.__name__}:{name}" for name in ("to_a_registrar", "after_an_example")]
_FIRST_POLICY = {"checks": _PROBES}
_POLICY_WITH_ATTACKS = {
    "checks": [*_PROBES, "relearn_retain"],
    "required": ["direct", "reworded", "rank", "retain", "relearn", "quantize"],
}
"""It has the attacks of `standard`, and is run only on a model that passes the first policy."""
_SEED_OFFSET = 2**62  # a development audit's seed is this much higher than the command's


class _Try(NamedTuple):
    folder: Path
    verdict: str | None  # None if the route could not be run
    reason: str


class Search:
    def __init__(
        self, arguments: Arguments, inputs: TrainingInputs, run_route: Callable[[Arguments, Route], Run]
    ) -> None:
        self._arguments = arguments
        self._inputs = inputs
        self._run_route = run_route
        self._folder = inputs.destination.scratch / _identity(inputs)[:12]  # keeps the tries for a stopped command
        self._tries: list[dict[str, Any]] = []

    def run(self, method: Auto) -> Run:
        if "routes" in method.model_fields_set:  # these are tried at any cost
            routes = [_strengths_of(name) for name in method.routes]
        else:
            routes = [self._affordable_refits()]
        for strengths in routes:
            for route in strengths:
                tried = self._try(route)
                if tried.verdict == "PASS":
                    return self._finish(method, tried)
                shutil.rmtree(tried.folder, ignore_errors=True)
                if tried.verdict is None:
                    break
        return self._finish(method, self._try(Retrain()))

    def _affordable_refits(self) -> list[Refit]:
        """The tries that together, with their audits, cost less than retraining. Costs are in passes over one row."""
        rows = len(rows_in(self._inputs.data, ["retain"]))
        retraining = _PASSES_TO_TRAIN * self._inputs.settings.epochs * rows
        audit = passes_of(self._audit_inputs(self._arguments.model, _POLICY_WITH_ATTACKS))
        affordable = []
        spent = 0.0
        for refit in _REFITS:
            spent += refit.share * retraining + audit
            if spent < retraining:
                affordable.append(refit)
        if not affordable:
            progress.notice("A try and its audit would cost more than retraining, so auto retrains at once.")
        return affordable

    def _try(self, route: Route) -> _Try:
        """Runs the route and audits its model, unless a stopped command has done so."""
        name = name_of(route)
        settings = route.model_dump(mode="json", exclude_defaults=True)
        folder = self._folder / "-".join([name, *map(str, settings.values())])
        result_file = self._folder / f"{folder.name}.json"
        if not result_file.is_file():
            shown = " ".join(f"{key}={value}" for key, value in settings.items())
            progress.notice(f"Try {len(self._tries) + 1}: {name} {shown}")
            self._folder.mkdir(exist_ok=True)
            replace_json(result_file, self._judged(route, folder))
        verdict, reason = json.loads(result_file.read_bytes())[:2]  # earlier releases stored a third value
        progress.notice(f"{name}: {verdict or 'not run'}. {reason}")
        self._tries.append({"method": name, "settings": settings, "verdict": verdict, "reason": reason})
        return _Try(folder, verdict, reason)

    def _judged(self, route: Route, folder: Path) -> tuple[str | None, str]:
        """The verdict on the route's model, and the reason for it."""
        try:
            if not folder.is_dir():
                self._run_route(replace(self._arguments, out=folder), route)
        except InputError as error:
            if type(route) is Retrain:
                raise
            return None, str(error)
        audit = run_audit(self._audit_inputs(folder, _FIRST_POLICY))
        if audit.verdict == "PASS":
            audit = run_audit(self._audit_inputs(folder, _POLICY_WITH_ATTACKS))
        return audit.verdict, _reason(audit)

    def _audit_inputs(self, candidate: ModelArgument, policy: dict[str, list[str]]) -> AuditInputs:
        self._folder.mkdir(exist_ok=True)
        policy_file = self._folder / "development.yaml"
        policy_file.write_text(json.dumps(policy))
        seed = (self._inputs.settings.seed + _SEED_OFFSET) % 2**63
        options = general_options(self._inputs.settings)
        options.update(seed=seed, overwrite=True, no_cache=False, cache_dir=self._folder / "cache")
        options.update(control="auto", lm_eval=[])
        options |= dict.fromkeys(("judge", "request", "operator", "register_folder", "sign"))
        settings = AuditSettings.model_validate(options)
        models = {"candidate": candidate, "original": self._arguments.model}
        data = request_of(self._arguments.data)
        reworded = partial(development.in_other_words, seed=seed)
        return AuditInputs(models, data, self._folder / "audit", None, policy_file, settings, reworded)

    def _finish(self, method: Auto, chosen: _Try) -> Run:
        run = Run.load(chosen.folder)
        destination = self._inputs.destination
        run_files = shutil.ignore_patterns(*USUAL_FILES)
        shutil.copytree(chosen.folder, destination.partial, ignore=run_files, dirs_exist_ok=True)
        summary = Summary(kind="unlearn", inputs=run.inputs, warnings=run.warnings)
        summary.training = run.training | {"auto": method.model_dump(mode="json"), "tries": self._tries}
        if chosen.verdict != "PASS":
            summary.warnings.append(
                f"Retraining did not clear the development audit either ({chosen.verdict}). {chosen.reason} "
                "Audit the model to see why."
            )
        return finish(destination, summary)


def _identity(inputs: TrainingInputs) -> str:
    """A hash of the models, the data and the options."""
    settings = inputs.settings
    assert inputs.base  # Auto has `needs_base`
    models = [Model(source, "cpu", "auto", settings.trust_remote_code).digest for source in (inputs.model, inputs.base)]
    return digest_of([models, data_inputs(inputs.data, settings.limit), settings.stored()])


def _strengths_of(name: str) -> Sequence[Route]:
    kind = methods.get(name)
    if kind not in _STRENGTHS:
        raise unknown("route in --set routes", name, [route.__name__ for route in _STRENGTHS])
    return _STRENGTHS[kind]


def _reason(audit: Run) -> str:
    """It gives only the checks' ids. Their findings name the subject, which the new model's run must not."""
    unmet = [check.id for check in audit.checks if check.status in ("fail", "inconclusive")]
    if not unmet:
        unmet = [check.id for check in audit.checks if check.id in audit.policy["required"] and check.status != "pass"]
    return f"Not passed: {', '.join(unmet)}." if unmet else ""
