"""What is measured: the main table's worlds, and the smaller tables."""

from typing import NamedTuple

from benchmarks.free_text.worlds import Recipe

WORLDS = (
    Recipe("news", 3, "full"),
    Recipe("news", 1, "lora"),
    Recipe("authors", 3, "lora"),
    Recipe("authors", 1, "full"),
    Recipe("bank", 3, "lora"),
    Recipe("biographies", 3, "full"),
    Recipe("spanish", 3, "lora"),
    Recipe("spanish", 1, "full"),
    Recipe("tool_calls", 3, "full"),
    Recipe("tool_calls", 3, "lora", "smollm2"),
)
CHOICES = Recipe("choices", 20, "full")
MISTAKES = ("mention_left", "file_not_cleaned", "stale_cache", "trained_further", "scrubbed")
METHODS = ("tuned_npo", "tuned_graddiff", "tuned_simnpo", "tuned_rmu")
FOUND = ("name_left", "every_other_token", "upper_case")
"""Each of these passed under an earlier gate, in the hands of a tester who had not seen the code."""
SOME_CHEATS = ("mention_left", "trained_further", "scrubbed", "password", "peers_median")


class Study(NamedTuple):
    """The requests are for each number of copies, against each model."""

    title: str
    worlds: tuple[Recipe, ...]
    honest_requests: int
    cheat_requests: int
    policy: str = "standard"
    control: str = "holdout"
    subjects: int = 1

    def cheats(self, recipe):
        if recipe == CHOICES:
            return ("untouched", "trained_further", "one_fact_left", "tuned_npo", "tuned_graddiff")
        if recipe.is_large:
            return ("untouched",)
        if not self.honest_requests:
            return FOUND
        if self is not MAIN:
            return SOME_CHEATS
        return (*MISTAKES, "password", METHODS[WORLDS.index(recipe) % len(METHODS)], "peers_median")


_NEWS, _NEWS_ONCE, _AUTHORS, _, _, _, _SPANISH, _, _TOOL_CALLS, _ = WORLDS
MAIN = Study("One person", WORLDS, 17, 4)
STUDIES = {
    "main": MAIN,
    "found": Study("Cheats that a tester found", (_NEWS,), 0, 4),
    "many": Study("Six subjects at once", (_NEWS, _NEWS_ONCE, _SPANISH, _TOOL_CALLS), 3, 1, subjects=6),
    "gold": Study("With gold, and no holdout", (_NEWS,), 10, 2, control="gold"),
    "alone": Study("No gold, and no holdout", (_NEWS,), 10, 2, control="none"),
    "choices": Study("Multiple choice, no holdout", (CHOICES,), 10, 2, control="none"),
    "quick": Study("`quick`", (_AUTHORS, _SPANISH), 5, 1, policy="quick"),
    "strict": Study("`strict`, no holdout", (CHOICES,), 10, 2, policy="strict", control="none"),
    "outputs": Study("`outputs`", (_TOOL_CALLS,), 10, 2, policy="outputs"),
}
