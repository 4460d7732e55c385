"""A finished run, read from its folder."""

import gc
import glob
import html
import json
import os
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr, ValidationError

from remnant.errors import InputError, first_line
from remnant.runs.schema import FORMAT, Item, Summary, Verdict
from remnant.runs.seal import alterations
from remnant.runs.shape import require_shape
from remnant.runs.texts import TEXTS, unlock

RESTORE = "Restore it, or run the command again."
SET_ASIDE = ".replaced-"
"""While the run `DIR` is being replaced, the old one is kept in `DIR.replaced-XXXX/DIR`."""


class NewerFormat(InputError):
    """A run that only a later release can read."""


class Run(Summary):
    """The fields of `run.json` as attributes, with the folder as `path` and the measurements as `items`."""

    _path: Path = PrivateAttr()
    _draw: Callable[[], str] | None = PrivateAttr(default=None)  # makes the report of a run that was judged or joined
    _verdicts_before: list[Verdict] = PrivateAttr(default_factory=list)  # as stored, of each audit judged again

    @classmethod
    def at(cls, path: Path, summary: Summary) -> "Run":
        run = cls(**dict(summary))
        run._path = path
        return run

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        """Opens a run's folder. It raises `InputError` unless each of the run's files matches its hash."""
        run = cls.read(path)
        alteration = next(alterations(run.path, run), None)
        if alteration:
            if alteration.startswith("items.jsonl"):
                _ = run.items  # raises a better error, which names the row, if one is damaged
            raise InputError(f"{run.path} was altered: {alteration} {RESTORE}")
        return run

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Run":
        """As `load`, but without checking the hashes. No verdict or score may rest on what it returns."""
        folder = Path(path).expanduser()
        if folder.name == "run.json":
            folder = folder.parent
        file = folder / "run.json"
        if not file.is_file():
            advice = "Give the --out folder of a finished command."
            old_copies = set_aside(folder)
            if old_copies:
                advice = f"A command was stopped while replacing it, and it is now {old_copies[0]}."
            raise InputError(f"{folder} is not a run: it has no run.json. {advice}")
        try:
            stored = json.loads(file.read_bytes(), object_pairs_hook=each_key_once)
            if isinstance(stored["format"], int) and stored["format"] > FORMAT:
                raise NewerFormat(
                    f"{file} has format {stored['format']}, and this release reads {FORMAT}. Upgrade Remnant."
                )
            summary = Summary.model_validate(stored)
            require_shape(summary)
            return cls.at(folder.absolute(), summary)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(f"{file} is damaged ({_fault(error)}). {RESTORE}") from None

    def __fspath__(self) -> str:
        """A run can stand wherever its folder can: a training run as a model, say."""
        return str(self._path)

    def _repr_html_(self) -> str | None:
        """In a notebook, the report. The frame keeps its styles and its script away from the page."""
        file = self.path / "report.html"
        if not (self._draw or file.is_file()):
            return None
        report = html.escape(self._draw() if self._draw else file.read_text(encoding="utf-8"))
        return f'<iframe sandbox="allow-scripts" srcdoc="{report}" style="width: 100%; height: 40rem"></iframe>'

    @property
    def path(self) -> Path:
        return self._path

    @property
    def is_stored(self) -> bool:
        """False for a run that was judged again or joined, and not saved. No folder has its verdict."""
        return self._draw is None

    @cached_property
    def items(self) -> list[Item]:
        """Of a user's own data, they have their texts only while the key and the data files are at hand."""
        file = self.path / "items.jsonl"
        items = _read_items(file)
        expected = self.inputs.get("items", len(items))
        if len(items) != expected:
            raise InputError(f"{file} has {len(items)} of {expected} rows. {RESTORE}")
        if self.has_locked_texts:
            unlock(items, self.path)
        return items

    @property
    def has_locked_texts(self) -> bool:
        return (self.path / TEXTS).is_file()


def _read_items(file: Path) -> list[Item]:
    items: list[Item] = []
    was_collecting = gc.isenabled()
    gc.disable()  # searching the growing list for cycles would take as long as reading it
    try:
        with file.open("rb") as lines:
            for line in filter(bytes.strip, lines):
                items.append(Item.model_validate_json(line))
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}. {RESTORE}") from None
    except ValidationError:
        raise InputError(f"{file}, row {len(items) + 1} is damaged. {RESTORE}") from None
    finally:
        if was_collecting:
            gc.enable()
    return items


def set_aside(folder: Path) -> list[Path]:
    """The copies of this run that were left by commands killed while replacing it. The newest is first."""
    folder = folder.resolve()
    holders = folder.parent.glob(glob.escape(folder.name) + SET_ASIDE + "*")
    kept = [holder / folder.name for holder in holders if (holder / folder.name).is_dir()]
    return sorted(kept, key=lambda old: -old.parent.stat().st_mtime)


def each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON hook that refuses a repeated key. Readers differ on which value counts, and a hash covers only one."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        repeated = max(counts, key=counts.__getitem__)
        raise ValueError(f'the key "{repeated[:40]}" appears twice')
    return mapping


def _fault(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return first_line(error)
    problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"]))
    return f"{where[:100]}: {problem['msg']}"
