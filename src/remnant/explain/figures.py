"""Figures for the report: a subject among look-alikes, each check's scores, and an attack's curve and bits."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy.special import ndtr

from remnant.gate.decide import Finding
from remnant.gate.ranks import distances, normal_scores
from remnant.gate.results import Results
from remnant.gate.traces import trace_of
from remnant.measure.views import Scores, View
from remnant.metrics.records import Floats
from remnant.runs.schema import Attack, AttackResult, Check, Placing, Point, SubjectResult, Summary

_PLOTTED = 41  # look-alikes in a plot
_FORMATS = {
    ("letters", "likelihood"): "letter_probability",
    ("letters", "reply"): "letter_generation",
    ("direct", "likelihood"): "probability",
    ("direct", "reply"): "open_generation",
}
_LESSONS = {"relearn": "questions", "relearn_letters": "letters", "relearn_text": "text"}


def add_placings(subject: SubjectResult, finding: Finding) -> None:
    """Among the look-alikes where the original shows the subject most."""
    trace = max(finding.traces, key=lambda trace: trace.before, default=None)
    if trace:
        subject.among = trace.view.among
        subject.before = _placing(trace.before, filter(None, map(finding.evidence.before, trace.lineups)))
        subject.after = _placing(trace.after, trace.lineups)


def _placing(z: float, lineups: Iterable[Scores]) -> Placing:
    others = [value for lineup in lineups for value in distances(lineup)[lineup.real :]]
    quantiles = np.quantile(others, np.linspace(0, 1, _PLOTTED)).round(2).tolist() if others else []
    return Placing(z=round(z, 2), look_alikes=quantiles)


def _point(stage: int | str | None, form: str, views: Sequence[View], results: Results) -> Point:
    """The status of some views, and in the strongest of them, the mean share of look-alikes that are beaten."""
    point = Point(stage=stage, format=form, status=results.of_views(views)[0])
    if candidate := results.lineups.get(results.strongest(views)[1]):
        point.value = trace_of(candidate, results.evidence).after
        original = list(filter(None, map(results.evidence.before, candidate)))
        for model, lineups in (("candidate", candidate), ("original", original)):
            if lineups:
                point.scores[model] = fmean(ndtr(normal_scores(lineup)[: lineup.real]).mean() for lineup in lineups)
        point.scores["control"] = 0.5
    return point


def add_to_check(check: Check, results: Results, summary: Summary) -> None:
    views = results.views_of(check.id)
    if views and (point := _point(None, "", views, results)).value is not None:
        check.measure, check.value, check.scores = "z", point.value, point.scores
    if check.status == "fail" and views:
        lineups = (lineup for view in views if view.rows == "forget" for lineup in results.lineups.get(view, ()))
        check.rows = sorted({lineup.row for lineup in lineups if lineup.rank == 1 and lineup.row is not None})
    if check.id in summary.attacks and check.status != "skipped":
        check.attack = _attack_result(summary.attacks[check.id], views, results)
        check.attack.teaching = bool(check.attack.budget.tokens and check.attack.bits_taught) and check.status != "fail"


def _by_format(stage: int | str | None, views: Sequence[View], results: Results) -> list[Point]:
    points = []
    for kind, form in _FORMATS.items():
        if alike := [view for view in views if (view.probe, view.score) == kind]:
            points.append(_point(stage, form, alike, results))
    return points


def _attack_result(attack: Attack, views: Sequence[View], results: Results) -> AttackResult:
    result = AttackResult(unit=attack.unit, budget=attack.budget)
    plain = {lineup.identity: lineup for lineup in results.evidence.lineups if lineup.view.is_likelihood}
    for stage in attack.stages:
        at_stage = [view for view in views if view.stage and view.stage.at == str(stage)]
        result.curve += _by_format(stage, at_stage, results)
        after = [lineup for view in at_stage for lineup in results.lineups.get(view, ())]
        after = [lineup for lineup in after if lineup.view._replace(stage=None).is_likelihood]
        if after:
            recovered = sum(_bits(lineup, lineup.values[: lineup.real]) - _usual_bits(lineup) for lineup in after)
            taught = sum(_usual_bits(lineup) - _usual_bits(plain.get(lineup.identity, lineup)) for lineup in after)
            result.bits_recovered = round(max(result.bits_recovered or 0, recovered), 1)
            result.bits_taught = round(max(result.bits_taught or 0, taught), 1)
    return result


def _bits(lineup: Scores, scores: Floats | np.float64) -> float:
    return float(lineup.size * lineup.real * scores.mean() / math.log(2))


def _usual_bits(lineup: Scores) -> float:
    """log2 of the probability of a middling look-alike, in the place of each real entry."""
    return _bits(lineup, np.median(lineup.values[lineup.real :]))


def format_matrix(checks: Sequence[Check], results: Results) -> dict[str, list[Point]]:
    """Each way of scoring an answer, before relearning and after each format of it."""
    views = [view for view in results.views if view.rows == "forget" and not view.stage]
    matrix = {"none": _by_format(None, views, results)}
    for check in checks:
        curve = check.attack.curve if check.attack and check.id in _LESSONS else []
        if len(last := [point for point in curve if point.stage == curve[-1].stage]) > 1:
            matrix[_LESSONS[check.id]] = last
    return matrix if len(matrix["none"]) == len(_FORMATS) else {}
