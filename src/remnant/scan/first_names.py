"""The first names of some eighty countries, from Faker's lists. They are loaded on first use."""

import pkgutil
from functools import cache
from importlib import import_module

from remnant.pronouns import GENDERS
from remnant.scan.text import fold

_LISTS = dict(zip(GENDERS, ("first_names_female", "first_names_male"), strict=True))
_FAKERS_CODES = {"nb": "no", "sh": "hr", "ms": "id"}


def gender_of(folded: str) -> str | None:
    """The gender of a first name, if every country's list agrees."""
    genders = [gender for gender in GENDERS if folded in _names(_LISTS[gender])]
    return genders[0] if len(genders) == 1 else None


@cache
def first_names(language: str) -> set[str]:
    """Those of every language, if the code is empty."""
    code = _FAKERS_CODES.get(language, language)
    names = set()
    for attribute in ("first_names", *_LISTS.values()):
        names |= _names(attribute, code)
    return names


@cache
def _names(attribute: str, language: str = "") -> set[str]:
    from faker.providers import person

    names: set[str] = set()
    for locale in pkgutil.iter_modules(person.__path__):
        if language and language != locale.name.partition("_")[0]:
            continue
        provider = import_module(f"{person.__name__}.{locale.name}").Provider
        listed = getattr(provider, attribute, ())
        if not isinstance(listed, property):
            names.update(map(fold, listed))
    return names
