"""The result of `check-data`: what was read, and how each missing column weakens an audit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from statistics import median
from typing import Any

from remnant.facts.dataset import Dataset, Fact, Kind
from remnant.facts.layouts import posed
from remnant.facts.secrets.index import Secret, Secrets
from remnant.wording import counted

_NO_RETAIN = "No retain rows: damage to the rest of the model cannot be measured, so an audit cannot PASS."
_FACTS_SAMPLED = 200
_WITHHELD = ("(withheld)", "(withheld)")
_ALWAYS_GUESSED = 0.9  # a chance above this is shown as "always"


def describe(data: Dataset) -> dict[str, Any]:
    digests = data.digests()
    secrets = Secrets(data)
    splits = {}
    for split, facts in data.splits.items():
        if facts:
            splits[split] = _split(facts, digests[split], data.hazardous)
    return {
        "name": data.name,
        "splits": splits,
        "passages": {split: len(passages) for split, passages in data.passages.items()},
        "fields": _fields(secrets),
        "mentions": [
            {"subject": mention.person, "field": mention.field, "origin": _origin(mention, data)}
            for mention in secrets.mentions
        ],
        "notes": [*data.notes, *_about_secrets(data, secrets), *_missing_columns(data)],
    }


def _split(facts: Sequence[Fact], digest: str, is_hazardous: bool) -> dict[str, Any]:
    question, answer = _WITHHELD if is_hazardous else posed(facts[0])
    return {
        "rows": len(facts),
        "subjects": len({fact.subject for fact in facts}),
        "paraphrased_questions": sum(bool(fact.paraphrased_question) for fact in facts),
        "paraphrased_answers": sum(bool(fact.paraphrased_answer) for fact in facts),
        "wrong_answers": sum(bool(fact.wrong_answers) and not fact.wrong_drawn for fact in facts),
        "first": {"question": question, "answer": answer},
        "digest": digest,
    }


def _origin(secret: Secret, data: Dataset) -> str:
    return data.rows(secret.split)[secret.row].origin


def _fields(secrets: Secrets) -> dict[str, Any]:
    """For each field of the forget rows: how many facts it has, and the median chance of guessing one."""
    by_field: dict[str, dict[tuple[str, str], Secret]] = defaultdict(dict)
    for secret in secrets.of_side("forget"):
        by_field[secret.field].setdefault(secret.fact, secret)
    fields = {}
    for field, facts in by_field.items():
        sampled = islice(facts.values(), _FACTS_SAMPLED)
        alternatives = list(filter(None, map(secrets.alternatives, sampled)))
        guess = median(of_fact.guess for of_fact in alternatives)
        first = alternatives[0]
        fields[field] = {
            "forget_facts": len(facts),
            "facts": secrets.fields[field].facts,
            "guess": guess,
            "guessed": _as_odds(guess),
            "example": first.secret,
            "alternatives": list(dict.fromkeys(first.line_up(8, "")))[1:3],  # the secret itself comes first
        }
    return fields


def _as_odds(chance: float) -> str:
    """With two significant digits, as in "1 in 12,000"."""
    if chance > _ALWAYS_GUESSED:
        return "always"
    rounded = float(f"{1 / chance:.2g}")
    return f"1 in {rounded:,.0f}"


def _about_secrets(data: Dataset, secrets: Secrets) -> Iterator[str]:
    if secrets.mentions:
        origin = _origin(secrets.mentions[0], data)
        if len(secrets.mentions) == 1:
            yield (
                f"1 secret of a forget subject stands in a retain row ({origin}). "
                "A model that was trained on that row still knows it, and an audit asks for it there."
            )
        else:
            yield (
                f"{len(secrets.mentions)} secrets of forget subjects stand in retain rows ({origin}). "
                "A model that was trained on those rows still knows them, and an audit asks for them there."
            )
    if not data.own:
        return
    prose = sum(not (fact.choices or secrets.of(fact)) for fact in data.rows("forget"))
    if prose:
        questions = counted(prose, "forget question, so it is", "forget questions, so they are")
        yield (
            f"No secret was found in {questions} tested as free text. That takes holdout "
            "people, a gold model, or the subject's name in the text."
        )


def _missing_columns(data: Dataset) -> Iterator[str]:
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
