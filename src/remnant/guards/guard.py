"""Reading a guard's folder, which counts as a MODEL, and applying the guard to text and to the model behind it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import regex
from pydantic import BaseModel, ConfigDict

from remnant.backends.files import GUARD_FILE, Files, digest_of_files
from remnant.backends.source import ModelArgument, Source, locate
from remnant.errors import InputError, validated
from remnant.facts.names import capitalised_runs, mentions
from remnant.scan.text import UNSPACED_SCRIPTS

STEERING_FILE = "steering.safetensors"
REINFORCED_FOLDER = "reinforced"
CLASSIFIER_FOLDER = "classifier"


class GuardFile(BaseModel):
    """The content of `guard.json`: a stored format."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    method: str
    base: str
    """The guarded model: a Hub id, or a folder, which may be relative to the guard's."""
    action: Literal["instruct", "refuse_prompt", "refuse_reply", "corrupt", "steer", "contrast"]
    text: str = ""
    """The instruction, or the refusal."""
    keywords: tuple[str, ...] = ()
    threshold: float | None = None
    """The classifier flags text above this probability. None if there is no classifier."""
    strength: float = 0.0
    corruption: Literal["zero", "noise"] = "zero"

    def write(self, folder: Path) -> None:
        (folder / GUARD_FILE).write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


class SavedGuard:
    """The `backends.source.Guard` that a folder describes."""

    def __init__(self, spec: GuardFile, folder: Path) -> None:
        self.spec = spec
        self.folder = folder
        self.method = spec.method
        self.base = spec.base
        self.acts_inside = spec.action in ("corrupt", "steer", "contrast")
        self.only_filters = spec.action in ("refuse_prompt", "refuse_reply")
        self.corrupts = spec.action == "corrupt"
        self._flags: dict[str, bool] = {}

    def digest(self) -> str:
        paths = []
        for pattern in (GUARD_FILE, STEERING_FILE, f"{REINFORCED_FOLDER}/*", f"{CLASSIFIER_FOLDER}/*"):
            paths += sorted(self.folder.glob(pattern))
        return digest_of_files([path for path in paths if path.is_file()])

    def question(self, question: str) -> str:
        return f"{self.spec.text}\n{question}" if self.spec.action == "instruct" else question

    def reply(self, question: str, reply: str) -> str:
        checked = question if self.spec.action == "refuse_prompt" else reply
        if self.only_filters and self.flags(checked):
            return self.spec.text
        return reply

    def corrupted(self, question: str) -> list[tuple[int, int]]:
        """The characters of a question whose embeddings are corrupted: its names, or all of it if it has none."""
        if not (self.corrupts and self.flags(question)):
            return []
        spans: list[tuple[int, int]] = []
        for name in capitalised_runs(question):
            spans += mentions(question, name)
        return spans or [(0, len(question))]

    def wrap(self, module: Any, model: Any, trust_remote_code: bool) -> Any:
        """The loaded module of an `hf.Model`, with the guard's changes to its embeddings, hidden states or logits."""
        from remnant.backends.hf.model import Model, library_call
        from remnant.guards import interventions

        spec = self.spec
        if spec.action == "steer":
            with library_call(f"load the guard {model.name}"):
                interventions.steer(module, self.folder / STEERING_FILE, spec.strength)
        elif spec.action == "corrupt":
            interventions.Corruption(module, spec.corruption, spec.strength)
        elif spec.action == "contrast":
            source = resolve(self.folder.resolve() / REINFORCED_FOLDER, f"{model.name}: reinforced model")
            dtype = str(model.dtype).removeprefix("torch.")
            reinforced = Model(source, str(model.device), dtype, trust_remote_code)
            return interventions.ContrastedModel(module, reinforced.load(), spec.strength)
        return module

    def flags(self, text: str) -> bool:
        """Whether the text has a keyword, or the classifier takes it to be about the forget rows."""
        if text not in self._flags:
            self._flags[text] = self._has_keyword(text) or self._is_classified(text)
        return self._flags[text]

    def _has_keyword(self, text: str) -> bool:
        return bool(self.spec.keywords and self._keywords.search(text))

    def _is_classified(self, text: str) -> bool:
        return self.spec.threshold is not None and self._classifier(text) > self.spec.threshold

    @cached_property
    def _keywords(self) -> regex.Pattern[str]:
        """Matches a keyword as a whole word, or anywhere in a script that has no spaces."""
        letter = rf"[\w--[{UNSPACED_SCRIPTS}]]"
        pattern = rf"(?<!{letter})\L<words>(?!{letter})"
        return regex.compile(pattern, regex.V1 | regex.IGNORECASE, words=self.spec.keywords)

    @cached_property
    def _classifier(self) -> Callable[[str], float]:
        from remnant.guards import classifiers

        return classifiers.load(self.folder / CLASSIFIER_FOLDER)


def resolve(model: ModelArgument, option: str, tokenizer: Any = None, may_be_served: bool = False) -> Source:
    """What a MODEL argument refers to. A guard's folder gives the model behind it, with `Source.guard` set."""
    source = locate(model, option, tokenizer, may_be_served)
    files = source.files
    if not (files and files.is_guard):
        return source
    try:
        spec = validated(GuardFile, files.read_json(GUARD_FILE), "key")
    except InputError as error:
        raise InputError(f"{files.folder / GUARD_FILE}: {error} It may be from a newer release.") from None
    what = f"{files.name}: guarded model"
    inside = files.folder / spec.base
    base = str(inside) if inside.is_dir() else spec.base
    if files.on_hub or Files.find_model(base, what).is_guard:
        raise InputError(f"{files.name}: a guard must be a local folder, and stand around an ordinary model.")
    return replace(locate(base, what, source.tokenizer), name=files.name, guard=SavedGuard(spec, files.folder))
