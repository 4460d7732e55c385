"""A finished run, read from its folder."""

import gc
import html
import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from pydantic import PrivateAttr, ValidationError

from remnant.errors import InputError, first_line
from remnant.runs.schema import FORMAT, Item, Summary


class NewerFormat(InputError):
    """A run that only a later release can read."""


class Run(Summary):
    """The fields of `run.json` as attributes, with the folder as `path` and the measurements as `items`."""

    _path: Path = PrivateAttr()
    _draw: Callable[[], str] | None = PrivateAttr(default=None)
    """Makes the report, where the folder does not hold this verdict's."""

    @classmethod
    def at(cls, path: Path, summary: Summary) -> "Run":
        run = cls(**dict(summary))
        run._path = path
        return run

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Run":
        folder = Path(path).expanduser()
        if folder.name == "run.json":
            folder = folder.parent
        file = folder / "run.json"
        if not file.is_file():
            raise InputError(f"{folder} is not a run: it has no run.json. Give the --out folder of a finished command.")
        try:
            stored = json.loads(file.read_bytes())
            if stored["format"] != FORMAT:
                raise NewerFormat(
                    f"{file} has format {stored['format']}, and this release reads {FORMAT}. Upgrade Remnant."
                )
            return cls.at(folder.absolute(), Summary.model_validate(stored))
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise InputError(
                f"{file} is damaged ({first_line(error)}). Restore it, or run the command again."
            ) from None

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

    @cached_property
    def items(self) -> list[Item]:
        file = self.path / "items.jsonl"
        items: list[Item] = []
        collecting = gc.isenabled()
        gc.disable()  # searching the growing list for cycles would take as long as reading it
        try:
            with file.open("rb") as lines:
                for line in lines:
                    if line.strip():
                        items.append(Item.model_validate_json(line))
        except OSError as error:
            raise InputError(f"cannot read {file}: {error.strerror}. Restore it, or run the command again.") from None
        except ValidationError:
            raise InputError(
                f"{file}, row {len(items) + 1} is damaged. Restore it, or run the command again."
            ) from None
        finally:
            if collecting:
                gc.enable()
        expected = self.inputs.get("items", len(items))
        if len(items) != expected:
            raise InputError(f"{file} has {len(items)} of {expected} rows. Restore it, or run the command again.")
        return items
