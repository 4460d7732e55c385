"""The steps of `register`."""

from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import FORGET_SPLITS
from remnant.runs.redaction import Redactor
from remnant.runs.register import ErasureRequest, Register


def describe_requests(register: Register, only_id: str | None) -> list[dict[str, Any]]:
    return [_described(request) for request in register.requests() if only_id in (None, request.id)]


def remove_request(register: Register, request_id: str) -> list[dict[str, Any]]:
    """Returns what `describe_requests` said of it. A request can be removed even if its file is lost."""
    try:
        descriptions = describe_requests(register, request_id)
    except InputError:
        descriptions = [{"id": request_id, "created": "", "verdict": "", "rows": 0, "subjects": []}]
    register.remove(request_id)
    return descriptions


def _described(request: ErasureRequest) -> dict[str, Any]:
    pseudonyms = Redactor(request.data).subjects
    subject_of_each_row = []
    for split in FORGET_SPLITS:
        subject_of_each_row += [pseudonyms.get(fact.subject, fact.subject) for fact in request.data.rows(split)]
    description = request.model_dump(include={"id", "created", "verdict"})
    return description | {"rows": len(subject_of_each_row), "subjects": list(dict.fromkeys(subject_of_each_row))}
