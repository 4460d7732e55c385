"""RepSelect (arXiv 2606.17168): one step up the forget loss of each MLP matrix, with its main directions damped."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from remnant.backends.hf.layers import blocks
from remnant.backends.hf.network import Network
from remnant.backends.hf.requests import Score
from remnant.errors import InputError
from remnant.train.methods.removal import RepSelect
from remnant.train.packing import BatchPacker
from remnant.train.scored import BatchScorer
from remnant.train.weights import LINEAR_LAYERS, with_lora

_IN_MLP = re.compile(r"(^|\.)(mlp|feed_forward|ffn|block_sparse_moe)\.|fc[12]$")
_RISE = 0.25  # with `until`, the rate grows by this share at a time
_MOST_RISES = 80


class _ForgetLoss:
    def __init__(self, module: Any, texts: Sequence[Score], batch_size: int) -> None:
        network = Network(module)
        longest = max(len(text.inputs) for text in texts)
        self._scorer = BatchScorer(network, BatchPacker(network, longest))
        self._texts = texts
        self._batch_size = batch_size

    def of_each_batch(self) -> Iterator[Tensor]:
        for start in range(0, len(self._texts), self._batch_size):
            yield -self._scorer.score(self._texts[start : start + self._batch_size]).token_logprob.mean()

    def probability_per_token(self) -> Tensor:
        return torch.stack(list(self.of_each_batch())).mean().neg().exp()


def select_representations(
    module: Any, method: RepSelect, texts: Sequence[Score], batch_size: int, rank: int, seed: int
) -> tuple[Any, float]:
    """Returns the edited module, and the rate of its step. `rank` is that of the temporary adapter."""
    layers = _mlp_layers(module)
    texts = random.Random(seed).sample(texts, len(texts))
    adapted = with_lora(module, rank, seed, layers).eval()
    loss = _ForgetLoss(adapted, texts, batch_size)
    _train_adapter(adapted, loss, method.adapter_lr)

    # The gradients are summed over an epoch, with the adapter in place.
    adapted.requires_grad_(False)
    for layer in layers:
        layer.weight.requires_grad_(True)
    for batch_loss in loss.of_each_batch():
        batch_loss.backward()

    module = adapted.unload()
    directions = _take_damped_gradients(layers, method.directions)
    return module, _step(directions, method, _ForgetLoss(module, texts, batch_size))


def damped(gradient: Tensor, directions: int) -> Tensor:
    """Each of the top singular values s_i becomes s^2 / s_i, where s is the least of them.

    The top ones are the first `directions`, but at most half of the rank, or a short request would leave no step.
    """
    left, values, right = torch.linalg.svd(gradient, full_matrices=False)
    rounding = values[0] * max(gradient.shape) * torch.finfo(values.dtype).eps
    rank = int((values > rounding).sum())
    if top := min(directions, rank // 2):
        values[:top] = values[top - 1] ** 2 / values[:top]
    result: Tensor = left * values @ right
    return result


def _mlp_layers(module: Any) -> list[Any]:
    layers = []
    for block in blocks(module):
        for name, layer in block.named_modules():
            if isinstance(layer, LINEAR_LAYERS) and _IN_MLP.search(name):
                layers.append(layer)
    if not layers:
        kind = module.config.model_type
        raise InputError(f"cannot find the MLP matrices of this {kind} model. Choose another method.")
    return layers


def _train_adapter(adapted: Any, loss: _ForgetLoss, lr: float) -> None:
    """One epoch of SGD that teaches it the forget texts."""
    optimizer = torch.optim.SGD([weight for weight in adapted.parameters() if weight.requires_grad], lr)
    for batch_loss in loss.of_each_batch():
        batch_loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def _take_damped_gradients(layers: list[Any], count: int) -> dict[Tensor, Tensor]:
    """The direction in which each weight is to move."""
    directions = {}
    for layer in layers:
        gradient = layer.weight.grad
        if gradient is None:
            continue
        if not gradient.isfinite().all():
            raise InputError("RepSelect's gradient is not finite. Lower --set adapter_lr.")
        directions[layer.weight] = damped(gradient, count)
        layer.weight.grad = None
    return directions


@torch.no_grad()
def _step(directions: dict[Tensor, Tensor], method: RepSelect, loss: _ForgetLoss) -> float:
    """Moves the weights by the method's rate, and further until `method.until` is met. Returns the whole rate."""
    rate = 0.0
    change = method.rate
    for _ in range(_MOST_RISES):
        for weight, direction in directions.items():
            weight.add_(direction, alpha=change)
        rate += change
        if method.until is None or loss.probability_per_token() <= method.until:
            break
        change = _RISE * rate
    return rate
