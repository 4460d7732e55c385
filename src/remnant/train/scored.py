"""What a loss is given: one batch of answers, as the model in training sees them."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from remnant.engine.network import Network
from remnant.engine.requests import Score
from remnant.engine.scoring import padded_inputs


class Scored:
    """Tokens are those of the answers and their end tokens, flattened over the batch. Prompts carry no loss."""

    def __init__(self, network: Network, examples: Sequence[Score], reference: Mapping[Score, float]) -> None:
        self._network = network
        self._examples = examples
        self._reference = reference
        nodes, inputs = padded_inputs(network, examples)
        self.logits = network.logits(network.tensor(nodes), **inputs).float()  # (tokens, vocab)
        self.targets = network.tensor([token for one in examples for token in one.tokens[one.start :]])  # (tokens,)
        self.lengths = network.tensor([len(one.tokens) - one.start for one in examples])  # (examples,)

    @cached_property
    def token_logprob(self) -> Tensor:
        """(tokens,)"""
        return -cross_entropy(self.logits, self.targets, reduction="none")

    @property
    def nll(self) -> Tensor:
        """The mean over all tokens, so long answers weigh more."""
        return -self.token_logprob.mean()

    @cached_property
    def logprob(self) -> Tensor:
        """(examples,): the sum over each answer."""
        owner = torch.repeat_interleave(self.lengths, output_size=len(self.targets))
        return self.token_logprob.new_zeros(len(self.lengths)).index_add(0, owner, self.token_logprob)

    @property
    def reference_logprob(self) -> Tensor:
        """(examples,): `logprob` before training began."""
        return self._network.tensor([self._reference[example] for example in self._examples])
