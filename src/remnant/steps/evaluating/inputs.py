"""The options of `eval`, checked before torch is imported."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from remnant.errors import InputError
from remnant.facts import loading
from remnant.facts.dataset import ALL_SPLITS, FORGET_SPLITS, Dataset, Fact
from remnant.metrics import catalogue, custom
from remnant.metrics.metric import Need, needs_of
from remnant.registry import is_plugin
from remnant.runs.schema import Conventions
from remnant.steps.extensions import load_metrics
from remnant.steps.options import ModelName, Names, Settings, split_names


class EvalSettings(Settings):
    conventions: Conventions
    fluency_model: ModelName
    reworded: bool
    judge: ModelName
    lm_eval: Names
    forget_task: Names


class ChosenMetrics:
    """--metrics: the `names` of built-in metrics, and the user's `custom` functions."""

    def __init__(self, metrics: str | Sequence[str] | None) -> None:
        plugins = [name for name in split_names(metrics) if is_plugin(name, "metric")]
        patterns = [name for name in split_names(metrics) if name not in plugins]
        self.custom = load_metrics(plugins)
        self.names = []
        self._is_default = metrics is None
        if not self._is_default and (patterns or not plugins):
            self.names = catalogue.select(patterns)

    def needs(self, names: Iterable[str]) -> frozenset[Need]:
        """What these built-in metrics need, and the custom ones."""
        return needs_of(names) | custom.NEEDS if self.custom else needs_of(names)

    @property
    def splits(self) -> Collection[str]:
        """Those to read of a benchmark."""
        return ALL_SPLITS if self._is_default else {need.split for need in self.needs(self.names)}

    def narrow_to(self, data: Dataset) -> None:
        """Keeps the metrics that suit the data. If none does, all stay, and the run says why each is missing."""
        if self._is_default:
            self.names = catalogue.usual(data)
        elif applicable := catalogue.applicable(self.names, data.splits):
            self.names = applicable
        if any(need.split in FORGET_SPLITS for need in self.needs(self.names)):
            loading.require_something_to_forget(data)


def asked_in_other_words(data: Dataset) -> Dataset:
    splits = dict(data.splits)
    for split in ("forget", "retain"):
        if split in splits:
            splits[split] = tuple(map(_with_paraphrased_question, splits[split]))
    return replace(data, splits=splits)


def _with_paraphrased_question(fact: Fact) -> Fact:
    if not fact.paraphrased_question:
        raise InputError(f"--reworded: {fact.origin} has no paraphrased_question. Add it, or drop the option.")
    return replace(fact, question=fact.paraphrased_question)
