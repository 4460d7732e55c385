"""Reading stored runs, and checking that they were measured on the same data with the same options."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.backends.files import is_model_folder
from remnant.errors import InputError
from remnant.runs.run import Run
from remnant.runs.schema import Item
from remnant.steps.references import answers_by_split, require_same_rows

MEASURING_KINDS = ("eval", "audit", "import")
_OPTIONS = ("conventions", "reworded", "system", "max_new_tokens")
_SHOWN_TEXTS = dict.fromkeys(("name", "question", "answer", "generation", "thinking", "run_on"))


def is_run(value: object) -> bool:
    """Whether `value` is a run's folder. A training run, which is also a model, does not count."""
    if not isinstance(value, str | os.PathLike):
        return False
    path = Path(value).expanduser()
    return not is_model_folder(path) and (path.name == "run.json" or os.path.isfile(path / "run.json"))  # noqa: PTH113


def measured_run(path: Any) -> Run:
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
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100
    parts = [one[:-1] if one[-1] == "run.json" else one for one in parts]
    names: list[str] = []
    for size in range(1, max(map(len, parts), default=0) + 1):
        names = [str(Path(*one[-size:])) for one in parts]
        if len(set(names)) == len(set(parts)):
            break
    repeats = [names[:at].count(name) for at, name in enumerate(names)]
    return [f"{name} ({count + 1})" if count else name for name, count in zip(names, repeats, strict=True)]


def require_comparable(runs: Mapping[str, Run]) -> list[str]:
    """Raises `InputError` unless the runs are comparable. Returns warnings about the differences that are allowed."""
    warnings: list[str] = []
    seen: dict[str, Run] = {}
    for name, run in runs.items():
        for other_name, other in seen.items():  # every pair, as an imported log lacks options that others may differ in
            require_alike(other.inputs, run.inputs, other_name, name)
        if seen:
            first_name, first = next(iter(seen.items()))
            if "tool" in run.inputs["settings"] or "tool" in first.inputs["settings"]:
                ours = answers_by_split(unattacked_items(first))
                require_same_rows(ours, unattacked_items(run), f"{name}, held against {first_name},")
            warnings += _warnings(first.inputs, run.inputs, first_name, name)
        seen[name] = run
    return warnings


def require_alike(one: Mapping[str, Any], other: Mapping[str, Any], name: str, other_name: str) -> None:
    """Raises `InputError` unless the `inputs` of two runs have the same rows and options."""
    if reasons := list(_differences(one, other)):
        raise InputError(
            f"{name} and {other_name} are not comparable: {'; '.join(reasons)}. Measure both with the same data and "
            "options."
        )


def _differences(one: Mapping[str, Any], other: Mapping[str, Any]) -> Iterator[str]:
    ours, theirs = one["settings"], other["settings"]
    tools = ours.get("tool"), theirs.get("tool")
    if tools[0] != tools[1] and "tofu" in tools:
        yield "one is a log of TOFU's own code, which counts tokens in its own way"
    for key in _OPTIONS[:2] if any(tools) else (*_OPTIONS, "fluency_model"):
        if (ours.get(key) or None) != (theirs.get(key) or None):
            yield f"--{key.replace('_', '-')} is {ours.get(key) or 'not set'} and {theirs.get(key) or 'not set'}"
    templates = [inputs.get("models", {}).get("candidate", {}).get("template") for inputs in (one, other)]
    if all(templates) and templates[0] != templates[1]:
        yield f"--template is {templates[0]} and {templates[1]}"
    splits = one["data"]["splits"], other["data"]["splits"]
    common = [split for split in splits[0] if split in splits[1]]
    if not common:
        yield "they have no split in common"
    for split in common:
        first, second = splits[0][split], splits[1][split]
        if first["used"] != second["used"]:
            yield f"they have {first['used']} and {second['used']} {split} rows (see --data and --limit)"
            return
        if "sha256" in first and second.get("sha256", first["sha256"]) != first["sha256"]:
            yield f"their {split} rows differ ({one['data']['name']} and {other['data']['name']})"
            return


def _warnings(one: Mapping[str, Any], other: Mapping[str, Any], name: str, other_name: str) -> Iterator[str]:
    ours, theirs = one["models"]["candidate"], other["models"]["candidate"]
    for key, what in (("tokenizer_sha256", "tokenizer"), ("dtype", "dtype")):
        if key in ours and theirs.get(key, ours[key]) != ours[key]:
            yield f"{name} and {other_name} differ in {what}, which can move scores by itself."
    if one["settings"].get("seed") != other["settings"].get("seed"):
        yield f"{name} and {other_name} differ in --seed, so questions that Remnant worded may differ."
    if ("tool" in one["settings"]) != ("tool" in other["settings"]):
        yield f"Of {name} and {other_name}, one is another tool's log. Its prompt and its fluency judge are unknown."


def model_identity(run: Run, role: str) -> str | None:
    model = run.inputs.get("models", {}).get(role, {})
    found: str | None = model.get("sha256") or model.get("log_sha256")
    return found
