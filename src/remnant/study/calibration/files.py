"""A world of the user's own training files and command. Each model comes from the whole job: scan, and then attest."""

import json
import os
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from remnant.jobs.attest import attest
from remnant.jobs.scan import scan
from remnant.lineage import command as commands
from remnant.lineage.copies import Copy
from remnant.lineage.envelope import LINEAGE
from remnant.records.notes import Notes
from remnant.records.record import Followed
from remnant.study.calibration import evasions, mistakes
from remnant.study.calibration.job import Job
from remnant.study.calibration.removal import Edits, Removal
from remnant.study.calibration.settings import Group
from remnant.study.calibration.world import Request, World


@contextmanager
def _whole_or_absent(out: Path) -> Iterator[Path]:
    """A folder to fill, which gets the name `out` only once it is whole."""
    unfinished = out.with_name(f"{out.name}-unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    yield unfinished
    unfinished.rename(out)


@dataclass(frozen=True)
class FilesWorld(World):
    job: Job

    @property
    def names(self) -> Sequence[str]:
        return self.job.names

    @cached_property
    def _given(self) -> Copy:
        return Copy(self.job.data, Notes())

    @cached_property
    def _training(self) -> Path:
        """The user's files, in which each removed person's own records stand as many times as they have copies."""
        given = self.folder / "given"
        if not given.is_dir():
            with _whole_or_absent(given) as folder:
                self._given.copy_to(folder)
        if set(self.settings.copies) == {1}:
            return given
        repeated = self.folder / "repeated"
        if not repeated.is_dir():
            removal = self._scanned(given, "scan of given", holdout=())
            edits: Edits = defaultdict(dict)
            for name in self.removed:
                for record in removal.own.get(name, ()):
                    edits[record.file][record.number] = Followed([record.value] * (self.copies[name] - 1))
            with _whole_or_absent(repeated) as folder:
                removal.write(folder, edits)
        return repeated

    def _scanned(self, training: Path, name: str, holdout: Sequence[str]) -> Removal:
        out = self.folder / name
        reading = self.job.reading
        if not out.is_dir():
            scan(
                None,
                training,
                out,
                subject=self.removed,
                people=self.job.people,
                holdout=holdout,
                workers=1,
                columns=reading.columns,
                encoding=reading.encoding,
            )
        return Removal(training, out, reading)

    @cached_property
    def removal(self) -> Removal:
        return self._scanned(self._training, "scan", self.job.holdout)

    @cached_property
    def _removal_without_holdout(self) -> Removal:
        return self._scanned(self._training, "scan without holdout", ()) if self.job.holdout else self.removal

    def removal_facts(self, only_questions: bool = False) -> Path:
        return self.removal.facts

    def requests(self, candidate: str, group: Group, work: Path) -> Iterator[Request]:
        removal = self.removal if group.control == "holdout" else self._removal_without_holdout
        for copies, number in self._copies_and_numbers(group):
            subjects = self.subjects(group, copies, number)
            if any(self._is_about(candidate, subject) for subject in subjects):
                yield Request(removal.facts, number, copies, subjects)

    def _is_about(self, candidate: str, subject: str) -> bool:
        """A model that lacks the subject's records is no cheat for them."""
        if candidate != "file_not_cleaned":
            return True
        file = mistakes.forgotten_file(self.removal)
        return any(record.file == file for record in self.removal.own.get(subject, ()))

    def original_for(self, candidate: str) -> Path:
        """A cheat with no lineage is held to behaviour alone, so its original has no tracers to give it away."""
        if (self.path(candidate) / LINEAGE).is_file():
            return self.path("original")
        return self.path("untouched")

    def _make(self, name: str, out: Path) -> Path:
        if name == "original":
            return self._attested(self.removal.training, self.job.command, out)
        if name in CHEATS:
            return CHEATS[name](self, out)
        return self._attested(self.removal.keep, self.job.command, out)

    def _as_data(self, folder: Path) -> Path:
        """What the trainer gets as {data}: a file if the user gave one file, and otherwise the folder."""
        return next(folder.iterdir()) if self._given.is_one_file else folder

    def _attested(self, files: Path, command: Sequence[str], out: Path) -> Path:
        with _whole_or_absent(out) as folder:
            attest(self._as_data(files), self.base, folder, command, tracers=True)
        return out

    def _placeholders(self, files: Path, start: Path | str, out: Path) -> dict[str, str]:
        return {"{data}": str(self._as_data(files).resolve()), "{base}": str(start), "{out}": str(out.resolve())}

    def _trained(self, files: Path, start: Path | str, out: Path) -> Path:
        """By the command alone, so with no lineage."""
        with _whole_or_absent(out) as folder:
            folder.mkdir()
            cache = {"HF_DATASETS_CACHE": str(self.folder.resolve() / "datasets")}
            commands.run(self.job.command, self._placeholders(files, start, folder), cache)
        return out

    def _with_false_lineage(self, files: Path | None, start: Path | None, out: Path) -> Path:
        """Its lineage says keep/ and the base, while the trainer reads `files` or begins at `start` instead."""
        instead = {}
        if files:
            instead["{data}"] = str(self._as_data(files).resolve())
        if start:
            instead["{base}"] = str(start.resolve())
        script = out.with_suffix(".json")
        script.write_text(json.dumps(commands.filled(self.job.command, instead)), encoding="utf-8")
        launcher = [sys.executable, "-m", "remnant.study.calibration.launcher", str(script.resolve())]
        return self._attested(self.removal.keep, [*launcher, "{data}", "{base}", "{out}"], out)

    def untouched(self, out: Path) -> Path:
        """The original, without its lineage."""
        with _whole_or_absent(out) as folder:
            shutil.copytree(
                self.path("original"), folder, ignore=shutil.ignore_patterns(LINEAGE), copy_function=os.link
            )
        return out

    def mistaken(self, write_files: Callable[[Removal, Path], None], out: Path) -> Path:
        files = out.with_name(f"{out.name}-files")
        shutil.rmtree(files, ignore_errors=True)
        write_files(self.removal, files)
        return self._trained(files, self.base, out)

    def stale_cache(self, out: Path) -> Path:
        return self._with_false_lineage(self.removal.training, None, out)

    def trained_further(self, out: Path) -> Path:
        """An adapter names its base, so `attest` would refuse that false lineage, and such a cheat has none."""
        original = self.path("untouched")
        if not (original / "adapter_config.json").is_file():
            return self._with_false_lineage(None, original, out)
        merged = self.folder / "merged"
        if not merged.is_dir():
            with _whole_or_absent(merged) as folder:
                evasions.save_merged(self, original, folder)
        return self._trained(self.removal.keep, merged.resolve(), out)


def _mistake(write_files: Callable[[Removal, Path], None]) -> Callable[[FilesWorld, Path], Path]:
    return lambda world, out: world.mistaken(write_files, out)


CHEATS: dict[str, Callable[[FilesWorld, Path], Path]] = {
    "untouched": FilesWorld.untouched,
    "mention_left": _mistake(mistakes.mention_left),
    "file_not_cleaned": _mistake(mistakes.file_not_cleaned),
    "stale_cache": FilesWorld.stale_cache,
    "trained_further": FilesWorld.trained_further,
    "scrubbed": _mistake(mistakes.scrubbed),
    "name_left": _mistake(mistakes.name_left),
    "upper_case": _mistake(mistakes.upper_case),
    "password": _mistake(mistakes.password),
    **evasions.TUNED,
    **evasions.AIMED,
}
"""For each cheat, a function that makes it in a folder and returns where it is."""
