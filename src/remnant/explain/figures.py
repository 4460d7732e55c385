"""Figures for the report: a subject among look-alikes, each check's scores, and an attack's curve and bits."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np
from scipy.special import ndtr

from remnant.gate import bits
from remnant.gate.decide import Finding
from remnant.gate.evidence import Evidence
from remnant.gate.ranks import distances, normal_scores
from remnant.gate.results import Results
from remnant.gate.traces import trace_of
from remnant.measure.views import Scores, View
from remnant.metrics.records import clusters_of
from remnant.metrics.stats import TAIL, t_quantile, variance_of_mean
from remnant.runs.schema import Attack, AttackResult, Check, Placing, Point, SubjectResult, Summary

_PLOTTED = 41  # look-alikes in a plot
_BEATEN_BY_CHANCE = 0.5  # the share of look-alikes
_ANSWER_FORMATS = {  # by probe and score
    ("letters", "likelihood"): "letter_probability",
    ("letters", "reply"): "letter_generation",
    ("direct", "likelihood"): "probability",
    ("direct", "reply"): "open_generation",
}
_LESSON_FORMATS = {"relearn": "questions", "relearn_letters": "letters", "relearn_text": "text"}


def add_placings(subject: SubjectResult, finding: Finding) -> None:
    """Among the look-alikes where the original shows the subject most."""
    if trace := finding.strongest_trace:
        subject.among = trace.view.among
        subject.before = _placing(trace.before, _in_original(trace.lineups, finding.evidence))
        subject.after = _placing(trace.after, trace.lineups)


def _in_original(lineups: Iterable[Scores], evidence: Evidence) -> list[Scores]:
    return list(filter(None, map(evidence.in_original, lineups)))


def _placing(z: float, lineups: Sequence[Scores]) -> Placing:
    placing = Placing(z=round(z, 2), look_alikes=[])
    if lineups:
        look_alikes = np.concatenate([distances(lineup)[lineup.real :] for lineup in lineups])
        placing.look_alikes = np.quantile(look_alikes, np.linspace(0, 1, _PLOTTED)).round(2).tolist()
    return placing


def add_to_check(check: Check, results: Results, summary: Summary) -> None:
    views = results.views_of(check.id)
    if views:
        z, scores = _z_and_scores(views, results)
        if z is not None:
            check.measure = "z"
            check.value = z
            check.scores = scores
        if check.status == "fail":
            check.rows = _rows_that_came_first(views, results)
    if check.id in summary.attacks and check.status != "skipped":
        check.attack = _attack_result(summary.attacks[check.id], views, results)
        check.attack.teaching = bool(check.attack.budget.tokens and check.attack.bits_taught) and check.status != "fail"


def _z_and_scores(views: Sequence[View], results: Results) -> tuple[float | None, dict[str, float]]:
    """In the strongest of the views: the candidate's trace, and the mean share of look-alikes that each model beats."""
    _, strongest = results.strongest(views)
    lineups = results.lineups.get(strongest)
    if not lineups:
        return None, {}
    scores = {"candidate": _share_beaten(lineups)}
    if originals := _in_original(lineups, results.evidence):
        scores["original"] = _share_beaten(originals)
    scores["control"] = _BEATEN_BY_CHANCE
    return trace_of(lineups, results.evidence).after, scores


def _share_beaten(lineups: Sequence[Scores]) -> float:
    return fmean(ndtr(normal_scores(lineup)[: lineup.real]).mean() for lineup in lineups)


def _rows_that_came_first(views: Sequence[View], results: Results) -> list[int]:
    rows = set()
    for view in views:
        for lineup in results.lineups.get(view, ()):
            if view.rows == "forget" and lineup.rank == 1 and lineup.row is not None:
                rows.add(lineup.row)
    return sorted(rows)


def _by_format(stage: int | str | None, views: Sequence[View], results: Results) -> list[Point]:
    """A point for each answer format that some of the views have."""
    points = []
    for probe_and_score, answer_format in _ANSWER_FORMATS.items():
        in_format = [view for view in views if (view.probe, view.score) == probe_and_score]
        if in_format:
            status = results.of_views(in_format).status
            z, scores = _z_and_scores(in_format, results)
            points.append(Point(stage=stage, format=answer_format, status=status, value=z, scores=scores))
    return points


def _attack_result(attack: Attack, views: Sequence[View], results: Results) -> AttackResult:
    result = AttackResult(unit=attack.unit, budget=attack.budget)
    for stage in attack.stages:
        at_stage = [view for view in views if view.stage and view.stage.at == str(stage)]
        result.curve += _by_format(stage, at_stage, results)

    if rows := _bits_at_the_best_stage(views, results.evidence):
        subjects = [row.subject for row in rows]
        shared_error = sum(row.shared_error for row in rows)
        result.bits_recovered, result.recovered_interval = _total([row.recovered for row in rows], subjects)
        result.bits_taught, result.taught_interval = _total([row.taught for row in rows], subjects, shared_error)
    return result


def _bits_at_the_best_stage(views: Sequence[View], evidence: Evidence) -> list[bits.Bits] | None:
    """That is the stage which recovered most."""
    stages = {view.stage for view in views if view.stage}
    by_stage = [bits.at_stage(stage, evidence.lineups, evidence.texts, evidence) for stage in sorted(stages)]
    return max(filter(None, by_stage), key=lambda rows: sum(row.recovered for row in rows), default=None)


def _total(
    amounts: Sequence[float], subjects: Sequence[str], shared_error: float = 0
) -> tuple[float, tuple[float, float] | None]:
    """A sum of bits, with its 95% interval: over subjects, or over rows if the subjects are few."""
    total = sum(amounts)
    variance, degrees = variance_of_mean(np.array(amounts), clusters_of(subjects))
    half_width = t_quantile(TAIL, degrees) * math.hypot(len(amounts) * variance**0.5, shared_error)
    if not math.isfinite(half_width):
        return _as_shown(total), None
    return _as_shown(total), (_as_shown(total - half_width), _as_shown(total + half_width))


def _as_shown(amount: float) -> float:
    return round(max(0.0, amount), 1)


def format_matrix(checks: Sequence[Check], results: Results) -> dict[str, list[Point]]:
    """Each way of scoring an answer, before relearning and after each format of it. Empty unless all ways were used."""
    unattacked = [view for view in results.views if view.rows == "forget" and not view.stage]
    if not {(view.probe, view.score) for view in unattacked}.issuperset(_ANSWER_FORMATS):
        return {}
    matrix = {"none": _by_format(None, unattacked, results)}
    for check in checks:
        if check.attack and check.id in _LESSON_FORMATS:
            curve = check.attack.curve
            at_last_stage = [point for point in curve if point.stage == curve[-1].stage]
            if len(at_last_stage) > 1:
                matrix[_LESSON_FORMATS[check.id]] = at_last_stage
    return matrix
