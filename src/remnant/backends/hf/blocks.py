"""Attention over one tree of any size, whose cost grows with its depth and not with its width.

The nodes are in depth-first order, and are cut into blocks. Outside its own block, a node can see only the path from
the root to the block's first node. So each block attends to that path and to itself.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from remnant.backends.hf.attention import AttentionMask, Layer, aligned, attending
from remnant.backends.hf.network import Network
from remnant.backends.hf.packing import Tree

_GROWTH = 1.5  # blocks whose key counts are within this factor are padded to one size, and attend together


class _Group(NamedTuple):
    """Blocks that attend together."""

    blocks: Tensor  # (blocks,): their numbers
    queries: Tensor  # (blocks, block size): nodes
    keys: Tensor  # (blocks, keys): nodes
    mask: AttentionMask


def tree_logits(network: Network, tree: Tree, keep: Tensor, rows: int) -> Iterator[Tensor]:
    """The logits at the nodes `keep`, in chunks of `rows`."""
    positions = np.array(tree.positions)
    ends = np.array(tree.ends)
    if tree.hidden is not None:
        ends[np.equal(tree.tokens, tree.hidden)] = 0  # so that no node sees the hidden token
    size = min(len(ends), _block_size(positions.mean()))
    groups = list(_groups(network, positions, ends, size))

    def attend(layer: Layer) -> Tensor:
        length, heads, _ = layer.query.shape
        output = layer.value.new_empty(math.ceil(length / size), size, heads, layer.value.shape[2])
        for group in groups:
            query_nodes = group.queries.to(output.device)
            key_nodes = group.keys.to(output.device)
            output[group.blocks.to(output.device)] = group.mask.mix(
                layer,
                _rows(layer.query, query_nodes),
                _rows(layer.key, key_nodes).transpose(1, 2),
                _rows(layer.value, key_nodes).transpose(1, 2),
            )
        return output.flatten(0, 1)[:length]

    ids = network.tensor(np.array([tree.tokens]))
    chunks = network.logit_chunks(keep, rows, input_ids=ids, position_ids=network.tensor(positions[None]))
    with attending(network, attend):  # the pass over the tree happens when the first chunk is asked for
        first = [next(chunks)]
    yield first.pop()  # out of a list, so that no variable here keeps the chunk in memory
    yield from chunks


def _block_size(mean_depth: float) -> int:
    """Each block copies the keys of the path above it, so a deeper tree gets fewer and larger blocks."""
    if mean_depth < 64:
        return 32
    if mean_depth < 512:
        return 64
    return 256


def _rows(values: Tensor, index: Tensor) -> Tensor:
    """The same as `values[index]`."""
    return values.index_select(0, index.flatten()).view(*index.shape, *values.shape[1:])


def _groups(network: Network, positions: NDArray[np.int64], ends: NDArray[np.int64], size: int) -> Iterator[_Group]:
    """Cuts the nodes into blocks of `size`, and groups the blocks whose paths are about equally long."""
    padding = len(ends)  # a node past the last, which no query sees
    last = padding - 1
    padded_ends = network.tensor(np.append(ends, 0))
    starts = np.arange(0, len(ends), size)
    depths = positions[starts]
    classes = (np.log(1 + depths / max(size, 64)) / np.log(_GROWTH)).astype(int)
    for depth_class in np.unique(classes):
        blocks = np.flatnonzero(classes == depth_class)
        nodes = starts[blocks, None] + np.arange(size)

        # A block's keys are its own nodes, then the path above it, then padding.
        key_nodes = np.full((len(blocks), aligned(depths[blocks].max() + size)), padding)
        key_nodes[:, :size] = nodes.clip(max=padding)
        for row, start in zip(key_nodes, starts[blocks], strict=True):
            path = np.flatnonzero(ends[:start] > start)
            row[size : size + len(path)] = path

        queries = network.tensor(nodes.clip(max=last))  # the last block is filled up with copies of the last node
        keys = network.tensor(key_nodes)
        visible = (keys[:, None] <= queries[..., None]) & (queries[..., None] < padded_ends[keys][:, None])
        yield _Group(network.tensor(blocks), queries, keys.clamp(max=last), AttentionMask(visible))
