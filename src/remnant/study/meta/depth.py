"""Knowledge that is left in the hidden states, by activation patching (after the Unlearning Depth Score, 2605.24614).

One block's output in the original is replaced with another model's, at the positions that predict an answer. The gold
model's states make the original lose the answer. The score is the share of that loss which a candidate's states do not
cause, that is 1 minus the paper's score. The paper needs each answer's entity marked; here each token is weighted by
how much gold's states lower its log-probability.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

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


def _batches(network: Network, texts: Sequence[Score]) -> Iterator[tuple[Tensor, Tensor, dict[str, Tensor]]]:
    for batch in batches(texts, lambda text: len(text.inputs), network.batch_tokens):
        nodes, inputs = padded_inputs(network, batch)
        targets = [token for text in batch for token in text.tokens[text.start :]]
        yield network.tensor(nodes), network.tensor(targets), inputs


@torch.no_grad()
def hidden_states(module: Any, texts: Sequence[Score]) -> list[Tensor]:
    """For each block, (scored tokens, width). They are on the CPU, so that the model can go before the next loads."""
    network, stack = Network(module.eval()), blocks(module)
    caught: list[list[Tensor]] = [[] for _ in stack]

    def catch(into: list[Tensor], nodes: Tensor, _: Any, __: Any, output: Any) -> None:
        into.append(states_of(output).flatten(0, 1)[nodes].cpu())

    for nodes, _, inputs in _batches(network, texts):
        with ExitStack() as hooks:
            for block, into in zip(stack, caught, strict=True):
                hooks.enter_context(block.register_forward_hook(partial(catch, into, nodes)))
            network.logits(nodes[:1], **inputs)
    return [torch.cat(caught.pop(0)) for _ in stack]


@torch.no_grad()
def drops(original: Any, texts: Sequence[Score], states: Sequence[Tensor]) -> Floats:
    """(blocks, scored tokens): how far each token's log-probability falls when one block's output is `states`."""
    network, stack = Network(original.eval()), blocks(original)

    def patch(nodes: Tensor, new: Tensor, _: Any, __: Any, output: Any) -> Any:
        old = states_of(output)
        patched = old.flatten(0, 1).index_copy(0, nodes, new.to(old)).view_as(old)
        return with_states(output, patched)

    def logprobs(nodes: Tensor, targets: Tensor, inputs: dict[str, Tensor], hooks: ExitStack) -> Tensor:
        chunks = network.logit_chunks(nodes, network.logit_rows, **inputs)
        with hooks:  # later chunks may run the model again, on a dummy token
            first = next(chunks)
        pairs = zip(chain([first], chunks), targets.split(network.logit_rows), strict=True)
        return torch.cat([z.log_softmax(-1, dtype=torch.float32).gather(1, t[:, None])[:, 0] for z, t in pairs])

    found, start = [], 0
    for nodes, targets, inputs in _batches(network, texts):
        whole, fallen = logprobs(nodes, targets, inputs, ExitStack()), []
        for block, new in zip(stack, states, strict=True):
            hooks = ExitStack()
            hooks.enter_context(block.register_forward_hook(partial(patch, nodes, new[start : start + len(nodes)])))
            fallen.append(whole - logprobs(nodes, targets, inputs, hooks))
        found.append(torch.stack(fallen).cpu())
        start += len(nodes)
    return torch.cat(found, dim=1).double().numpy()


def depth_left(ours: Floats, golds: Floats, lengths: Sequence[int]) -> float:
    """The mean over the rows that gold's states hurt at all. `lengths` are their numbers of scored tokens."""
    if not np.isfinite(ours + golds).all():
        raise Missing("the patched model's output is not a finite number")
    weights = np.where(golds > _LEAST_DROP, golds, 0.0)
    starts = np.cumsum([0, *lengths[:-1]])
    erased, whole = (np.add.reduceat(part.sum(axis=0), starts) for part in (np.clip(ours, 0, weights), weights))
    if not whole.any():
        raise Missing("the gold model's states do not hurt the original's answers, so patching is blind")
    return float(1 - np.mean(erased[whole > 0] / whole[whole > 0]))
