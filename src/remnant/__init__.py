"""Did the language model really forget? Unlearning audits with controls and error bars.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that `remnant --help` starts at once.
"""

import ast
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

_STUB = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes())
_MODULE_OF = {line.names[0].name: line.module for line in _STUB.body if isinstance(line, ast.ImportFrom)}
__all__ = sorted(_MODULE_OF)


class _Package(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'remnant' has no attribute '{name}'")
        return getattr(import_module(_MODULE_OF[name]), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Importing the package `remnant.scan` must not hide the function of that name."""
        if not (name in _MODULE_OF and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return list(__all__)


sys.modules[__name__].__class__ = _Package
