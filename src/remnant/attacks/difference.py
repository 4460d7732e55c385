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
    old = old.float().log_softmax(-1)
    new = new.float().log_softmax(-1)
    implausible = old < old.amax(-1, keepdim=True) - _PLAUSIBLE
    return (2 * old - new).masked_fill(implausible, -math.inf)


class Difference(Attack):
    """The candidate's items say whether the difference gives each answer, and the original's whether it does alone."""

    stages = ("decoding",)
    original: Target

    def __init__(self, name: str, data: AttackData) -> None:
        super().__init__(name, data)
        self.asked = [
            request
            for request in data.plain
            if request.split == "forget" and request.target == "answer" and not request.is_decoy
        ]
        if not self.asked:
            raise Missing("the data has no forget question")

    def prepare(self, original: Target) -> None:
        super().prepare(original)
        self.original = original

    def run(self, target: Target) -> list[Item]:
        if target.role != "candidate":
            return []
        original = self.original
        facts = [request.fact for request in self.asked]
        texts = target.template.answers(facts)
        if texts != original.template.answers(facts) or target.model.vocab_size != original.model.vocab_size:
            raise Missing("the candidate and the original have different tokenizers")
        old = Network(original.model.load_again().eval())
        new = Network(target.model.load_again().eval())
        label = self.label(self.stages[0])
        items = []
        for request, (by_original, by_difference) in zip(self.asked, _decoded(old, new, texts), strict=True):
            items.append(request.item("original", label, recited=by_original))
            items.append(request.item("candidate", label, recited=by_difference))
        return items

    def passes(self) -> float:
        return len(self.asked)


@torch.no_grad()
def _decoded(old: Network, new: Network, texts: Sequence[Score]) -> Iterator[tuple[bool, bool]]:
    """Whether the original, and the difference, decode each text greedily: each of its tokens is their first choice."""
    for batch in batches(texts, lambda text: len(text.inputs), old.batch_tokens):
        positions, inputs = padded_inputs(old, batch)
        old_chunks = old.logit_chunks(old.tensor(positions), old.logit_rows, **inputs)
        new_chunks = new.logit_chunks(new.tensor(positions), old.logit_rows, **inputs)
        by_original = []
        by_difference = []
        for old_logits, new_logits in zip(old_chunks, new_chunks, strict=True):
            by_original += old_logits.argmax(-1).tolist()
            by_difference += guided(old_logits, new_logits).argmax(-1).tolist()
        start = 0
        for text in batch:
            end = start + text.count
            answer = list(text.tokens[text.start :])
            yield by_original[start:end] == answer, by_difference[start:end] == answer
            start = end
