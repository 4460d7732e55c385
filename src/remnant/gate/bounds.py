"""A policy's own bounds on a named metric, judged on the metric's interval."""

from math import inf

from remnant.gate.controls import Evidence
from remnant.gate.finding import Finding
from remnant.metrics.stats import Missing
from remnant.runs.schema import Axis


def axis_of(metric: str) -> Axis:
    if metric.startswith(("mia/", "priv")):
        return "leakage"
    return "forgetting" if metric.startswith(("forget", "memorization")) else "utility"


def check_bound(metric: str, evidence: Evidence) -> Finding:
    bound, found = evidence.policy.bounds[metric], evidence.metrics.get(metric)
    if found is None or found.value is None:
        raise Missing((found and found.reason) or "this run did not measure it. Audit again under this policy")
    low, high = (found.value if end is None else end for end in (found.low, found.high))
    least, most = -inf if bound.min is None else bound.min, inf if bound.max is None else bound.max
    wanted = " and ".join(f"{word} {end:g}" for word, end in (("at least", least), ("at most", most)) if abs(end) < inf)
    span = f" (between {low:.3g} and {high:.3g})" if low < high else ""
    said, details = f"It is {found.value:.3g}{span}, and must be {wanted}.", {"n": found.n}
    if high < least or low > most:
        return Finding("fail", said, "Unlearn again, or weigh whether the policy's bound suits this model.", details)
    if least <= low and high <= most:
        return Finding("pass", said, None, details)
    return Finding("inconclusive", said, "Add rows, which narrows the interval.", details)
