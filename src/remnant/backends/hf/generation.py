"""Decoding: speculative, with the reference answer as the draft, or by the model's own `generate`."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import cycle, islice

import numpy as np
import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor
from transformers import GenerationConfig

from remnant.backends.hf import sampling
from remnant.backends.hf.model import context_of
from remnant.backends.hf.network import Network
from remnant.backends.hf.packing import shared_length
from remnant.backends.hf.proof import prove_padding
from remnant.backends.hf.reduction import likeliest
from remnant.backends.hf.requests import BROKEN, Generate, Tokens, TokenScores
from remnant.backends.hf.scoring import batches
from remnant.backends.hf.slots import Feed, Slots

Replies = list[tuple[Generate, Tokens]]

_LONGEST_DRAFT = 16
_REPEAT_LENGTH = 4  # a reply whose last n-gram of this length occurred in it before is drafted to go on repeating
_TOKENS_PER_SLOT = 16
_FULLNESS = 0.9  # once no reply is waiting and fewer of the slots are busy, the idle ones are dropped
_CPU_STORE_BYTES = 2**31


def known_start(request: Generate, scores: TokenScores) -> Tokens:
    """The start of the greedy reply, from its draft's scores: the draft, up to the first token that differs."""
    reply: list[int] = []
    for drafted, top, mean in zip(request.draft, scores["top"].tolist(), scores["mean"].tolist(), strict=True):
        reply.append(top if mean == mean else BROKEN)
        if top != drafted or request.is_complete(reply):
            break
    return tuple(reply)


def propose(draft: Tokens, reply: Sequence[int]) -> Tokens:
    """The draft tokens after the longest suffix of `reply` that occurs in `draft`. A longer match gives more."""
    if not reply:
        return draft[:2]
    if reply[-1] not in draft:
        return ()
    best, after = 0, 0
    for end, token in enumerate(draft, 1):
        if token == reply[-1]:
            match = shared_length(draft[:end][::-1], reply[: -_LONGEST_DRAFT - 1 : -1])
            if match > best:
                best, after = match, end
    return draft[after : after + best - 1] if best else ()


@dataclass
class _Row:
    request: Generate
    reply: list[int]
    stored: int  # how many tokens of the prompt and reply are in the slot
    proposal: Tokens = ()
    streak: int = 0  # how many consecutive drafted tokens were accepted
    _ngram_ends: dict[Tokens, int] = field(default_factory=dict)
    _indexed: int = _REPEAT_LENGTH

    def guess(self) -> Tokens:
        """The next draft: the repetition if the reply is in a loop, as long ones often are, else the reference."""
        reply = self.reply
        for end in range(self._indexed, len(reply)):
            self._ngram_ends[tuple(reply[end - _REPEAT_LENGTH : end])] = self._indexed = end
        if self.request.draw is None and (start := self._ngram_ends.get(tuple(reply[-_REPEAT_LENGTH:]))):
            return tuple(islice(cycle(reply[start:]), min(1 + self.streak, _LONGEST_DRAFT)))
        return propose(self.request.draft, reply)

    @cached_property
    def quantiles(self) -> NDArray[np.float32]:
        return sampling.quantiles(self.request)


def generate_drafted(network: Network, starts: Mapping[Generate, Tokens]) -> Iterator[Replies]:
    """Continues each reply from its known start. A finished reply's slot is refilled on the next step.

    The requests are all greedy or all sampled, here and in `generate_plainly`.
    """
    waiting = deque(sorted(starts, key=lambda request: request.visible))
    length = max(len(request.visible) + request.limit for request in waiting)
    count = min(len(waiting), _slot_count(network, length))
    slots = Slots(network, count)
    rows: dict[int, _Row] = {}
    held: list[Tokens] = [()] * count  # each slot's last prompt, whose prefix the next one can reuse
    while waiting or rows:
        if not waiting and len(rows) <= _FULLNESS * slots.count:
            slots.keep_only(list(rows))
            rows = dict(enumerate(rows.values()))
        room = network.batch_tokens
        for slot in range(slots.count):
            if slot not in rows and waiting and room > 0:
                request = waiting.popleft()
                rows[slot] = _Row(request, list(starts[request]), shared_length(held[slot], request.visible[:-1]))
                held[slot] = request.visible
                room -= len(request.visible) + len(starts[request]) - rows[slot].stored

        feeds = []
        for slot, row in rows.items():
            row.proposal = row.guess()[: row.request.limit - len(row.reply) - 1]
            fresh = (*row.request.visible, *row.reply)[row.stored :]
            feeds.append(Feed(slot, row.stored, fresh + row.proposal, len(row.proposal) + 1))
        choices = iter(_choose(network, slots.step(feeds), list(rows.values())))

        finished = []
        for slot, row in list(rows.items()):
            chosen = [next(choices) for _ in range(len(row.proposal) + 1)]
            right = shared_length(chosen, row.proposal)
            row.streak = row.streak + right if right == len(row.proposal) > 0 else 0
            for token in chosen[: right + 1]:
                if not row.request.is_complete(row.reply):
                    row.reply.append(token)
            row.stored = len(row.request.visible) + len(row.reply) - 1
            if row.request.is_complete(row.reply):
                finished.append((rows.pop(slot).request, tuple(row.reply)))
        if finished:
            yield finished


def _choose(network: Network, logits: Tensor, rows: Sequence[_Row]) -> list[int]:
    highest, tokens = likeliest(logits)
    if rows[0].request.draw is not None:
        tokens = sampling.drawn(logits, network.tensor(np.array([row.quantiles[len(row.reply)] for row in rows])))
    return torch.where(highest.isfinite(), tokens, BROKEN).tolist()


def _slot_count(network: Network, length: int) -> int:
    """How many replies to decode at once, given the batch size and the free memory."""
    config = network.config
    heads = getattr(config, "num_attention_heads", 1)
    width = (getattr(config, "num_key_value_heads", None) or heads) * (
        getattr(config, "head_dim", None) or config.hidden_size // heads
    )
    slot_bytes = 2 * config.num_hidden_layers * width * length * network.dtype.itemsize
    if network.device.type == "cuda":
        budget = network.free_memory() // 2
    else:
        # A power of two, so that it seldom varies by run. The cap is for containers, which see their host's memory.
        most = max(_CPU_STORE_BYTES, sum(p.nbytes for p in network.module.parameters()) // 4)
        budget = min(most, 2 ** int(math.log2(psutil.virtual_memory().available / 4)))
    return int(max(1, min(network.batch_tokens // _TOKENS_PER_SLOT, budget // slot_bytes)))


def generate_plainly(network: Network, requests: Sequence[Generate]) -> Iterator[Replies]:
    """Left padding is not exact for every architecture. Unless the model passes its check, a batch has one length."""
    longest = max(len(request.prompt) for request in requests)
    is_padded = len({len(request.prompt) for request in requests}) > 1 and not prove_padding(network, longest)
    context = min(context_of(network.config) or math.inf, network.steady_length)
    groups: dict[tuple[int, int, Tokens], list[Generate]] = defaultdict(list)
    for request in sorted(requests, key=lambda request: len(request.prompt)):
        may_pad = is_padded and request.hidden is None and longest + request.limit <= context
        groups[0 if may_pad else len(request.prompt), request.limit, request.stops].append(request)
    for _, group in sorted(groups.items()):
        for batch in batches(group, lambda request: len(request.prompt) + request.limit, 4 * network.batch_tokens):
            yield list(zip(batch, generate_with(network, GenerationConfig(do_sample=False), batch), strict=True))


def generate_with(network: Network, config: GenerationConfig, batch: Sequence[Generate]) -> list[Tokens]:
    """The model's own `generate`, on requests that differ only in their prompts, which are padded on the left."""
    length, limit, stops = max(len(request.prompt) for request in batch), batch[0].limit, batch[0].stops
    config.update(max_new_tokens=limit, eos_token_id=list(stops), pad_token_id=stops[0])
    ids = network.tensor([(0,) * (length - len(request.prompt)) + request.prompt for request in batch])
    mask = network.tensor([[0] * (length - len(r.prompt)) + [int(one != r.hidden) for one in r.prompt] for r in batch])
    module = network.module
    owner = module.get_base_model() if hasattr(module, "get_base_model") else module
    # `generate` falls back on the model's stored settings, such as a repetition penalty, so those are set aside.
    stored, owner.generation_config = owner.generation_config, config
    finite: list[Tensor] = []  # for each step: which rows' logits were finite

    def watch(input_ids: Tensor, scores: Tensor) -> Tensor:
        finite.append(scores.amax(-1).isfinite())
        return scores

    processors = [watch] if batch[0].draw is None else [watch, sampling.Drawing(batch)]
    try:
        texts = module.generate(
            input_ids=ids, attention_mask=mask, generation_config=config, logits_processor=processors
        )
    finally:
        owner.generation_config = stored
    written = texts[:, length:]
    replies = torch.where(torch.stack(finite[: written.shape[1]], dim=1), written, BROKEN).tolist()
    network.passes += len(replies[0])
    ends = [next((at for at, token in enumerate(reply, 1) if token in (*stops, BROKEN)), limit) for reply in replies]
    return [tuple(reply[:end]) for reply, end in zip(replies, ends, strict=True)]
