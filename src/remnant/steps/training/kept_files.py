"""The training data that stays, for the routes that learn it again: all of it, and nothing else."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from remnant.errors import InputError
from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Passage
from remnant.facts.files.sources import DataArgument, values_of
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes
from remnant.steps.options import Settings
from remnant.steps.recipes import FACTS, KEEP
from remnant.wording import listed

_HELD_OUT = re.compile(r"(?i)(?<![a-z])(?:test|val|valid|validation|dev|eval|evaluation|h[oe]ld_?out)(?![a-z])")


def keep_of(data: DataArgument) -> Path | None:
    """The keep/ of a scan or a filter, if DATA is that folder, the run's own, or the scan's facts."""
    first, *others = values_of(data) or [""]
    path = Path(first).expanduser().absolute()
    home = path.parent if path.name in (FACTS, KEEP) else path
    return home / KEEP if not others and (home / KEEP).is_dir() and (home / "run.json").is_file() else None


def request_of(data: DataArgument) -> DataArgument:
    """A scan's folder and its keep/ stand for its facts."""
    keep = keep_of(data)
    return keep.with_name(FACTS) if keep and keep.with_name(FACTS).is_file() else data


def route_data(data: DataArgument, settings: Settings, uses_forget: bool, teaching: bool) -> tuple[Dataset, Dataset]:
    """(the request, the rows to train on). A scan's facts hold only a sample of other people, so keep/ replaces it."""
    keep = keep_of(data)
    if keep and not keep.with_name(FACTS).is_file():
        kept = _kept(keep, settings)
        return kept, kept
    request = settings.load_data(request_of(data), ["forget", "retain"], training=True, teaching=teaching)
    if keep is None:
        rows: list[Fact | Passage] = [*request.rows("retain"), *request.passages.get("retain", ())]
        if any(row.marking.is_sample for row in rows):
            raise InputError(
                f"the retain rows of {request.name} are only a scan's sample of the training data. Give the "
                f"{FACTS} that lies beside the scan's keep/, or that folder."
            )
        return request, request
    kept = _kept(keep, settings)

    def joined(ours: Any, theirs: Any) -> Any:
        return {split: rows for split, rows in ours.items() if split != "retain"} | {"retain": theirs.get("retain", ())}

    files = {**request.files, **kept.files} if uses_forget else kept.files
    splits, passages = joined(request.splits, kept.splits), joined(request.passages, kept.passages)
    return request, replace(kept, splits=splits, passages=passages, files=files)


def _kept(keep: Path, settings: Settings) -> Dataset:
    corpus = Corpus([str(keep)], "--data", settings.encoding, lambda cells: 0, Notes())
    held_out = [file.name for file in corpus.files if _HELD_OUT.search(file.name) and "train" not in file.name.lower()]
    files = [file for file in corpus.files if file.name not in held_out]
    files = [file for file in files if any(not record.is_metadata for record in file.records())]
    own = f"If it was trained on, give the files yourself, as in --data retain={keep}/FILE."
    if not files:
        raise InputError(f"{keep} holds no training file: {listed(held_out) or 'none'} looks like a test split. {own}")
    for file in files:
        for record in file.records():
            row = record.parsed()
            split = str(row.get("split", "")) if isinstance(row, dict) else ""
            if split not in OWN_SPLITS and _HELD_OUT.fullmatch(split):
                raise InputError(f"{record.origin} is of the {split} split. Take such rows out, and scan again.")
    try:
        kept = settings.load_data({"retain": [file.path for file in files]}, ["retain"], training=True)
    except InputError as error:
        raise InputError(f"cannot train on the files that were kept: {error}") from None
    if not held_out:
        return kept
    return replace(kept, notes=(*kept.notes, f"{listed(held_out)} looks like a test split, and is left out. {own}"))
