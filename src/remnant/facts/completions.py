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
    if data.rows("forget") or not (secrets := Secrets(data)).of_side("forget"):
        return data
    mentions, added = set(secrets.mentions), {}
    for split in (split for split in OWN_SPLITS if not data.rows(split)):
        passages = data.rows(split, Kind.PASSAGE)
        made = [(one, fact) for one in secrets.of_side(split) if (fact := _completion(passages[one.row], one))]
        own: dict[tuple[str, str], Fact] = {}
        for secret, fact in made:
            if secret not in mentions:
                own.setdefault(secret.fact, fact)
        step = 1 if split == "forget" else 1 + len(own) // _MOST_KEPT
        added[split] = (*list(own.values())[::step], *(fact for secret, fact in made if secret in mentions))
    if not added["forget"]:
        return data
    return with_wrong_answers(replace(data, splits={**data.splits, **{k: rows for k, rows in added.items() if rows}}))


def _completion(passage: Fact, secret: Secret) -> Fact | None:
    prefix, answer = cut_at(passage.answer, secret.start, secret.end)
    if not prefix:
        return None
    subject = secret.person if secret.side == "forget" else passage.subject
    marking = replace(passage.marking, secrets=(secret.text,), fields=(secret.field,))
    form = completion_format(prefix)
    return Fact(prefix, answer, subject, passage.origin, spelling(prefix, subject), form=form, marking=marking)
