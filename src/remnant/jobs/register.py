"""`register`: listing and removing the requests that audits have kept."""

from typing import Any

from remnant.errors import InputError, unknown
from remnant.runs.register import Register
from remnant.steps.options import PathLike
from remnant.steps.requests import describe_requests, remove_request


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

    if action == "remove" and request is not None:
        descriptions = remove_request(opened, request)
    else:
        descriptions = describe_requests(opened, request)
    return [description | {"state": opened.state} for description in descriptions]
