"""How a model was trained, as far as its folder tells."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from remnant.backends.source import Source
from remnant.errors import InputError
from remnant.runs.run import Run
from remnant.steps.options import TrainingSettings

FACTS, KEEP = "facts.jsonl", "keep"  # in a scan's folder
_OPTIONS = (
    *("epochs", "lr", "batch_size", "accumulate", "lora", "schedule", "warmup", "weight_decay", "chunk_tokens"),
    *("stages", "optimizer", "template", "system", "dtype", "seed"),
)


@dataclass(frozen=True)
class Recipe:
    options: dict[str, Any] = field(default_factory=dict)
    base: str | None = None
    base_sha256: str | None = None
    rows: int | None = None  # how many rows it trained on
    run: Run | None = None  # the run that recorded it

    @staticmethod
    def stored(settings: TrainingSettings, base: Source, sha256: str | None, rows: int | None) -> dict[str, Any]:
        files = base.adapter or base.files
        options = settings.model_dump(mode="json", include=set(_OPTIONS))
        return {"options": options, "base": files and files.location, "base_sha256": sha256, "rows": rows}


def recipe_of(model: Source) -> Recipe:
    """From the run that made the model, or one that it was unlearned from. An adapter tells its base and rank."""
    files, seen = model.adapter or model.files, set[Path]()
    folder = files and files.folder
    while folder and folder not in seen:
        seen.add(folder)
        try:
            run = Run.read(folder)
        except InputError:  # most models were made by something else
            break
        start = run.inputs.get("models", {}).get("start", {})
        if stored := run.training.get("recipe"):
            return Recipe(stored["options"], stored["base"], stored["base_sha256"], stored["rows"], run)
        if run.kind == "finetune":  # of a release that stored no recipe
            options = {key: value for key, value in run.inputs["settings"].items() if key in _OPTIONS}
            return Recipe(options, start.get("name"), start.get("sha256"), None, run)
        folder = Path(start["name"]) if "name" in start else None
    if model.adapter and model.files:
        return Recipe({"lora": model.adapter.read_json("adapter_config.json").get("r")}, model.files.location)
    return Recipe()
