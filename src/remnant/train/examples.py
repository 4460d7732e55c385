"""Facts to token sequences for training."""

from collections.abc import Sequence
from dataclasses import dataclass

from remnant.data.facts import Fact
from remnant.engine.requests import Score
from remnant.engine.template import Template
from remnant.train.methods import Method
from remnant.train.refusals import REFUSALS


@dataclass(frozen=True)
class Examples:
    forget: Sequence[Sequence[Score]]
    """For each row, the texts from which one is drawn at each visit."""
    retain: Sequence[Score]


def examples_for(method: Method, template: Template, forget: Sequence[Fact], retain: Sequence[Fact]) -> Examples:
    def encode(fact: Fact, answers: Sequence[str]) -> list[Score]:
        scores = [encoded.score for encoded in template.encode([(fact.question, answer) for answer in answers])]
        for score in scores:
            template.require_fit(score.tokens, fact.origin)
        return scores

    return Examples(
        [encode(fact, REFUSALS if method.answers == "refusal" else [fact.answer]) for fact in forget],
        [encode(fact, [fact.answer])[0] for fact in retain] if method.alpha else [],
    )
