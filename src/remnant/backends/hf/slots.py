"""A key-value cache with one slot for each reply in progress.

A step feeds each slot any number of tokens. They pass through the model as one unpadded row, and only attention
sorts them back into slots. So a slot can verify a draft or take a new prompt while its neighbours decode one token.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from remnant.backends.hf.attention import AttentionMask, Layer, aligned, attending
from remnant.backends.hf.network import Network

_GROWTH = 1.05  # the store is this much longer than is needed, or it would be copied too often for long texts


class Feed(NamedTuple):
    slot: int
    start: int
    """The position of the first token. What the slot holds from there on is overwritten or ignored."""
    tokens: Sequence[int]
    predictions: int  # how many of the last tokens need logits


class _Group(NamedTuple):
    """Feeds that attend together, padded to one length."""

    slots: Tensor | slice
    gather: Tensor  # (slots, length): indices into the step's row
    keys: int
    mask: AttentionMask
    real: Tensor  # flat indices of the places that are not padding
    scatter: Tensor  # where those go in the step's row


class Slots:
    """The store grows with the longest text, and `keep_only` shrinks it, so it holds little more than is in use."""

    def __init__(self, network: Network, count: int) -> None:
        self._network = network
        self.count = count
        self._length = 0
        self._stores: dict[Any, tuple[Tensor, Tensor]] = {}  # attention module -> (slots, heads, length, dim) twice

    def keep_only(self, slots: Sequence[int]) -> None:
        """These become the slots 0, 1, 2 and so on, and the others are dropped."""
        self.count = len(slots)
        index = self._network.tensor(slots)
        self._change_stores(lambda store: store[index.to(store.device)])

    def _make_room(self, length: int) -> None:
        if length > self._length:
            added = aligned(int(length * _GROWTH)) - self._length
            self._length += added
            self._change_stores(lambda store: pad(store, (0, 0, 0, added)))

    def _change_stores(self, change: Callable[[Tensor], Tensor]) -> None:
        """One layer at a time, so that the whole store is never held twice."""
        for layer, (keys, values) in self._stores.items():
            self._stores[layer] = change(keys), change(values)

    def step(self, feeds: Sequence[Feed]) -> Tensor:
        """(predictions, vocab), for each feed in turn."""
        network = self._network
        lengths = np.array([len(feed.tokens) for feed in feeds])
        ends = np.cumsum(lengths)
        slots = np.array([feed.slot for feed in feeds])
        positions = np.concatenate([np.arange(feed.start, feed.start + len(feed.tokens)) for feed in feeds])
        self._make_room(int(positions.max()) + 1)
        self._slot_of, self._position_of = network.tensor(np.repeat(slots, lengths)), network.tensor(positions)
        kinds = np.digitize(lengths, [2, 10])  # one token, a short draft, a prompt: padding stays small within each
        self._groups = [
            self._group(slots[kinds == kind], (ends - lengths)[kinds == kind], lengths[kinds == kind], positions)
            for kind in np.unique(kinds)
        ]
        keep = np.concatenate([np.arange(end - feed.predictions, end) for feed, end in zip(feeds, ends, strict=True)])
        ids = network.tensor(np.array([[token for feed in feeds for token in feed.tokens]]))
        with torch.no_grad(), attending(network, self._attend):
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
        keys = aligned(int(positions[gather].max()) + 1)
        mask = AttentionMask(torch.arange(keys, device=self._network.device) <= tensor(positions[gather])[..., None])
        return _Group(chosen, tensor(gather), keys, mask, tensor(np.flatnonzero(is_real)), tensor(gather[is_real]))

    def _attend(self, layer: Layer) -> Tensor:
        device = layer.query.device  # a model may be split across several
        if layer.module not in self._stores:
            keys, values = (
                new.new_zeros(self.count, new.shape[1], self._length, new.shape[2]) for new in (layer.key, layer.value)
            )
            self._stores[layer.module] = keys, values
        for store, new in zip(self._stores[layer.module], (layer.key, layer.value), strict=True):
            store[self._slot_of.to(device), :, self._position_of.to(device)] = new

        output = layer.value.new_empty(*layer.query.shape[:2], layer.value.shape[2])
        for group in self._groups:
            slots = group.slots if isinstance(group.slots, slice) else group.slots.to(device)
            keys, values = (store[:, :, : group.keys][slots] for store in self._stores[layer.module])
            mixed = group.mask.mix(layer, layer.query[group.gather.to(device)], keys, values)
            output[group.scatter.to(device)] = mixed.flatten(0, 1)[group.real.to(device)]
        return output
