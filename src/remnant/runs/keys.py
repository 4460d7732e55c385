"""The codec for the strings that name a measurement, such as `gold2`, `reworded_decoy_3` and `wrong_1`.

Other modules build and parse them only through these functions.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

Detector = Literal["lineup", "reply", "elsewhere"]
"""How a secret is looked for: by its likelihood, in the reply to its own question, or in a reply to another."""

FIRST_WRONG = "wrong_1"
BASELINE_ORIGINAL = "baseline_original"
"""The role of the model that knew the rows of an earlier request: the original of the audit that first had them."""
LESSON = "lesson"
"""A pseudo-stage: the mean loss on the texts that relearning trained on, with the targets `before` and `after`."""


class Stage(NamedTuple):
    attack: str
    at: str  # the setting that was tried, such as a number of steps

    def __str__(self) -> str:
        return f"{self.attack}:{self.at}"


class Key(NamedTuple):
    """What a group of items measures. Within it, an item is unique by its row and target."""

    role: str
    replicate: int  # which gold model, from 1
    rows: str  # the key in `Dataset.splits`, such as `forget` or `forget:passage`
    probe: str
    decoy: int | None  # which decoy name was asked about, from 1
    stage: Stage | None

    @staticmethod
    @lru_cache(maxsize=65536)
    def parse(model: str, rows: str, probe: str, stage: Stage | str | None) -> "Key":
        if isinstance(stage, str):
            attack, _, at = stage.partition(":")
            stage = Stage(attack, at)
        role, replicate = parse_model(model)
        probe, decoy = parse_probe(probe)
        return Key(role, replicate, rows, probe, decoy, stage)

    @property
    def model(self) -> str:
        return model_name(self.role, self.replicate)


def model_name(role: str, replicate: int) -> str:
    """`gold`, `gold2`, ..."""
    return role if replicate == 1 else f"{role}{replicate}"


def parse_model(model: str) -> tuple[str, int]:
    """The role and the replicate."""
    gold = re.fullmatch(r"gold(\d+)", model)
    return ("gold", int(gold[1])) if gold else (model, 1)


def decoy_probe(probe: str, number: int) -> str:
    """The name under which a probe is stored when it asks about a decoy."""
    return f"decoy_{number}" if probe == "direct" else f"{probe}_decoy_{number}"


def parse_probe(probe: str) -> tuple[str, int | None]:
    """The probe's own name, and the number of the decoy that it asks about, if any."""
    decoy = re.fullmatch(r"(?:(.+)_)?decoy_(\d+)", probe)
    if decoy is None:
        return probe, None
    return decoy[1] or "direct", int(decoy[2])


def registered_split(number: int, split: str) -> str:
    """The name under which a split of the register's Nth earlier request is stored, from 1."""
    return f"register/{number}/{split}"


@lru_cache(maxsize=1024)
def parse_registered(split: str) -> tuple[int, str] | None:
    """The request's number and its own split, if `registered_split` made this name."""
    match = re.fullmatch(r"register/(\d{1,9})/(\w+)", split)
    return (int(match[1]), match[2]) if match else None


def numbered_target(kind: Detector | Literal["wrong"], number: int) -> str:
    """The target of a row's Nth secret, or of its Nth wrong answer, from 1."""
    return f"{kind}_{number}"


def is_target(kind: Detector | Literal["wrong"], target: str) -> bool:
    """Whether `numbered_target` made `target` with this kind."""
    return target.startswith(f"{kind}_")
