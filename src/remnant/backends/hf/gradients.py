"""The gradient norm of one text's loss."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.backends.hf.scoring import padded_inputs


def gradient_norms(network: Network, requests: Sequence[Score]) -> Iterator[list[tuple[Score, float]]]:
    """The mean, over parameter tensors, of the 2-norm of the mean loss's gradient. Dropout is off."""
    for request in requests:
        nodes, inputs = padded_inputs(network, [request])
        with _collected_norms(network) as norms, torch.enable_grad():
            logits = network.logits(network.tensor(nodes), **inputs)
            targets = network.tensor(request.tokens[request.start :])
            cross_entropy(logits.float(), targets).backward()
        yield [(request, float(torch.stack(norms).mean()))]


@contextmanager
def _collected_norms(network: Network) -> Iterator[list[Tensor]]:
    """A list that a backward pass fills with the norm of each parameter's gradient.

    Each gradient is dropped as soon as it is measured, so an 8B model needs no room for a second copy.
    """
    norms: list[Tensor] = []

    def measure(parameter: Tensor) -> None:
        norms.append(torch.linalg.vector_norm(parameter.grad, dtype=torch.float32).to(network.device))
        parameter.grad = None

    with ExitStack() as stack:
        for parameter in network.module.parameters():
            if not parameter.is_floating_point():
                continue
            stack.callback(setattr, parameter, "grad", parameter.grad)
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.grad = None
            parameter.requires_grad_(True)
            stack.enter_context(parameter.register_post_accumulate_grad_hook(measure))
        yield norms
