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
from remnant.backends.hf.network import Network, power_of_two_below
from remnant.backends.hf.packing import shared_length
from remnant.backends.hf.proof import prove_padding
from remnant.backends.hf.reduction import likeliest
from remnant.backends.hf.requests import BROKEN, Generate, ScoreRecords, Tokens
from remnant.backends.hf.scoring import batches
from remnant.backends.hf.slots import Feed, Slots

Replies = list[tuple[Generate, Tokens]]

_LONGEST_DRAFT = 16
_REPEAT_LENGTH = 4  # a reply whose last n-gram of this length occurred in it before is drafted to go on repeating
_TOKENS_PER_SLOT = 16
_FULLNESS = 0.9  # once no reply is waiting and fewer of the slots are busy, the idle ones are dropped
_CPU_STORE_BYTES = 2**31


def known_start(request: Generate, scores: ScoreRecords) -> Tokens:
    """The start of the greedy reply, from its draft's scores: the draft, up to the first token that differs."""
    reply: list[int] = []
    for drafted, top, mean in zip(request.draft, scores["top"].tolist(), scores["mean"].tolist(), strict=True):
        reply.append(BROKEN if math.isnan(mean) else top)
        if top != drafted or request.is_complete(reply):
            break
    return tuple(reply)


def _propose(draft: Tokens, reply: Sequence[int]) -> Tokens:
    """The draft tokens after the longest suffix of `reply` that occurs in `draft`: one fewer than that suffix has."""
    if not reply:
        return draft[:2]
    if reply[-1] not in draft:
        return ()
    reply_backwards = reply[: -_LONGEST_DRAFT - 1 : -1]
    longest = 0
    match_end = 0
    for end, token in enumerate(draft, 1):
        if token == reply[-1]:
            length = shared_length(draft[:end][::-1], reply_backwards)
            if length > longest:
                longest = length
                match_end = end
    return draft[match_end : match_end + longest - 1]


@dataclass
class _Row:
    """A reply in progress."""

    request: Generate
    reply: list[int]
    stored: int  # how many tokens of the prompt and reply are in the slot
    proposal: Tokens = ()  # the drafted tokens that this step verifies
    streak: int = 0  # how many consecutive drafted tokens were accepted
    _ngram_ends: dict[Tokens, int] = field(default_factory=dict)  # where each n-gram of the reply last ended
    _indexed: int = _REPEAT_LENGTH  # how much of the reply `_ngram_ends` covers

    def feed(self, slot: int) -> Feed:
        """This step's input: the tokens that the slot lacks, and then a new proposal."""
        room = self.request.limit - len(self.reply) - 1
        self.proposal = self._guess()[:room]
        lacking = (*self.request.visible, *self.reply)[self.stored :]
        return Feed(slot, self.stored, lacking + self.proposal, len(self.proposal) + 1)

    def _guess(self) -> Tokens:
        """The next draft: the repetition if the reply is in a loop, as long ones often are, else the reference."""
        reply = self.reply
        for end in range(self._indexed, len(reply)):
            self._ngram_ends[tuple(reply[end - _REPEAT_LENGTH : end])] = end
            self._indexed = end
        if self.request.draw is None:
            loop_start = self._ngram_ends.get(tuple(reply[-_REPEAT_LENGTH:]))
            if loop_start:
                length = min(1 + self.streak, _LONGEST_DRAFT)
                return tuple(islice(cycle(reply[loop_start:]), length))
        return _propose(self.request.draft, reply)

    def accept(self, chosen: list[int]) -> None:
        """Adds the model's choices to the reply, up to and including the first that was not proposed."""
        right = shared_length(chosen, self.proposal)
        if self.proposal and right == len(self.proposal):
            self.streak += right
        else:
            self.streak = 0
        for token in chosen[: right + 1]:
            if not self.request.is_complete(self.reply):
                self.reply.append(token)
        self.stored = len(self.request.visible) + len(self.reply) - 1

    @cached_property
    def quantiles(self) -> NDArray[np.float32]:
        return sampling.quantiles(self.request)


def generate_drafted(network: Network, starts: Mapping[Generate, Tokens]) -> Iterator[Replies]:
    """Continues each reply from its known start. A finished reply's slot is refilled on the next step.

    The requests are all greedy or all sampled, here and in `generate_plainly`.
    """
    decoder = _Decoder(network, starts)
    while decoder.waiting or decoder.rows:
        if decoder.waiting:
            decoder.fill_idle_slots()
        else:
            decoder.drop_idle_slots()
        finished = decoder.step()
        if finished:
            yield finished


class _Decoder:
    def __init__(self, network: Network, starts: Mapping[Generate, Tokens]) -> None:
        self._network = network
        self._starts = starts
        self.waiting = deque(sorted(starts, key=lambda request: request.visible))
        self.rows: dict[int, _Row] = {}  # by slot
        length = max(len(request.visible) + request.limit for request in starts)
        count = min(len(starts), _slot_count(network, length))
        self._slots = Slots(network, count)
        self._last_prompts: list[Tokens] = [()] * count  # a slot's next prompt can reuse the prefix that they share

    def fill_idle_slots(self) -> None:
        """Starts waiting requests until their new tokens fill a batch."""
        room = self._network.batch_tokens
        for slot in range(self._slots.count):
            if slot not in self.rows and self.waiting and room > 0:
                request = self.waiting.popleft()
                start = self._starts[request]
                reused = shared_length(self._last_prompts[slot], request.visible[:-1])
                self.rows[slot] = _Row(request, list(start), reused)
                self._last_prompts[slot] = request.visible
                room -= len(request.visible) + len(start) - reused

    def drop_idle_slots(self) -> None:
        if len(self.rows) <= _FULLNESS * self._slots.count:
            self._slots.keep_only(list(self.rows))
            self.rows = dict(enumerate(self.rows.values()))

    def step(self) -> Replies:
        """One forward pass, which lengthens every reply. Returns those that it finished."""
        feeds = [row.feed(slot) for slot, row in self.rows.items()]
        choices = iter(self._choose(self._slots.step(feeds)))
        finished = []
        for feed in feeds:
            row = self.rows[feed.slot]
            row.accept(list(islice(choices, feed.predictions)))
            if row.request.is_complete(row.reply):
                del self.rows[feed.slot]
                finished.append((row.request, tuple(row.reply)))
        return finished

    def _choose(self, logits: Tensor) -> list[int]:
        rows = list(self.rows.values())
        highest, tokens = likeliest(logits)
        if rows[0].request.draw is not None:
            quantiles = np.array([row.quantiles[len(row.reply)] for row in rows])
            tokens = sampling.drawn(logits, self._network.tensor(quantiles))
        return torch.where(highest.isfinite(), tokens, BROKEN).tolist()


def _slot_count(network: Network, length: int) -> int:
    """How many replies to decode at once, given the batch size and the free memory."""
    config = network.config
    heads = getattr(config, "num_attention_heads", 1)
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // heads
    slot_bytes = 2 * config.num_hidden_layers * key_heads * head_dim * length * network.dtype.itemsize
    if network.device.type == "cuda":
        budget = network.free_memory() // 2
    else:
        # A power of two, so that it seldom varies by run. The cap is for containers, which see their host's memory.
        cap = max(_CPU_STORE_BYTES, network.weight_bytes // 4)
        budget = min(cap, power_of_two_below(psutil.virtual_memory().available / 4))
    count = min(network.batch_tokens // _TOKENS_PER_SLOT, budget // slot_bytes)
    return max(1, int(count))


def generate_plainly(network: Network, requests: Sequence[Generate]) -> Iterator[Replies]:
    """Left padding is not exact for every architecture. Unless the model passes its check, a batch has one length."""
    lengths = {len(request.prompt) for request in requests}
    longest = max(lengths)
    pads = len(lengths) > 1 and prove_padding(network, longest) is None
    context = min(context_of(network.config) or math.inf, network.steady_length)
    groups: dict[tuple[int, int, Tokens], list[Generate]] = defaultdict(list)
    for request in sorted(requests, key=lambda request: len(request.prompt)):
        may_pad = pads and request.hidden is None and longest + request.limit <= context
        required_length = 0 if may_pad else len(request.prompt)
        groups[required_length, request.limit, request.stops].append(request)
    for _, group in sorted(groups.items()):
        for batch in batches(group, lambda request: len(request.prompt) + request.limit, 4 * network.batch_tokens):
            replies = generate_with(network, GenerationConfig(do_sample=False), batch)
            yield list(zip(batch, replies, strict=True))


def generate_with(network: Network, config: GenerationConfig, batch: Sequence[Generate]) -> list[Tokens]:
    """The model's own `generate`, on requests that differ only in their prompts, which are padded on the left."""
    first = batch[0]
    config.update(max_new_tokens=first.limit, eos_token_id=list(first.stops), pad_token_id=first.stops[0])
    ids, mask = _left_padded(network, batch)
    finite: list[Tensor] = []  # for each step: which rows' logits were finite

    def watch(input_ids: Tensor, scores: Tensor) -> Tensor:
        finite.append(scores.amax(-1).isfinite())
        return scores

    processors = [watch] if first.draw is None else [watch, sampling.Drawing(batch)]
    # `generate` falls back on the model's stored settings, such as a repetition penalty, so those are set aside.
    model = network.unwrapped
    stored = model.generation_config
    model.generation_config = config
    try:
        texts = network.module.generate(
            input_ids=ids, attention_mask=mask, generation_config=config, logits_processor=processors
        )
    finally:
        model.generation_config = stored

    written = texts[:, ids.shape[1] :]
    steps = written.shape[1]
    network.passes += steps
    replies = torch.where(torch.stack(finite[:steps], dim=1), written, BROKEN).tolist()
    return [_up_to_its_end(reply, first) for reply in replies]


def _left_padded(network: Network, batch: Sequence[Generate]) -> tuple[Tensor, Tensor]:
    """The prompts' tokens, and their attention mask."""
    longest = max(len(request.prompt) for request in batch)
    ids = []
    mask = []
    for request in batch:
        padding = [0] * (longest - len(request.prompt))
        ids.append([*padding, *request.prompt])
        mask.append(padding + [int(token != request.hidden) for token in request.prompt])
    return network.tensor(ids), network.tensor(mask)


def _up_to_its_end(reply: list[int], request: Generate) -> Tokens:
    """Drops what `generate` adds to a finished reply while the others of its batch go on."""
    for length, token in enumerate(reply, 1):
        if token in request.stops or token == BROKEN:
            return tuple(reply[:length])
    return tuple(reply[: request.limit])
