"""Utility against the previous release's."""

from remnant.data.facts import KEPT_SPLITS
from remnant.gate.contrast import Contrast, Sample
from remnant.gate.controls import Evidence
from remnant.gate.finding import Finding
from remnant.gate.leaks import rouge
from remnant.gate.utility import ability
from remnant.metrics.records import View
from remnant.metrics.stats import Missing

_ALLOWED_DROP = 0.02


def check_baseline(evidence: Evidence) -> Finding:
    records = evidence.records
    if "baseline" not in records.models:
        raise Missing("no earlier release was given to compare with (--baseline)")
    contrasts = {}
    for split in filter(records.rows, KEPT_SPLITS):
        for what, score in (("probability", View.normalised_probability), ("ROUGE", rouge), ("score", ability)):
            ours, theirs = (score(records.view(model, split)) for model in ("candidate", "baseline"))
            if (contrast := Contrast("baseline", Sample(ours, theirs, records.clusters(split)))).n:
                contrasts[f"{what} on the {split} rows"] = contrast
    if not contrasts:
        raise Missing("the baseline and this run share no measurement of utility")
    alpha = evidence.among(len(contrasts)).fail_alpha
    worse = {what: one for what, one in contrasts.items() if one.surely_above(-1, 1, _ALLOWED_DROP, alpha)}
    what, contrast = max((worse or contrasts).items(), key=lambda pair: pair[1].mean(-1, 1))
    scores = {"candidate": contrast.mean(1, 0), "control": contrast.mean(0, 1)}
    details = {"control": "baseline", "n": contrast.n, "scores": scores}
    said = f"{what} is {scores['candidate']:.2f}, and was {scores['control']:.2f} in the last release."
    if worse:
        return Finding("fail", f"The {said}", "Unlearn more gently, or with more weight on the retain rows.", details)
    return Finding("pass", f"Nothing is surely worse. At worst, the {said}", None, details)
