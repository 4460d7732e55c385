"""`calibrate`'s audits, with two savings that change no result."""

import copy
from dataclasses import dataclass
from pathlib import Path

from remnant.attacks import target
from remnant.explain.audit import judge_and_explain
from remnant.gate.policy import load_policy
from remnant.metrics.records import Records
from remnant.runs.run import Run
from remnant.study.calibration.audits import WorldAudits

MODELS_KEPT = 12


def keep_attacked_models():
    """Every subject's audit makes the same attacked models, so each is trained once."""
    kept, load = {}, target._ChangedModel.load

    def load_once(model):
        kept[model.digest] = kept.pop(model.digest) if model.digest in kept else copy.deepcopy(load(model))
        if len(kept) > MODELS_KEPT:
            del kept[next(iter(kept))]  # the one that was used least recently
        return copy.deepcopy(kept[model.digest])

    target._ChangedModel.load = load_once


@dataclass(frozen=True)
class KeptAudits(WorldAudits):
    """Keeps each run. A changed gate judges the kept runs again, and asks no model."""

    def _audit(self, group, name, request, policy, out="audit", baseline=None):
        folder = self.scratch / "runs" / f"{self._policy.name} {Path(policy).stem}" / self._key(group, name, request)
        if not folder.exists():
            return super()._audit(group, name, request, policy, folder, baseline)
        run = Run.load(folder)
        judge_and_explain(run, Records(run.items), load_policy(policy))
        return run
