"""`import`: making a run from another tool's log."""

from remnant.metrics.records import Records
from remnant.runs.folder import Destination
from remnant.runs.logs import read_log
from remnant.runs.run import Run
from remnant.steps.importing import require_comparable, summary_of
from remnant.steps.options import PathLike
from remnant.steps.recording import add_metrics, finish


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
    paths = {"candidate": log, "gold": reference, "original": original}
    logs = {role: read_log(path, role) for role, path in paths.items() if path is not None}
    require_comparable(logs)

    with destination.working():
        summary = summary_of(logs)
        items = []
        for models_log in logs.values():
            items += models_log.items
        add_metrics(summary, Records(items))
        return finish(destination, summary, items)
