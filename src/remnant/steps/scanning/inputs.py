"""The options and the files of the commands that read training files, checked before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from remnant.errors import InputError
from remnant.facts.files.columns import Columns
from remnant.facts.files.sources import DataArgument, paths_of
from remnant.records.corpus import Corpus
from remnant.records.decoding import require_encoding
from remnant.records.notes import Notes
from remnant.runs.folder import Destination
from remnant.scan.recognizers import Plugin, Recognizer
from remnant.scan.subjects import People, Subject, checked, read_people, requested
from remnant.scan.values import Value, given
from remnant.steps.options import ModelName, PathLike, Settings


def _as_list(values: str | Sequence[str]) -> list[str]:
    """Text is not split at its commas, as a name or an address may have one."""
    return [values] if isinstance(values, str) else [str(value) for value in values]


class FileSettings(Settings):
    workers: int | None = Field(ge=1, le=256, exclude=True)

    @classmethod
    def for_command(cls, command: str, /, **options: Any) -> Self:
        settings = cls.checked(**options)
        if settings.redact:
            raise InputError(f"{command} has no --redact, as its files must name the people. Leave it out.")
        if settings.limit:
            raise InputError(f"{command} has no --limit, as every record must be read. Leave it out.")
        if settings.encoding is not None:
            require_encoding(settings.encoding)
        return settings


class CleaningSettings(FileSettings):
    scheduler: str | None = Field(exclude=True)


class ScanSettings(CleaningSettings):
    detector: ModelName
    recognizer: Annotated[list[str], BeforeValidator(_as_list)] = Field(exclude=True)


class Corpora:
    """The `training` files and any `holdout` files, with the `notes` that become the run's warnings."""

    def __init__(
        self,
        data: DataArgument,
        holdout: DataArgument,
        destination: Destination,
        settings: Settings,
        redact: bool = False,
    ) -> None:
        self.notes = Notes(redact)
        self.columns = Columns(settings.columns, Notes(redact))  # what it notes is about files of facts
        for path in map(Path, paths_of(data)):
            if destination.partial.is_relative_to(path.expanduser().resolve()):
                raise InputError(
                    f"--out is inside --data {path}, so a later scan would read it. Choose another folder."
                )
        self.training = Corpus(paths_of(data), "--data", settings.encoding, self.columns.header_rank, self.notes)
        self.holdout: Corpus | None = None
        if holdout_paths := paths_of(holdout):
            self.holdout = Corpus(holdout_paths, "--holdout", settings.encoding, self.columns.header_rank, self.notes)
            _require_apart(self.training, self.holdout)


def _require_apart(training: Corpus, holdout: Corpus) -> None:
    trained_on = {file.path.resolve() for file in training.files}
    for file in holdout.files:
        if file.path.resolve() in trained_on:
            raise InputError(f"--holdout {file.path} is in --data too. Give as --data only what was trained on.")


@dataclass(frozen=True)
class Request:
    """Whom a scan looks for."""

    subjects: list[Subject]
    loose_identifiers: list[Value]  # only the records can show whose these are
    people: People
    is_whole_table: bool  # everybody in --people is a subject, so it is no error if some have no records


def read_request(
    subject: str | Sequence[str],
    identifier: str | Sequence[str],
    people: PathLike | None,
    encoding: str | None,
    notes: Notes,
) -> Request:
    table = {} if people is None else read_people(str(people), encoding, notes, not (subject or identifier))
    names = checked(_as_list(subject), "--subject")
    identifiers = [given(text) for text in checked(_as_list(identifier), "--identifier")]
    subjects, loose_identifiers = requested(names, identifiers, table)
    return Request(subjects, loose_identifiers, table, is_whole_table=not (names or identifiers))


def load_recognizers(settings: ScanSettings) -> tuple[list[Recognizer], dict[str, Any]]:
    """(the recognizers, the keys by which `run.scan` says what they were)"""
    plugins = [Plugin(name) for name in settings.recognizer]
    recognizers: list[Recognizer] = [*plugins]
    stored: dict[str, Any] = {}
    if plugins:
        stored["recognizers"] = [plugin.identity for plugin in plugins]
    if settings.detector:
        from remnant.backends.hf.detector import Detector  # it imports torch

        detector = Detector(settings.detector, settings.device, settings.trust_remote_code)
        recognizers.append(detector)
        stored["detector"] = detector.identity
    return recognizers, stored
