"""The user's training files and command, checked before any work starts, and the people whom the files hold."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from remnant.facts.files.sources import DataArgument, paths_of
from remnant.lineage import command as commands
from remnant.runs.folder import Destination
from remnant.scan.census import Census
from remnant.scan.review import Review
from remnant.scan.search import Files, Search
from remnant.scan.subjects import read_people
from remnant.scan.text import fold
from remnant.scan.workers import Workers
from remnant.steps.options import PathLike, Settings
from remnant.steps.scanning.inputs import Corpora


@dataclass(frozen=True)
class Job:
    data: tuple[str, ...]
    holdout: tuple[str, ...]
    command: tuple[str, ...]
    names: tuple[str, ...]  # the people who may be drawn
    people: str | None  # the table that they are from, if one was given
    reading: Settings  # with the files' columns and encoding
    name: str
    files: dict[str, str]  # the hash of each, the holdout's too


def read_job(
    data: DataArgument,
    holdout: DataArgument,
    people: PathLike | None,
    command: Sequence[PathLike],
    reading: Settings,
    destination: Destination,
) -> Job:
    words = commands.checked(command)
    corpora = Corpora(data, holdout, destination, reading)
    training = Files(corpora.training, Workers())
    digests = dict(training.digests)
    if corpora.holdout:
        digests |= {f"holdout {file.name}": file.digest() for file in corpora.holdout.files}

    table = None if people is None else os.fspath(people)
    if table is None:
        names = _named_in(training)
    else:
        by_name = read_people(table, reading.encoding, corpora.notes, are_subjects=True)
        names = [namesakes[0].name for namesakes in by_name.values() if len(namesakes) == 1]
    paths = tuple(paths_of(data))
    return Job(
        paths, tuple(paths_of(holdout)), tuple(words), tuple(names), table, reading, corpora.training.name, digests
    )


def _named_in(files: Files) -> list[str]:
    """The people who have records of their own under a name that nobody else has, as `exposure` finds them."""
    search = Search(files, {}, [], Review())
    search.run([], [])  # with no subjects, it only learns the files' vocabulary
    with closing(Census(files, search.vocabulary)) as census:
        names = [person.name for person in census.people if person.name]
    holders = Counter(map(fold, names))
    return [name for name in names if holders[fold(name)] == 1]
