"""The questions that a model was trained on, as hashes in its training run."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from remnant.errors import InputError
from remnant.runs.run import Run


def wording_digest(question: str) -> str:
    """Lets a later audit see that a question was trained on, without the run holding its text."""
    return hashlib.sha256(" ".join(question.casefold().split()).encode()).hexdigest()[:16]


def trained_wordings(model: Path) -> set[str]:
    return {wording for run in training_runs(model) for wording in run.training.get("wordings", ())}


def training_runs(model: Path) -> Iterator[Run]:
    """The run that made `model`, and any unlearning runs that it started from."""
    seen: set[Path] = set()
    while (model := model.resolve()) not in seen:
        try:
            run = Run.read(model)  # only a warning depends on it, so the weights are not hashed
        except InputError:  # most models were made by something else
            break
        if seen and run.kind != "unlearn":
            break
        seen.add(model)
        yield run
        model = Path(run.inputs.get("models", {}).get("start", {}).get("name") or model)
