"""Opening stored runs, and judging them again."""

from collections.abc import Sequence
from functools import partial

from jinja2 import UndefinedError

from remnant.errors import InputError, first_line, validated
from remnant.explain.audit import judge_and_explain
from remnant.facts.files.sources import DataArgument, find_files, values_of
from remnant.gate.checks import rules_of
from remnant.gate.policy import Policy, load_policy
from remnant.metrics.records import Records
from remnant.records.notes import Notes
from remnant.render.html import report_html
from remnant.runs.run import RESTORE, Run
from remnant.runs.texts import unlock
from remnant.runs.upgrade import can_be_judged
from remnant.steps.options import PathLike
from remnant.steps.redaction import without_own_words
from remnant.steps.verifying.runs import verify_run


def open_run(path: PathLike) -> Run:
    """Loads a run and renders it once, so that parts which do not fit together give a message and no traceback."""
    run = Run.load(path)
    try:
        run.document()
        report_html(run, ())
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, UndefinedError) as error:
        fault = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"{run.path / 'run.json'} is damaged ({fault}). {RESTORE}") from None
    return run


def unlock_texts(runs: Sequence[Run], data: DataArgument) -> None:
    files = [file.path.absolute() for file in find_files(values_of(data or ()), Notes())]
    for run in runs:
        if run.has_locked_texts and not unlock(run.items, run.path, files):
            raise InputError(
                f"--data does not open the texts of {run.path}. Give its files unchanged, and use its key."
            )


def require_intact(runs: Sequence[Run]) -> None:
    """Loading has checked the hashes. A run from before there were any is checked by computing its results again."""
    for run in runs:
        if run.seal:
            continue
        if problems := verify_run(run.path).problems:
            raise InputError(f"{run.path} was altered: {problems[0]} {RESTORE}")


def judge_again(runs: Sequence[Run], policy_name: PathLike) -> None:
    """Changes the runs in memory, and not their folders."""
    policy = load_policy(policy_name)
    rules_of(policy)  # refuses an unknown check
    for run in runs:
        if run.kind != "audit":
            raise InputError(
                f"--policy: {run.path} is not an audit, so it has no controls to judge by. Run `remnant audit`."
            )
        if not can_be_judged(run):
            raise InputError(
                f"--policy: {run.path} is from an earlier release, which did not store the scores that the test needs. "
                "It keeps its verdict. For one under this policy, run `remnant audit` again."
            )
        runs_policy = _fitted_to(run, policy)
        judge_and_explain(run, Records(run.items), runs_policy)
        run._draw = partial(report_html, run, run.items)


def _fitted_to(run: Run, policy: Policy) -> Policy:
    """The policy with the run's own description of each plugin, so that none is imported. Redacted if the run is."""
    keys = policy.model_dump()
    stored = run.policy.get("extensions", {})
    keys["extensions"] = {name: stored.get(name, extension) for name, extension in keys["extensions"].items()}
    fitted = validated(Policy, keys, "policy key")
    return without_own_words(fitted) if run.inputs["settings"].get("redact") else fitted
