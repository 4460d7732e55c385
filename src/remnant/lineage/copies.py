"""A private copy of the training files, under a path that no trainer has cached anything for."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from remnant.errors import InputError
from remnant.records.corpus import files_under
from remnant.records.kinds import kind_of
from remnant.records.notes import Notes
from remnant.runs.seal import file_digest


class Copy:
    def __init__(self, paths: Sequence[str], notes: Notes) -> None:
        """Finds the files, and copies nothing yet."""
        self.sources = files_under(paths, "--data", notes)
        self.is_one_file = len(paths) == 1 and Path(paths[0]).expanduser().is_file()

    def make(self, home: Path) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="data-", dir=home))
        self.copy_to(self.folder)

    def copy_to(self, folder: Path) -> None:
        for name, source in self.sources.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                shutil.copyfile(source, target)
            except OSError as error:
                raise InputError(f"cannot copy {source} to {folder}: {error.strerror}. Mend that.") from None

    @property
    def path(self) -> Path:
        """What `{data}` stands for: a file if one file was given, and otherwise a folder."""
        return self.folder / next(iter(self.sources)) if self.is_one_file else self.folder

    def digests(self) -> dict[str, str]:
        """Of the copied files, and of any file of records that was put beside them. A trainer's caches do not count."""
        files = files_under([str(self.folder)], "{data}", Notes())
        digests = {}
        for name, path in files.items():
            if name in self.sources or kind_of(path):
                digests[name] = file_digest(path)
        return digests
