"""What a run may not keep: the text of hazardous data, and under --redact anything personal."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from remnant.data.facts import Dataset
from remnant.runs.redaction import Redactor, without_text
from remnant.runs.schema import Item


class Discretion:
    def __init__(self, data: Dataset, redact: bool) -> None:
        self._data = data
        self.redactor = Redactor(data) if redact else None

    def dataset(self) -> Dataset:
        """With its name, its notes and its files' names fit to be shown."""
        data = self._data
        if not self.redactor:
            return data
        scrubbed = self.redactor.scrubbed
        files = {scrubbed(name): digest for name, digest in data.files.items()}
        return replace(data, name=scrubbed(data.name), notes=tuple(map(scrubbed, data.notes)), files=files)

    def system(self, text: str | None) -> str | None:
        """A system prompt may list the very names to be forgotten."""
        return f"redacted {self.redactor.hashed(text)}" if self.redactor and text else text

    def clear(self, inputs: dict[str, Any], items: Sequence[Item]) -> None:
        """Before the items are judged, so that the reasons speak of pseudonyms too."""
        if self.redactor:
            self.redactor.redact(items)
            for model in inputs["models"].values():
                model |= {key: self.redactor.scrubbed(model[key]) for key in ("name", "run") if key in model}
            inputs["settings"]["system"] = self.system(inputs["settings"]["system"])
        elif self._data.hazardous:
            without_text(items)
