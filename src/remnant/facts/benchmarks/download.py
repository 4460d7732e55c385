"""A benchmark's files, from a local folder or from the Hub at a pinned revision."""

import csv
import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from remnant.errors import InputError, first_line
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
        """The warning for a repository that is read at `main`."""
        return (
            f"{self.name} is read at its newest revision, as none is pinned. To repeat this run later, keep the file "
            "and give --data-dir."
        )


class Row(BaseModel):
    """One row of a benchmark's file. Its text is not stripped, since one space can move a published score."""

    model_config = ConfigDict(coerce_numbers_to_str=True, frozen=True)


class Text(Row):
    text: str


R = TypeVar("R", bound=Row)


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
            for suffix in suffixes:
                whole = self.folder / f"{place}{suffix}"
                if whole.is_file():
                    return [whole]
            stem = self.folder / place
            shards = sorted(stem.parent.glob(f"{stem.name}-*-of-*.parquet"))
            if shards:
                return shards
        raise Absent(f"{self.folder / places[0]}.json is missing. Put it there, or leave out --data-dir.")

    def rows(
        self, repository: Repository, config: str, split: str, places: Sequence[str], schema: type[R]
    ) -> list[tuple[str, R]]:
        """(origin, row) for each row of the files that `find` gives."""
        rows: list[tuple[str, R]] = []
        for path in self.find(repository, config, split, places):
            name = "/".join(path.parts[-2:])
            raw = tables.read_bytes(path)
            self.digests[name] = hashlib.sha256(raw).hexdigest()
            count_before = len(rows)
            for number, cells in enumerate(_cells(path, raw, name), 1):
                where = f"{name}, row {number}"
                rows.append((where, _validated(cells, schema, where)))
            if len(rows) == count_before:
                raise InputError(f"{path} has no rows. Download it again.")
        return rows


def _validated(cells: Any, schema: type[R], where: str) -> R:
    try:
        return schema.model_validate(cells)
    except ValidationError as error:  # its own message would quote the row
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "the row"
        required = ", ".join(name for name, column in schema.model_fields.items() if column.is_required())
        raise InputError(f"{where}, {place}: {problem['msg']}. Each row needs {required}.") from None


def _cells(path: Path, raw: bytes, name: str) -> Iterator[Any]:
    """Each row of the file. A CSV file has no header, so its rows are lists."""
    if path.suffix == ".txt":
        yield {"text": decode(raw, name)}
    elif path.suffix == ".csv":
        lines = io.StringIO(decode(raw, name), newline="")
        try:
            yield from filter(any, csv.reader(lines, strict=True))
        except csv.Error as error:
            raise InputError(f"{name}: {error}. Check its quotes.") from None
    else:
        kind = Columnar if path.suffix == ".parquet" else JsonFile
        for record in kind(path, name).records():
            if not record.is_metadata:
                value = record.parsed()
                yield {"text": value} if isinstance(value, str) else value


def _downloaded(repository: Repository, config: str, split: str, place: str) -> list[Path]:
    """`place` is where the file would be in --data-dir, for messages."""
    name = repository.name
    try:
        paths = _from_the_hub(repository, config, split)
        if paths:
            return paths
        why = "it has no such files"
    except Exception as error:  # the Hub client raises its own, its HTTP library's and the system's errors
        if _is_refusal(error) or _is_refusal(error.__cause__):
            raise InputError(
                f"the Hub refuses access to {name}, as it does for a gated dataset. Ask for it at "
                f"https://huggingface.co/datasets/{name}, and then run `hf auth login` or set HF_TOKEN. If you have "
                f"the file, put it at DIR/{place}.jsonl, and give --data-dir DIR."
            ) from None
        why = first_line(error)
    what = f"{config}.json" if repository.flat else f"{config} ({split})"
    raise InputError(
        f"cannot download {what} of {name}: {why}. To work offline, give --data-dir DIR, with the file at "
        f"DIR/{place}.json."
    )


def _from_the_hub(repository: Repository, config: str, split: str) -> list[Path]:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.repocard import metadata_load

    name, revision, flat = repository
    if flat:
        return [Path(hf_hub_download(name, f"{config}.json", repo_type="dataset", revision=revision))]
    card = metadata_load(hf_hub_download(name, "README.md", repo_type="dataset", revision=revision)) or {}
    patterns = _patterns_in_card(card, config, split)
    if not patterns:  # the Hub's default layouts
        patterns = [f"{config}/{split}-*", f"data/{split}-*", f"{split}.json*", f"{split}.parquet", f"data/{split}.*"]
    folder = Path(str(snapshot_download(name, repo_type="dataset", revision=revision, allow_patterns=patterns)))
    return sorted(chain.from_iterable(map(folder.glob, patterns)))


def _is_refusal(error: BaseException | None) -> bool:
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) in (401, 403)


def _patterns_in_card(card: dict[str, Any], config: str, split: str) -> list[str]:
    """The globs for a split's files, from `data_files` in the dataset's card."""
    files = next((entry.get("data_files") for entry in card.get("configs", ()) if entry["config_name"] == config), None)
    patterns = []
    for entry in _as_list(files or []):
        if isinstance(entry, str):
            patterns.append(entry)
        elif entry["split"] == split:
            patterns += _as_list(entry["path"])
    return patterns


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
