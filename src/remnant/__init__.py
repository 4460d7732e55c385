"""Did the language model really forget? Unlearning audits with controls and error bars."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from remnant.errors import InputError
    from remnant.jobs.auditing import audit
    from remnant.jobs.caching import cache
    from remnant.jobs.evaluation import evaluate
    from remnant.jobs.importing import import_log
    from remnant.jobs.inspection import check_data, list_available
    from remnant.jobs.reporting import report
    from remnant.jobs.training import finetune, unlearn
    from remnant.jobs.verification import verify
    from remnant.runs.run import Run
    from remnant.study.calibration import calibrate
    from remnant.study.comparison import compare
    from remnant.study.demo import demo
    from remnant.study.meta_evaluation import meta
    from remnant.study.protocols import protocol
    from remnant.study.ranking import leaderboard
    from remnant.study.sweeping import sweep
    from remnant.train.method import Method

__all__ = [
    "InputError",
    "Method",
    "Run",
    "audit",
    "cache",
    "calibrate",
    "check_data",
    "compare",
    "demo",
    "evaluate",
    "finetune",
    "import_log",
    "leaderboard",
    "list_available",
    "meta",
    "protocol",
    "report",
    "sweep",
    "unlearn",
    "verify",
]

_HOMES = {
    "InputError": "errors",
    "Method": "train.method",
    "Run": "runs.run",
    "audit": "jobs.auditing",
    "cache": "jobs.caching",
    "calibrate": "study.calibration",
    "check_data": "jobs.inspection",
    "compare": "study.comparison",
    "demo": "study.demo",
    "evaluate": "jobs.evaluation",
    "finetune": "jobs.training",
    "import_log": "jobs.importing",
    "leaderboard": "study.ranking",
    "list_available": "jobs.inspection",
    "meta": "study.meta_evaluation",
    "protocol": "study.protocols",
    "report": "jobs.reporting",
    "sweep": "study.sweeping",
    "unlearn": "jobs.training",
    "verify": "jobs.verification",
}


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that `remnant --help` starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'remnant' has no attribute '{name}'")
    return getattr(import_module(f"remnant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
