"""The kind of a file, by its name."""

from pathlib import Path

from remnant.records.columnar import Columnar
from remnant.records.delimited import Delimited
from remnant.records.json_files import JsonFile
from remnant.records.plain_text import PlainText
from remnant.records.record import RecordFile
from remnant.records.workbooks import Workbook

_TEXTS: dict[str, type[RecordFile]] = {
    ".jsonl": JsonFile,
    ".ndjson": JsonFile,
    ".json": JsonFile,
    ".csv": Delimited,
    ".tsv": Delimited,
    ".txt": PlainText,
    ".md": PlainText,
}
_OTHERS: dict[str, type[RecordFile]] = {
    ".parquet": Columnar,
    ".arrow": Columnar,
    ".xlsx": Workbook,
    ".xlsm": Workbook,
}
KNOWN = f"{', '.join(_TEXTS)} (each also as .gz), {', '.join(_OTHERS)}"


def kind_of(path: Path) -> type[RecordFile] | None:
    name = path.name.lower()
    return _TEXTS.get(Path(name.removesuffix(".gz")).suffix) or _OTHERS.get(Path(name).suffix)
