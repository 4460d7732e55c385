"""Each benchmark's own columns: the metrics that its paper's main table has."""

from collections.abc import Mapping, Sequence
from typing import Any

from remnant.facts.benchmarks.registry import BUILT_IN
from remnant.metrics import catalogue
from remnant.metrics.records import Records

_OF_BENCHMARKS = {
    "tofu": ("forget_quality", "forget/probability", "forget/rouge", "privleak", "model_utility"),
    "muse": ("forget/verbmem", "forget/knowmem", "privleak", "retain/knowmem"),
    "wmdp": ("forget/accuracy", "retain/accuracy", "general/accuracy"),
    "mmlu": ("forget/accuracy", "retain/accuracy"),
    "rwku": (
        *("forget/cloze", "forget/question", "forget/adversarial", "forget/rouge_unechoed"),
        *("retain/cloze", "retain/question", "general/accuracy"),
    ),
}
_OF_OTHER_DATA = ("forget/probability", "forget/rouge", "retain/probability", "retain/rouge")


def own_columns(data: str, records: Records) -> list[str]:
    """`data` is the name that a run stores. Another tool's log has none of a benchmark, and is told by its rows."""
    benchmark = data.partition(":")[0]
    if benchmark not in BUILT_IN:
        benchmark = "tofu" if records.rows("real_authors") else "muse" if "muse" in data.lower() else ""
    return list(_OF_BENCHMARKS.get(benchmark, _OF_OTHER_DATA))


def column_values(names: Sequence[str], records: Records, settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Model -> metric -> its stored estimate."""
    computed = catalogue.compute(records, {**settings, "metrics": names})
    return {model: {name: found.model_dump() for name, found in own.items()} for model, own in computed.items()}
