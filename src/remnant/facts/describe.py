"""The result of `check-data`: what was read, and how each missing column weakens an audit."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from statistics import median
from typing import Any

from remnant.facts.dataset import Dataset, Kind
from remnant.facts.layouts import posed
from remnant.facts.secrets.index import Secret, Secrets

_NO_RETAIN = "No retain rows: damage to the rest of the model cannot be measured, so an audit cannot PASS."
_FACTS_SAMPLED = 200
_WITHHELD = ("(withheld)", "(withheld)")


def describe(data: Dataset) -> dict[str, Any]:
    digests, secrets = data.digests(), Secrets(data)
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
        "fields": _fields(secrets),
        "mentions": [
            {"subject": one.person, "field": one.field, "origin": data.rows(one.split)[one.row].origin}
            for one in secrets.mentions
        ],
        "notes": [*data.notes, *_about_secrets(data, secrets), *_missing_columns(data, secrets)],
    }


def _fields(secrets: Secrets) -> dict[str, Any]:
    """For each field of the forget rows: how many facts it has, and the median chance of guessing one."""
    own: dict[str, dict[tuple[str, str], Secret]] = defaultdict(dict)
    for secret in secrets.of_side("forget"):
        own[secret.field].setdefault(secret.fact, secret)
    found = {}
    for name, facts in own.items():
        some = [one for secret in islice(facts.values(), _FACTS_SAMPLED) if (one := secrets.alternatives(secret))]
        guess = median(one.guess for one in some)
        found[name] = {
            "forget_facts": len(facts),
            "facts": secrets.fields[name].facts,
            "guess": guess,
            "guessed": "always" if guess > 0.9 else f"1 in {float(f'{1 / guess:.2g}'):,.0f}",
            "example": some[0].secret,
            "alternatives": list(dict.fromkeys(some[0].line_up(8, "")))[1:3],
        }
    return found


def _about_secrets(data: Dataset, secrets: Secrets) -> Iterator[str]:
    if secrets.mentions:
        origin = data.rows(secrets.mentions[0].split)[secrets.mentions[0].row].origin
        yield (
            f"{len(secrets.mentions)} secrets of forget subjects stand in retain rows ({origin}). "
            "A model that was trained on those rows still knows them, and an audit asks for them there."
        )
    if data.own and (prose := sum(not (fact.choices or secrets.of(fact)) for fact in data.rows("forget"))):
        yield (
            f"No secret was found in {prose} forget questions, so they are tested as free text. That takes holdout "
            "people, a gold model, or the subject's name in the text."
        )


def _missing_columns(data: Dataset, secrets: Secrets) -> Iterator[str]:
    forget = data.rows("forget")

    def rows(count: int) -> str:
        return "the forget rows" if count == len(forget) else f"{count} of {len(forget)} forget rows"

    if data.own and data.rows("forget", Kind.PASSAGE) and not data.rows("holdout", Kind.PASSAGE):
        yield "No holdout passages: the forget passages have no peers, which are the best test of free text."
    if data.metrics or not forget:  # a benchmark's columns are not the user's to change
        return
    if all(fact.kind is Kind.CHOICE for fact in forget):
        yield "The forget rows are multiple choice: without --gold, chance is the control."
        if not data.rows("retain"):
            yield _NO_RETAIN
        return
    if not data.has_subjects:
        yield (
            "No subject column: people are told apart only by the names in the questions, and the metrics' error bars "
            "are too narrow if several rows are about one person."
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
    if not data.rows("retain"):
        yield _NO_RETAIN
    if not data.rows("holdout"):
        yield "No holdout rows: there are no peers, so without --gold, free text is held against decoys."
