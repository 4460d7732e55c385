"""Attention over one tree of any size, whose cost grows with its depth and not with its width.

The nodes are in depth-first order, and are cut into blocks. Outside its own block, a node can see only the path from
the root to the block's first node. So each block attends to that path and to itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from remnant.backends.hf.attention import AttentionMask, Layer, aligned, attending
from remnant.backends.hf.network import Network
from remnant.backends.hf.packing import Tree

_GROWTH = 1.5  # blocks whose key counts are within this factor are padded to one size, and attend together


class _Group(NamedTuple):
    blocks: Tensor
    queries: Tensor  # (blocks, size)
    keys: Tensor  # (blocks, keys)
    mask: AttentionMask


def tree_logits(network: Network, tree: Tree, keep: Tensor, rows: int) -> Iterator[Tensor]:
    """The logits at the nodes `keep`, in chunks of `rows`."""
    positions, ends = np.array(tree.positions), np.array(tree.ends)
    size = min(len(ends), 32 if (depth := positions.mean()) < 64 else 64 if depth < 512 else 256)
    # A hidden token's span ends where it begins, so that no node sees it.
    ends = np.where(np.equal(tree.tokens, tree.hidden), 0, ends) if tree.hidden is not None else ends
    groups = list(_groups(network, positions, ends, size))

    def attend(layer: Layer) -> Tensor:
        count, heads, _ = layer.query.shape
        output = layer.value.new_empty(-(-count // size), size, heads, layer.value.shape[2])
        for group in groups:
            blocks, queries, keys = (index.to(output.device) for index in group[:3])
            stored = (_rows(one, keys).transpose(1, 2) for one in (layer.key, layer.value))
            output[blocks] = group.mask.mix(layer, _rows(layer.query, queries), *stored)
        return output.flatten(0, 1)[:count]

    inputs = {"input_ids": network.tensor(np.array([tree.tokens])), "position_ids": network.tensor(positions[None])}
    chunks = network.logit_chunks(keep, rows, **inputs)
    with attending(network, attend):
        first = [next(chunks)]
    yield first.pop()
    yield from chunks


def _rows(values: Tensor, index: Tensor) -> Tensor:
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def _groups(network: Network, positions: NDArray[np.int64], ends: NDArray[np.int64], size: int) -> Iterator[_Group]:
    count = len(ends)
    starts = np.arange(0, count, size)
    kinds = (np.log(1 + positions[starts] / max(size, 64)) / np.log(_GROWTH)).astype(int)
    closes = network.tensor(np.append(ends, 0))
    for kind in np.unique(kinds):
        blocks = np.flatnonzero(kinds == kind)
        # The last block is filled up with copies of the last node.
        own = starts[blocks, None] + np.arange(size)
        keys = np.full((len(blocks), aligned(positions[starts[blocks]].max() + size)), count)
        keys[:, :size] = own.clip(max=count)
        for line, start in zip(keys, starts[blocks], strict=True):
            path = np.flatnonzero(ends[:start] > start)
            line[size : size + len(path)] = path
        queries, listed = network.tensor(own.clip(max=count - 1)), network.tensor(keys)
        visible = (listed[:, None] <= queries[..., None]) & (queries[..., None] < closes[listed][:, None])
        yield _Group(network.tensor(blocks), queries, torch.clamp(listed, max=count - 1), AttentionMask(visible))
