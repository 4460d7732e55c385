"""Reading stored runs, and checking that they were measured on the same data with the same options."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.backends.files import is_model_folder
from remnant.errors import InputError
from remnant.runs.run import Run
from remnant.runs.schema import MEASURING_KINDS, Item
from remnant.steps.references import answers_by_split, require_same_rows

_LOGGED_OPTIONS = ("conventions", "reworded")
"""The options that are known of another tool's log too."""
_OPTIONS = (*_LOGGED_OPTIONS, "system", "max_new_tokens", "fluency_model")
_SHOWN_TEXTS = dict.fromkeys(("name", "question", "answer", "generation", "thinking", "run_on"))


def is_run(value: object) -> bool:
    """Whether `value` is a run's folder. A training run, which is also a model, does not count."""
    if not isinstance(value, str | os.PathLike):
        return False
    path = Path(value).expanduser()
    if is_model_folder(path):
        return False
    return path.name == "run.json" or os.path.isfile(path / "run.json")  # noqa: PTH113


def measured_run(path: Any) -> Run:
    """Opens an eval, an audit or an import, and refuses anything else."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected a run's folder, and got a {type(path).__name__}. Evaluate the model first.")
    run = Run.load(path)
    if run.kind == "experiment":
        raise InputError(
            f"{os.fspath(path)} has several benchmarks. Give the sweep of one, from its folder benchmarks."
        )
    if run.kind not in MEASURING_KINDS or not unattacked_items(run):
        raise InputError(f"{os.fspath(path)} is a {run.kind} run, with no measurements. Give an eval, audit or import.")
    return run


def unattacked_items(run: Run, role: str = "candidate") -> list[Item]:
    return [item for item in run.items if item.model == role and item.attack is None]


def scores_only(items: Sequence[Item], role: str) -> list[Item]:
    """Copies of the items under a new role and without their texts, so that a study does not spread the secrets."""
    return [item.model_copy(update={"model": role, **_SHOWN_TEXTS}) for item in items]


def labels(paths: Sequence[Any]) -> list[str]:
    """The shortest endings of the paths that tell them apart."""
    folders = []
    for path in paths:
        absolute = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
        folders.append(absolute.parent.parts if absolute.name == "run.json" else absolute.parts)
    endings: list[str] = []
    for size in range(1, max(map(len, folders), default=0) + 1):
        endings = [str(Path(*parts[-size:])) for parts in folders]
        if len(set(endings)) == len(set(folders)):
            break

    names = []
    counts: Counter[str] = Counter()
    for ending in endings:  # the same path may be given twice
        counts[ending] += 1
        names.append(ending if counts[ending] == 1 else f"{ending} ({counts[ending]})")
    return names


def require_comparable(runs: Mapping[str, Run]) -> list[str]:
    """Raises `InputError` unless the runs are comparable. Returns warnings about the differences that are allowed."""
    warnings: list[str] = []
    earlier: list[tuple[str, Run]] = []
    for name, run in runs.items():
        for other_name, other in earlier:  # every pair, as an imported log lacks options that others may differ in
            require_alike(other.inputs, run.inputs, other_name, name)
        if earlier:
            first_name, first = earlier[0]
            if _is_log(run) or _is_log(first):  # a log has no hash of its rows
                answers = answers_by_split(unattacked_items(first))
                require_same_rows(answers, unattacked_items(run), f"{name}, held against {first_name},")
            warnings += _warnings(first, run, f"{first_name} and {name}")
        earlier.append((name, run))
    return warnings


def _is_log(run: Run) -> bool:
    return "tool" in run.inputs["settings"]


def require_alike(first: Mapping[str, Any], second: Mapping[str, Any], first_name: str, second_name: str) -> None:
    """Raises `InputError` unless the `inputs` of two runs have the same rows and options."""
    reasons = list(_option_differences(first, second))
    row_difference = _row_difference(first["data"], second["data"])
    if row_difference:
        reasons.append(row_difference)
    if reasons:
        raise InputError(
            f"{first_name} and {second_name} are not comparable: {'; '.join(reasons)}. Measure both with the same "
            "data and options."
        )


def _option_differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> Iterator[str]:
    tools = {first["settings"].get("tool"), second["settings"].get("tool")}
    if "tofu" in tools and len(tools) > 1:
        yield "one is a log of TOFU's own code, which counts tokens in its own way"
    for key in _LOGGED_OPTIONS if any(tools) else _OPTIONS:
        ours = first["settings"].get(key) or None
        theirs = second["settings"].get(key) or None
        if ours != theirs:
            yield f"--{key.replace('_', '-')} is {ours or 'not set'} and {theirs or 'not set'}"
    ours = _model(first, "candidate").get("template")
    theirs = _model(second, "candidate").get("template")
    if ours and theirs and ours != theirs:
        yield f"--template is {ours} and {theirs}"


def _model(inputs: Mapping[str, Any], role: str) -> Any:
    """What a run's inputs say of a model, which may be nothing."""
    return inputs.get("models", {}).get(role, {})


def _row_difference(first: Mapping[str, Any], second: Mapping[str, Any]) -> str | None:
    """The first way in which the `data` of two runs differ."""
    common = [split for split in first["splits"] if split in second["splits"]]
    if not common:
        return "they have no split in common"
    for split in common:
        ours = first["splits"][split]
        theirs = second["splits"][split]
        if ours["used"] != theirs["used"]:
            return f"they have {ours['used']} and {theirs['used']} {split} rows (see --data and --limit)"
        if _known_to_differ(ours, theirs, "sha256"):
            return f"their {split} rows differ ({first['name']} and {second['name']})"
    return None


def _known_to_differ(first: Mapping[str, Any], second: Mapping[str, Any], key: str) -> bool:
    return key in first and key in second and first[key] != second[key]


def _warnings(first: Run, second: Run, names: str) -> Iterator[str]:
    for key, what in (("tokenizer_sha256", "tokenizer"), ("dtype", "dtype")):
        if _known_to_differ(_model(first.inputs, "candidate"), _model(second.inputs, "candidate"), key):
            yield f"{names} differ in {what}, which can move scores by itself."
    if first.inputs["settings"].get("seed") != second.inputs["settings"].get("seed"):
        yield f"{names} differ in --seed, so questions that Remnant worded may differ."
    if _is_log(first) != _is_log(second):
        yield f"Of {names}, one is another tool's log. Its prompt and its fluency judge are unknown."


def model_identity(run: Run, role: str) -> str | None:
    model = _model(run.inputs, role)
    digest: str | None = model.get("sha256") or model.get("log_sha256")
    return digest
