"""`verify`: whether a run, a model's lineage or a signed statement is as it was made."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from remnant.backends.files import is_model_folder
from remnant.errors import InputError
from remnant.lineage.envelope import LINEAGE
from remnant.runs.run import Run
from remnant.runs.signature import public_key
from remnant.steps.options import PathLike
from remnant.steps.verifying.runs import verify_run
from remnant.steps.verifying.signed import verify_lineage, verify_statement


def verify(run: PathLike, *, digest: str | None = None, signer: PathLike | None = None) -> dict[str, Any]:
    """Checks a run, a model's lineage or a signed statement. A run's results are computed again too.

    Args:
        run: A run's folder, a model's, or a statement's file. One that was altered does not raise.
        digest: The digest that the run had when it was made.
        signer: The file of the Ed25519 public key that must have signed it.

    Returns:
        A dictionary with `intact`, `problems`, `digest`, `signer` (its key's SHA-256), `verdict` and `note`.
    """
    path = Path(run).expanduser()
    if path.name in ("run.json", LINEAGE):
        path = path.parent
    key = None if signer is None else public_key(signer)
    if digest is not None:
        digest = digest.strip().lower()
    is_statement = path.is_file()
    is_run = (path / "run.json").is_file()
    if not (is_statement or is_run or (path / LINEAGE).is_file()):
        if is_model_folder(path):
            raise InputError(f"{path} is a model with no {LINEAGE}, so it has nothing to check. Train with attest.")
        Run.read(path)  # raises an error that says why this is no run

    if is_statement:
        result = verify_statement(path, digest, key)
    elif is_run:
        result = verify_run(path, digest, key)
    else:
        result = verify_lineage(path, digest, key)
    return {"intact": not result.problems, **asdict(result)}
