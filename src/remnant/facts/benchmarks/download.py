"""A benchmark's files, from a local folder or from the Hub at a pinned revision."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from remnant.errors import InputError, first_line
from remnant.facts.files.delimited import headerless_rows
from remnant.records import tables
from remnant.records.columnar import Columnar
from remnant.records.decoding import decode
from remnant.records.json_files import JsonFile

_SUFFIXES = (".json", ".jsonl", ".parquet", ".csv", ".txt")


class Repository(NamedTuple):
    name: str
    revision: str  # a commit, or `main` where none is known
    flat: bool = False  # each config is the one file CONFIG.json, so the dataset's card is not needed

    @property
    def unpinned(self) -> str:
        return (
            f"{self.name} is read at its newest revision, as none is pinned. To repeat this run later, keep the file "
            "and give --data-dir."
        )


class Record(BaseModel):
    """One row of a benchmark's file. Its text is not stripped, since one space can move a published score."""

    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True)


class Text(Record):
    text: str


R = TypeVar("R", bound=Record)


class Absent(InputError):
    """A file that is not in --data-dir."""


@dataclass
class DatasetFiles:
    folder: Path | None  # --data-dir; without it, files are downloaded
    digests: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each file that was read

    def find(self, repository: Repository, config: str, split: str, places: Sequence[str]) -> list[Path]:
        """A split's files. `places` are the paths to try in the folder, without a suffix; errors name the first."""
        if self.folder is None:
            return _downloaded(repository, config, split, places[0])
        suffixes = (".json",) if repository.flat else _SUFFIXES
        for place in places:
            whole = [path for suffix in suffixes if (path := self.folder / f"{place}{suffix}").is_file()]
            stem = self.folder / place
            if found := whole[:1] or sorted(stem.parent.glob(f"{stem.name}-*-of-*.parquet")):
                return found
        raise Absent(f"{self.folder / places[0]}.json is missing. Put it there, or leave out --data-dir.")

    def rows(
        self, repository: Repository, config: str, split: str, places: Sequence[str], schema: type[R]
    ) -> list[tuple[str, R]]:
        """(origin, row) for each row of the files that `find` gives."""
        rows = []
        for path in self.find(repository, config, split, places):
            name, raw = "/".join(path.parts[-2:]), tables.read_bytes(path)
            self.digests[name] = hashlib.sha256(raw).hexdigest()
            number = 0
            for number, cells in enumerate(_cells(path, raw, name), 1):
                try:
                    rows.append((f"{name}, row {number}", schema.model_validate(cells)))
                except ValidationError as error:  # its own message would quote the row
                    problem = error.errors()[0]
                    what = f"{'.'.join(map(str, problem['loc'])) or 'the row'}: {problem['msg']}"
                    columns = ", ".join(name for name, column in schema.model_fields.items() if column.is_required())
                    raise InputError(f"{name}, row {number}, {what}. Each row needs {columns}.") from None
            if not number:
                raise InputError(f"{path} has no rows. Download it again.")
        return rows


def _cells(path: Path, raw: bytes, name: str) -> Iterator[Any]:
    if path.suffix == ".txt":
        yield {"text": decode(raw, name)}
    elif path.suffix == ".csv":
        yield from headerless_rows(decode(raw, name), name)
    else:
        file = Columnar(path, name) if path.suffix == ".parquet" else JsonFile(path, name)
        for value in (record.parsed() for record in file.records() if not record.is_metadata):
            yield {"text": value} if isinstance(value, str) else value


def _downloaded(repository: Repository, config: str, split: str, place: str) -> list[Path]:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.repocard import metadata_load

    name, revision, flat = repository
    try:
        if flat:
            return [Path(hf_hub_download(name, f"{config}.json", repo_type="dataset", revision=revision))]
        card = metadata_load(hf_hub_download(name, "README.md", repo_type="dataset", revision=revision)) or {}
        patterns = _patterns(card, config, split)
        folder = Path(str(snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=patterns)))
        why = "it has no such files"
        if found := sorted(path for pattern in patterns for path in folder.glob(pattern)):
            return found
    except Exception as error:  # the Hub client raises its own, its HTTP library's and the system's errors
        responses = (getattr(one, "response", None) for one in (error, error.__cause__))
        if any(getattr(response, "status_code", None) in (401, 403) for response in responses):
            raise InputError(
                f"the Hub refuses access to {name}, as it does for a gated dataset. Ask for it at "
                f"https://huggingface.co/datasets/{name}, and then run `hf auth login` or set HF_TOKEN. If you have "
                f"the file, put it at DIR/{place}.jsonl, and give --data-dir DIR."
            ) from None
        why = first_line(error)
    what = f"{config}.json" if flat else f"{config} ({split})"
    raise InputError(
        f"cannot download {what} of {name}: {why}. To work offline, give --data-dir DIR, with the file at "
        f"DIR/{place}.json."
    )


def _patterns(card: dict[str, Any], config: str, split: str) -> list[str]:
    """Globs for a split's files: from `data_files` in the dataset's card, or else the Hub's default layout."""
    files = next((one.get("data_files") for one in card.get("configs", ()) if one["config_name"] == config), None)
    found = []
    for entry in files if isinstance(files, list) else [files] if files else []:
        if isinstance(entry, str):
            found.append(entry)
        elif entry["split"] == split:
            found += [entry["path"]] if isinstance(entry["path"], str) else entry["path"]
    return found or [f"{config}/{split}-*", f"data/{split}-*", f"{split}.json*", f"{split}.parquet", f"data/{split}.*"]
