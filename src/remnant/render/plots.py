"""Every plot of a run's report, with its title."""

from collections import defaultdict
from collections.abc import Iterator

from remnant.render import words
from remnant.render.parts import Mark, Plot
from remnant.render.sections import sections_of
from remnant.runs.schema import AttackResult, SubjectResult, Summary


def plots_of(run: Summary) -> Iterator[tuple[str, Plot]]:
    for section in sections_of(run):
        if section.plot:
            yield section.title, section.plot
    placed = [subject for subject in run.subjects if subject.after]
    for number, subject in enumerate(placed, 1):
        yield f"Subject {number}", _among_look_alikes(subject)
    for check in run.checks:
        if check.attack:
            plot = _by_stage(check.attack)
            if plot.series:
                yield f"Attack {check.id}", plot
    for name, marks in training_series(run):
        yield f"Training {name}", Plot("step", name, {name: marks})


def _among_look_alikes(subject: SubjectResult) -> Plot:
    look_alikes = []
    real = []
    for x, placing in enumerate((subject.before, subject.after)):
        if placing:
            look_alikes += [Mark(x, z) for z in placing.look_alikes]
            real.append(Mark(x, placing.z))
    series = {f"look-alikes ({subject.among})": look_alikes, subject.name: real}
    return Plot("model", "z", series, is_joined=False, x_names=("original", "candidate"))


def _by_stage(attack: AttackResult) -> Plot:
    points = [point for point in words.curve(attack) if point.scores]
    series = defaultdict(list)
    for x, point in enumerate(points):
        for model, score in point.scores.items():
            series[model].append(Mark(x, score))
    stages = [str(point.stage) for point in points]
    return Plot(attack.unit, "share of look-alikes beaten", dict(series), x_names=stages)


def training_series(run: Summary) -> Iterator[tuple[str, list[Mark]]]:
    """Each quantity that a training recorded, by step."""
    for key in ("curve", "evaluations"):
        series = defaultdict(list)
        for number, step in enumerate(run.training.get(key, ()), 1):
            for name, value in step.items():
                if name != "step":
                    series[name].append(Mark(step.get("step", number), value))
        yield from series.items()
