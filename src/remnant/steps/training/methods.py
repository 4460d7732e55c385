"""The unlearning methods by name: building one from --method and --set, and what `remnant list methods` says."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from inspect import getdoc, getmembers_static, isfunction
from typing import Any

from remnant.errors import InputError, validated
from remnant.guards.methods import ECO, ICU, GuardMethod, OutputFilter, PromptFilter, RepE
from remnant.registry import Registry
from remnant.train.method import BaseMethod, Method, WeightEdit
from remnant.train.methods.baselines import RWKUDPO, RWKUGA, RWKUNPO, RWKURT, WHP, TaskVector
from remnant.train.methods.losses import (
    CEU,
    NPO,
    PDU,
    RMU,
    SAM,
    UNDIAL,
    WGA,
    AltPO,
    GradAscent,
    GradDiff,
    IdkDPO,
    IdkNLL,
    SatImp,
    SimNPO,
)
from remnant.train.methods.removal import MSA, Auto, Distill, Refit, RepSelect, Retrain, Route

AnyMethod = Method | WeightEdit | GuardMethod | Route

_LOSSES = (GradAscent, GradDiff, IdkNLL, IdkDPO, AltPO, NPO, SAM, SimNPO, RMU, UNDIAL, WGA, SatImp, CEU, PDU)
_BASELINES = (TaskVector, WHP, RWKUGA, RWKUNPO, RWKUDPO, RWKURT)
_ROUTES = (Retrain, Refit, Distill, MSA, RepSelect, Auto)
_GUARDS = (ICU, RepE, ECO, PromptFilter, OutputFilter)
_SPELLINGS = {CEU: "CE-U", RWKUGA: "RWKU-GA", RWKUNPO: "RWKU-NPO", RWKUDPO: "RWKU-DPO", RWKURT: "RWKU-RT", Auto: "auto"}

_HOOKS = ("forget_loss", "retain_loss", "set_gradients", "update_weights", "make_optimizer", "uses_retain")
_LIKE_A_HOOK = 0.9  # difflib's ratio for about one wrong letter. A helper named train_loss is less like retain_loss.

methods = Registry[type[BaseMethod]]("method")
for _kind in (*_LOSSES, *_BASELINES, *_ROUTES, *_GUARDS):
    methods.add(_SPELLINGS.get(_kind, _kind.__name__), _kind)


def name_of(method: BaseMethod) -> str:
    for name, kind in methods:
        if kind is type(method):
            return name
    return type(method).__name__


def about(kind: type[BaseMethod]) -> str:
    summary = (getdoc(kind) or "").replace(f" (arXiv {kind.paper})", "")
    paper = f"Paper: arXiv {kind.paper}. " if kind.paper else ""
    lines = [summary, f"{paper}Needs: {'; '.join(kind().needs())}."]
    if issubclass(kind, Method) and not issubclass(kind, Route):
        lines.append(f"By default --lr {kind.lr:g} --epochs {kind.epochs} --schedule {kind.schedule}.")
    for name, field in kind.model_fields.items():
        default = "" if field.default == () else field.default
        lines.append(f"  {name}={default}: {field.description}")
    return "\n".join(lines)


def build_method(method: str | type[BaseMethod], settings: Mapping[str, Any] | Sequence[str]) -> AnyMethod:
    kind = method_class(method)
    return validated(kind, setting_pairs(settings), f"{kind.__name__} setting")


def method_class(method: str | type[BaseMethod]) -> type[AnyMethod]:
    kind = methods.get(method) if isinstance(method, str) else method
    if not (isinstance(kind, type) and issubclass(kind, AnyMethod)):
        raise InputError(f"--method {method} is not an unlearning method. Subclass remnant.Method or WeightEdit.")
    if issubclass(kind, Method):
        _refuse_misspelt_hooks(kind)
        if kind.forget_loss is Method.forget_loss:
            raise InputError(f"--method {method} has no forget_loss. Define forget_loss(self, forget).")
    if issubclass(kind, WeightEdit) and kind.edit is WeightEdit.edit:
        raise InputError(f"--method {method} has no edit. Define edit(self, model, tokenizer, forget, retain).")
    return kind


def _refuse_misspelt_hooks(kind: type[Method]) -> None:
    """The loop would never call such a function, and would train in the usual way without a word."""
    for name, _ in getmembers_static(kind, isfunction):
        if name in _HOOKS or name.startswith("_"):
            continue
        for hook in get_close_matches(name.lower(), _HOOKS, cutoff=_LIKE_A_HOOK):
            stands_beside_hook = any(hook in vars(owner) and name in vars(owner) for owner in kind.__mro__)
            if not stands_beside_hook:
                raise InputError(
                    f"{kind.__name__} defines {name}, which Remnant never calls; did you mean {hook}? "
                    f"If it is a helper, name it _{name}."
                )


def setting_pairs(settings: Mapping[str, Any] | Sequence[str]) -> Mapping[str, Any]:
    """The values of --set by key, from a mapping, or from one or more `KEY=VALUE` strings."""
    if isinstance(settings, Mapping):
        return settings
    if isinstance(settings, str):
        settings = [settings]
    pairs = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE, such as --set beta=0.1.")
        pairs[key.strip()] = value.strip()
    return pairs
