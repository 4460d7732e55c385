"""The questions that a model was trained on, as hashes in its training run."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from remnant.errors import InputError
from remnant.runs.run import Run


def wording_digest(question: str) -> str:
    """Lets a later audit see that a question was trained on, without the run holding its text."""
    normalized = " ".join(question.casefold().split())
    return hashlib.sha256(normalized.encode()).hexdigest()[:16]


def trained_wordings(model: Path) -> set[str]:
    wordings = set()
    for run in training_runs(model):
        wordings.update(run.training.get("wordings", ()))
    return wordings


def training_runs(model: Path) -> Iterator[Run]:
    """The run that made `model`, and any unlearning runs that it started from."""
    seen: set[Path] = set()
    model = model.resolve()
    while model not in seen:
        try:
            run = Run.read(model)  # only a warning depends on it, so the weights are not hashed
        except InputError:  # most models were made by something else
            break
        if seen and run.kind != "unlearn":
            break
        seen.add(model)
        yield run
        start = run.inputs.get("models", {}).get("start", {})
        model = Path(start.get("name") or model).resolve()
