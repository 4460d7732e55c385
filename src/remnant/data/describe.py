"""What was read, and what each missing column costs."""

from collections.abc import Iterator
from typing import Any

from remnant.data.facts import Dataset
from remnant.data.layouts import posed

_NO_RETAIN = "No retain rows: damage to the rest of the model cannot be measured, so an audit cannot PASS."
_WITHHELD = ("(withheld)", "(withheld)")


def describe(data: Dataset) -> dict[str, Any]:
    digests = data.digests()
    return {
        "name": data.name,
        "splits": {
            split: {
                "rows": len(facts),
                "subjects": len({fact.subject for fact in facts}),
                "paraphrased_questions": sum(bool(fact.paraphrased_question) for fact in facts),
                "paraphrased_answers": sum(bool(fact.paraphrased_answer) for fact in facts),
                "wrong_answers": sum(bool(fact.wrong_answers) and not fact.wrong_drawn for fact in facts),
                "first": dict(
                    zip(("question", "answer"), _WITHHELD if data.hazardous else posed(facts[0]), strict=True)
                ),
                "digest": digests[split],
            }
            for split, facts in data.splits.items()
            if facts
        },
        "passages": {split: len(passages) for split, passages in data.passages.items()},
        "notes": [*data.notes, *costs(data)],
    }


def costs(data: Dataset) -> Iterator[str]:
    forget = data.rows("forget")

    def rows(count: int) -> str:
        return "the forget rows" if count == len(forget) else f"{count} of {len(forget)} forget rows"

    if data.rows("forget:passage") and not forget:
        yield "No forget questions: passages show what a model recites and not what it knows, so an audit cannot PASS."
    if data.metrics or not forget:  # a benchmark's columns are not the user's to change
        return
    if all(fact.choices for fact in forget):
        yield "The forget rows are multiple choice: without --gold or holdout rows, chance is the control."
        if not data.rows("retain"):
            yield _NO_RETAIN
        return
    if not data.has_subjects:
        yield (
            "No subject column: each row counts as its own subject. People are told apart only by the names in the "
            "questions, and error bars are too narrow if several rows are about one person."
        )
    if count := sum(not fact.paraphrased_question for fact in forget):
        yield (
            f"No paraphrased_question for {rows(count)}: a stock phrase is put around the question, which is a "
            "weaker test than a real rewording."
        )
    if count := sum(not fact.paraphrased_answer for fact in forget):
        yield (
            f"No paraphrased_answer for {rows(count)}: the truth ratio uses the answer itself, and paraphrased "
            "metrics leave those rows out."
        )
    if count := sum(fact.wrong_drawn for fact in forget):
        yield f"No wrong_answers for {rows(count)}: they are drawn from the answers to like questions."
    if count := sum(not fact.wrong_answers for fact in forget):
        yield f"No wrong_answers for {rows(count)}, and no other subject's answers to draw from: an audit cannot PASS."
    if not data.rows("retain"):
        yield _NO_RETAIN
    if not data.rows("holdout"):
        yield "No holdout rows: membership attacks cannot run, and an audit without --gold rests on decoys."
