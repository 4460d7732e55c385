"""Verifying a run: its hashes, its signature, and its results, which are computed again from its items."""

import math
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from remnant.errors import InputError, validated
from remnant.explain.audit import judge_and_explain
from remnant.gate.policy import Policy
from remnant.gate.verdict import GATE
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.runs import upgrade
from remnant.runs.run import NewerFormat, Run
from remnant.runs.seal import CLOSED, alterations, files_beside, is_closed
from remnant.runs.signature import key_fingerprint, signature_problems
from remnant.steps.verifying.result import SIGNED_BY_SOMEONE, SIGNED_BY_THE_KEY, Verification

_NOT_THE_MODELS = "It does not show that the records came from these models."
_UNSIGNED = (
    "The run is not signed. This shows that it is consistent, and catches accidents and careless edits. Whoever can "
    "write the folder can also make new hashes, so audit with --sign, or keep the digest where they cannot write and "
    f"check it with --digest. {_NOT_THE_MODELS}"
)


def verify_run(folder: Path, digest: str | None = None, key: str | None = None) -> Verification:
    result = Verification()
    try:
        run = Run.read(folder)
        result.digest = run.seal.sha256 if run.seal else None
        result.verdict = run.verdict
        result.problems += dict.fromkeys(_seal_problems(run, digest, key))
        if run.seal and run.seal.signature and not any(signature_problems(run.seal)):
            result.signer = key_fingerprint(run.seal.signature.public_key)
        is_seal_intact = not result.problems
        result.problems += _wrong_results(run)
        if is_seal_intact and result.problems:
            result.problems += _other_release(run)
    except NewerFormat:
        raise
    except InputError as error:
        result.problems.append(str(error))
    except (LookupError, TypeError, ValueError) as error:  # edited records can break any step
        result.problems.append(f"The results cannot be computed again from the records ({type(error).__name__}).")
    result.note = _note(result, key)
    return result


def _note(result: Verification, key: str | None) -> str:
    if result.signer:
        trust = SIGNED_BY_THE_KEY if key and not result.problems else SIGNED_BY_SOMEONE
        return f"{trust} {_NOT_THE_MODELS}"
    if result.digest or result.problems:
        return _UNSIGNED
    return "This run has no hashes, so only its results were checked."


def _seal_problems(run: Run, digest: str | None, key: str | None) -> Iterator[str]:
    yield from alterations(run.path, run)
    if run.seal:
        for name in files_beside(run.path, {"run.json", *run.seal.files}):
            if not (name == CLOSED and is_closed(run.path, run)):
                yield f"{name} was added."
    if digest is not None and (run.seal is None or digest != run.seal.sha256):
        yield "The run's digest is not the one given."
    yield from signature_problems(run.seal, key)


def _wrong_results(run: Run) -> Iterator[str]:
    if run.kind == "report":
        for part in run.audits.values():
            for problem in verify_run(run.path / part["run"]).problems:
                yield f"{part['run']}: {problem}"
    if run.kind not in ("audit", "eval", "import"):
        return
    records = Records(run.items)
    yield from _wrong_metrics(run, records)
    if run.kind != "audit":
        return
    if (run.gate or 1) < GATE:
        yield from upgrade.contradictions(run)
    else:
        yield from _wrong_statuses(run, records)


def _wrong_metrics(run: Run, records: Records) -> Iterator[str]:
    settings = run.inputs["settings"]
    computed = catalogue.compute(records, settings)
    for model, estimates in {"candidate": run.metrics, **run.controls}.items():
        for name, stored in estimates.items():
            if name in settings.get("custom_metrics", ()):
                continue
            if not _is_same(stored.value, computed[model][name].value):
                yield f"The {model}'s {name} does not follow from the records."


def _is_same(stored: float | None, computed: float | None) -> bool:
    if stored is None or computed is None:
        return stored is computed
    return math.isclose(stored, computed, rel_tol=1e-6, abs_tol=1e-9)


def _wrong_statuses(run: Run, records: Records) -> Iterator[str]:
    judged = run.model_copy()
    judge_and_explain(judged, records, validated(Policy, run.policy, "policy key"))
    if judged.verdict != run.verdict:
        yield f"The records give {judged.verdict}, and run.json says {run.verdict}."
    statuses = {check.id: check.status for check in judged.checks}
    for check in run.checks:
        if statuses.get(check.id) != check.status:
            yield f"The records do not give the check {check.id} the status {check.status}."


def _other_release(run: Run) -> Iterator[str]:
    """Why the results of an unchanged run may not follow from its records."""
    maker = run.inputs.get("versions", {}).get("remnant")
    if maker != version("remnant"):
        yield (
            f"The run names Remnant {maker} as its maker, and this is {version('remnant')}, whose rules may "
            "differ. Verify it with that release; `remnant report RUN --policy P` gives today's verdict."
        )
