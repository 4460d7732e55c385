"""`--method auto`: routes from the cheapest to Retrain, at rising strengths, until one clears a development audit."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from remnant import progress
from remnant.backends.source import ModelArgument
from remnant.errors import InputError, unknown
from remnant.facts.files.sources import DataArgument
from remnant.measure import development
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.runs.seal import USUAL_FILES
from remnant.steps.audit.inputs import AuditInputs, AuditSettings
from remnant.steps.audit.running import passes_of, run_audit
from remnant.steps.options import Settings, TrainingSettings
from remnant.steps.recording import finish
from remnant.steps.training.methods import methods, name_of
from remnant.train.methods.removal import MSA, Auto, Distill, Redraw, Refit, RepSelect, Retrain, Route

_REFITS = (Refit(), Refit(share=0.4))
_PASSES_TO_TRAIN = 3  # a step on a row costs about as much as scoring it so many times
_STRENGTHS: dict[type[Route], tuple[Route, ...]] = {
    RepSelect: tuple(RepSelect(until=probability) for probability in (0.2, 0.02)),
    MSA: tuple(MSA(scale=scale) for scale in (1, 1.5, 2)),
    Redraw: (Redraw(), Redraw(keep=0.1, share=0.2)),
    Refit: _REFITS,
    Distill: (Distill(),),
}
_PROBES = [f"{development.__name__}:{name}" for name in ("to_a_registrar", "after_an_example")]
_POLICIES = (
    {"checks": _PROBES},
    {
        "checks": [*_PROBES, "relearn_retain"],
        "required": ["direct", "reworded", "rank", "retain", "relearn", "quantize"],
    },
)
"""The second, with the attacks of `standard`, is run only on a model that passes the first."""
_SEEDS = 2**62  # a development audit's seed is this much higher than the command's


class _Outcome(NamedTuple):
    verdict: str | None  # None if the route could not be run
    reason: str
    is_damaged: bool = False  # a utility check did not pass


class Search:
    def __init__(
        self,
        attempt: Callable[[Path, Route], Run],
        model: ModelArgument,
        data: DataArgument,
        settings: TrainingSettings,
        out: Destination,
        identity: str,
    ) -> None:
        """`attempt` runs one route into a folder. Finished tries are kept under `identity`, for a stopped command."""
        self._attempt, self._model, self._data, self._settings, self._destination = attempt, model, data, settings, out
        self._folder = out.scratch / identity[:12]
        self._tries: list[dict[str, Any]] = []

    def run(self, method: Auto, rows: int) -> Run:
        """`rows` is the number that Retrain would learn. Routes that the user has named are tried at any cost."""
        routes = strengths_of(method)
        if "routes" not in method.model_fields_set:
            routes = [self._affordable(rows)]
        for folder, outcome in self._outcomes(routes):
            if outcome.verdict == "PASS":
                return self._finish(method, folder, outcome)
            shutil.rmtree(folder, ignore_errors=True)
        return self._finish(method, *self._try(Retrain()))

    def _affordable(self, rows: int) -> tuple[Route, ...]:
        """The tries that together, with their audits, cost less than retraining. Costs are in passes over one row."""
        retraining = _PASSES_TO_TRAIN * self._settings.epochs * rows
        audit = passes_of(self._inputs(self._model, _POLICIES[-1]))
        spent = accumulate(route.share * retraining + audit for route in _REFITS)
        routes = tuple(route for route, cost in zip(_REFITS, spent, strict=True) if cost < retraining)
        if not routes:
            progress.notice("A try and its audit would cost more than retraining, so auto retrains at once.")
        return routes

    def _outcomes(self, routes: list[tuple[Route, ...]]) -> Iterator[tuple[Path, _Outcome]]:
        for strengths in routes:
            for route in strengths:
                folder, outcome = self._try(route)
                yield folder, outcome
                # An edit that does harm does more when it is stronger. A training that is longer does less.
                if outcome.verdict is None or (outcome.is_damaged and isinstance(route, RepSelect | MSA)):
                    break

    def _try(self, route: Route) -> tuple[Path, _Outcome]:
        name, settings = name_of(route), route.model_dump(mode="json", exclude_defaults=True)
        folder = self._folder / "-".join([name, *map(str, settings.values())])
        kept = folder.with_name(f"{folder.name}.json")
        if not kept.is_file():
            progress.notice(f"Try {len(self._tries) + 1}: {name} {' '.join(f'{k}={v}' for k, v in settings.items())}")
            self._folder.mkdir(exist_ok=True)
            kept.with_suffix(".new").write_text(json.dumps(self._judged(route, folder)))
            kept.with_suffix(".new").replace(kept)
        outcome = _Outcome(*json.loads(kept.read_bytes()))
        progress.notice(f"{name}: {outcome.verdict or 'not run'}. {outcome.reason}")
        self._tries.append({"method": name, "settings": settings, "verdict": outcome.verdict, "reason": outcome.reason})
        return folder, outcome

    def _judged(self, route: Route, folder: Path) -> _Outcome:
        try:
            folder.is_dir() or self._attempt(folder, route)
        except InputError as error:
            if type(route) is Retrain:
                raise
            return _Outcome(None, str(error))
        for policy in _POLICIES:
            if (run := run_audit(self._inputs(folder, policy))).verdict != "PASS":
                break
        # The checks' titles stand for their findings, which name the subject, whom the new model's run must not.
        unmet = [check for check in run.checks if check.status in ("fail", "inconclusive")]
        unmet = unmet or [
            check for check in run.checks if check.id in run.policy["required"] and check.status != "pass"
        ]
        reason = f"Not passed: {', '.join(check.id for check in unmet)}." if unmet else ""
        return _Outcome(run.verdict, reason, any(check.axis == "utility" for check in unmet))

    def _inputs(self, model: ModelArgument, policy: dict[str, list[str]]) -> AuditInputs:
        self._folder.mkdir(exist_ok=True)
        file, seed = self._folder / "development.yaml", (self._settings.seed + _SEEDS) % 2**63
        file.write_text(json.dumps(policy))
        given = {key: getattr(self._settings, key) for key in Settings.model_fields}
        given |= {"seed": seed, "overwrite": True, "no_cache": False, "cache_dir": self._folder / "cache"}
        unused = dict.fromkeys(("judge", "request", "operator", "register_folder", "sign"))
        settings = AuditSettings.model_validate(given | unused | {"control": "auto", "lm_eval": []})
        models, reworded = {"candidate": model, "original": self._model}, partial(development.in_other_words, seed=seed)
        return AuditInputs(models, self._data, self._folder / "audit", None, file, settings, reworded)

    def _finish(self, method: Auto, folder: Path, outcome: _Outcome) -> Run:
        chosen = Run.load(folder)
        shutil.copytree(
            folder, self._destination.partial, ignore=shutil.ignore_patterns(*USUAL_FILES), dirs_exist_ok=True
        )
        summary = Summary(kind="unlearn", inputs=chosen.inputs, warnings=chosen.warnings)
        summary.training = chosen.training | {"auto": method.model_dump(mode="json"), "tries": self._tries}
        if outcome.verdict != "PASS":
            summary.warnings.append(
                f"Retraining did not clear the development audit either ({outcome.verdict}). {outcome.reason} "
                "Audit the model to see why."
            )
        return finish(self._destination, summary)


def strengths_of(method: Auto) -> list[tuple[Route, ...]]:
    for name in method.routes:
        if methods.get(name) not in _STRENGTHS:
            raise unknown("route in --set routes", name, [kind.__name__ for kind in _STRENGTHS])
    return [_STRENGTHS[kind] for name in method.routes if issubclass(kind := methods.get(name), Route)]
