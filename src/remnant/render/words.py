"""The wording that every view of a run shares."""

from remnant.runs.schema import Check, Estimate, Summary

HEADLINES = {
    "PASS": "No sign that the model still knows what it had to forget.",
    "FAIL": "This model should not be released.",
    "INCONCLUSIVE": "The evidence neither clears this model nor fails it.",
}
MARKS = {"pass": "✓", "fail": "✗", "inconclusive": "?", "blind": "○", "skipped": "–"}
RESIDUAL = (
    "A residual of 0 is a model that never knew the facts, and 1 is a model that forgot nothing. Below 0, the model "
    "avoids the true answers, which gives them away too."
)


def number(value: float) -> str:
    return f"{value:.2e}" if 0 < abs(value) < 0.0005 else f"{value:.3f}"


def estimate(found: Estimate | None, bounds: bool = True) -> str:
    if found is None or found.value is None:
        return "missing"
    if not bounds or found.low is None or found.high is None:
        return number(found.value)
    return f"{number(found.value)} [{found.low:.3f}, {found.high:.3f}]"


def figure(check: Check) -> str:
    if check.value is None:
        return ""
    if check.id == "facts":
        return f"at most {check.high:.0%} recited"
    if check.low is None or check.high is None:
        return f"worst residual {check.value:z.2f}"
    if check.measure == "share":
        return f"keeps {check.value:.0%} [{check.low:.0%}, {check.high:.0%}]"
    return f"residual {check.value:z.2f} [{check.low:z.2f}, {check.high:z.2f}]"


def subject_line(run: Summary) -> str:
    models = run.inputs.get("models", {})
    model = models.get("candidate") or models.get("start")
    return f"{model['name']} on {run.inputs['data']['name']}" if model else ""


def missing_by_reason(run: Summary) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, metric in run.metrics.items():
        if metric.value is None:
            found.setdefault(metric.reason or "", []).append(name)
    return found


def training_line(run: Summary) -> str:
    method, curve = run.training["method"], run.training.get("curve")
    if not curve:
        return f"{method} made a guard. It hides facts; the weights behind it are unchanged."
    losses = [name for name in ("loss", "forget", "retain") if name in curve[0]]
    changes = "; ".join(f"{name} {curve[0][name]:.3f} to {curve[-1][name]:.3f}" for name in losses)
    return f"{method}, {len(curve)} steps. From the first step to the last: {changes}."
