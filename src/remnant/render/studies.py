"""What the studies share with their views."""

from remnant.render.cells import Stored

SUMMARIES = ("overall", "faithfulness", "robustness")
STRESS_TESTS = ("quantize", "relearn", "probe")
QUALITIES = (*SUMMARIES, *STRESS_TESTS)
"""The scores that `meta` gives each metric."""


def settings_line(settings: Stored) -> str:
    """A trial's settings, such as "lr=1e-05 epochs=5"."""
    return " ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in settings.items()
    )
