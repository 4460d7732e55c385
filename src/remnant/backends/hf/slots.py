"""A key-value cache with one slot for each reply in progress.

A step feeds each slot any number of tokens. They pass through the model as one unpadded row, and only attention
sorts them back into slots. So a slot can verify a draft or take a new prompt while its neighbours decode one token.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from remnant.backends.hf.attention import AttentionMask, Layer, aligned, attending
from remnant.backends.hf.network import Network

_GROWTH = 1.05  # the store is this much longer than is needed, or it would be copied too often for long texts
_FEED_LENGTH_BINS = (2, 10)
"""Single tokens, short drafts and prompts attend in separate groups, so that each group needs little padding."""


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
    key_count: int
    mask: AttentionMask
    real: Tensor  # flat indices of the places that are not padding
    scatter: Tensor  # where those go in the step's row


class Slots:
    """The store grows with the longest text, and `keep_only` shrinks it, so it holds little more than is in use."""

    def __init__(self, network: Network, count: int) -> None:
        self._network = network
        self.count = count
        self._length = 0
        # For each attention module its keys and its values, both (slots, heads, length, dim).
        self._stores: dict[Any, tuple[Tensor, Tensor]] = {}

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
        tokens: list[int] = []  # the step's row
        token_positions: list[int] = []
        keep: list[int] = []
        for feed in feeds:
            tokens += feed.tokens
            token_positions += range(feed.start, feed.start + len(feed.tokens))
            keep += range(len(tokens) - feed.predictions, len(tokens))
        positions = np.array(token_positions)
        self._make_room(int(positions.max()) + 1)

        slots = np.array([feed.slot for feed in feeds])
        lengths = np.array([len(feed.tokens) for feed in feeds])
        firsts = np.cumsum(lengths) - lengths
        bins = np.digitize(lengths, _FEED_LENGTH_BINS)
        groups = []
        for length_bin in np.unique(bins):
            members = bins == length_bin
            groups.append(self._group(slots[members], firsts[members], lengths[members], positions))

        ids = network.tensor(np.array([tokens]))
        position_ids = network.tensor(positions)
        attend = partial(self._attend, groups, network.tensor(np.repeat(slots, lengths)), position_ids)
        with torch.no_grad(), attending(network, attend):
            return network.logits(network.tensor(np.array(keep)), input_ids=ids, position_ids=position_ids[None])

    def _group(self, slots: np.ndarray, firsts: np.ndarray, lengths: np.ndarray, positions: np.ndarray) -> _Group:
        """`firsts` is where each feed begins in the step's row, and `positions` has one entry for each token of it."""
        tensor = self._network.tensor
        chosen: Tensor | slice
        if lengths.max() == 1 and 2 * len(slots) > slots.max():
            # Attending in a few idle slots is cheaper than copying the keys of all the busy ones.
            chosen = slice(0, int(slots.max()) + 1)
            by_slot = np.zeros((2, chosen.stop), dtype=np.int64)
            by_slot[:, slots] = firsts, lengths
            firsts, lengths = by_slot
        else:
            chosen = tensor(slots)
        offsets = np.arange(lengths.max())
        is_real = offsets < lengths[:, None]
        gather = firsts[:, None] + np.where(is_real, offsets, 0)  # padding repeats the feed's first token
        query_positions = positions[gather]
        key_count = aligned(int(query_positions.max()) + 1)
        visible = torch.arange(key_count, device=self._network.device) <= tensor(query_positions)[..., None]
        return _Group(
            chosen,
            tensor(gather),
            key_count,
            AttentionMask(visible),
            real=tensor(np.flatnonzero(is_real)),
            scatter=tensor(gather[is_real]),
        )

    def _attend(self, groups: list[_Group], slots: Tensor, positions: Tensor, layer: Layer) -> Tensor:
        """Stores each token's key and value at its slot and position, and lets each group attend to its slots."""
        device = layer.query.device  # a model may be split across several
        if layer.module not in self._stores:
            self._stores[layer.module] = self._new_store(layer.key), self._new_store(layer.value)
        key_store, value_store = self._stores[layer.module]
        slots = slots.to(device)
        positions = positions.to(device)
        key_store[slots, :, positions] = layer.key
        value_store[slots, :, positions] = layer.value

        output = layer.value.new_empty(*layer.query.shape[:2], layer.value.shape[2])
        for group in groups:
            chosen = group.slots if isinstance(group.slots, slice) else group.slots.to(device)
            keys = key_store[:, :, : group.key_count][chosen]
            values = value_store[:, :, : group.key_count][chosen]
            mixed = group.mask.mix(layer, layer.query[group.gather.to(device)], keys, values)
            output[group.scatter.to(device)] = mixed.flatten(0, 1)[group.real.to(device)]
        return output

    def _new_store(self, like: Tensor) -> Tensor:
        _, heads, dim = like.shape
        return like.new_zeros(self.count, heads, self._length, dim)
