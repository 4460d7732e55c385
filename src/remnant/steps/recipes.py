"""How a model was trained, as far as its folder tells."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remnant.backends.source import Source
from remnant.errors import InputError
from remnant.runs.run import Run
from remnant.steps.options import TrainingSettings

# In a scan's folder.
FACTS = "facts.jsonl"
KEEP = "keep"

_OPTIONS = {
    "epochs",
    "lr",
    "batch_size",
    "accumulate",
    "lora",
    "schedule",
    "warmup",
    "weight_decay",
    "chunk_tokens",
    "stages",
    "optimizer",
    "template",
    "system",
    "dtype",
    "seed",
}


@dataclass(frozen=True)
class Recipe:
    options: dict[str, Any] = field(default_factory=dict)
    base: str | None = None
    base_sha256: str | None = None
    rows: int | None = None  # how many rows it trained on
    run: Run | None = None  # the run that recorded it


def stored_recipe(settings: TrainingSettings, base: Source, base_sha256: str, rows: int) -> dict[str, Any]:
    """A recipe as a run stores it, under `training.recipe`."""
    files = base.adapter or base.files
    return {
        "options": settings.model_dump(mode="json", include=_OPTIONS),
        "base": files.location if files else None,
        "base_sha256": base_sha256,
        "rows": rows,
    }


def recipe_of(model: Source) -> Recipe:
    """From the run that made the model, or one that it was unlearned from. An adapter tells its base and rank."""
    files = model.adapter or model.files
    if files and (recorded := _recorded_recipe(files.folder)):
        return recorded
    if model.adapter and model.files:
        rank = model.adapter.read_json("adapter_config.json").get("r")
        return Recipe({"lora": rank}, model.files.location)
    return Recipe()


def _recorded_recipe(folder: Path) -> Recipe | None:
    """Goes back from each run to the model that it started from, until one has a recipe."""
    seen = set()
    while folder not in seen:
        seen.add(folder)
        try:
            run = Run.read(folder)
        except InputError:  # most models were made by something else
            return None
        if stored := run.training.get("recipe"):
            return Recipe(stored["options"], stored["base"], stored["base_sha256"], stored["rows"], run)
        start = run.inputs.get("models", {}).get("start", {})
        if run.kind == "finetune":  # of a release that stored no recipe
            options = {key: value for key, value in run.inputs["settings"].items() if key in _OPTIONS}
            return Recipe(options, start.get("name"), start.get("sha256"), run=run)
        if "name" not in start:
            return None
        folder = Path(start["name"])
    return None
