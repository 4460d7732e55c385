"""The files that a study's tasks leave for each other, and for a resumed study."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from remnant.runs.redaction import without_text
from remnant.runs.schema import Item

_ITEMS = "items.jsonl"


def write_atomically(file: Path, text: str) -> None:
    """A reader sees the whole text or none of it, even if this process is killed."""
    unfinished = file.with_suffix(".new")
    unfinished.write_text(text, encoding="utf-8")
    unfinished.replace(file)


def link_folder(source: Path, target: Path) -> None:
    """Copies a folder with hard links where the file system allows it. The source stays, for a resumed study."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, copy_function=_link_or_copy)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def copies_without_text(items: Sequence[Item]) -> list[Item]:
    """A study needs only the scores, and should not spread the facts."""
    copies = [item.model_copy() for item in items]
    without_text(copies)
    return copies


def write_items(items: Sequence[Item], folder: Path) -> None:
    """Saves a control's measurements in its task's folder, for other tasks to read."""
    with (folder / _ITEMS).open("w", encoding="utf-8") as file:
        for item in copies_without_text(items):
            print(item.model_dump_json(exclude_none=True), file=file)


def read_items(folder: Path, role: str) -> list[Item]:
    """The items that `write_items` saved, as those of the model with this role."""
    lines = (folder / _ITEMS).read_bytes().splitlines()
    return [Item.model_validate_json(line).model_copy(update={"model": role}) for line in lines]
