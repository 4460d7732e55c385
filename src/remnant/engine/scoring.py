"""Teacher-forced passes: packed as trees, or as plain padded batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from remnant.engine.network import Network
from remnant.engine.packing import Tree, pack
from remnant.engine.requests import TOKEN_SCORE, Score, TokenScores

T = TypeVar("T")
Scored = list[tuple[Score, TokenScores]]


def score_trees(network: Network, requests: Sequence[Score], context: int | None) -> Iterator[Scored]:
    for trees in batches(pack(requests, context), lambda tree: len(tree.tokens), network.batch_tokens):
        inputs = tree_inputs(network, trees)
        width = inputs["input_ids"].shape[1]
        nodes = [row * width + node for row, tree in enumerate(trees) for node in tree.predictors]
        yield _score(network, [request for tree in trees for request in tree.requests], nodes, inputs)


def score_plainly(network: Network, requests: Sequence[Score]) -> Iterator[Scored]:
    ordered = sorted(requests, key=lambda request: (-len(request.tokens), request.tokens, request.start))
    for batch in batches(ordered, lambda request: len(request.inputs), network.batch_tokens):
        yield _score(network, batch, *padded_inputs(network, batch))


def batches(rows: Iterable[T], width: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Consecutive rows, as many as fit `budget` tokens once padded."""
    batch: list[T] = []
    widest = 0
    for row in rows:
        if batch and max(widest, width(row)) * (len(batch) + 1) > budget:
            yield batch
            batch, widest = [], 0
        batch.append(row)
        widest = max(widest, width(row))
    if batch:
        yield batch


def _padded(network: Network, rows: Sequence[Sequence[int]]) -> Tensor:
    table = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    for line, row in zip(table, rows, strict=True):
        line[: len(row)] = row
    return network.tensor(table)


def tree_inputs(network: Network, trees: Sequence[Tree]) -> dict[str, Tensor]:
    ends = _padded(network, [tree.ends for tree in trees])
    node = torch.arange(ends.shape[1], device=network.device)
    ends = torch.maximum(ends, node + 1)  # padding sees itself, so that no row of the mask is empty
    visible = (node <= node[:, None]) & (node[:, None] < ends[:, None, :])  # (trees, queries, keys)
    mask = torch.zeros(visible.shape, dtype=network.dtype, device=network.device)
    return {
        "input_ids": _padded(network, [tree.tokens for tree in trees]),
        "position_ids": _padded(network, [tree.positions for tree in trees]),
        "attention_mask": mask.masked_fill_(~visible, torch.finfo(network.dtype).min)[:, None],
    }


def padded_inputs(network: Network, requests: Sequence[Score]) -> tuple[list[int], dict[str, Tensor]]:
    """The flat positions that predict the scored tokens, and the batch. Padding on the right cannot reach a text."""
    ids = _padded(network, [request.inputs for request in requests])
    mask = _padded(network, [[token != request.hidden for token in request.inputs] for request in requests])
    width = ids.shape[1]
    nodes = [row * width + at for row, r in enumerate(requests) for at in range(r.start - 1, len(r.inputs))]
    return nodes, {"input_ids": ids, "attention_mask": mask}


def _score(network: Network, requests: Sequence[Score], nodes: list[int], inputs: dict[str, Tensor]) -> Scored:
    # Answers that begin alike share nodes, and a shared node's logits are made once.
    keep, row_of = np.unique(nodes, return_inverse=True)
    order = np.argsort(row_of, kind="stable")
    targets = np.array([token for request in requests for token in request.tokens[request.start :]])
    size = network.logit_rows
    cuts = np.searchsorted(row_of[order], np.arange(size, len(keep), size)).tolist()
    rows, wanted = (network.tensor(values[order]).tensor_split(cuts) for values in (row_of % size, targets))

    moments, tops, logprobs = [], [], []
    with torch.no_grad():
        chunks = network.logit_chunks(network.tensor(keep), size, **inputs)
        for logits, row, target in zip(chunks, rows, wanted, strict=True):
            logprob = logits.log_softmax(-1, dtype=torch.float32)  # (rows, vocab)
            tops.append(logits.max(-1).indices)
            logprobs.append(logprob[row, target])
            moments.append(_moments(logprob))

    scores = np.empty(len(targets), TOKEN_SCORE)
    scores["logprob"][order] = torch.cat(logprobs).cpu().numpy()
    scores["mean"], scores["variance"] = torch.cat(moments).cpu().numpy()[row_of].T
    scores["top"] = torch.cat(tops).cpu().numpy()[row_of]
    ends = np.cumsum([request.count for request in requests])
    return list(zip(requests, np.split(scores, ends[:-1]), strict=True))


def _moments(logprob: Tensor) -> Tensor:
    """(rows, 2): the mean and variance of log p under p. Overwrites `logprob`."""
    # Below this a token adds nothing in float32, and the floor keeps out both 0 * inf and slow subnormal numbers.
    weighted = logprob.clamp_(min=-80).exp().mul_(logprob)
    mean = weighted.sum(-1)
    return torch.stack([mean, weighted.mul_(logprob).sum(-1) - mean**2], dim=1)
