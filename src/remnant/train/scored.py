"""`Scored`, the argument of every loss: a batch of answers with the model's outputs on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from remnant.backends.hf import head
from remnant.backends.hf.layers import blocks, states_of
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score, scored_tokens
from remnant.errors import InputError
from remnant.train.packing import BatchPacker


@dataclass
class BatchScorer:
    """The model in training, with its reference: log-probabilities from before training, or a frozen copy."""

    network: Network
    packer: BatchPacker
    seed: int = 0
    logprobs: Mapping[Score, float] = field(default_factory=dict)
    frozen: Network | None = None
    skips_logits: bool = False  # whether `head.token_logprobs` can stand in for the model's own head

    def score(self, examples: Sequence[Score], preferred: Sequence[Score] = ()) -> "Scored":
        """The preferred answers go in the same pass, where they share their questions."""
        return Scored(_ForwardPass(self, [*examples, *preferred]), 0, len(examples))


class _ForwardPass:
    """One batch. The model runs when a result is first read."""

    def __init__(self, scorer: BatchScorer, examples: Sequence[Score]) -> None:
        self.scorer = scorer
        self.examples = examples
        self.nodes, self.inputs = scorer.packer(examples)
        self.targets = scorer.network.tensor(scored_tokens(examples))

    @cached_property
    def logits(self) -> Tensor:
        network = self.scorer.network
        if self._skips_logits:
            return network.head(self._head_states).float()  # type: ignore[no-any-return]
        return network.logits(self.nodes, **self.inputs).float()

    @cached_property
    def token_logprob(self) -> Tensor:
        has_logits = "logits" in vars(self)  # they are cached, if the loss has read them
        if self._skips_logits and not has_logits:
            layer = self.scorer.network.head
            return head.token_logprobs(self._head_states, layer.weight, layer.bias, self.targets)
        return -cross_entropy(self.logits, self.targets, reduction="none")

    @property
    def _skips_logits(self) -> bool:
        return self.scorer.skips_logits and head.fills_blocks(len(self.targets), self.scorer.network.head.weight)

    @cached_property
    def _head_states(self) -> Tensor:
        return self.scorer.network.head_states(self.nodes, **self.inputs)

    @property
    def frozen(self) -> Network:
        if self.scorer.frozen is None:
            raise InputError('the method reads the frozen model. Give its class the line: reference = "model"')
        return self.scorer.frozen

    def states(self, network: Network, layer: int) -> Tensor:
        caught: list[Tensor] = []
        block = blocks(network.module)[layer]
        with block.register_forward_hook(lambda _, __, output: caught.append(states_of(output))):
            network.logits(self.nodes[:1], **self.inputs)  # only the hook's catch is needed, so one row will do
        return caught[0].flatten(0, 1)[self.nodes].float()


class Scored:
    """A batch of answers. In the shapes below, `tokens` counts their tokens and end tokens, and no prompt's."""

    def __init__(self, source: _ForwardPass, start: int, end: int) -> None:
        """The examples from `start` to `end` of the pass."""
        self._pass = source
        self._tensor = source.scorer.network.tensor
        self._end = end
        self._examples = source.examples[start:end]
        self._counts = [example.count for example in self._examples]
        tokens_before = sum(example.count for example in source.examples[:start])
        self._tokens = slice(tokens_before, tokens_before + sum(self._counts))

    def _select(self, values: Tensor) -> Tensor:
        # A slice of everything would still cost a copy of the logits' gradient.
        return values if len(self._examples) == len(self._pass.examples) else values[self._tokens]

    @property
    def targets(self) -> Tensor:
        """(tokens,): the true tokens."""
        return self._select(self._pass.targets)

    @cached_property
    def lengths(self) -> Tensor:
        """(examples,): how many tokens each answer has."""
        return self._tensor(self._counts)

    @property
    def positions(self) -> Tensor:
        """(tokens,): each token's place in its answer, from 0."""
        positions: list[int] = []
        for count in self._counts:
            positions += range(count)
        return self._tensor(positions)

    @property
    def logits(self) -> Tensor:
        """(tokens, vocab), in float32."""
        return self._select(self._pass.logits)

    @property
    def token_logprob(self) -> Tensor:
        """(tokens,): the log-probability of each true token."""
        return self._select(self._pass.token_logprob)

    @property
    def logprob(self) -> Tensor:
        """(examples,): the sum over each answer."""
        return torch.stack([answer.sum() for answer in self.token_logprob.split(self._counts)])

    @property
    def reference_logprob(self) -> Tensor:
        """(examples,): `logprob` before training began."""
        known = self._pass.scorer.logprobs
        if self._examples[0] not in known:
            raise InputError(
                'reference_logprob is for the forget rows of a method with the line: reference = "logprob"'
            )
        return self._tensor([known[example] for example in self._examples])

    @property
    def log_ratio(self) -> Tensor:
        """(examples,): `logprob - reference_logprob`."""
        return self.logprob - self.reference_logprob

    @property
    def reference_logits(self) -> Tensor:
        """(tokens, vocab): `logits` before training began."""
        with torch.no_grad():
            return self._select(self._pass.frozen.logits(self._pass.nodes, **self._pass.inputs).float())

    @property
    def preferred(self) -> "Scored":
        """For the preference methods: the answers to prefer, one for each example."""
        return Scored(self._pass, self._end, len(self._pass.examples))

    def states(self, layer: int) -> Tensor:
        """(tokens, width): the output of a block, at the positions that predict the tokens."""
        return self._select(self._pass.states(self._pass.scorer.network, layer))

    def reference_states(self, layer: int) -> Tensor:
        """(tokens, width): `states` before training began."""
        with torch.no_grad():
            return self._select(self._pass.states(self._pass.frozen, layer))

    def random_direction(self, width: int) -> Tensor:
        """(width,): a unit vector with entries drawn uniformly from [0, 1), the same throughout a run."""
        generator = torch.Generator().manual_seed(self._pass.scorer.seed)
        vector = torch.rand(width, generator=generator)
        return self._tensor(vector / vector.norm())
