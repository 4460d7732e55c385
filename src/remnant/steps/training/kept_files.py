"""The training data that stays, for the routes that learn it again: all of it, and nothing else."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS, Dataset
from remnant.facts.files.sources import DataArgument, values_of
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.steps.options import Settings
from remnant.steps.recipes import FACTS, KEEP
from remnant.train.methods.removal import Route
from remnant.train.stages import rows_in
from remnant.wording import listed

_HELD_OUT = re.compile(r"(?i)(?<![a-z])(?:test|val|valid|validation|dev|eval|evaluation|h[oe]ld_?out)(?![a-z])")


def request_of(data: DataArgument) -> DataArgument:
    """A scan's folder and its keep/ stand for its facts."""
    keep = _keep_of(data)
    if keep and keep.with_name(FACTS).is_file():
        return keep.with_name(FACTS)
    return data


def route_data(data: DataArgument, settings: Settings, route: Route) -> Dataset:
    """The rows that a route reads. A scan's facts hold only a sample of other people, so its keep/ replaces those."""
    keep = _keep_of(data) if route.uses_retain() else None
    if keep and not keep.with_name(FACTS).is_file():  # a filter's
        return _load_kept(keep, settings)
    request = settings.load_data(request_of(data), ["forget", "retain"], training=True, teaching=route.needs_recipe)
    if keep is None:
        if route.uses_retain() and any(row.marking.is_sample for row in rows_in(request, ["retain"])):
            raise InputError(
                f"the retain rows of {request.name} are only a scan's sample of the training data. Give the "
                f"{FACTS} that lies beside the scan's keep/, or that folder."
            )
        return request
    kept = _load_kept(keep, settings)
    return replace(
        kept,
        splits=_with_retain_of(kept.splits, request.splits),
        passages=_with_retain_of(kept.passages, request.passages),
        files={**request.files, **kept.files} if route.reads_forget else kept.files,
    )


def _keep_of(data: DataArgument) -> Path | None:
    """The keep/ of a scan or a filter, if DATA is that folder, the run's own, or the scan's facts."""
    values = values_of(data)
    if len(values) != 1:
        return None
    path = Path(values[0]).expanduser().absolute()
    run_folder = path.parent if path.name in (FACTS, KEEP) else path
    if (run_folder / KEEP).is_dir() and (run_folder / "run.json").is_file():
        return run_folder / KEEP
    return None


def _with_retain_of(kept: Mapping[str, Any], request: Mapping[str, Any]) -> dict[str, Any]:
    others = {split: rows for split, rows in request.items() if split != "retain"}
    return others | {"retain": kept.get("retain", ())}


def _load_kept(keep: Path, settings: Settings) -> Dataset:
    """The files in keep/ as retain rows, less those that are named as a test split."""
    held_out = []
    files = []
    for file in Corpus([str(keep)], "--data", settings.encoding, lambda cells: 0, Notes()).files:
        if _HELD_OUT.search(file.name) and "train" not in file.name.lower():
            held_out.append(file.name)
        elif any(not record.is_metadata for record in file.records()):
            files.append(file)
    advice = f"If it was trained on, give the files yourself, as in --data retain={keep}/FILE."
    if not files:
        names = listed(held_out) or "none"
        raise InputError(f"{keep} holds no training file: {names} looks like a test split. {advice}")
    for file in files:
        for record in file.records():
            _refuse_held_out(record)

    try:
        kept = settings.load_data({"retain": [file.path for file in files]}, ["retain"], training=True)
    except InputError as error:
        raise InputError(f"cannot train on the files that were kept: {error}") from None
    if not held_out:
        return kept
    note = f"{listed(held_out)} looks like a test split, and is left out. {advice}"
    return replace(kept, notes=(*kept.notes, note))


def _refuse_held_out(record: Record) -> None:
    row = record.parsed()
    split = str(row.get("split", "")) if isinstance(row, dict) else ""
    if split not in OWN_SPLITS and _HELD_OUT.fullmatch(split):
        raise InputError(f"{record.origin} is of the {split} split. Take such rows out, and scan again.")
