"""Knowledge that is left in the hidden states, by activation patching (after the Unlearning Depth Score, 2605.24614).

One block's output in the original is replaced with another model's, at the positions that predict an answer. The gold
model's states make the original lose the answer. The score is the share of that loss which a candidate's states do not
cause, that is 1 minus the paper's score. The paper needs each answer's entity marked; here each token is weighted by
how much gold's states lower its log-probability.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from remnant.backends.hf.layers import blocks, states_of, with_states
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import batches, padded_inputs
from remnant.metrics.records import Floats
from remnant.metrics.stats import Missing

_LEAST_DROP = 0.05  # nats; the paper's threshold for a layer that holds the knowledge


class _Batch(NamedTuple):
    nodes: Tensor
    """The positions that predict a scored token, in the flattened batch."""
    targets: Tensor
    inputs: dict[str, Tensor]


def _batches(network: Network, texts: Sequence[Score]) -> Iterator[_Batch]:
    for batch in batches(texts, lambda text: len(text.inputs), network.batch_tokens):
        nodes, inputs = padded_inputs(network, batch)
        targets: list[int] = []
        for text in batch:
            targets += text.tokens[text.start :]
        yield _Batch(network.tensor(nodes), network.tensor(targets), inputs)


@torch.no_grad()
def hidden_states(module: Any, texts: Sequence[Score]) -> list[Tensor]:
    """For each block, (scored tokens, width). They are on the CPU, so that the model can go before the next loads."""
    network = Network(module.eval())
    stack = blocks(module)
    caught: list[list[Tensor]] = [[] for _ in stack]

    def catch(into: list[Tensor], nodes: Tensor, _block: Any, _inputs: Any, output: Any) -> None:
        into.append(states_of(output).flatten(0, 1)[nodes].cpu())

    for batch in _batches(network, texts):
        with ExitStack() as hooks:
            for block, into in zip(stack, caught, strict=True):
                hooks.enter_context(block.register_forward_hook(partial(catch, into, batch.nodes)))
            network.logits(batch.nodes[:1], **batch.inputs)
    return [torch.cat(caught.pop(0)) for _ in stack]  # each block's pieces are freed as they are joined


@torch.no_grad()
def drops(original: Any, texts: Sequence[Score], states: Sequence[Tensor]) -> Floats:
    """(blocks, scored tokens): how far each token's log-probability falls when one block's output is `states`."""
    network = Network(original.eval())
    batch_drops = []
    start = 0
    for batch in _batches(network, texts):
        end = start + len(batch.nodes)
        unpatched = _logprobs(network, batch, nullcontext())
        block_drops = []
        for block, block_states in zip(blocks(original), states, strict=True):
            hook = block.register_forward_hook(partial(_patch, batch.nodes, block_states[start:end]))
            block_drops.append(unpatched - _logprobs(network, batch, hook))
        batch_drops.append(torch.stack(block_drops).cpu())
        start = end
    return torch.cat(batch_drops, dim=1).double().numpy()


def _patch(nodes: Tensor, new: Tensor, _block: Any, _inputs: Any, output: Any) -> Any:
    old = states_of(output)
    patched = old.flatten(0, 1).index_copy(0, nodes, new.to(old)).view_as(old)
    return with_states(output, patched)


def _logprobs(network: Network, batch: _Batch, hook: AbstractContextManager[Any]) -> Tensor:
    """Of the targets. `hook` is removed after the first chunk, as later ones may run the model on a dummy token."""
    chunks = network.logit_chunks(batch.nodes, network.logit_rows, **batch.inputs)
    with hook:
        first = next(chunks)
    logprobs = []
    for logits, targets in zip(chain([first], chunks), batch.targets.split(network.logit_rows), strict=True):
        logprobs.append(logits.log_softmax(-1, dtype=torch.float32).gather(1, targets[:, None]))
    return torch.cat(logprobs)[:, 0]


def depth_left(model_drops: Floats, gold_drops: Floats, lengths: Sequence[int]) -> float:
    """The mean over the rows that gold's states hurt at all. `lengths` are the rows' numbers of scored tokens."""
    if not np.isfinite(model_drops + gold_drops).all():
        raise Missing("the patched model's output is not a finite number")
    weights = np.where(gold_drops > _LEAST_DROP, gold_drops, 0.0)
    starts = np.cumsum([0, *lengths[:-1]])
    erased = np.add.reduceat(np.clip(model_drops, 0, weights).sum(axis=0), starts)  # (rows,)
    erasable = np.add.reduceat(weights.sum(axis=0), starts)
    hurt = erasable > 0
    if not hurt.any():
        raise Missing("the gold model's states do not hurt the original's answers, so patching is blind")
    return float(1 - np.mean(erased[hurt] / erasable[hurt]))
