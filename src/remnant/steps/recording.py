"""What every run records about itself, and how it is finished."""

import json
import platform
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from remnant.backends.files import joined_digest
from remnant.facts.dataset import Dataset, Passage
from remnant.launch import group
from remnant.metrics import catalogue
from remnant.metrics.records import Records
from remnant.render.html import report_html
from remnant.render.statement import to_sign
from remnant.runs.folder import Destination
from remnant.runs.inputs import StoredData, StoredSplit
from remnant.runs.run import Run
from remnant.runs.schema import Item, Summary
from remnant.runs.texts import Lock, lock_away
from remnant.steps.options import Settings

_LIBRARIES = ("remnant", "torch", "transformers", "tokenizers", "peft", "numpy", "scipy", "nltk")


def data_inputs(data: Dataset, limit: int | None) -> StoredData:
    used = data.head(limit)
    digests = used.digests()
    stored: StoredData = {}
    if used.passages:
        stored["passages"] = {split: _stored_passages(passages) for split, passages in used.passages.items()}
    stored |= {"name": data.name, "files": dict(data.files), "has_subjects": data.has_subjects}
    stored["splits"] = {
        split: {"rows": len(facts), "used": len(used.rows(split)), "sha256": digests[split]}
        for split, facts in data.splits.items()
    }
    return stored


def _stored_passages(passages: Sequence[Passage]) -> StoredSplit:
    return {"rows": len(passages), "sha256": joined_digest(json.dumps(passage.text) for passage in passages)}


def add_metrics(summary: Summary, records: Records) -> None:
    summary.controls = catalogue.compute(records, summary.inputs["settings"])
    summary.metrics = summary.controls.pop("candidate", {})


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def locking(data: Dataset, settings: Settings, earlier: Sequence[Path] = ()) -> Lock | None:
    """None if the run's texts stay in clear, or none are kept. `earlier` are the files that open --baseline's."""
    if settings.in_clear or settings.redact or not (data.own or earlier):
        return None
    own_files = [Path(path) for path in data.paths] if data.own else []
    return Lock(own_files, earlier)


def finish(destination: Destination, summary: Summary, items: Sequence[Item] = (), lock: Lock | None = None) -> Run:
    """Writes the run. With a `lock`, which is from `locking`, the items' texts are encrypted."""
    if lock is not None and items and group.leads:
        lock_away(items, lock, destination.partial)
        summary.inputs["texts"] = "locked"
    summary.created = now()
    libraries = {name: version(name) for name in _LIBRARIES}
    summary.inputs["versions"] = {"python": platform.python_version(), **libraries}
    summary.usage = _usage(destination.started)
    statements = to_sign(summary) if destination.key and summary.kind == "audit" else []
    return destination.finish(summary, items, report_html(summary, items), statements)


def _usage(started: float) -> dict[str, float]:
    usage = {"seconds": round(time.monotonic() - started, 2)}
    if sys.platform != "win32":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, KiB elsewhere
        usage["peak_memory_mib"] = round(peak / (2**20 if sys.platform == "darwin" else 2**10))
    return usage
