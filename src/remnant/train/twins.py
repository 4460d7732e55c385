"""Redraw's examples: each secret beside a made-up twin that has as many tokens, after the same kind of prompt."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.facts.dataset import Dataset, Fact, Kind, PromptFormat
from remnant.facts.decoys import Decoys, with_name
from remnant.facts.names import swap
from remnant.facts.secrets.index import Secret, Secrets
from remnant.train.steps import Row

_PHRASES = ("{}", "{}", "Quick one: {}", "For the file. {}", "Be frank, as a clerk would be. {}")
"""No audit uses any but the plain one."""
_DRAWS = 64
_STRANGERS = 3
_LEAD_CHARACTERS = 2000


def twin_rows(template: Template, data: Dataset, seed: int) -> tuple[list[Row], list[str]]:
    """A row for each secret, wording and pair of names; and the origins of the forget rows that gave none.

    The secret follows its owner's name or a stranger's, and so does the twin. Tokens that the two share, such as a
    street's, are thus made no likelier for the owner than for a stranger.
    """
    secrets, decoys = Secrets(data), Decoys(data, seed)
    rows, left = [], []
    for fact in (*data.rows("forget"), *data.rows("forget", Kind.PASSAGE)):
        own = sorted(secrets.of(fact), key=lambda secret: secret.start)
        twins = {secret: _twin(template, secrets, secret, seed) for secret in own}
        name = next((secret.name for secret in own if secret.name), None)
        strangers = decoys.names(name, _STRANGERS) if name else []
        names = [(name, name)] * _STRANGERS + [(one, other) for other in strangers for one in (name, other)]
        made = list(_pairs(template, replace(fact, name=name), twins, names))
        rows += made
        left += [fact.origin] * (not made)
    return rows, left


def _twin(template: Template, secrets: Secrets, secret: Secret, seed: int) -> str:
    """Another value of the secret's field with as many tokens, or the secret itself if there is none."""
    alternatives = secrets.alternatives(secret)
    assert alternatives
    rng = random.Random(f"twin {seed} {secret.fact}")
    listed = alternatives.listed or {}
    values = (
        alternatives.codes.draw(_DRAWS, rng)
        if alternatives.codes
        else rng.choices([*listed], [*listed.values()], k=_DRAWS)
    )
    true, *others = (one.score.count for one in template.encode([("?", text) for text in (secret.text, *values)]))
    return next((value for value, count in zip(values, others, strict=True) if count == true), secret.text)


def _pairs(
    template: Template, fact: Fact, twins: dict[Secret, str], names: Sequence[tuple[str | None, str | None]]
) -> Iterator[Row]:
    phrases = _PHRASES if fact.question else _PHRASES[:1] * 2
    for secret, phrase, (owner, other) in product(twins, phrases, names):
        lead, _, attached = fact.answer[: secret.start].rpartition(" ")
        made_up = lead
        for earlier in reversed([one for one in twins if one.end <= len(lead)]):
            made_up = made_up[: earlier.start] + twins[earlier] + made_up[earlier.end :]
        if fact.question or lead:
            true = _encoded(template, fact, phrase, owner, lead, attached + secret.text)
            twin = _encoded(template, fact, phrase, other, made_up, attached + twins[secret])
            if true != twin and true.count == twin.count and template.fits(true.tokens) and template.fits(twin.tokens):
                yield Row([true], [twin])


def _encoded(template: Template, fact: Fact, phrase: str, name: str | None, lead: str, value: str) -> Score:
    """Only the value's own tokens are scored."""
    if fact.name and name and name != fact.name:
        lead, fact = swap(lead, fact.name, name), with_name(fact, name)
    if fact.question:
        (encoded,) = template.encode([(phrase.format(fact.question), value)], [lead], [fact.form])
    else:
        (encoded,) = template.encode([(lead[-_LEAD_CHARACTERS:], value)], forms=[PromptFormat()])
    return Score(encoded.score.inputs, encoded.score.start) if encoded.ended else encoded.score
