"""A user's YAML file of settings."""

from pathlib import Path
from typing import Any

import yaml

from remnant.data.tables import decode, read_bytes
from remnant.errors import InputError, first_line

_MAX_FILE_BYTES = 100_000


def read_settings(path: Path, what: str, example: str) -> dict[str, Any]:
    raw = read_bytes(path)
    if len(raw) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is too large for {what} (over {_MAX_FILE_BYTES:,} bytes). Check the path.")
    try:
        content = yaml.safe_load(decode(raw, str(path)))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML ({first_line(error)}). Write one `key: value` to a line.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write one `key: value` to a line, such as `{example}`.")
    return content
