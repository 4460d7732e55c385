"""A finished scan, read back: which records of the training files are whose, and how to write them with edits."""

import json
import shutil
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from remnant.facts.files.columns import Columns
from remnant.records.corpus import Corpus
from remnant.records.notes import Notes
from remnant.records.record import Record
from remnant.runs.run import Run
from remnant.scan.recognizers import RARE_WORDS
from remnant.steps.options import Settings
from remnant.steps.recipes import FACTS, KEEP

Edits = dict[str, dict[int, Any]]
"""By file, and then by record."""


@dataclass(frozen=True)
class Removal:
    training: Path  # the folder that was scanned
    scan: Path
    settings: Settings  # how to read the files

    @property
    def keep(self) -> Path:
        return self.scan / KEEP

    @property
    def facts(self) -> Path:
        return self.scan / FACTS

    @cached_property
    def corpus(self) -> Corpus:
        header_rank = Columns(self.settings.columns, Notes()).header_rank
        return Corpus([str(self.training)], "--data", self.settings.encoding, header_rank, Notes())

    @cached_property
    def own(self) -> dict[str, list[Record]]:
        """Each subject's own records."""
        return self._records("own")

    @cached_property
    def mentions(self) -> dict[str, list[Record]]:
        return self._records("mention")

    def _records(self, kind: str) -> dict[str, list[Record]]:
        subjects_at = defaultdict(list)
        for action in Run.load(self.scan).scan["records"]:
            if action["kind"] == kind:
                subjects_at[action["file"], action.get("sheet", ""), action["row"]].append(action["subject"])
        records = defaultdict(list)
        for record in self.corpus.records():
            for subject in subjects_at.get((record.file, record.sheet, record.row), ()):
                records[subject].append(record)
        return dict(records)

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """Each subject's phones, dates and other values, as the scan found them."""
        values: dict[str, list[str]] = defaultdict(list)
        with self.facts.open(encoding="utf-8") as lines:
            for row in map(json.loads, lines):
                subject = row["subject"] if row["split"] == "forget" else row.get("mention_of")
                for secret, field in zip(row.get("secret", ()), row.get("field", ()), strict=True):
                    if subject and field != RARE_WORDS and secret not in values[subject]:
                        values[subject].append(secret)
        return values

    def write(self, out: Path, edits: Edits) -> None:
        """Writes the training files, with these edits, to a new folder."""
        for file in self.corpus.files:
            target = out / file.name
            target.parent.mkdir(parents=True, exist_ok=True)
            if edits.get(file.name):
                file.write(target, edits[file.name], file.parts())
            else:
                shutil.copyfile(file.path, target)
