"""Items that hold only the fields that are set. An audit makes some thirty for each row, and most fields stay empty."""

from typing import Any

from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

from remnant.runs.schema import Item

_TYPES = {name: field.annotation for name, field in Item.model_fields.items()}
_Fields: Any = TypedDict("_Fields", _TYPES, total=False)  # type: ignore[misc]
_strict = with_config(allow_inf_nan=False, extra="forbid")
_checked = TypeAdapter(_strict(_Fields)).validator.validate_python
_ALL_SET = set(_TYPES)
_DEFAULTS = {name: field.default for name, field in Item.model_fields.items() if not field.is_required()}

for _name, _default in _DEFAULTS.items():
    setattr(Item, _name, _default)  # what an item lacks is then found on its class


def sparse_item(fields: dict[str, Any]) -> Item:
    """As `Item(**fields)`, in far less memory."""
    # `...` equals no value, so a field without a default is always kept.
    unusual = {name: value for name, value in fields.items() if value != _DEFAULTS.get(name, ...)}
    item = object.__new__(Item)
    object.__setattr__(item, "__dict__", _checked(unusual))
    object.__setattr__(item, "__pydantic_fields_set__", _ALL_SET)
    object.__setattr__(item, "__pydantic_extra__", None)
    object.__setattr__(item, "__pydantic_private__", None)
    return item
