"""Reading benchmarks and users' files into a `Dataset`."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks import registry
from remnant.facts.dataset import ALL_SPLITS, FORGET_SPLITS, Dataset, Fact, Passage, Use, split_of
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.own import read_files, read_generated
from remnant.facts.files.sources import DataArgument, values_of
from remnant.facts.passages import measurable
from remnant.facts.wrong_answers import with_wrong_answers
from remnant.wording import by_count, counted

_Row = TypeVar("_Row", Fact, Passage)


def load(
    data: DataArgument,
    data_dir: Path | None = None,
    splits: Collection[str] = ALL_SPLITS,
    training: bool = False,
    teaching: bool = False,
    *,
    columns: ColumnsArgument | None = None,
    encoding: str | None = None,
    redact: bool = False,
) -> Dataset:
    """Reads DATA. A built-in benchmark reads only the files of `splits`; a user's data is read whole.

    With `redact`, no warning or error quotes a cell or a column's name.
    """
    values = values_of(data)
    if not values:
        raise InputError("DATA is empty. Give a file of facts, or a benchmark like tofu:forget10.")
    benchmark = registry.name_and_part(values[0]) if len(values) == 1 else None
    if benchmark is None:
        users_data = read_files(values, columns, encoding, redact)
    else:
        name, part = benchmark
        if encoding:
            raise _only_for_files("--encoding")
        if columns and name.lower() in registry.BUILT_IN:  # before anything is downloaded
            raise _only_for_files("--columns")
        result = registry.run(name, part, _data_folder(data_dir), splits, _use(training, teaching), redact)
        if isinstance(result, Dataset):
            if columns:
                raise _only_for_files("--columns")
            return result
        short_name = Path(name).name
        users_data = read_generated(f"{short_name}:{part}" if part else short_name, result, columns, redact)
    return _without_mentions(users_data) if training else to_measure(users_data)


def _only_for_files(option: str) -> InputError:
    return InputError(f"{option} is for your own files. Leave it out for a benchmark.")


def _data_folder(data_dir: Path | None) -> Path | None:
    folder = data_dir or os.environ.get("REMNANT_DATA")
    return Path(folder).expanduser() if folder else None


def _use(training: bool, teaching: bool) -> Use:
    if teaching:
        return Use.TEACH
    return Use.UNLEARN if training else Use.MEASURE


def to_measure(data: Dataset) -> Dataset:
    """A user's data with its passages as rows to measure, and wrong answers for the rows that have none."""
    return with_wrong_answers(replace(data, splits={**data.splits, **measurable(data.passages)}))


def _without_mentions(data: Dataset) -> Dataset:
    """A retain row that is marked as the mention of a subject is there to be tested, and would teach their secret."""
    retained: list[Fact | Passage] = [*data.rows("retain"), *data.passages.get("retain", ())]
    count = sum(bool(row.marking.mention_of) for row in retained)
    if not count:
        return data

    def stays(split: str, row: Fact | Passage) -> bool:
        return split != "retain" or not row.marking.mention_of

    return replace(
        data,
        splits=_without_empty(_filtered(data.splits, stays)),
        passages=_without_empty(_filtered(data.passages, stays)),
        notes=(
            *data.notes,
            f"{counted(count, 'retain row')} with mention_of {by_count(count, 'is', 'are')} not trained on.",
        ),
    )


def of_subjects(data: Dataset, names: Collection[str]) -> Dataset:
    """The data without the forget rows and the mentions of any other subject."""
    known: dict[str, str] = {}
    for split in FORGET_SPLITS:
        known |= {fact.subject.casefold(): fact.subject for fact in data.rows(split)}
    wanted = {" ".join(name.split()).casefold() for name in names}
    for name in wanted:
        if name not in known:
            raise unknown("--subject", name, known.values())

    def stays(split: str, row: Fact | Passage) -> bool:
        if split_of(split) == "forget":
            return row.subject.casefold() in wanted
        return not row.marking.mention_of or row.marking.mention_of.casefold() in wanted

    splits = _without_empty(_filtered(data.splits, stays))
    return replace(data, splits=splits, passages=_filtered(data.passages, stays))


def _filtered(
    splits: Mapping[str, tuple[_Row, ...]], stays: Callable[[str, _Row], bool]
) -> dict[str, tuple[_Row, ...]]:
    kept = {}
    for split, rows in splits.items():
        kept[split] = tuple(row for row in rows if stays(split, row))
    return kept


def _without_empty(splits: Mapping[str, tuple[_Row, ...]]) -> dict[str, tuple[_Row, ...]]:
    return {split: rows for split, rows in splits.items() if rows}


def require_something_to_forget(data: Dataset) -> None:
    if not any(map(data.rows, FORGET_SPLITS)):
        require_rows(data, "forget")


def require_rows(data: Dataset, split: str) -> None:
    if data.rows(split):
        return
    if data.passages.get(split):
        raise InputError(f"the {split} rows of {data.name} are passages, and this needs questions. Add question rows.")
    raise InputError(f'{data.name} has no {split} rows. Add rows whose split is "{split}", or --data {split}=FILE.')
