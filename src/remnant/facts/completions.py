"""Completions: the text before a secret as the prompt, and the secret as the answer.

They let every probe and attack that takes a question ask for a fact that stands only in a note.
"""

from dataclasses import replace

from remnant.facts.dataset import OWN_SPLITS, Dataset, Fact, Kind
from remnant.facts.layouts import completion_format, cut_at
from remnant.facts.names import spelling
from remnant.facts.secrets.index import Secret, Secrets
from remnant.facts.wrong_answers import with_wrong_answers

_MOST_KEPT = 400  # completions in the retain or holdout split


def with_completions(data: Dataset) -> Dataset:
    """Where all the forget rows are passages, gives each split that has no questions a completion for each fact."""
    if data.rows("forget"):
        return data
    secrets = Secrets(data)
    if not secrets.of_side("forget"):
        return data
    splits = dict(data.splits)
    for split in OWN_SPLITS:
        if data.rows(split):
            continue
        completions = _completions(data, secrets, split)
        if completions:
            splits[split] = completions
        elif split == "forget":
            return data
    return with_wrong_answers(replace(data, splits=splits))


def _completions(data: Dataset, secrets: Secrets, split: str) -> tuple[Fact, ...]:
    """One for each fact, or for some of them outside the forget split; then one for each mention."""
    passages = data.rows(split, Kind.PASSAGE)
    mentions = set(secrets.mentions)
    of_facts: dict[tuple[str, str], Fact] = {}
    of_mentions = []
    for secret in secrets.of_side(split):
        completion = _completion(passages[secret.row], secret)
        if completion is None:
            continue
        if secret in mentions:
            of_mentions.append(completion)
        else:
            of_facts.setdefault(secret.fact, completion)
    step = 1 if split == "forget" else 1 + len(of_facts) // _MOST_KEPT
    return (*list(of_facts.values())[::step], *of_mentions)


def _completion(passage: Fact, secret: Secret) -> Fact | None:
    prefix, answer = cut_at(passage.answer, secret.start, secret.end)
    if not prefix:
        return None
    subject = secret.person if secret.side == "forget" else passage.subject
    marking = replace(passage.marking, secrets=(secret.text,), fields=(secret.field,))
    form = completion_format(prefix)
    return Fact(prefix, answer, subject, passage.origin, spelling(prefix, subject), form=form, marking=marking)
