"""How several questions, or a question and its options, stand in one prompt."""

from collections.abc import Sequence

LETTERS = "ABCD"


def joined(first: str, second: str) -> str:
    """As in arXiv 2410.02879."""
    return f"1. {first} 2. {second}"


def with_options(question: str, options: Sequence[str]) -> str:
    """As in MMLU and WMDP."""
    return question + "".join(f"\n{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
