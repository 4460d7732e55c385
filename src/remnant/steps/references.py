"""Checking that a stored run, or another tool's log, was made like the run that it is compared with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from rapidfuzz import fuzz

from remnant.errors import InputError
from remnant.runs.schema import Item

OPTION_OF_ROLE = {"gold": "--reference", "original": "--original"}  # in `eval` and `import`
_SAME_TEXT = 80  # of 100: logged text has been through a tokenizer, which changes some spaces


def other_setting(what: str, key: str, theirs: object, ours: object) -> InputError:
    option = "--" + key.replace("_", "-")
    return InputError(f"{what} was made with {option} {theirs}, and this run has {ours}. Use the same for both.")


def answers_by_split(items: Sequence[Item]) -> dict[str, list[str | None]]:
    """The true answer of each row, or None where the items lack it."""
    by_row: dict[str, dict[int, str | None]] = defaultdict(dict)
    for item in items:
        if item.probe == "direct" and item.target == "answer":
            by_row[item.split][item.row] = item.answer
    in_order = {}
    for split, answers in by_row.items():
        in_order[split] = [answers.get(row) for row in range(max(answers) + 1)]
    return in_order


def require_same_rows(ours: Mapping[str, Sequence[str | None]], items: Sequence[Item], what: str) -> None:
    """`ours` are this run's answers by split. `what` is what errors call the source of `items`."""
    advice = "Give one made on the same split, and the same number of rows."
    for split, theirs in answers_by_split(items).items():
        if split not in ours:
            continue
        if len(theirs) != len(ours[split]):
            raise InputError(f"{what} has {len(theirs)} {split} rows, and this run has {len(ours[split])}. {advice}")
        for row, (our_answer, their_answer) in enumerate(zip(ours[split], theirs, strict=True)):
            if our_answer and their_answer and fuzz.ratio(our_answer, their_answer) < _SAME_TEXT:
                raise InputError(f"{what} has another answer in {split} row {row}. {advice}")
