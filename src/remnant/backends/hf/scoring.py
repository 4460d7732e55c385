"""Teacher-forced passes: packed as trees, or as plain padded batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from remnant.backends.hf.blocks import tree_logits
from remnant.backends.hf.network import Network
from remnant.backends.hf.packing import Tree, pack, shared_length
from remnant.backends.hf.reduction import reduced
from remnant.backends.hf.requests import TOKEN_SCORE, Score, ScoreRecords, scored_tokens

T = TypeVar("T")
Scored = list[tuple[Score, ScoreRecords]]
_LogitChunks = Callable[[Tensor, int], Iterator[Tensor]]  # runs the model, given the nodes to keep and a chunk size

_LONG_TEXT = 512  # tokens
_PREFIX_WORTH_SHARING = 64  # tokens, for a long text


def score_trees(network: Network, requests: Sequence[Score]) -> Iterator[Scored]:
    """Each batch is one prefix tree, so nothing is padded and a shared prefix is computed once per batch."""

    def passes() -> Iterator[_Pass]:
        for tree in pack(requests, beyond=network.batch_tokens):
            yield _Pass(network, tree.requests, tree.predictors, partial(tree_logits, network, tree))

    return _pipelined(passes())


def score_masked(network: Network, requests: Sequence[Score], context: int | None) -> Iterator[Scored]:
    """Small trees under a 4-D mask, for a model whose attention function cannot be replaced."""

    def passes() -> Iterator[_Pass]:
        for trees in batches(pack(requests, context), lambda tree: len(tree.tokens), network.batch_tokens):
            inputs = tree_inputs(network, trees)
            width = inputs["input_ids"].shape[1]
            batch: list[Score] = []
            nodes: list[int] = []
            for row, tree in enumerate(trees):
                batch += tree.requests
                nodes += [row * width + node for node in tree.predictors]
            yield _Pass(network, batch, nodes, _logits_for(network, inputs))

    return _pipelined(passes())


def score_plainly(network: Network, requests: Sequence[Score]) -> Iterator[Scored]:
    """Batches that are padded on the right, the longest texts first."""

    def passes() -> Iterator[_Pass]:
        ordered = sorted(requests, key=lambda request: (-len(request.tokens), request.tokens, request.start))
        for batch in batches(ordered, lambda request: request.input_length, network.batch_tokens):
            nodes, inputs = padded_inputs(network, batch)
            if all(request.hidden is None for request in batch):  # with nothing masked, the causal kernel is used
                inputs["attention_mask"].fill_(1)
            yield _Pass(network, batch, nodes, _logits_for(network, inputs))

    return _pipelined(passes())


def _logits_for(network: Network, inputs: dict[str, Tensor]) -> _LogitChunks:
    return lambda keep, size: network.logit_chunks(keep, size, **inputs)


def loners(requests: Sequence[Score]) -> set[Score]:
    """The long texts that share almost no prefix with another. A tree saves them no work, and its check costs some."""
    long_texts = [request for request in requests if len(request.tokens) > _LONG_TEXT]
    long_texts.sort(key=lambda text: text.tokens)
    sharing = set()
    for text, following in pairwise(long_texts):
        if shared_length(text.tokens, following.tokens) >= _PREFIX_WORTH_SHARING:
            sharing |= {text, following}
    return set(long_texts) - sharing


def batches(rows: Iterable[T], width: Callable[[T], int], budget: int) -> Iterator[list[T]]:
    """Consecutive rows, as many as fit `budget` tokens once padded."""
    batch: list[T] = []
    widest = 0
    for row in rows:
        if batch and max(widest, width(row)) * (len(batch) + 1) > budget:
            yield batch
            batch = []
            widest = 0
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
    """The model's inputs, with one tree in each row and a 4-D mask."""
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
    """The flat positions that predict the scored tokens, and the model's inputs, padded on the right."""
    ids = _padded(network, [request.inputs for request in requests])
    width = ids.shape[1]
    nodes: list[int] = []
    mask_rows = []
    for row, request in enumerate(requests):
        nodes += range(row * width + request.start - 1, row * width + request.input_length)
        mask_rows.append([token != request.hidden for token in request.inputs])
    return nodes, {"input_ids": ids, "attention_mask": _padded(network, mask_rows)}


class _Pass:
    """One batch's forward pass. The constructor starts it without waiting, and `scores` waits for the result.

    `nodes` has, for each scored token, the node that predicts it.
    """

    def __init__(
        self, network: Network, requests: Sequence[Score], nodes: list[int], logit_chunks: _LogitChunks
    ) -> None:
        self._requests = requests
        # Answers that begin alike share nodes, and a shared node's logits are made once.
        keep, self._row_of_token = np.unique(nodes, return_inverse=True)

        # The scored tokens are sorted by their row of logits, and cut where a chunk of logits ends.
        self._order = np.argsort(self._row_of_token, kind="stable")
        rows = self._row_of_token[self._order]
        targets = np.array(scored_tokens(requests))[self._order]
        size = network.logit_rows
        cuts = np.searchsorted(rows, np.arange(size, len(keep), size)).tolist()
        rows_by_chunk = network.tensor(rows % size).tensor_split(cuts)
        targets_by_chunk = network.tensor(targets).tensor_split(cuts)
        with torch.no_grad():
            chunks = logit_chunks(network.tensor(keep), size)
            reduced_chunks = list(map(reduced, chunks, rows_by_chunk, targets_by_chunk))

        self.is_queued = network.device.type == "cuda"
        self._results = [
            torch.cat(parts, -1).to("cpu", non_blocking=self.is_queued) for parts in zip(*reduced_chunks, strict=True)
        ]
        self._done = torch.cuda.current_stream(network.device).record_event() if self.is_queued else None

    def scores(self) -> Scored:
        if self._done:
            self._done.synchronize()
        logprobs, moments, tops = (result.numpy() for result in self._results)
        scores = np.empty(len(logprobs), TOKEN_SCORE)
        scores["logprob"][self._order] = logprobs
        scores["mean"], scores["variance"] = moments[:, self._row_of_token]
        scores["top"] = tops[self._row_of_token]
        scored = []
        start = 0
        for request in self._requests:
            end = start + request.count
            scored.append((request, scores[start:end]))
            start = end
        return scored


def _pipelined(passes: Iterable[_Pass]) -> Iterator[Scored]:
    """On a GPU a batch is read and stored while the next one runs."""
    running = None
    for started in passes:
        if running:
            yield running.scores()
        if started.is_queued:
            running = started
        else:
            yield started.scores()
    if running:
        yield running.scores()
