"""`leaderboard`: ranks stored runs by Memorization, Privacy and Utility."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from remnant.errors import InputError, validated
from remnant.metrics import catalogue
from remnant.runs.folder import Destination
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.steps.options import PathLike
from remnant.study.leaderboard import comparable
from remnant.study.leaderboard.ranking import rank
from remnant.study.publishing import publish
from remnant.study.studyfile import Strict, StudyConfig, errors_in

Runs = PathLike | Sequence[PathLike] | Mapping[str, PathLike]


class _File(Strict):
    """The keys of a leaderboard's YAML file."""

    runs: dict[str, str] | list[str] | str
    original: str | None = None
    gold: str | None = None


def leaderboard(
    runs: Runs,
    out: PathLike,
    *,
    original: PathLike | None = None,
    gold: PathLike | None = None,
    metrics: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> Run:
    """Ranks the candidates of evals, audits, imports and sweeps. It loads no model.

    Args:
        runs: The runs' folders, a mapping from names to folders, or a YAML file that lists them.
        out, overwrite: The new run's folder, and whether to replace a run that is there.
        original, gold: A run of that control, if the ranked runs did not measure it.
        metrics: Names or patterns to show, in place of the benchmark's own columns.
    Returns: The run, with a row for each model in `study["leaderboard"]`.
    """
    columns = [] if metrics is None else catalogue.select(metrics)
    paths = _named(runs)
    file = _yaml_file(paths)
    if file:
        config = StudyConfig.read(file, "runs: [audit-a, audit-b]")
        with errors_in(config.name):
            keys = validated(_File, config.content, "key")
        paths = _listed_runs(keys, config)
        original = original or config.find(keys.original)
        gold = gold or config.find(keys.gold)
    if not paths:
        raise InputError("there is nothing to rank. Give the folders of some evals or audits, or of a sweep.")
    destination = Destination(out, overwrite, [file, *paths.values(), original, gold])

    entries = _entries(paths)
    controls = {}
    for role, path in (("original", original), ("gold", gold)):
        if path is not None:
            controls[role] = comparable.measured_run(path)
    # Sweeps that were tuned on Removal keep their own order.
    tuned_on = {Run.read(path).inputs.get("settings", {}).get("score") for path in paths.values()}
    summary = Summary(kind="leaderboard")
    items = rank(summary, entries, controls, published=tuned_on != {"removal"}, metrics=columns)
    with destination.working():
        return publish(destination, summary, items)


def _named(runs: Runs) -> dict[str, PathLike]:
    if isinstance(runs, Mapping):
        return dict(runs)
    paths = [runs] if isinstance(runs, str | os.PathLike) else list(runs)
    return dict(zip(comparable.labels(paths), paths, strict=True))


def _yaml_file(paths: Mapping[str, PathLike]) -> PathLike | None:
    """The YAML file, if that is all that was given."""
    if len(paths) != 1:
        return None
    (path,) = paths.values()
    return path if Path(path).suffix.lower() in (".yaml", ".yml") else None


def _listed_runs(keys: _File, config: StudyConfig) -> dict[str, PathLike]:
    if isinstance(keys.runs, dict):
        return {name: config.find(path) for name, path in keys.runs.items()}
    patterns = [keys.runs] if isinstance(keys.runs, str) else keys.runs
    paths = []
    for pattern in patterns:
        paths += config.find_all(pattern)
    return _named(paths)


def _entries(paths: Mapping[str, PathLike]) -> dict[str, list[Run]]:
    """Each row's name and its runs. A sweep gives a row for each method."""
    entries = {}
    for name, path in paths.items():
        run = Run.load(path)
        if run.kind != "sweep":
            entries[name] = [comparable.measured_run(path)]
            continue
        prefix = f"{name}/" if len(paths) > 1 else ""
        for method, audits in winners_audits(run, run.path).items():
            entries[prefix + method] = audits
    return entries


def winners_audits(sweep: Summary, folder: Path) -> dict[str, list[Run]]:
    """Each method of a sweep with its finished audits: one for each of `seeds`, or else the winner's."""
    audits: dict[str, list[Run]] = {}
    for method, winner in sweep.study["winners"].items():
        for record in winner.get("seeds", [winner]):
            if record.get("audit"):
                audits.setdefault(method, []).append(comparable.measured_run(folder / record["audit"]))
    return audits
