"""A user's YAML file of settings."""

from pathlib import Path
from typing import Any

import yaml

from remnant.errors import InputError, first_line
from remnant.records.decoding import decode
from remnant.records.tables import read_bytes

_MAX_FILE_BYTES = 100_000
_MAX_DEPTH = 20
_MAX_ALIASES = 20


def read_settings(path: Path, what: str, example: str) -> dict[str, Any]:
    """For messages, `what` names the kind of file, and `example` is a line that it could have."""
    raw = read_bytes(path)
    if len(raw) > _MAX_FILE_BYTES:
        raise InputError(f"{path} is too large for {what} (over {_MAX_FILE_BYTES:,} bytes). Check the path.")
    try:
        text = decode(raw, str(path))
        _require_shallow(text, path)
        _require_keys_once(yaml.compose(text, yaml.SafeLoader), path, set())
        content = yaml.safe_load(text)
    except InputError:
        raise
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise InputError(f"{where}: not valid YAML ({first_line(error)}). Write one `key: value` to a line.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write one `key: value` to a line, such as `{example}`.")
    return content


def _require_shallow(text: str, path: Path) -> None:
    """Limits nesting and aliases, since aliases of aliases can expand a few lines into billions."""
    depth = aliases = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.AliasEvent):
            aliases += 1
        if depth > _MAX_DEPTH or aliases > _MAX_ALIASES:
            raise InputError(f"{path} is past the limit of {_MAX_DEPTH} levels or {_MAX_ALIASES} aliases. Flatten it.")


def _require_keys_once(node: yaml.Node | None, path: Path, seen: set[int]) -> None:
    """Refuses a repeated key, of which the YAML loader would silently keep the last value."""
    if not isinstance(node, yaml.CollectionNode) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _require_keys_once(item, path, seen)
        return
    lines: dict[str, int] = {}
    for key, value in node.value:
        if isinstance(key, yaml.ScalarNode):
            line = key.start_mark.line + 1
            if key.value in lines:
                raise InputError(
                    f'{path}, line {line}: the key "{key.value[:40]}" is already on line {lines[key.value]}. Keep one.'
                )
            lines[key.value] = line
        _require_keys_once(value, path, seen)
