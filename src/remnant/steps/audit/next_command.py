"""The command that an audit advises after a FAIL."""

import re
import shlex
from collections.abc import Mapping

from remnant.backends.source import Source
from remnant.facts.files.sources import DataArgument, values_of
from remnant.steps.options import Settings
from remnant.steps.recipes import recipe_of

_PARTIAL = re.compile(r"\.partial(?=[/\\])")


def removal_command(sources: Mapping[str, Source], data: DataArgument, settings: Settings) -> str:
    """It starts from the original, as a failed candidate may be damaged. What is unknown or redacted is in capitals."""

    def shown(text: object, name: str) -> str:
        # A command that is still at work, such as `demo`, has its files in a folder that is about to be renamed.
        return _PARTIAL.sub("", str(text)) if text and not settings.redact else name

    def folder(role: str) -> str:
        return shown(role in sources and sources[role].files and sources[role].name, role.upper())

    recipe = recipe_of(sources["original"])
    words = ["remnant", "unlearn", folder("original"), "--method", "auto"]
    words += [word for value in values_of(data) for word in ("--data", shown(value, "DATA"))]
    words += ["--base", folder("base")] * ("base" in sources or recipe.base is None)
    words += ["--epochs", "N", "--lr", "RATE"] * ("lr" not in recipe.options)
    for key in ("data_dir", "columns", "encoding", "system", "template"):
        value = getattr(settings, key)
        values = [f"{ours}={theirs}" for ours, theirs in value.items()] if isinstance(value, dict) else value
        for one in values if isinstance(values, list) else [values] * (values not in (None, "auto")):
            words += ["--" + key.replace("_", "-"), shown(one, key.upper())]
    return shlex.join([*words, "--out", "removed"])
