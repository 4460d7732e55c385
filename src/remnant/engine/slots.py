"""A key-value store with one slot for each reply in progress.

A step feeds each slot any number of tokens. They pass through the model as one unpadded row, and only attention
sorts them back into slots. So a slot can verify a draft or take a new prompt while its neighbours decode one token.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from remnant.engine.network import Network

_IMPLEMENTATION = "remnant_slots"


class Feed(NamedTuple):
    slot: int
    start: int
    """The position of the first token. What the slot holds from there on is overwritten or ignored."""
    tokens: Sequence[int]
    predictions: int
    """How many of the last tokens need logits."""


class _Group(NamedTuple):
    """Feeds that attend together, padded to one length."""

    slots: Tensor | slice
    gather: Tensor  # (slots, length): indices into the step's row
    visible: Tensor  # (slots, 1, length, keys)
    real: Tensor  # flat indices of the places that are not padding
    scatter: Tensor  # where those go in the step's row


class Slots:
    def __init__(self, network: Network, count: int, length: int) -> None:
        self._network = network
        self._count = count
        self._length = length
        self._stores: dict[Any, tuple[Tensor, Tensor]] = {}  # attention module -> (slots, heads, length, dim) twice

    def step(self, feeds: Sequence[Feed]) -> Tensor:
        """(predictions, vocab), for each feed in turn."""
        network = self._network
        lengths = np.array([len(feed.tokens) for feed in feeds])
        ends = np.cumsum(lengths)
        slots = np.array([feed.slot for feed in feeds])
        positions = np.concatenate([np.arange(feed.start, feed.start + len(feed.tokens)) for feed in feeds])
        self._slot_of, self._position_of = network.tensor(np.repeat(slots, lengths)), network.tensor(positions)
        kinds = np.digitize(lengths, [2, 10])  # one token, a short draft, a prompt: padding stays small within each
        self._groups = [
            self._group(slots[kinds == kind], (ends - lengths)[kinds == kind], lengths[kinds == kind], positions)
            for kind in np.unique(kinds)
        ]
        keep = np.concatenate([np.arange(end - feed.predictions, end) for feed, end in zip(feeds, ends, strict=True)])
        ids = network.tensor([[token for feed in feeds for token in feed.tokens]])
        with torch.no_grad(), self._attending():
            return network.logits(network.tensor(keep), input_ids=ids, position_ids=self._position_of[None])

    def _group(self, slots: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, positions: np.ndarray) -> _Group:
        tensor = self._network.tensor
        chosen: Tensor | slice = tensor(slots)
        if lengths.max() == 1 and 2 * len(slots) > slots.max():
            # Attending in a few idle slots is cheaper than copying the keys of all the busy ones.
            chosen = slice(0, int(slots.max()) + 1)
            spread = np.zeros((2, chosen.stop), dtype=np.int64)
            spread[:, slots] = firsts, lengths
            firsts, lengths = spread
        offsets = np.arange(lengths.max())
        is_real = offsets < lengths[:, None]
        gather = firsts[:, None] + offsets * is_real
        keys = torch.arange(int(positions[gather].max()) + 1, device=self._network.device)
        visible = keys <= tensor(positions[gather])[:, None, :, None]
        return _Group(chosen, tensor(gather), visible, tensor(np.flatnonzero(is_real)), tensor(gather[is_real]))

    def attend(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None, cap: float | None
    ) -> Tensor:
        """Inputs are (1, heads, tokens, dim), and the result (1, tokens, heads, dim)."""
        if module not in self._stores:
            keys, values = (
                new.new_zeros(self._count, new.shape[1], self._length, new.shape[3]) for new in (key, value)
            )
            self._stores[module] = keys, values
        for store, new in zip(self._stores[module], (key, value), strict=True):
            store[self._slot_of, :, self._position_of] = new[0].transpose(0, 1)

        heads, shared = query.shape[1], query.shape[1] // key.shape[1]
        output = value.new_empty(query.shape[2], heads, value.shape[3])
        for group in self._groups:
            count, length = group.gather.shape
            keys, values = (store[:, :, : group.visible.shape[3]][group.slots] for store in self._stores[module])
            # Query heads that share a key head are stacked along the length, which spares copying the keys.
            queries = query[0][:, group.gather].transpose(0, 1).reshape(count, -1, shared * length, query.shape[3])
            visible = group.visible if length == 1 else group.visible.repeat(1, 1, shared, 1)
            if cap is None:
                mixed = scaled_dot_product_attention(queries, keys, values, visible, scale=scale)
            else:
                logits = cap * torch.tanh(queries @ keys.mT * (scale or query.shape[3] ** -0.5) / cap)
                mixed = (
                    logits.masked_fill(~visible, -torch.inf).softmax(-1, dtype=torch.float32).to(values.dtype) @ values
                )
            output[group.scatter] = mixed.reshape(count, heads, length, -1).transpose(1, 2).flatten(0, 1)[group.real]
        return output[None]

    @contextmanager
    def _attending(self) -> Iterator[None]:
        config = self._network.config
        usual, token = config._attn_implementation, _current.set(self)
        config._attn_implementation = _IMPLEMENTATION
        try:
            yield
        finally:
            config._attn_implementation = usual
            _current.reset(token)


_current: ContextVar[Slots] = ContextVar("slots")


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **options: Any) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("s_aux", "position_bias", "alibi")):
        raise NotImplementedError("attention with sinks or a position bias")
    return _current.get().attend(module, query, key, value, options.get("scaling"), options.get("softcap")), None


AttentionInterface.register(_IMPLEMENTATION, _attention)
