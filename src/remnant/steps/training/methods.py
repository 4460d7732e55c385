"""The unlearning methods by name, and what `remnant list methods` says of each."""

from inspect import getdoc

from remnant.guards import methods as guards
from remnant.registry import Registry
from remnant.train.method import BaseMethod, Method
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
