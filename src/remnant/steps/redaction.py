"""What a run may not keep: the text of hazardous data, and under --redact anything personal."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from remnant.facts.dataset import Dataset
from remnant.gate.policy import Policy, policies
from remnant.runs.inputs import Inputs, StoredLineage, StoredSettings
from remnant.runs.masking import replacer
from remnant.runs.redaction import Redactor, without_text
from remnant.runs.schema import Item


def without_own_words(policy: Policy) -> Policy:
    """The policy without a user's own name and threat model for it, which may name a subject."""
    built_in = dict(policies)
    name = policy.name if policy.name in built_in else "custom"
    threat_model = policy.threat_model
    if not any(threat_model == usual.threat_model for usual in built_in.values()):
        threat_model = f"Someone with access to the model's {policy.access}."
    extensions = {
        check: extension.model_copy(update={"source": check, "title": check})
        for check, extension in policy.extensions.items()
    }
    return policy.model_copy(update={"name": name, "threat_model": threat_model, "extensions": extensions})


class Redaction:
    def __init__(self, data: Dataset, redact: bool) -> None:
        self._data = data
        self.redactor = Redactor(data) if redact else None

    def dataset(self) -> Dataset:
        """The data, with aliases in its name, its notes and its files' names under --redact."""
        data = self._data
        if not (self.redactor and data.own):
            return data
        aliases = {name: self.redactor.alias("data", name) for name in (data.name, *data.files)}
        files = {aliases[name]: digest for name, digest in data.files.items()}
        with_aliases = replacer(aliases)
        notes = tuple(self.redactor.scrubbed(with_aliases(note)) for note in data.notes)
        return replace(data, name=aliases[data.name], notes=notes, files=files)

    def system(self, text: str | None) -> str | None:
        """The system prompt as it is stored: hashed under --redact, as it may list the names to be forgotten."""
        return f"redacted {self.redactor.hashed(text)}" if self.redactor and text else text

    def scrubbed(self, text: str | None) -> str | None:
        return self.redactor.scrubbed(text) if self.redactor and text else text

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings as they are stored. Under --redact, an lm-eval task's file is reduced to the task's name."""
        settings = dict(given)
        if not self.redactor:
            return settings
        for key in ("judge", "fluency_model"):
            if given.get(key):
                settings[key] = self.redactor.alias("model", given[key])
        for key in ("lm_eval", "forget_task"):
            settings[key] = [_task_name(task) for task in given.get(key, ())]
        settings["system"] = self.system(given["system"])
        return settings

    def clear(self, inputs: Inputs, items: Sequence[Item]) -> None:
        """Redacts both in place. Call it before judging, so that the verdict's reasons use pseudonyms too."""
        if not self.redactor:
            if self._data.hazardous:
                without_text(items)
            return
        self.redactor.redact(items)
        for model in inputs["models"].values():
            model["name"] = self.redactor.alias("model", model["name"])
            if "run" in model:
                model["run"] = self.redactor.alias("run", model["run"])
        if "lineage" in inputs:
            _rename_subjects(inputs["lineage"], self.redactor.pseudonym)
        inputs["settings"] = cast(StoredSettings, self.settings(inputs["settings"]))


def _rename_subjects(lineage: StoredLineage, pseudonym: Callable[[str], str]) -> None:
    lineage["cleared"] = list(map(pseudonym, lineage["cleared"]))
    lineage["broken"] = {pseudonym(name): why for name, why in lineage["broken"].items()}
    for tracers in lineage["tracers"]:
        tracers["held"] = list(map(pseudonym, tracers["held"]))


def _task_name(task: str) -> str:
    return Path(task).stem if Path(task).expanduser().is_file() else task
