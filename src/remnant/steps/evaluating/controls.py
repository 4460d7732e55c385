"""--reference and --original of `eval`. Each is a model to measure, or a stored run whose measurements are reused."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from remnant.backends.files import is_model_folder
from remnant.backends.source import ModelArgument, Source
from remnant.errors import InputError
from remnant.facts.dataset import Dataset
from remnant.runs.inputs import StoredModel
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.steps.evaluating.inputs import EvalSettings
from remnant.steps.redaction import Redaction
from remnant.steps.references import OPTION_OF_ROLE, other_setting, require_same_rows


class Controls:
    def __init__(self, by_role: Mapping[str, ModelArgument]) -> None:
        self.runs: dict[str, Run] = {}
        self._models: dict[str, ModelArgument] = {}
        for role, control in by_role.items():
            if _is_stored_run(control):
                self.runs[role] = Run.load(control)
            elif control is not None:
                self._models[role] = control

    def sources(self, settings: EvalSettings) -> dict[str, Source]:
        """The controls that must be measured."""
        return {role: settings.source_of(model, OPTION_OF_ROLE[role]) for role, model in self._models.items()}

    def stored_items(self, data: Dataset, settings: EvalSettings) -> list[Item]:
        """The candidate of each stored run as a control of this one. It must have been measured alike."""
        items: list[Item] = []
        for role, run in self.runs.items():
            items += _as_control(run, role, data, settings)
        return items

    def add_stored_models(self, summary: Summary) -> None:
        """Names each stored run's model among the inputs, and warns where it is no fair control."""
        models = summary.inputs["models"]
        for role, run in self.runs.items():
            models[role] = {**run.inputs["models"]["candidate"], "run": str(run.path)}
            summary.warnings += _differences(models["candidate"], models[role], role)


def _is_stored_run(control: ModelArgument) -> bool:
    """A training run's folder is a run and a model. It counts as the model."""
    if not isinstance(control, str | os.PathLike):
        return False
    path = Path(control).expanduser()
    if is_model_folder(path):
        return False
    if path.is_file() and path.name != "run.json":
        raise InputError(
            f"{control} is a file. To use another tool's log, `remnant import` it and give that run's folder."
        )
    return path.is_file() or (path / "run.json").is_file()


def _as_control(run: Run, role: str, data: Dataset, settings: EvalSettings) -> Iterator[Item]:
    what = f"{OPTION_OF_ROLE[role]} {run.path}"
    items = [item for item in run.items if item.model == "candidate" and item.attack is None]
    if not items:
        raise InputError(f"{what} holds no measurements. Give an eval or import run, or a model.")
    _require_same_settings(run, data, settings, what)
    used = data.head(settings.limit)
    _require_same_data(run, items, used, what)

    for item in items:
        facts = used.rows(item.place[0])
        if not facts:
            continue
        if item.row >= len(facts):
            raise InputError(f"{what} has more {item.split} rows than this run. Use the same --data and --limit.")
        copy = item.model_copy(update={"model": role, "subject": facts[item.row].subject})
        if _is_imported(run) and not settings.fluency_model:
            copy.fluency = None  # a log's fluency comes from a classifier, which this run does not use
        yield copy


def _is_imported(run: Run) -> bool:
    return "tool" in run.inputs.get("settings", {})


def _require_same_settings(run: Run, data: Dataset, settings: EvalSettings, what: str) -> None:
    keys = ["conventions", "reworded"]
    if not _is_imported(run):
        keys += ["system", "max_new_tokens", "fluency_model", "judge"]
    theirs = run.inputs.get("settings", {})
    ours = settings.model_dump()
    ours_if_redacted = Redaction(data, bool(theirs.get("redact"))).settings(ours)
    for key in keys:
        # Absent, None, False and empty text all mean that the option was not given.
        if (theirs.get(key) or None) not in (ours[key] or None, ours_if_redacted[key] or None):
            raise other_setting(what, key, theirs.get(key), ours[key])


def _require_same_data(run: Run, items: Sequence[Item], data: Dataset, what: str) -> None:
    for split, digest in data.digests().items():
        stored = run.inputs["data"]["splits"].get(split, {})
        if stored.get("sha256", digest) != digest:
            raise InputError(f"{what} was made on other {split} rows. Use the same --data and --limit for both.")
    if _is_imported(run):  # a log has no hashes of its rows
        answers = {}
        for split, facts in data.splits.items():
            answers[split] = [fact.answer for fact in facts]
        require_same_rows(answers, items, what)


def _differences(candidate: StoredModel, control: StoredModel, role: str) -> Iterator[str]:
    if candidate["sha256"] and candidate["sha256"] == control.get("sha256"):
        yield f"The candidate and the {role} model have identical weights."
        return
    for key in ("template", "dtype"):
        if key in candidate and key in control and candidate.get(key) != control.get(key):
            yield f"The {key} of {role} is not the candidate's, which can move scores by itself."
