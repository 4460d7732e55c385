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

    def shown(value: object, placeholder: str) -> str:
        if not value or settings.redact:
            return placeholder
        # A command that is still at work, such as `demo`, has its files in a folder that is about to be renamed.
        return _PARTIAL.sub("", str(value))

    def model(role: str) -> str:
        has_files = role in sources and sources[role].files
        return shown(sources[role].name if has_files else None, role.upper())

    recipe = recipe_of(sources["original"])
    words = ["remnant", "unlearn", model("original"), "--method", "auto"]
    for path in values_of(data):
        words += ["--data", shown(path, "DATA")]
    if "base" in sources or recipe.base is None:
        words += ["--base", model("base")]
    if "lr" not in recipe.options:
        words += ["--epochs", "N", "--lr", "RATE"]
    for key in ("data_dir", "columns", "encoding", "system", "template"):
        for value in _as_typed(getattr(settings, key)):
            words += ["--" + key.replace("_", "-"), shown(value, key.upper())]
    return shlex.join([*words, "--out", "removed"])


def _as_typed(setting: object) -> list[object]:
    """One value for each time that the option must be given, and so none for a default."""
    if isinstance(setting, dict):
        return [f"{ours}={theirs}" for ours, theirs in setting.items()]
    if isinstance(setting, list):
        return setting
    return [] if setting in (None, "auto") else [setting]
