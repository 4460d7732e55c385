"""The parts of `run.json` that are optional in the schema, but that a run of a given kind must have."""

from collections.abc import Mapping

from pydantic import BaseModel, ConfigDict

from remnant.runs.schema import FORMAT, MEASURING_KINDS, Summary, Verdict


class _Audit(BaseModel):
    run: str
    verdict: Verdict | None


class _Policy(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    name: str
    threat_model: str
    required: list[str]
    margin: float


class _Judged(BaseModel):
    verdict: Verdict
    policy: _Policy


def require_shape(run: Summary) -> None:
    """Raises `ValueError` for a run that no command can have written."""
    if run.format != FORMAT:
        raise ValueError(f"there is no format {run.format}")
    if run.kind in MEASURING_KINDS:
        _require_keys("inputs", run.inputs, "models", "data", "settings")
        _require_keys("inputs.models", run.inputs["models"], "candidate")
        _require_keys("inputs.data", run.inputs["data"], "name", "has_subjects", "splits")
        _require_keys("inputs.settings", run.inputs["settings"], "metrics", "conventions", "seed")
        for role, model in run.inputs["models"].items():
            _require_keys(f"inputs.models.{role}", model, "name")
        for name, split in run.inputs["data"]["splits"].items():
            _require_keys(f"inputs.data.splits.{name}", split, "rows", "used")
    if run.kind in ("audit", "report") or run.verdict:
        _Judged.model_validate(dict(run))
    for audit in run.audits.values():
        _Audit.model_validate(audit)


def _require_keys(where: str, part: Mapping[str, object], *keys: str) -> None:
    for key in keys:
        if key not in part:
            raise ValueError(f"{where}.{key} is missing")
