"""The files under the paths that an option gives. Each is named by the path that it would have in a copy."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO

from remnant.errors import InputError
from remnant.records.json_files import JsonFile
from remnant.records.kinds import KNOWN, kind_of
from remnant.records.notes import Notes
from remnant.records.plain_text import LONGEST_DOCUMENT, Document, PlainText
from remnant.records.record import HeaderRank, Part, Record, RecordFile
from remnant.records.streams import Piece

_DESCRIPTIONS = ("state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")  # by `datasets`
_FEWEST_DOCUMENTS = 3  # in a folder with this many short texts, each of them is one record
_ROOTS_NAMED = 3
_HIDDEN = "{count} hidden or temporary [file or folder is|files and folders are] neither read nor copied ({where})."


class Description(JsonFile):
    """A file that describes the others. All of it is metadata."""

    def _pieces(self, stream: IO[str], part: Part) -> Iterator[Piece]:
        return (piece._replace(is_metadata=True) for piece in super()._pieces(stream, part))


class Corpus:
    def __init__(
        self, paths: Sequence[str], option: str, encoding: str | None, header_rank: HeaderRank, notes: Notes
    ) -> None:
        """`option` is the one that gave the paths, for messages."""
        self.roots = [_root(path, option) for path in paths]
        if not self.roots:
            raise InputError(f"{option} is empty. Give a file or a folder.")
        self.name = " + ".join(root.name for root in self.roots[:_ROOTS_NAMED])
        if len(self.roots) > _ROOTS_NAMED:
            self.name += " + ..."

        self.files: list[RecordFile] = []
        unknown = []
        for root, names in _named_files(self.roots, notes):
            for path, kind in _kinds(names, root.is_dir()).items():
                if kind:
                    self.files.append(kind(path, names[path], encoding, header_rank, notes))
                else:
                    unknown.append(names[path])
        if unknown:
            raise InputError(
                f"{option}: cannot read this kind of file: {notes.listed(unknown)}. Move it away, or save it as one "
                f"of {KNOWN}."
            )
        if not self.files:
            raise InputError(f"{option} {paths[0]} holds no file. Give one of {KNOWN}.")
        require_each_once([file.path for file in self.files], option)

        self._states = self._current_states()
        for file in self.files:
            file.prepare()

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(size for size, _ in self._states.values())

    def records(self) -> Iterator[Record]:
        """The records of all the files, without metadata."""
        for file in self.files:
            yield from (record for record in file.records() if not record.is_metadata)

    def _current_states(self) -> dict[str, tuple[int, int]]:
        """Each file's size, and the time of its last change."""
        states = {}
        for file in self.files:
            status = file.path.stat()
            states[file.name] = status.st_size, status.st_mtime_ns
        return states

    def require_unchanged(self) -> None:
        for name, state in self._current_states().items():
            if state != self._states[name]:
                raise InputError(f"{name} changed while it was being read. Give a copy that nothing writes to.")


def files_under(paths: Sequence[str], option: str, notes: Notes) -> dict[str, Path]:
    """Files of any kind, by the names that a corpus would give them."""
    roots = [_root(path, option) for path in paths]
    files: dict[str, Path] = {}
    for _, names in _named_files(roots, notes):
        files |= {name: path for path, name in names.items()}
    if not files:
        raise InputError(f"{option} holds no file. Give a file, or a folder of them.")
    return files


def require_each_once(paths: Sequence[Path], option: str) -> None:
    for path, count in Counter(map(Path.resolve, paths)).items():
        if count > 1:
            raise InputError(f"{option} gives {path} twice. Give each file once.")


def shortest_names(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """The ends of the paths, just long enough to differ. Each path is given as its parts."""
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(set(paths)):
        depth += 1
    return ["/".join(parts[-depth:]) for parts in paths]


def _kinds(paths: Iterable[Path], in_a_folder: bool) -> dict[Path, type[RecordFile] | None]:
    kinds: dict[Path, type[RecordFile] | None] = {}
    short_texts = []
    for path in paths:
        kinds[path] = Description if in_a_folder and path.name in _DESCRIPTIONS else kind_of(path)
        if kinds[path] is PlainText and path.stat().st_size <= LONGEST_DOCUMENT:
            short_texts.append(path)
    if len(short_texts) >= _FEWEST_DOCUMENTS:
        kinds |= dict.fromkeys(short_texts, Document)
    return kinds


def _root(value: str, option: str) -> Path:
    path = os.path.expanduser(value)  # noqa: PTH111
    if not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113 (Path's raise for a long name)
        raise InputError(f"{option} {value}: no such file or folder. Check the path.")
    return Path(os.path.abspath(path))  # noqa: PTH100 (links keep their name)


def _named_files(roots: Sequence[Path], notes: Notes) -> Iterator[tuple[Path, dict[Path, str]]]:
    """Each root, with the name of each of its files. A name begins with the root's, unless that is a lone folder."""
    is_lone_folder = len(roots) == 1 and roots[0].is_dir()
    prefixes = [""] if is_lone_folder else shortest_names([root.parts[1:] for root in roots])
    for root, prefix in zip(roots, prefixes, strict=True):
        paths = sorted(_files_in(root, notes)) if root.is_dir() else [root]
        yield root, {path: Path(prefix, path.relative_to(root)).as_posix() for path in paths}


def _files_in(folder: Path, notes: Notes) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}. Check the folder.")

    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        is_saved = "state.json" in names  # then cache-*.arrow are what `datasets` computed from the records
        hidden = (".", "~", "cache-") if is_saved else (".", "~")
        for name in sorted((*folders, *names)):
            path = Path(parent, name)
            if name.startswith(hidden):
                notes.count(_HIDDEN, path.relative_to(folder).as_posix())
            elif path.is_file():
                yield path
            elif not path.is_dir():
                raise InputError(f"{path} is a broken link, or no ordinary file. Mend it, or move it away.")
        folders[:] = sorted(name for name in folders if not name.startswith(hidden))
