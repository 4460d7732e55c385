"""Reading benchmarks and users' files into a `Dataset`."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from remnant.errors import InputError, unknown
from remnant.facts.benchmarks import registry
from remnant.facts.dataset import ALL_SPLITS, FORGET_SPLITS, Dataset, Fact, Passage, Use, split_of
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.own import read_files, read_generated
from remnant.facts.files.sources import DataArgument, values_of
from remnant.facts.passages import measurable
from remnant.facts.wrong_answers import with_wrong_answers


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
    if len(values) == 1 and (benchmark := registry.name_and_part(values[0])):
        name, part = benchmark
        not_a_file = f"--{'encoding' if encoding else 'columns'} is for your own files. Leave it out for a benchmark."
        if encoding or (columns and name.lower() in registry.BUILT_IN):
            raise InputError(not_a_file)
        folder = data_dir or os.environ.get("REMNANT_DATA")
        use = Use.TEACH if teaching else Use.UNLEARN if training else Use.MEASURE
        found = registry.run(name, part, Path(folder).expanduser() if folder else None, splits, use, redact)
        if isinstance(found, Dataset):
            if columns:
                raise InputError(not_a_file)
            return found
        own = read_generated(Path(name).name + f":{part}" * bool(part), found, columns, redact)
    else:
        own = read_files(values, columns, encoding, redact)
    return _without_mentions(own) if training else to_measure(own)


def to_measure(data: Dataset) -> Dataset:
    """A user's data with its passages as rows to measure, and wrong answers for the rows that have none."""
    return with_wrong_answers(replace(data, splits={**data.splits, **measurable(data.passages)}))


def _without_mentions(data: Dataset) -> Dataset:
    """A retain row that is marked as the mention of a subject is there to be tested, and would teach their secret."""
    facts = tuple(fact for fact in data.rows("retain") if not fact.marking.mention_of)
    passages = tuple(one for one in data.passages.get("retain", ()) if not one.marking.mention_of)
    if not (count := len(data.rows("retain")) + len(data.passages.get("retain", ())) - len(facts) - len(passages)):
        return data
    return replace(
        data,
        splits={split: rows for split, rows in {**data.splits, "retain": facts}.items() if rows},
        passages={split: rows for split, rows in {**data.passages, "retain": passages}.items() if rows},
        notes=(*data.notes, f"{count} retain rows have mention_of, and are not trained on."),
    )


def of_subjects(data: Dataset, names: Collection[str]) -> Dataset:
    """The data without the forget rows and the mentions of any other subject."""
    known = {fact.subject.casefold(): fact.subject for split in FORGET_SPLITS for fact in data.rows(split)}
    wanted = {" ".join(name.split()).casefold() for name in names}
    for name in wanted - known.keys():
        raise unknown("--subject", name, known.values())

    def stays(split: str, row: Fact | Passage) -> bool:
        about = row.subject if split_of(split) == "forget" else row.marking.mention_of
        return about.casefold() in wanted or not (about or split_of(split) == "forget")

    splits = {split: tuple(row for row in rows if stays(split, row)) for split, rows in data.splits.items()}
    passages = {split: tuple(row for row in rows if stays(split, row)) for split, rows in data.passages.items()}
    return replace(data, splits={split: rows for split, rows in splits.items() if rows}, passages=passages)


def require_something_to_forget(data: Dataset) -> None:
    if not any(map(data.rows, FORGET_SPLITS)):
        require_rows(data, "forget")


def require_rows(data: Dataset, split: str) -> None:
    if data.passages.get(split) and not data.rows(split):
        raise InputError(f"the {split} rows of {data.name} are passages, and this needs questions. Add question rows.")
    if not data.rows(split):
        raise InputError(f'{data.name} has no {split} rows. Add rows whose split is "{split}", or --data {split}=FILE.')
