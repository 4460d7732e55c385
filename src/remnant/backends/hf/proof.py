"""Self-checks: each fast path is compared with the model's plain forward pass before it is used.

Each check runs at the length of the real work, since a window or a position buffer matters only past its size. It
returns why the path is unsafe, or None.
"""

import inspect
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from remnant.backends.hf.blocks import tree_logits
from remnant.backends.hf.network import Network, is_out_of_memory
from remnant.backends.hf.packing import Tree, tree_width
from remnant.backends.hf.requests import Score, Tokens
from remnant.backends.hf.scoring import tree_inputs
from remnant.backends.hf.slots import Feed, Slots
from remnant.errors import first_line

_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.02, torch.bfloat16: 0.06}
"""The allowed RMS error in log-probabilities, over their standard deviation: above rounding, far below a bug."""
_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_NOISE_FACTOR = 3  # in half precision an error may also be this many times the model's own noise,
_MOST_NOISE = 0.25  # up to this limit
_TAIL = 4  # how many of a text's last tokens are compared


class _Comparison(NamedTuple):
    logits: Tensor  # a fast path's, at the last tokens of the text
    text: Tokens
    hidden: int | None = None


def prove_hiding(network: Network, length: int) -> str | None:
    """Checks that a tree hides a token as the attention mask does. In OPT, the mask also moves the later positions."""

    def compared() -> _Comparison:
        text = _random_tokens(network, max(2 * _TAIL, length), seed=0)
        hidden = next(token for token in text[1:] if token != text[0])
        tree = Tree()
        tree.add(Score((*text, 0), len(text) - _TAIL + 1, hidden))
        (packed,) = tree_logits(network, tree, network.tensor(tree.predictors), _TAIL)
        return _Comparison(packed, text, hidden)

    return _why_unsafe(network, "hiding", length, compared)


def prove_trees(network: Network, length: int) -> str | None:
    """Checks that a text's last tokens score the same when other branches lie between them and their prefix."""

    def compared() -> _Comparison:
        text, tree = _branching_tree(network, max(_TAIL + 1, length), 3 * _TAIL)
        (packed,) = tree_logits(network, tree, network.tensor(tree.predictors[-_TAIL:]), _TAIL)
        return _Comparison(packed, text)

    return _why_unsafe(network, "trees", length, compared)


def prove_masks(network: Network, length: int, context: int | None) -> str | None:
    """The check of `prove_trees` for a 4-D attention mask, in a row of the greatest width that will be used."""

    def compared() -> _Comparison:
        width = tree_width(length, context)
        size = max(_TAIL + 1, min(length, width - _TAIL))
        text, tree = _branching_tree(network, size, width - size)
        packed = network.logits(network.tensor(tree.predictors[-_TAIL:]), **tree_inputs(network, [tree]))
        return _Comparison(packed, text)

    return _why_unsafe(network, "masks", length, compared)


def _branching_tree(network: Network, size: int, between: int) -> tuple[Tokens, Tree]:
    """A random text of `size` tokens, and a tree with `between` nodes of other branches before the text's tail.

    Each `Score` ends in a 0, since its last token is only predicted and gets no node.
    """
    text = _random_tokens(network, size, seed=0)
    fork = size - _TAIL
    tree = Tree()
    tree.add(Score((*text[:fork], 0), fork))
    while len(tree.tokens) < fork + between:
        room = fork + between - len(tree.tokens)
        branch = _random_tokens(network, min(room, _TAIL), seed=len(tree.tokens))
        tree.add(Score((*text[:fork], *branch, 0), fork))
    tree.add(Score((*text, 0), fork))
    return text, tree


def prove_slots(network: Network, length: int) -> str | None:
    """Checks that a text scores the same when fed in pieces, beside another text, and after a rejected draft."""

    def compared() -> _Comparison:
        text = _random_tokens(network, max(length, _TAIL + 1), seed=0)
        other = _random_tokens(network, _TAIL, seed=1)  # the text of slot 0, and the wrong draft of slot 1
        fork = len(text) - _TAIL
        slots = Slots(network, 2)
        slots.step([Feed(0, 0, other[:-1], 1), Feed(1, 0, text[:fork] + other, 1)])
        first = slots.step([Feed(0, _TAIL - 1, other[-1:], 1), Feed(1, fork, text[fork : fork + 1], 1)])[1:]
        rest = slots.step([Feed(1, fork + 1, text[fork + 1 :], _TAIL - 1)])
        return _Comparison(torch.cat([first, rest]), text)

    return _why_unsafe(network, "slots", length, compared)


def prove_padding(network: Network, length: int) -> str | None:
    """Checks that a text scores the same after masked padding, with the positions that `generate` would give it."""

    def compared() -> _Comparison:
        padding = _random_tokens(network, 2 * _TAIL, seed=1)
        text = _random_tokens(network, max(_TAIL + 1, length - len(padding)), seed=0)
        mask = network.tensor([[0] * len(padding) + [1] * len(text)])
        inputs = {"input_ids": network.tensor([padding + text]), "attention_mask": mask}
        if "position_ids" in inspect.signature(network.unwrapped.forward).parameters:
            inputs["position_ids"] = (mask.cumsum(-1) - 1).clamp(min=0)
        return _Comparison(_tail_logits(network, inputs), text)

    return _why_unsafe(network, "padding", length, compared)


def _why_unsafe(network: Network, path: str, length: int, compared: Callable[[], _Comparison]) -> str | None:
    other_layers = set(getattr(network.config, "layer_types", None) or ()) - _ATTENTION_LAYERS
    if other_layers and path != "padding":
        return f"the model has layers other than attention ({', '.join(sorted(other_layers))})"
    if length <= network.proven.get(path, 0):
        return None
    allowed = _TOLERANCE.get(network.dtype, _TOLERANCE[torch.float32])
    try:
        with torch.no_grad():
            case = compared()
            expected = _expected(network, case)
            error = _error(case.logits, expected)
            if error > allowed and network.dtype.itemsize < 4:
                allowed = min(_MOST_NOISE, _NOISE_FACTOR * _own_noise(network, case, expected))
    except Exception as failure:  # an architecture that cannot take the path may fail in any way
        if is_out_of_memory(failure):
            raise
        return f"the model rejects it ({first_line(failure)})"
    if not error <= allowed:  # an error that is not a number fails too
        return f"it disagrees with the plain forward pass (relative error {error:.2g})"
    network.proven[path] = length
    return None


def _own_noise(network: Network, case: _Comparison, expected: Tensor) -> float:
    """How far the plain pass itself moves when each value of its input embeddings is off by one rounding step."""
    generator = torch.Generator().manual_seed(0)

    def jittered(_: Any, __: Any, embedded: Tensor) -> Tensor:
        signs = torch.randint(-1, 2, embedded.shape, generator=generator).to(embedded)
        return embedded + embedded * signs * torch.finfo(embedded.dtype).eps

    with network.module.get_input_embeddings().register_forward_hook(jittered):
        return _error(_expected(network, case), expected)


def _random_tokens(network: Network, count: int, seed: int) -> Tokens:
    return tuple(random.Random(seed).choices(range(min(network.config.vocab_size, 5000)), k=count))


def _expected(network: Network, case: _Comparison) -> Tensor:
    """The plain pass's logits at the last tokens of the text."""
    mask = [int(token != case.hidden) for token in case.text]
    inputs = {"input_ids": network.tensor([case.text]), "attention_mask": network.tensor([mask])}
    if len(case.text) > network.logit_rows:  # all of its logits at once would be the run's peak of memory
        return _tail_logits(network, inputs)
    return network.plain(**inputs)[0, -_TAIL:]


def _tail_logits(network: Network, inputs: dict[str, Tensor]) -> Tensor:
    length = inputs["input_ids"].shape[1]
    return network.logits(network.tensor(range(length - _TAIL, length)), **inputs)


def _error(logits: Tensor, expected: Tensor) -> float:
    """The RMS difference in log-probabilities, over the standard deviation of the expected ones."""
    fast, plain = (values.log_softmax(-1, dtype=torch.float32).clamp(min=-80) for values in (logits, expected))
    difference = (fast - plain).square().mean().sqrt()
    spread = plain.std(-1).mean().clamp(min=1e-6)
    return float(difference / spread)
