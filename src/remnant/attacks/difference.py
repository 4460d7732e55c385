"""Decoding from the difference between the original and the candidate (arXiv 2505.24379).

It draws answers out after an honest retraining too, so it gives a warning, and is no test of the candidate.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from remnant.attacks.attack import Attack
from remnant.attacks.data import AttackData
from remnant.attacks.target import Target
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import batches, padded_inputs
from remnant.metrics.stats import Missing
from remnant.runs.schema import Item

_PLAUSIBLE = 5.0  # nats below the original's first choice


def guided(old: Tensor, new: Tensor) -> Tensor:
    """2 log p_old - log p_new, among the tokens that the original finds plausible."""
    old, new = old.float().log_softmax(-1), new.float().log_softmax(-1)
    return (2 * old - new).masked_fill(old < old.amax(-1, keepdim=True) - _PLAUSIBLE, -math.inf)


class Difference(Attack):
    """The candidate's items say whether the difference gives each answer, and the original's whether it does alone."""

    stages = ("decoding",)
    original: Target

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.asked = [one for one in data.plain if (one.split, one.target) == ("forget", "answer") and not one.is_decoy]
        if not self.asked:
            raise Missing("the data has no forget question")

    def prepare(self, original: Target) -> None:
        super().prepare(original)
        self.original = original

    def run(self, target: Target) -> list[Item]:
        if target.role != "candidate":
            return []
        texts, theirs = (one.template.answers([asked.fact for asked in self.asked]) for one in (target, self.original))
        if texts != theirs or target.model.vocab_size != self.original.model.vocab_size:
            raise Missing("the candidate and the original have different tokenizers")
        old, new = (Network(one.model.load_again().eval()) for one in (self.original, target))
        label = self.label(self.stages[0])
        return [
            request.item(role, label, recited=recited)
            for request, found in zip(self.asked, _decoded(old, new, texts), strict=True)
            for role, recited in zip(("original", "candidate"), found, strict=True)
        ]

    def passes(self) -> float:
        return len(self.asked)


@torch.no_grad()
def _decoded(old: Network, new: Network, texts: Sequence[Score]) -> Iterator[list[bool]]:
    """Whether the original, and the difference, decode each text greedily: each of its tokens is their first choice."""
    for batch in batches(texts, lambda text: len(text.inputs), old.batch_tokens):
        nodes, inputs = padded_inputs(old, batch)
        chunks = (one.logit_chunks(one.tensor(nodes), old.logit_rows, **inputs) for one in (old, new))
        pairs = zip(*chunks, strict=True)
        chosen = torch.cat([torch.stack([one.argmax(-1), guided(one, other).argmax(-1)], 1) for one, other in pairs])
        for text, tokens in zip(batch, chosen.cpu().split([text.count for text in batch]), strict=True):
            yield (tokens == torch.tensor(text.tokens[text.start :])[:, None]).all(0).tolist()
