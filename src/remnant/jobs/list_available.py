"""`list`: what can be chosen by name."""

from remnant.errors import unknown
from remnant.steps.listing import everything_available


def list_available(kind: str | None = None) -> dict[str, dict[str, str]]:
    """Lists what can be chosen by name.

    Args:
        kind: One kind, such as `metrics`, `methods` or `policies`. By default, all.
    Returns: Kind -> name -> a sentence about it.
    """
    available = everything_available()
    if kind is None:
        return available
    if kind not in available:
        raise unknown("kind", kind, available)
    return {kind: available[kind]}
