"""Writing keep/: the same files, without the subjects."""

import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path, PurePosixPath

from remnant.records.plain_text import Document
from remnant.records.record import Edits, Part, RecordFile
from remnant.scan import editing
from remnant.scan.claims import Claim
from remnant.scan.passes import FILE_NAME
from remnant.scan.reading import Reading
from remnant.scan.search import Files
from remnant.scan.spans import Cut, cut_of, merged


def new_names(files: Files, claims: list[Claim]) -> dict[str, str]:
    """The path under keep/ of each file whose own path names a subject."""
    cuts: dict[Reading, list[Cut]] = defaultdict(list)
    for claim in claims:
        if claim.reading.record.number == FILE_NAME:
            cuts[claim.reading] += map(cut_of, claim.cast.hers)
            cuts[claim.reading] += map(cut_of, claim.values)
    taken = set(files.parts)
    names = {}
    for reading in sorted(cuts, key=lambda reading: reading.record.file):
        old = reading.record.file
        names[old] = _unused(_path_without(reading, cuts[reading]), _extension(old), taken)
        taken.add(names[old])
    return names


def _path_without(reading: Reading, cuts: Iterable[Cut]) -> PurePosixPath:
    """The reading is of a file's path, with a cell for each step."""
    steps = reading.record.file.split("/")
    for cut in reversed(merged(cuts)):
        start, end = reading.plains[cut.cell].in_raw(cut.start, cut.end)
        step = steps[cut.cell]
        steps[cut.cell] = f"{step[:start]}removed{step[end:]}"
    return PurePosixPath(*steps)


def _extension(name: str) -> str:
    """Such as ".csv" or ".jsonl.gz"."""
    path = PurePosixPath(name)
    if path.suffix.lower() == ".gz":
        return PurePosixPath(path.stem).suffix + path.suffix
    return path.suffix


def _unused(path: PurePosixPath, extension: str, taken: Collection[str]) -> str:
    """The path, with a number before its extension if another file has it."""
    stem = path.name.removesuffix(extension)
    name = str(path.with_name(stem + extension))
    number = 1
    while name in taken:
        number += 1
        name = str(path.with_name(f"{stem}-{number}{extension}"))
    return name


def write_keep(files: Files, folder: Path, edits: editing.Edits, renamed: dict[str, str]) -> None:
    """A file that was all a subject's is left out if it is one document, or is named after them."""
    folder.mkdir()
    tasks = []
    sizes = []
    for file in files.corpus.files:
        its_edits = dict(edits.get(file.name, {}))
        its_edits.pop(FILE_NAME, None)
        records = files.counts[file.name]
        is_emptied = its_edits and sum(value is None for value in its_edits.values()) == records
        if is_emptied and (isinstance(file, Document) or file.name in renamed):
            continue
        target = folder / renamed.get(file.name, file.name)
        tasks.append((file, target, its_edits, files.parts[file.name]))
        sizes.append(records)
    list(files.workers.map("writing keep/", _write, tasks, sizes))
    files.corpus.require_unchanged()


def _write(file: RecordFile, target: Path, edits: Edits, parts: list[Part]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if edits:
        file.write(target, edits, parts)
    else:
        shutil.copyfile(file.path, target)
