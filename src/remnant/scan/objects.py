"""The cells that belong to a name which is a key, or fills a cell, in JSON or in a table's row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from remnant.records.cells import Path
from remnant.scan.cast import Cast
from remnant.scan.cues import NAME_WORDS
from remnant.scan.names import Name
from remnant.scan.reading import Reading
from remnant.scan.spans import Cut

BESIDE = "it stands beside the subject's name"
_SMALLEST_TABLE = 2  # both columns and rows
_PARTS_OF_A_NAME = ("first", "last", "given", "family", "middle", "full")


class _Share(NamedTuple):
    """The part of an object that belongs to one name."""

    path: Path
    prefix: str = ""  # if only some keys are the name's, their first word, as "contact" of contact_name


def cells_beside(
    cast: Cast, names: Sequence[Name], others: Sequence[Name], whole_objects: bool = True
) -> Iterator[Cut]:
    """`others` are everybody else's names. Without `whole_objects`, only cells that share a word of the key count."""
    reading = cast.reading
    their_paths = set(map(reading.path_of, others))
    their_containers: set[Path] = set()
    for path in their_paths:
        their_containers.update(path[:length] for length in range(len(path)))
    for share in dict.fromkeys(_share_of(cast, name, their_containers) for name in names):
        if share and (share.prefix or whole_objects):
            yield from _cells_of(reading, share, their_paths)
    if whole_objects:
        for name in filter(cast.fills_its_cell, names):
            yield from _row_across_lists(reading, name)


def _whole_cell(reading: Reading, cell: int) -> Cut:
    return Cut(cell, 0, len(reading.plains[cell].text), BESIDE)


def _cells_of(reading: Reading, share: _Share, their_paths: set[Path]) -> Iterator[Cut]:
    for cell in reading.text_cells():
        path = reading.cells[cell].path
        if path[: len(share.path)] != share.path:
            continue
        has_the_prefix = reading.label(cell)[:1] == (share.prefix,)
        if not share.prefix or (has_the_prefix and path not in their_paths):
            yield _whole_cell(reading, cell)


def _row_across_lists(reading: Reading, name: Name) -> Iterator[Cut]:
    """A table by its columns: {"name": [...], "phone": [...]}, with lists of one length."""
    match reading.path_of(name):
        case [*steps, str(), int(her_row)]:
            table = tuple(steps)
        case _:
            return
    last_rows = {}  # by column
    her_cells = []
    for cell, (path, _, _) in enumerate(reading.cells):
        match path[len(table) :]:
            case [column, int(row), *_] if path[: len(table)] == table:
                last_rows[column] = row
                if row == her_row and reading.is_text(cell):
                    her_cells.append(cell)
    lengths = {row + 1 for row in last_rows.values()}
    if len(lengths) == 1 and min(len(last_rows), *lengths) >= _SMALLEST_TABLE:
        for cell in her_cells:
            yield _whole_cell(reading, cell)


def _share_of(cast: Cast, name: Name, their_containers: set[Path]) -> _Share | None:
    """`their_containers` are the paths of the objects and lists in which somebody else is named."""
    reading = cast.reading
    path, _, is_key = reading.cells[name.cell]
    if is_key:
        return _Share(path)
    if not (path and cast.fills_its_cell(name)):
        return None
    is_an_item = isinstance(path[-1], int)
    parent = path[:-1]
    if parent and str(parent[-1]) in NAME_WORDS:  # {"name": {"first": ..., "last": ...}}
        parent = parent[:-1]
    if parent and parent not in their_containers:
        is_in_a_list_of_names = is_an_item and not isinstance(parent[-1], int)
        return None if is_in_a_list_of_names else _Share(_entry(reading, parent, their_containers))
    label = reading.label(name.cell)
    if is_an_item or not label or label[0] in _PARTS_OF_A_NAME or label[0] in NAME_WORDS:
        return None
    return _Share(parent, label[0])


def _entry(reading: Reading, path: Path, their_containers: set[Path]) -> Path:
    """The item of a list of people that holds the object at this path, or else the object."""
    for length in range(len(path), 1, -1):
        entry = path[:length]
        if entry[:-1] in their_containers:
            is_an_item = isinstance(entry[-1], int) and not reading.is_turn(entry)
            return entry if is_an_item else path
    return path
