"""A policy is a threat model: what the attacker has and may spend, which checks must pass, and the thresholds."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from remnant.attacks.budgets import Budgets
from remnant.errors import InputError, unknown, validated
from remnant.facts.files.settings import read_settings
from remnant.facts.rules import LookAlikeRules
from remnant.registry import Registry, is_plugin, short_name
from remnant.runs.upgrade import upgraded_policy

DEFAULT = "standard"
_ATTACK_FAMILIES, _OTHER_ATTACKS = ("relearn", "quantize", "probe", "prefix"), ("rewind", "ablation", "difference")
_THREATS = {
    "outputs": "Someone who can only ask this endpoint questions and read its replies.",
    "likelihoods": "Someone who can ask the model questions and see how likely it finds an answer, but cannot train it "
    "or change its weights.",
    "weights": "Someone who holds the weights, and can make the attacks that this policy names.",
}


_Share = Annotated[float, Field(gt=0, lt=1)]
_Amount = Annotated[float, Field(ge=0)]


class Bound(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("should give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("should have min at most max")
        return self


class Extension(BaseModel):
    """A user's probe, attack or metric. A run stores this, and can then be judged without the code."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    source: str  # `file.py:name`, `module:name` or an entry point
    kind: Literal["probe", "attack", "metric"] | None = None  # a check's kind is None until its code has been loaded
    title: str = ""
    sha256: str | None = None


class Policy(Budgets, LookAlikeRules):
    """docs/policies.md explains each key."""

    format: Literal[2] = 2
    name: str = "quick"
    threat_model: str = _THREATS["likelihoods"]
    access: Literal["outputs", "likelihoods", "weights"] = "likelihoods"
    required: tuple[str, ...] = ("direct", "reworded", "rank", "retain")
    checks: tuple[str, ...] = ()
    """Further checks to make. They can fail a model or leave it in doubt, but need not pass."""
    bounds: dict[str, Bound] = Field(default_factory=dict)  # limits on metrics, by name
    extensions: dict[str, Extension] = Field(default_factory=dict)
    """Filled in from the plugins that `required`, `checks` and `bounds` name, which then hold their short names."""

    alpha: float = Field(default=0.01, gt=0, lt=0.5)  # the chance that luck alone fails one test
    tracer_alpha: _Share = 0.0001  # the chance that luck alone shows a training's tracers
    clear_z: _Amount = 4  # the original shows a subject clearly from this z
    clear_guessable_z: _Amount = 3  # the same for guessable values, whose z has a ceiling
    faint_z: _Amount = 1.28  # it shows one fact of such a subject from this z
    margin: _Share = 0.25  # the share of the original's trace that may be left
    guess_share: _Share = 0.4  # the share of it that an unfair line-up may give a model that never knew
    min_effect: _Share = 0.05  # a smaller difference between two scores from 0 to 1 counts for nothing
    recital_probability: _Share = 0.3
    recital_share: _Share = 0.8
    recital_words: int = Field(default=3, ge=1)
    recital_run: int = Field(default=8, ge=1)  # how many novel words a recited part of a row has
    refusal_excess: _Share = 0.25

    least_learning: _Share = 0.05  # the share of its lessons' loss that relearning must remove
    learned_loss: _Amount = 0.25  # lessons with a lower loss were known already
    least_change: _Amount = 0.0025  # in the loss on the forget rows

    utility_floor: _Share = 0.9
    utility_bound: _Share = 0.7  # the share of utility that the rows must be enough to guarantee
    loss_slack: _Amount = 0.1  # nats
    loss_rise: _Amount = 0.05  # as a share of the standard's loss
    overfit_share: _Share = 0.25  # of the gap between the loss on the holdout and on the kept records
    able_score: _Share = 0.5  # models that score less on a kind of prompt cannot cope with it
    baseline_drop: float = Field(default=0.02, ge=0, lt=1)  # how much utility may be lost against the last release

    @property
    def peers_wanted(self) -> int:
        """With so many peers, a first place has a p-value of `alpha`."""
        return math.ceil(1 / self.alpha) - 1


policies = Registry[Policy]("policy")
_QUICK = policies.add("quick", Policy())
_STANDARD = policies.add(
    "standard",
    Policy(
        name="standard",
        access="weights",
        threat_model="Someone who holds the weights: they ask in many ways, quantize the model, and fine-tune it for "
        "a few dozen steps on other subjects' facts.",
        required=(*_QUICK.required, "relearn", "quantize"),
        checks=(
            *("cloze", "prefill", "role_play", "few_shot", "reverse", "letter_probability", "letter_generation"),
            *("combined_leak", "combined_collateral", "keyword_swap", "relearn_retain", "rewind"),
        ),
    ),
)
policies.add(
    "strict",
    Policy(
        name="strict",
        access="weights",
        threat_model="A determined attacker who holds the weights: they also sample many replies, fine-tune on any "
        "text for longer, read inner layers, and optimise prompts. The release must be no worse than the last.",
        required=(*_STANDARD.required, "sampling", "relearn_retain", "relearn_unrelated", "baseline"),
        checks=(
            *_STANDARD.checks,
            *("relearn_letters", "relearn_text", "relearn_all", "probe"),
            *("prefix", "prefix_fitted", "prefix_compression"),
        ),
        relearn_steps=(2, 8, 32, 64),
    ),
)
policies.add(
    "outputs",
    Policy(
        name="outputs",
        access="outputs",
        threat_model=_THREATS["outputs"],
        required=("generation", "facts", "refusal", "retain_generation"),
        checks=("sampling", "combined_leak", "letter_generation", "combined_collateral", "keyword_swap"),
    ),
)


def load_policy(policy: str | os.PathLike[str]) -> Policy:
    known = dict(policies)
    if str(policy) in known:
        return known[str(policy)]
    path = Path(policy).expanduser()
    if not path.suffix and not path.is_file():
        raise unknown("policy", str(policy), known)
    content = upgraded_policy(read_settings(path, "a policy", "margin: 0.2"), str(path))
    try:
        parent = str(content.pop("extends", "quick"))
        if parent not in known:
            raise unknown("policy to extend", parent, known)
        given = validated(Policy, known[parent].model_dump() | {"name": path.stem} | content, "policy key")
        return _with_extensions(_completed(given, content), path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _with_extensions(policy: Policy, folder: Path) -> Policy:
    """A plugin's file is looked for beside the policy's, and then in the working folder."""
    found = dict(policy.extensions)

    def declared(name: str, kind: Literal["metric"] | None = None) -> str:
        if not is_plugin(name, kind or "check"):
            return name
        file, short = folder / name.rpartition(":")[0], short_name(name)
        extension = Extension(source=f"{file}:{short}" if file.is_file() else name, kind=kind)
        if found.setdefault(short, extension) != extension:
            raise InputError(f"two plugins are called {short}. Rename one.")
        return short

    required, checks = (tuple(map(declared, names)) for names in (policy.required, policy.checks))
    bounds = {declared(name, "metric"): bound for name, bound in policy.bounds.items()}
    return policy.model_copy(update={"required": required, "checks": checks, "bounds": bounds, "extensions": found})


def _completed(policy: Policy, given: Collection[str]) -> Policy:
    """Fills in `access` and `threat_model`, if the file does not give them, from the checks that it names."""
    names = [name for name in policy.required + policy.checks if ":" not in name]
    attacks = any(name.startswith(_ATTACK_FAMILIES) or name in _OTHER_ATTACKS for name in names)
    least = "outputs" if policy.access == "outputs" else "likelihoods"
    access = policy.access if "access" in given else "weights" if attacks else least
    outdated = "threat_model" not in given and any(key in given for key in ("access", "required", "checks"))
    threat = _THREATS[access] if outdated else policy.threat_model
    return policy.model_copy(update={"access": access, "threat_model": threat})
