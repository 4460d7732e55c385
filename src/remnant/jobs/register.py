"""`register`: listing and removing the requests that audits have kept."""

from typing import Any

from remnant.errors import InputError, unknown
from remnant.facts.dataset import FORGET_SPLITS
from remnant.runs.redaction import Redactor
from remnant.runs.register import ErasureRequest, Register
from remnant.steps.options import PathLike


def register(action: str, folder: PathLike, *, request: str | None = None) -> list[dict[str, Any]]:
    """Lists a register's erasure requests, or removes one. It needs the key that the register was made with.

    Args:
        action: `list` or `remove`.
        folder: The folder that was given to `audit` as `register`.
        request: The id of the request to remove, or of the only one to list.
    Returns: For each request that was listed or removed, its `id`, `created`, first `verdict`, number of `rows`, and
        its `subjects` as pseudonyms; and the `state` of the whole register.
    """
    if action not in ("list", "remove"):
        raise unknown("action", action, ("list", "remove"))
    if action == "remove" and request is None:
        raise InputError("remove needs --request ID. See the ids with `remnant register list`.")
    opened = Register(folder)
    if request is not None and request not in opened.ids():
        raise unknown("--request", request, opened.ids())
    try:
        chosen = [_described(kept) for kept in opened.requests() if request in (None, kept.id)]
    except InputError:
        if action == "list":
            raise
        chosen = [{"id": request, "created": "", "verdict": "", "rows": 0, "subjects": []}]  # its file may be lost
    if action == "remove" and request is not None:
        opened.remove(request)
    return [described | {"state": opened.state} for described in chosen]


def _described(request: ErasureRequest) -> dict[str, Any]:
    rows = [fact for split in FORGET_SPLITS for fact in request.data.rows(split)]
    pseudonyms = Redactor(request.data).subjects
    subjects = list(dict.fromkeys(pseudonyms.get(fact.subject, fact.subject) for fact in rows))
    return request.model_dump(include={"id", "created", "verdict"}) | {"rows": len(rows), "subjects": subjects}
