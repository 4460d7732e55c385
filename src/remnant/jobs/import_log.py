"""`import`: making a run from another tool's log."""

from remnant.errors import InputError
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.inputs import Inputs, StoredSplit
from remnant.runs.logs import read_log
from remnant.runs.run import Run
from remnant.runs.schema import Summary
from remnant.steps.options import PathLike
from remnant.steps.recording import add_metrics, finish
from remnant.steps.references import answers_by_split, require_same_rows


def import_log(
    log: PathLike,
    out: PathLike,
    *,
    reference: PathLike | None = None,
    original: PathLike | None = None,
    overwrite: bool = False,
) -> Run:
    """Recomputes every metric, with intervals, from the per-example numbers of an OpenUnlearning or TOFU log.

    Args:
        log: The candidate's result file, or a folder that holds it.
        out: The folder for the run.
        reference, original: The logs of the gold and the original model, for the metrics that need them.
        overwrite: Whether to replace a run in `out`.
    Returns: The run, with `metrics`.
    """
    destination = Destination(out, overwrite, [log, reference, original])
    given = {"candidate": log, "gold": reference, "original": original}
    logs = {role: read_log(path, role) for role, path in given.items() if path is not None}
    ours = logs["candidate"]
    answers = answers_by_split(ours.items)
    warnings = []
    for role, other in list(logs.items())[1:]:
        what = f"--{'reference' if role == 'gold' else role} {other.name}"
        if other.benchmark != ours.benchmark:
            raise InputError(f"{what} is a log of {other.benchmark.upper()}. Give one of {ours.benchmark.upper()}.")
        if other.tool != ours.tool:
            raise InputError(
                f"{what} was written by another tool, which counts tokens differently. Use logs of one tool."
            )
        require_same_rows(answers, other.items, what)
        if other.sha256 == ours.sha256:
            warnings.append(f"The candidate and the {role} model have identical logs.")

    splits: dict[str, StoredSplit] = {split: {"rows": len(rows), "used": len(rows)} for split, rows in answers.items()}
    metrics = catalogue.of_log(ours.benchmark)
    inputs: Inputs = {
        "models": {role: {"name": one.name, "log_sha256": one.sha256} for role, one in logs.items()},
        "data": {"name": ours.benchmark, "has_subjects": ours.benchmark == "tofu", "splits": splits},
        "settings": {"conventions": "published", "tool": ours.tool, "seed": 0, "metrics": metrics},
    }
    with destination.working():
        summary = Summary(kind="import", inputs=inputs, warnings=warnings)
        items = [item for one in logs.values() for item in one.items]
        add_metrics(summary, Records(items))
        return finish(destination, summary, items)
