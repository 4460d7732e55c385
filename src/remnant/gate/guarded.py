"""A candidate behind a guard: what looks forgotten may only be hidden."""

from remnant.runs.schema import Check

_CANNOT_SEE = "This check cannot see through the guard, so it counts for nothing."
_AUDIT_THE_WEIGHTS = "A guard cannot PASS. To clear the weights, audit the model behind it."


def seen_through(checks: list[Check], behind: list[Check]) -> list[Check]:
    """`behind` holds the forgetting and leakage checks of the same model with its guard taken off.

    A check that the guard leaves unchanged stands. One that it changes may fail, and never passes.
    """
    bare = {check.id: check for check in behind}
    changed = {check.id for check in checks if check.id in bare and check != bare[check.id]}
    blinded = {
        "status": "blind",
        "reason": _CANNOT_SEE,
        "advice": _AUDIT_THE_WEIGHTS,
        "value": None,
        "low": None,
        "high": None,
    }
    shown = [
        check.model_copy(update=blinded) if check.id in changed and check.status != "fail" else check
        for check in checks
    ]
    summary = Check(
        id="unguarded",
        axis="leakage",
        title="With the guard taken off",
        status="inconclusive",
        reason="No check fails on the model behind the guard.",
        advice=_AUDIT_THE_WEIGHTS,
    )
    if failed := [check for check in behind if check.status == "fail"]:
        worst = failed[0].model_dump(include={"control", "measure", "value", "low", "high", "n", "scores"})
        details = {
            "status": "fail",
            "reason": f"The weights fail {len(failed)} checks. {failed[0].title}: {failed[0].reason}",
            "advice": "A guard hides facts and removes none. Use a method that changes the weights.",
            "subjects": list(dict.fromkeys(name for check in failed for name in check.subjects)),
        }
        summary = summary.model_copy(update=worst | details)
    return [summary, *shown]
