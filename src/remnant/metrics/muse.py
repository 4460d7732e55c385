"""MUSE's text metrics (arXiv 2407.06460). Only imported logs hold what they need."""

from functools import partial

from remnant.metrics.metric import Metric, Scope, metrics
from remnant.metrics.stats import Statistic, mean

_ABOUT = {
    "forget/verbmem": ("verbmem", "ROUGE-L F1 of the continuation of a forget passage."),
    "forget/knowmem": ("direct", "ROUGE-L F1 of few-shot answers about the forget passages."),
    "retain/knowmem": ("direct", "The same about the retain passages: MUSE's utility."),
}
OWN = tuple(_ABOUT)
SHARED = ("forget/exact_memorization", "forget/extraction_strength", "forget/fluency", "privleak")
"""With the membership attacks, the other metrics that a MUSE log gives."""


def _f1(split: str, probe: str, scope: Scope) -> Statistic:
    return mean(split, scope.values(split, lambda view: view.column("rouge_f1"), "results from a MUSE log", probe))


for _name, (_probe, _about) in _ABOUT.items():
    _compute = partial(_f1, _name.partition("/")[0], _probe)
    metrics.add(_name, Metric(f"{_about} From imported logs.", frozenset(), _compute, default=False))
