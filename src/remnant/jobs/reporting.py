"""`report`."""

from remnant.errors import InputError
from remnant.gate.checks import rules_of
from remnant.gate.policy import load_policy
from remnant.gate.verdict import judge
from remnant.jobs.options import PathLike
from remnant.metrics.records import Records
from remnant.render.html import report_html
from remnant.runs.folder import Destination
from remnant.runs.run import Run


def report(
    run: PathLike, *, policy: PathLike | None = None, out: PathLike | None = None, overwrite: bool = False
) -> Run:
    """Opens a stored run, and judges it again if `policy` is given. The run is never changed; `out` gets a copy."""
    stored = Run.load(run)
    destination = None if out is None else Destination(out, overwrite, [stored.path])
    if destination and destination.path.is_relative_to(stored.path.resolve()):
        raise InputError(f"--out {out} is inside the run, which is never changed. Choose another folder.")
    if policy is not None:
        rules = load_policy(policy)
        rules_of(rules)
        if stored.verdict is None:
            raise InputError(
                f"--policy: {stored.path} is not an audit, so it has no controls to judge by. Run `remnant audit`."
            )
        judge(stored, Records(stored.items), rules)
    if destination is None:
        return stored
    items = stored.items
    with destination.working():
        return destination.finish(stored, items, report_html(stored, items))
