"""A study with `benchmarks`: one sweep for each, and one ranking over all of them."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

from remnant.errors import InputError
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.study.studyfile import StudyConfig
from remnant.study.sweep.grids import safe_name

_WHOLE_STUDY_KEYS = ("executor", "jobs", "slurm", "overwrite", "benchmarks")
_MODEL_KEYS = ("model", "original")  # two names of one key


def benchmarks_of(config: StudyConfig) -> dict[str, StudyConfig]:
    """Each benchmark's own study: the file's keys, with the benchmark's in their place."""
    shared = dict(config.content)
    benchmarks = shared.pop("benchmarks")
    if isinstance(benchmarks, list):
        benchmarks = {str(data): data for data in benchmarks}
    if not (isinstance(benchmarks, Mapping) and benchmarks):
        raise InputError(f"{config.name}: benchmarks names none. Write, for example, `benchmarks: [tofu:forget05]`.")

    configs = {}
    names_by_folder: dict[str, str] = {}
    for name, keys in benchmarks.items():
        name = str(name)
        place = f"{config.name}, benchmark {name}"
        if not isinstance(keys, Mapping):
            keys = {"data": keys}
        for key in _WHOLE_STUDY_KEYS:
            if key in keys:
                raise InputError(f"{place}: {key} holds for the whole study. Move it to the top.")
        twin = names_by_folder.setdefault(folder_of(name).casefold(), name)
        if twin != name:
            raise InputError(f"{place}: its folder would be that of {twin}. Rename one.")
        inherited = shared
        if keys.keys() & _MODEL_KEYS:
            inherited = {key: value for key, value in shared.items() if key not in _MODEL_KEYS}
        configs[name] = replace(config, name=place, content={**inherited, **keys})
    return configs


def folder_of(benchmark: str) -> str:
    return "benchmarks/" + safe_name(benchmark)[-80:]  # a path's end says more than its start


def summary_of(sweeps: Mapping[str, Run]) -> Summary:
    benchmarks = {}
    methods = []
    warnings = []
    for name, run in sweeps.items():
        benchmark: dict[str, Any] = {"run": folder_of(name), "data": run.inputs["data"]["name"], "leaderboard": []}
        for key in ("leaderboard", "ranked_by", "columns", "notes"):
            if key in run.study:
                benchmark[key] = run.study[key]
        benchmarks[name] = benchmark
        methods += [trial["method"] for trial in run.study["trials"]]
        warnings += [f"{name}: {warning}" for warning in run.warnings]
    return Summary(
        kind="experiment",
        inputs={"data": {"name": ", ".join(sweeps)}},
        study={"benchmarks": benchmarks, "ranking": _ranking(methods, benchmarks)},
        warnings=warnings,
    )


def _ranking(methods: list[str], benchmarks: Mapping[str, Mapping[str, Any]]) -> list[dict[str, Any]]:
    """By the mean rank, and then by the mean score. A method that some benchmark does not rank has no place."""
    results: dict[str, list[tuple[int, float]]] = {method: [] for method in methods}
    for board in benchmarks.values():
        for row in board["leaderboard"]:
            score = board["ranked_by"]
            rank = row["ranks"][score]
            if rank:
                results[row["name"]].append((rank, row["scores"][score]["value"]))

    standings = {}  # lower is better
    unranked: list[dict[str, Any]] = []
    for method, pairs in results.items():
        if len(pairs) == len(benchmarks):
            ranks, scores = zip(*pairs, strict=True)
            standings[method] = (fmean(ranks), -fmean(scores))
        else:
            unranked.append({"name": method, "rank": None, "mean_rank": None})

    rows = []
    for method in sorted(standings, key=standings.__getitem__):
        standing = standings[method]
        ahead = sum(other < standing for other in standings.values())
        rows.append({"name": method, "rank": 1 + ahead, "mean_rank": standing[0]})
    return rows + unranked
