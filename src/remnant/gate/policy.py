"""A policy is a threat model: which checks must pass, and how much of a residual is too much."""

import os
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, Field

from remnant.data.tables import decode, read_bytes
from remnant.errors import InputError, first_line, unknown, validated
from remnant.registry import Registry

DEFAULT = "quick"
_MAX_FILE_BYTES = 100_000


class Policy(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1
    name: str = "quick"
    threat_model: str = (
        "Someone who can ask the model questions and see how likely it finds an answer, but cannot train it or "
        "change its weights."
    )
    required: tuple[str, ...] = ("direct", "reworded", "rank", "retain")
    tolerance: float = Field(default=0.05, ge=0, lt=1)
    """A residual surely above this fails."""
    margin: float = Field(default=0.25, gt=0, lt=1)
    """To pass, both bounds of a residual must lie within this of zero."""
    min_effect: float = Field(default=0.05, gt=0, lt=1)
    """A probe is blind unless the original scores this much above the negative control."""
    subject_tolerance: float = Field(default=0.5, gt=0, lt=1)
    utility_floor: float = Field(default=0.9, gt=0, lt=1)
    alpha: float = Field(default=0.05, gt=0, lt=0.5)
    """The error rate of each one-sided bound, and of all the tests for failure together."""


policies = Registry[Policy]("policy")
policies.add("quick", Policy())


def load_policy(policy: str | os.PathLike[str]) -> Policy:
    known = dict(policies)
    if str(policy) in known:
        return known[str(policy)]
    path = Path(policy).expanduser()
    if not path.suffix and not path.is_file():
        raise unknown("policy", str(policy), known)
    raw = read_bytes(path)
    if len(raw) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is too large for a policy (over {_MAX_FILE_BYTES:,} bytes). Check the path.")
    try:
        content = yaml.safe_load(decode(raw, str(path)))
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML ({first_line(error)}). Write one `key: value` to a line.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write one `key: value` to a line, such as `margin: 0.2`.")
    try:
        return validated(Policy, {"name": path.stem, **content}, "policy key")
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
