"""The tables of a sweep: its leaderboard, and each method's best trial."""

from collections import defaultdict
from collections.abc import Iterator

from remnant.render import leaderboard
from remnant.render.cells import Stored, estimate
from remnant.render.parts import Section
from remnant.runs.schema import Summary


def sections(run: Summary) -> Iterator[Section]:
    if "leaderboard" in run.study:
        yield from leaderboard.sections(run)
    score, meaning = _tuning_score(run.inputs["settings"])
    trials_by_method = defaultdict(list)
    for trial in run.study["trials"]:
        trials_by_method[trial["method"]].append(trial)

    table = [["Method", "Trials", "Failed", "Best settings", "Tuning score", "Model"]]
    for method, trials in trials_by_method.items():
        failures = sum(trial["status"] == "failed" for trial in trials)
        winner = run.study["winners"].get(method)
        if winner is None:
            best = ["none", "missing", ""]
        else:
            scores = trials[winner["trial"] - 1]["scores"]
            best = [settings_line(winner["settings"]), estimate(scores[score]), winner["model"]]
        table.append([method, str(len(trials)), str(failures), *best])
    note = f"The tuning score is {meaning}, on wordings that the audit does not use. Every trial is in trials.csv."
    yield Section("Winners", table, note)


def _tuning_score(settings: Stored) -> tuple[str, str]:
    """The name under which a trial stores the score that was tuned, and what that score is."""
    if objective := settings.get("objective"):
        return "objective", objective
    if settings.get("score", "published") == "published":
        return "without_privacy", "the harmonic mean of Memorization and Utility, without gold"
    return "without_overshoot", "the harmonic mean of Removal and Utility, without gold"


def settings_line(settings: Stored) -> str:
    """A trial's settings, such as "lr=1e-05 epochs=5"."""
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()
    )
