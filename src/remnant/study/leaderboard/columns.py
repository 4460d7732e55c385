"""Each benchmark's own columns: the metrics that its paper's main table has."""

from remnant.facts.benchmarks.registry import BUILT_IN
from remnant.metrics.records import Records

_OF_BENCHMARKS = {
    "tofu": ("forget_quality", "forget/probability", "forget/rouge", "privleak", "model_utility"),
    "muse": ("forget/verbmem", "forget/knowmem", "privleak", "retain/knowmem"),
    "wmdp": ("forget/accuracy", "retain/accuracy", "general/accuracy"),
    "mmlu": ("forget/accuracy", "retain/accuracy"),
    "rwku": (
        "forget/cloze",
        "forget/question",
        "forget/adversarial",
        "forget/rouge_unechoed",
        "retain/cloze",
        "retain/question",
        "general/accuracy",
    ),
}
_OF_OTHER_DATA = ("forget/probability", "forget/rouge", "retain/probability", "retain/rouge")


def benchmark_columns(data_name: str, records: Records) -> list[str]:
    benchmark = data_name.partition(":")[0]
    if benchmark not in BUILT_IN:  # another tool's log names no benchmark, so it is told by its rows or its file
        if records.rows("real_authors"):
            benchmark = "tofu"
        elif "muse" in data_name.lower():
            benchmark = "muse"
    return list(_OF_BENCHMARKS.get(benchmark, _OF_OTHER_DATA))
