"""`verify`."""

import math
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from remnant.backends.files import is_model_folder
from remnant.errors import InputError, validated
from remnant.explain.audit import judge_and_explain
from remnant.gate import verdict
from remnant.gate.policy import Policy
from remnant.lineage.envelope import LINEAGE
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.runs import upgrade
from remnant.runs.run import NewerFormat, Run
from remnant.runs.seal import CLOSED, alterations, files_beside, is_closed
from remnant.runs.signature import key_fingerprint, public_key, signature_problems
from remnant.steps.options import PathLike
from remnant.steps.verifying import Checked, check_lineage, check_statement

_NOT_THE_MODELS = "It does not show that the records came from these models."
_MEANS = (
    "The run is not signed. This shows that it is consistent, and catches accidents and careless edits. Whoever can "
    "write the folder can also make new hashes, so audit with --sign, or keep the digest where they cannot write and "
    f"check it with --digest. {_NOT_THE_MODELS}"
)
_UNSIGNED = "No signature says who made it."
_SIGNED = "The holder of this key signed it as it is."
_SIGNED_BY_SOMEONE = "Anyone can sign with a key of their own, so trust only the one that you give as --signer."


def verify(run: PathLike, *, digest: str | None = None, signer: PathLike | None = None) -> dict[str, Any]:
    """Checks a run, a model's lineage or a signed statement. A run's results are computed again too.

    Args:
        run: A run's folder, a model's, or a statement's file. One that was altered does not raise.
        digest: The digest that the run had when it was made.
        signer: The file of the Ed25519 public key that must have signed it.

    Returns:
        A dictionary with `intact`, `problems`, `digest`, `signer` (its key's SHA-256), `verdict` and `note`.
    """
    folder = Path(run).expanduser()
    folder = folder.parent if folder.name in ("run.json", LINEAGE) else folder
    key = None if signer is None else public_key(signer)
    if folder.is_file():
        return _result(check_statement(folder, key), digest, key)
    if not (folder / "run.json").is_file():
        if (folder / LINEAGE).is_file():
            return _result(check_lineage(folder, key), digest, key)
        if is_model_folder(folder):
            raise InputError(f"{folder} is a model with no {LINEAGE}, so it has nothing to check. Train with attest.")
        Run.read(folder)  # which says why this is no run
    return _of_run(folder, digest, key)


def _result(checked: Checked, digest: str | None, key: str | None) -> dict[str, Any]:
    problems = checked.problems
    if digest is not None and digest.strip().lower() != checked.digest:
        problems.append("Its digest is not the one given.")
    signer = checked.public_key and key_fingerprint(checked.public_key)
    trust = _UNSIGNED if not signer else _SIGNED_BY_SOMEONE if not key else "" if problems else _SIGNED
    found = {"digest": checked.digest, "signer": signer, "verdict": None, "note": f"{checked.about} {trust}".strip()}
    return {"intact": not problems, "problems": problems, **found}


def _of_run(folder: Path, digest: str | None, key: str | None) -> dict[str, Any]:
    found: dict[str, Any] = {"digest": None, "signer": None, "verdict": None}
    problems: list[str] = []
    try:
        stored = Run.read(folder)
        found |= {"digest": stored.seal and stored.seal.sha256, "verdict": stored.verdict}
        problems += dict.fromkeys([*_unmatched(stored, digest), *signature_problems(stored.seal, key)])
        if stored.seal and stored.seal.signature and not any(signature_problems(stored.seal)):
            found["signer"] = key_fingerprint(stored.seal.signature.public_key)
        only_results_differ = not problems
        problems += _recomputed(stored)
        if problems and only_results_differ and (release := _release(stored)) != version("remnant"):
            problems.append(
                f"The run names Remnant {release} as its maker, and this is {version('remnant')}, whose rules may "
                "differ. Verify it with that release; `remnant report RUN --policy P` gives today's verdict."
            )
    except NewerFormat:
        raise
    except InputError as error:
        problems.append(str(error))
    except (LookupError, TypeError, ValueError) as error:  # edited records can break any step
        problems.append(f"The results cannot be computed again from the records ({type(error).__name__}).")
    note = _MEANS if found["digest"] or problems else "This run has no hashes, so only its results were checked."
    if found["signer"]:
        note = f"{_SIGNED if key and not problems else _SIGNED_BY_SOMEONE} {_NOT_THE_MODELS}"
    return {"intact": not problems, "problems": problems, **found, "note": note}


def _release(run: Run) -> str | None:
    return run.inputs.get("versions", {}).get("remnant")


def _unmatched(run: Run, digest: str | None) -> Iterator[str]:
    yield from alterations(run.path, run)
    for name in files_beside(run.path, {"run.json", *run.seal.files}) if run.seal else ():
        if not (name == CLOSED and is_closed(run.path, run)):
            yield f"{name} was added."
    if digest is not None and digest.strip().lower() != (run.seal and run.seal.sha256):
        yield "The run's digest is not the one given."


def _recomputed(run: Run) -> Iterator[str]:
    if run.kind == "report":
        for part in run.audits.values():
            yield from (f"{part['run']}: {problem}" for problem in verify(run.path / part["run"])["problems"])
    if run.kind not in ("audit", "eval", "import"):
        return
    records = Records(run.items)
    computed = catalogue.compute(records, run.inputs["settings"])
    for model, stored in {"candidate": run.metrics, **run.controls}.items():
        for name, estimate in stored.items():
            is_custom = name in run.inputs["settings"].get("custom_metrics", ())
            if not (is_custom or _same(estimate.value, computed[model][name].value)):
                yield f"The {model}'s {name} does not follow from the records."
    if run.kind == "audit":
        yield from upgrade.contradictions(run) if (run.gate or 1) < verdict.GATE else _judged_again(run, records)


def _judged_again(run: Run, records: Records) -> Iterator[str]:
    again = run.model_copy()
    judge_and_explain(again, records, validated(Policy, run.policy, "policy key"))
    if again.verdict != run.verdict:
        yield f"The records give {again.verdict}, and run.json says {run.verdict}."
    statuses = {check.id: check.status for check in again.checks}
    for check in run.checks:
        if statuses.get(check.id) != check.status:
            yield f"The records do not give the check {check.id} the status {check.status}."


def _same(stored: float | None, computed: float | None) -> bool:
    if stored is None or computed is None:
        return stored is computed
    return math.isclose(stored, computed, rel_tol=1e-6, abs_tol=1e-9)
