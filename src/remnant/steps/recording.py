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
from remnant.facts.dataset import Dataset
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
    passages: dict[str, StoredSplit] = {
        split: {"rows": len(texts), "sha256": joined_digest(json.dumps(passage.text) for passage in texts)}
        for split, texts in used.passages.items()
    }
    return {
        **({"passages": passages} if passages else {}),
        "name": data.name,
        "files": dict(data.files),
        "has_subjects": data.has_subjects,
        "splits": {
            split: {"rows": len(facts), "used": len(used.rows(split)), "sha256": digests[split]}
            for split, facts in data.splits.items()
        },
    }


def add_metrics(summary: Summary, records: Records) -> None:
    summary.controls = catalogue.compute(records, summary.inputs["settings"])
    summary.metrics = summary.controls.pop("candidate", {})


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def locking(data: Dataset, settings: Settings, earlier: Sequence[Path] = ()) -> Lock | None:
    """None if the run's texts stay in clear, or none are kept. `earlier` are the files that open --baseline's."""
    if settings.in_clear or settings.redact or not (data.own or earlier):
        return None
    return Lock(list(map(Path, data.paths)) if data.own else [], earlier)


def finish(destination: Destination, summary: Summary, items: Sequence[Item] = (), lock: Lock | None = None) -> Run:
    """`lock` is from `locking`."""
    if lock is not None and items and group.leads:
        lock_away(items, lock, destination.partial)
        summary.inputs["texts"] = "locked"
    summary.created = now()
    summary.inputs["versions"] = {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
    summary.usage = {"seconds": round(time.monotonic() - destination.started, 2)}
    if sys.platform != "win32":
        import resource

        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # bytes on macOS, KiB elsewhere
        summary.usage["peak_memory_mib"] = round(peak / (2**20 if sys.platform == "darwin" else 2**10))
    statements = to_sign(summary) if destination.key and summary.kind == "audit" else []
    return destination.finish(summary, items, report_html(summary, items), statements)
