"""Did the language model really forget? Unlearning audits with controls and error bars."""

import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from remnant.attacks.attack import Attack as Attack
    from remnant.backends.base import Backend as Backend
    from remnant.backends.base import Reply as Reply
    from remnant.backends.base import TokenScores as TokenScores
    from remnant.backends.base import Unavailable as Unavailable
    from remnant.errors import InputError as InputError
    from remnant.jobs.attest import attest as attest
    from remnant.jobs.audit import audit as audit
    from remnant.jobs.cache import cache as cache
    from remnant.jobs.close import close as close
    from remnant.jobs.evaluate import evaluate as evaluate
    from remnant.jobs.exposure import exposure as exposure
    from remnant.jobs.filter import filter as filter
    from remnant.jobs.finetune import finetune as finetune
    from remnant.jobs.import_log import import_log as import_log
    from remnant.jobs.inspection import check_data as check_data
    from remnant.jobs.inspection import list_available as list_available
    from remnant.jobs.register import register as register
    from remnant.jobs.report import report as report
    from remnant.jobs.scan import scan as scan
    from remnant.jobs.unlearn import unlearn as unlearn
    from remnant.jobs.verify import verify as verify
    from remnant.measure.probes import Prompt as Prompt
    from remnant.runs.run import Run as Run
    from remnant.scan.recognizers import Recognizer as Recognizer
    from remnant.scan.recognizers import Span as Span
    from remnant.study.calibration.calibrate import calibrate as calibrate
    from remnant.study.leaderboard.compare import compare as compare
    from remnant.study.leaderboard.leaderboard import leaderboard as leaderboard
    from remnant.study.meta.evaluate import meta as meta
    from remnant.study.protocols import protocol as protocol
    from remnant.study.sweep.sweep import sweep as sweep
    from remnant.study.testbed.demo import demo as demo
    from remnant.train.method import Method as Method
    from remnant.train.method import WeightEdit as WeightEdit

_HOMES = {
    "Attack": "attacks.attack",
    "Backend": "backends.base",
    "Prompt": "measure.probes",
    "Reply": "backends.base",
    "TokenScores": "backends.base",
    "Unavailable": "backends.base",
    "InputError": "errors",
    "Method": "train.method",
    "Recognizer": "scan.recognizers",
    "Run": "runs.run",
    "Span": "scan.recognizers",
    "WeightEdit": "train.method",
    "attest": "jobs.attest",
    "audit": "jobs.audit",
    "cache": "jobs.cache",
    "calibrate": "study.calibration.calibrate",
    "check_data": "jobs.inspection",
    "close": "jobs.close",
    "compare": "study.leaderboard.compare",
    "demo": "study.testbed.demo",
    "evaluate": "jobs.evaluate",
    "exposure": "jobs.exposure",
    "filter": "jobs.filter",
    "finetune": "jobs.finetune",
    "import_log": "jobs.import_log",
    "leaderboard": "study.leaderboard.leaderboard",
    "list_available": "jobs.inspection",
    "meta": "study.meta.evaluate",
    "protocol": "study.protocols",
    "register": "jobs.register",
    "report": "jobs.report",
    "scan": "jobs.scan",
    "sweep": "study.sweep.sweep",
    "unlearn": "jobs.unlearn",
    "verify": "jobs.verify",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    """Names are imported on first use, so that `remnant --help` starts at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'remnant' has no attribute '{name}'")
    return getattr(import_module(f"remnant.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the package `remnant.scan` must not hide the function of that name."""
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
