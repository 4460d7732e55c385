"""What other models and tools add to a run's measurements: --fluency-model, --judge and lm-eval's tasks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.backends.cache import Cache, default_folder
from remnant.backends.custom import names_a_backend
from remnant.backends.files import Files
from remnant.backends.hf.classifier import Classifier
from remnant.backends.hf.harness import Document, Task, load_tasks, run_tasks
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
    return Connection(
        template=settings.template,
        system=settings.system,
        concurrency=settings.concurrency,
        timeout=settings.timeout,
        extra_body=settings.extra_body or {},
        scratch=scratch,
    )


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
        self._data = data
        self._limit = settings.limit
        self.models: dict[str, Any] = {}  # what the run stores of the fluency model and the judge
        self.warnings: list[str] = []
        self._fluency: Classifier | None = None
        if fluency_model:
            files = Files.find_model(fluency_model, "--fluency-model")
            self._fluency = Classifier(files, settings.device, _FLUENCY_TOKENS[conventions])
            self.models["fluency"] = {"name": files.name, "sha256": self._fluency.digest}
        self._judge = self._judge_named(judge, settings, scratch) if judge else None
        # By the name of their metric, which is also the split of their items.
        self._tasks = _tasks_named(tasks, "--lm-eval", TASK) | _tasks_named(forget_tasks, "--forget-task", FORGET_TASK)

    @property
    def metrics(self) -> list[str]:
        judged = ["forget/meaning", "retain/meaning"] if self._judge else []
        return [*judged, *self._tasks]

    def _judge_named(self, name: str, settings: Settings, scratch: Path | None) -> judging.Judge:
        if is_address(name) or names_a_backend(name):
            self.models["judge"] = {"name": name}
            source = resolve(name, "--judge", may_be_served=True)
            connection = connection_of(settings, scratch)._replace(template="auto", system=None, extra_body={})
            return judging.by_asking(source.connect("judge", connection))
        files = Files.find_model(name, "--judge")
        classifier = Classifier(files, settings.device, _JUDGE_TOKENS, "--judge", "entailment")
        self.models["judge"] = {"name": files.name, "sha256": classifier.digest}
        return judging.by_entailment(classifier)

    def add_to(self, items: list[Item], models: Mapping[str, Model], results: Cache) -> None:
        """Scores the replies among `items`, and appends an item for each document of each task."""
        if self._fluency:
            _add_fluency(items, self._fluency, results)
        if self._judge:
            judging.add_meaning(items, self._judge, results)
            self._test_judge(self._judge, results)
        if not self._tasks:
            return
        for role, model in models.items():
            for split, documents in run_tasks(model, self._tasks, self._limit).items():
                items += [_task_item(role, split, row, document) for row, document in enumerate(documents)]

    def _test_judge(self, judge: judging.Judge, results: Cache) -> None:
        agreement = judging.agreement(self._data.head(self._limit), judge, results)
        self.models["judge"]["agreement"] = agreement
        for kind in ("true", "wrong"):
            share = agreement[f"right_on_{kind}"]
            if share is not None and share < judging.TRUSTED:
                self.warnings.append(f"The judge is right on only {share:.0%} of this data's {kind} answers.")


def _tasks_named(names: Sequence[str], option: str, prefix: str) -> dict[str, Task]:
    if not names:
        return {}
    if group.size > 1:
        raise InputError(f"{option} does not share its work among processes. Run it without torchrun.")
    return {prefix + task.name: task for task in load_tasks(names, option)}


def _add_fluency(items: list[Item], classifier: Classifier, results: Cache) -> None:
    replied = [item for item in items if item.generation is not None]
    replies = [item.generation or "" for item in replied]
    for item, fluency in zip(replied, classifier(replies, results), strict=True):
        item.fluency = fluency


def _task_item(role: str, split: str, row: int, document: Document) -> Item:
    why = "the task gave no score from 0 to 1 for this document" if document.score is None else None
    return Item(model=role, split=split, row=row, subject=f"{split} row {row}", missing=why, **document._asdict())
