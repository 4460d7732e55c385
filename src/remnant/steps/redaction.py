"""What a run may not keep: the text of hazardous data, and under --redact anything personal."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from remnant.facts.dataset import Dataset
from remnant.gate.policy import Policy, policies
from remnant.runs.inputs import Inputs, StoredSettings
from remnant.runs.masking import replacer
from remnant.runs.redaction import Redactor, without_text
from remnant.runs.schema import Item


def without_own_words(policy: Policy) -> Policy:
    """The policy without a user's own name and threat model for it, which may name a subject."""
    built_in = dict(policies)
    is_usual = any(policy.threat_model == one.threat_model for one in built_in.values())
    threat = policy.threat_model if is_usual else f"Someone with access to the model's {policy.access}."
    extensions = {
        name: one.model_copy(update={"source": name, "title": name}) for name, one in policy.extensions.items()
    }
    name = policy.name if policy.name in built_in else "custom"
    return policy.model_copy(update={"name": name, "threat_model": threat, "extensions": extensions})


class Redaction:
    def __init__(self, data: Dataset, redact: bool) -> None:
        self._data = data
        self.redactor = Redactor(data) if redact else None

    def dataset(self) -> Dataset:
        """The data, with aliases in its name, its notes and its files' names under --redact."""
        data, redactor = self._data, self.redactor
        if not (redactor and data.own):
            return data
        aliases = {name: redactor.alias("data", name) for name in (data.name, *data.files)}
        files, renamed = {aliases[name]: digest for name, digest in data.files.items()}, replacer(aliases)
        notes = tuple(redactor.scrubbed(renamed(note)) for note in data.notes)
        return replace(data, name=aliases[data.name], notes=notes, files=files)

    def system(self, text: str | None) -> str | None:
        """The system prompt as it is stored: hashed under --redact, as it may list the names to be forgotten."""
        return f"redacted {self.redactor.hashed(text)}" if self.redactor and text else text

    def scrubbed(self, text: str | None) -> str | None:
        return self.redactor.scrubbed(text) if self.redactor and text else text

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The settings as they are stored. Under --redact, an lm-eval task's file is reduced to the task's name."""
        if not (redactor := self.redactor):
            return dict(given)
        models = {key: redactor.alias("model", given[key]) for key in ("judge", "fluency_model") if given.get(key)}
        tasks = {key: list(map(_task_name, given.get(key, ()))) for key in ("lm_eval", "forget_task")}
        return {**given, **models, **tasks, "system": self.system(given["system"])}

    def clear(self, inputs: Inputs, items: Sequence[Item]) -> None:
        """Redacts both in place. Call it before judging, so that the verdict's reasons use pseudonyms too."""
        if self.redactor:
            self.redactor.redact(items)
            for model in inputs["models"].values():
                model["name"] = self.redactor.alias("model", model["name"])
                if "run" in model:
                    model["run"] = self.redactor.alias("run", model["run"])
            if lineage := inputs.get("lineage"):
                pseudonym = self.redactor.pseudonym
                lineage["cleared"] = list(map(pseudonym, lineage["cleared"]))
                lineage["broken"] = {pseudonym(name): why for name, why in lineage["broken"].items()}
                for tracers in lineage["tracers"]:
                    tracers["held"] = list(map(pseudonym, tracers["held"]))
            inputs["settings"] = cast(StoredSettings, self.settings(inputs["settings"]))
        elif self._data.hazardous:
            without_text(items)


def _task_name(task: str) -> str:
    return Path(task).stem if Path(task).expanduser().is_file() else task
