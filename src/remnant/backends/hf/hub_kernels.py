"""Keeping libraries from fetching native code from the Hub, which nobody asked for."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import NoReturn

_FETCHERS = (("kernels", "get_kernel"), ("transformers.integrations.hub_kernels", "get_kernel_hub"))


def _refuse(name: str = "", *_: object, **__: object) -> NoReturn:
    raise RuntimeError(f"it asks for the kernel {name} from the Hub, and Remnant loads none")


@contextmanager
def no_hub_kernels() -> Iterator[None]:
    """While this is open, asking for a kernel from the Hub raises an error.

    bitsandbytes asks as it is imported on some CPUs, and as it quantizes on a Mac, and then does without.
    Transformers asks for one that a model's config names as its attention.
    """
    if find_spec("kernels"):
        for module_name, _ in _FETCHERS:
            import_module(module_name)
    with ExitStack() as undo:
        log = logging.getLogger("bitsandbytes.backends.cpu.ops")
        undo.callback(setattr, log, "disabled", log.disabled)
        log.disabled = True
        for module_name, function in _FETCHERS:
            if module := sys.modules.get(module_name):
                undo.callback(setattr, module, function, getattr(module, function, None))
                setattr(module, function, _refuse)
        yield
