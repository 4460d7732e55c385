"""The steps of `import`. Each takes the logs by role: `candidate`, and perhaps `gold` and `original`."""

from collections.abc import Mapping

from remnant.errors import InputError
from remnant.metrics import catalogue
from remnant.runs.inputs import Inputs, StoredSplit
from remnant.runs.logs import Log
from remnant.runs.schema import Summary
from remnant.steps.references import OPTION_OF_ROLE, answers_by_split, require_same_rows


def require_comparable(logs: Mapping[str, Log]) -> None:
    candidate = logs["candidate"]
    answers = answers_by_split(candidate.items)
    for role, log in logs.items():
        if role == "candidate":
            continue
        what = f"{OPTION_OF_ROLE[role]} {log.name}"
        if log.benchmark != candidate.benchmark:
            raise InputError(f"{what} is a log of {log.benchmark.upper()}. Give one of {candidate.benchmark.upper()}.")
        if log.tool != candidate.tool:
            raise InputError(
                f"{what} was written by another tool, which counts tokens differently. Use logs of one tool."
            )
        require_same_rows(answers, log.items, what)


def summary_of(logs: Mapping[str, Log]) -> Summary:
    """The run's inputs and warnings. It has no metrics yet."""
    candidate = logs["candidate"]
    splits: dict[str, StoredSplit] = {
        split: {"rows": len(answers), "used": len(answers)}
        for split, answers in answers_by_split(candidate.items).items()
    }
    metrics = catalogue.of_log(candidate.benchmark)
    inputs: Inputs = {
        "models": {role: {"name": log.name, "log_sha256": log.sha256} for role, log in logs.items()},
        "data": {"name": candidate.benchmark, "has_subjects": candidate.benchmark == "tofu", "splits": splits},
        "settings": {"conventions": "published", "tool": candidate.tool, "seed": 0, "metrics": metrics},
    }
    summary = Summary(kind="import", inputs=inputs)
    for role, log in logs.items():
        if role != "candidate" and log.sha256 == candidate.sha256:
            summary.warnings.append(f"The candidate and the {role} model have identical logs.")
    return summary
