"""The unlearning methods by name: building one from --method and --set, and what `remnant list methods` says."""

from collections.abc import Mapping, Sequence
from inspect import getdoc
from typing import Any

from remnant.errors import InputError, validated
from remnant.guards import methods as guards
from remnant.registry import Registry
from remnant.train.method import BaseMethod, Method, WeightEdit
from remnant.train.methods import baselines, losses, removal

_BUILT_IN = {
    losses: "GradAscent GradDiff IdkNLL IdkDPO AltPO NPO SAM SimNPO RMU UNDIAL WGA SatImp CE-U PDU",
    baselines: "TaskVector WHP RWKU-GA RWKU-NPO RWKU-DPO RWKU-RT",
    removal: "Retrain Refit Distill MSA RepSelect Redraw auto",
    guards: "ICU RepE ECO PromptFilter OutputFilter",
}
methods = Registry[type[BaseMethod]]("method")
for _module, _names in _BUILT_IN.items():
    for _name in _names.split():
        methods.add(_name, getattr(_module, (_name[0].upper() + _name[1:]).replace("-", "")))


def name_of(method: BaseMethod) -> str:
    return next((name for name, kind in methods if kind is type(method)), type(method).__name__)


def about(kind: type[BaseMethod]) -> str:
    summary = (getdoc(kind) or "").replace(f" (arXiv {kind.paper})", "")
    lines = [summary, f"Paper: arXiv {kind.paper}. " * bool(kind.paper) + f"Needs: {'; '.join(kind().needs())}."]
    if issubclass(kind, Method) and not issubclass(kind, removal.Route):
        lines.append(f"By default --lr {kind.lr:g} --epochs {kind.epochs} --schedule {kind.schedule}.")
    for name, field in kind.model_fields.items():
        lines.append(f"  {name}={'' if field.default == () else field.default}: {field.description}")
    return "\n".join(lines)


def build_method(method: str | type[BaseMethod], settings: Mapping[str, Any] | Sequence[str]) -> BaseMethod:
    kind = method_class(method)
    return validated(kind, setting_pairs(settings), f"{kind.__name__} setting")


def method_class(method: str | type[BaseMethod]) -> type[BaseMethod]:
    kind = methods.get(method) if isinstance(method, str) else method
    if not (isinstance(kind, type) and issubclass(kind, Method | WeightEdit | guards.GuardMethod | removal.Route)):
        raise InputError(f"--method {method} is not an unlearning method. Subclass remnant.Method or WeightEdit.")
    if issubclass(kind, Method) and kind.forget_loss is Method.forget_loss:
        raise InputError(f"--method {method} has no forget_loss. Define forget_loss(self, forget).")
    if issubclass(kind, WeightEdit) and kind.edit is WeightEdit.edit:
        raise InputError(f"--method {method} has no edit. Define edit(self, model, tokenizer, forget, retain).")
    return kind


def setting_pairs(settings: Mapping[str, Any] | Sequence[str]) -> Mapping[str, Any]:
    if isinstance(settings, Mapping):
        return settings
    pairs = {}
    for setting in [settings] if isinstance(settings, str) else settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: expected KEY=VALUE, such as --set beta=0.1.")
        pairs[key.strip()] = value.strip()
    return pairs
