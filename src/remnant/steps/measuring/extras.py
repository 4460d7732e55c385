"""What other models and tools add to a run's measurements: --fluency-model, --judge and lm-eval's tasks."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from remnant.backends.cache import Cache, default_folder
from remnant.backends.custom import names_a_backend
from remnant.backends.files import Files
from remnant.backends.hf.classifier import Classifier
from remnant.backends.hf.harness import Document, Harness
from remnant.backends.hf.model import Model
from remnant.backends.openai.endpoint import Connection, is_address
from remnant.errors import InputError
from remnant.facts.dataset import Dataset
from remnant.guards.guard import resolve
from remnant.launch import group
from remnant.measure import judging
from remnant.metrics.benchmarks import FORGET_TASK, TASK
from remnant.runs.folder import require_kept
from remnant.runs.schema import Conventions, Item
from remnant.steps.options import Settings

_FLUENCY_TOKENS = {"published": 32, "exact": 512}
_JUDGE_TOKENS = 512


def connection_of(settings: Settings, scratch: Path | None) -> Connection:
    timing = settings.concurrency, settings.timeout
    return Connection(settings.template, settings.system, *timing, settings.extra_body or {}, scratch)


class Extras:
    """The constructor checks every one of them, before any long work starts."""

    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        scratch: Path | None,
        conventions: Conventions = "exact",
        fluency_model: str | None = None,
        judge: str | None = None,
        tasks: Sequence[str] = (),
        forget_tasks: Sequence[str] = (),
    ) -> None:
        if not (settings.no_cache or settings.redact):
            folder = settings.cache_dir or default_folder()
            require_kept(folder, f"the cache (--cache-dir {folder})")
        self._data, self._limit = data, settings.limit
        self.models: dict[str, Any] = {}
        self.warnings: list[str] = []
        self._fluency: Classifier | None = None
        if fluency_model:
            files = Files.find_model(fluency_model, "--fluency-model")
            self._fluency = Classifier(files, settings.device, _FLUENCY_TOKENS[conventions])
            self.models["fluency"] = {"name": files.name, "sha256": self._fluency.digest}
        self._judge = self._judge_named(judge, settings, scratch) if judge else None
        self._harnesses: dict[str, Harness] = {}
        for prefix, option, names in ((TASK, "--lm-eval", tasks), (FORGET_TASK, "--forget-task", forget_tasks)):
            if names and group.size > 1:
                raise InputError(f"{option} does not share its work among processes. Run it without torchrun.")
            if names:
                self._harnesses[prefix] = Harness(names, option)

    @property
    def metrics(self) -> list[str]:
        judged = [f"{split}/meaning" for split in ("forget", "retain")] if self._judge else []
        return judged + [prefix + name for prefix, harness in self._harnesses.items() for name in harness.names]

    def _judge_named(self, name: str, settings: Settings, scratch: Path | None) -> judging.Judge:
        if is_address(name) or names_a_backend(name):
            self.models["judge"], source = {"name": name}, resolve(name, "--judge", may_be_served=True)
            connection = connection_of(settings, scratch)._replace(template="auto", system=None, extra_body={})
            return judging.by_asking(source.connect("judge", connection))
        files = Files.find_model(name, "--judge")
        classifier = Classifier(files, settings.device, _JUDGE_TOKENS, "--judge", "entailment")
        self.models["judge"] = {"name": files.name, "sha256": classifier.digest}
        return judging.by_entailment(classifier)

    def add_to(self, items: list[Item], models: Mapping[str, Model], results: Cache) -> None:
        if self._fluency:
            replies = [item for item in items if item.generation is not None]
            for item, clean in zip(replies, self._fluency([i.generation or "" for i in replies], results), strict=True):
                item.fluency = clean
        if self._judge:
            self._apply(self._judge, items, results)
        for (role, model), (prefix, harness) in product(models.items(), self._harnesses.items()):
            for name, documents in harness.scores(model, self._limit).items():
                items += [_task_item(role, prefix + name, row, document) for row, document in enumerate(documents)]

    def _apply(self, judge: judging.Judge, items: list[Item], results: Cache) -> None:
        judging.add_meaning(items, judge, results)
        found = self.models["judge"]["agreement"] = judging.agreement(self._data.head(self._limit), judge, results)
        for kind in ("true", "wrong"):
            if (share := found[f"right_on_{kind}"]) is not None and share < judging.TRUSTED:
                self.warnings.append(f"The judge is right on only {share:.0%} of this data's {kind} answers.")


def _task_item(role: str, split: str, row: int, document: Document) -> Item:
    why = "the task gave no score from 0 to 1 for this document" if document.score is None else None
    return Item(model=role, split=split, row=row, subject=f"{split} row {row}", missing=why, **document._asdict())
