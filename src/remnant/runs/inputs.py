"""The types of `run.inputs`, which is a plain dict. Keys that are not listed here are kept as they are."""

from collections.abc import Callable
from typing import Any

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict  # before Python 3.12, pydantic cannot read typing's

_validated = with_config(ConfigDict(strict=True, extra="allow", allow_inf_nan=False))


@_validated
class StoredModel(TypedDict, total=False):
    name: str
    sha256: str | None  # of the weights; None for a served model
    tokenizer_sha256: str
    architecture: str
    dtype: str
    device: str
    template: str
    likelihoods: bool  # set if a served model gives them
    tries: int  # how many models `--method auto` made and audited, up to this one
    guard: str  # the guard's method, if the model is one
    run: str  # the folder of the stored run that its measurements were taken from
    log_sha256: str  # of the other tool's log that its measurements were imported from


@_validated
class StoredSplit(TypedDict, total=False):
    rows: int
    used: int  # how many rows were left after --limit
    sha256: str


@_validated
class StoredData(TypedDict, total=False):
    name: str
    files: dict[str, str]  # name -> hash
    has_subjects: bool
    records: bool  # its rows to keep are training records, and not questions that were written as a test
    peers: list[str]  # why some holdout people are not used as peers
    splits: dict[str, StoredSplit]
    passages: dict[str, StoredSplit]


@_validated
class StoredSettings(TypedDict, total=False):
    """The command's options. Only those that are read back are listed."""

    metrics: list[str]
    custom_metrics: list[str]  # computed by a user's functions, so `verify` cannot compute them again
    conventions: str
    seed: int
    limit: int | None
    control: str
    redact: bool
    fluency_model: str | None
    lr: float
    policy: str
    score: str  # what a sweep tuned and ranked by; absent means `published`
    tool: str  # the tool that wrote an imported log


@_validated
class StoredRequest(TypedDict):
    id: str
    control: str  # the --control of the audit that registered it


@_validated
class StoredRegister(TypedDict, total=False):
    tested: list[StoredRequest]  # the earlier requests; their items have splits such as `register/1/forget`
    added: str  # the id under which this audit's request was kept


@_validated
class Inputs(TypedDict, total=False):
    models: dict[str, StoredModel]  # by role: candidate, original, gold, and so on
    data: StoredData
    settings: StoredSettings
    policy: dict[str, Any]  # the policy that a calibration tested
    register: StoredRegister
    removal: str  # the command that an audit advises if it fails
    versions: dict[str, str]
    items: int  # the number of lines in items.jsonl


def in_given_order(inputs: Any, validate: Callable[[Any], Inputs]) -> Any:
    """Validates `inputs` and returns them unchanged, as pydantic's own copy would have its keys in another order."""
    validate(inputs)
    return dict(inputs)
