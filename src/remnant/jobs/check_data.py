"""`check-data`: what is read from a user's data, with no model."""

from typing import Any

from remnant.facts import loading
from remnant.facts.describe import describe
from remnant.facts.files.columns import ColumnsArgument
from remnant.facts.files.sources import DataArgument
from remnant.runs.redaction import Redactor
from remnant.steps.options import PathLike, Settings


def check_data(
    data: DataArgument,
    *,
    data_dir: PathLike | None = None,
    columns: ColumnsArgument | None = None,
    encoding: str | None = None,
    pseudonyms: bool = False,
) -> dict[str, Any]:
    """Reads data without any model, and describes it.

    Args:
        data: A file, a folder, `SPLIT=FILE` values or a benchmark's name.
        data_dir, columns, encoding: How to read it, as in `audit`.
        pseudonyms: Whether to add what `redact=True` calls each subject.
    Returns: The data's `name`, counts for its `splits`, its secrets' `fields`, and `notes` on what is missing.
    """
    settings = Settings.checked(data_dir=data_dir, columns=columns, encoding=encoding)
    dataset = settings.load_data(data)
    if not dataset.metrics:
        loading.require_something_to_forget(dataset)
    description = describe(dataset)
    if pseudonyms:
        description["pseudonyms"] = Redactor(dataset).subjects
    return description
