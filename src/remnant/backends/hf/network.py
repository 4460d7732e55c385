"""Running a loaded model, with logits computed only at the positions that need them."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

_WINDOWS = ("sliding_window", "window_size", "attention_chunk_size")
_WIDTHS_PER_TOKEN = 32  # an upper bound on one layer's activations for a token, in multiples of the hidden size
_BYTES_PER_LOGIT = 16
_LOGITS_ON_A_CPU = 7 * 2**20
"""28 MiB. From 32 MiB on, glibc maps fresh pages for each allocation, which takes a third of the time."""


class Network:
    """A causal language model's module, with the batch sizes that suit its device."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.call = module  # what a forward pass calls: the module, or its DDP wrapper
        self.config = module.config.get_text_config()
        self.device: torch.device = module.device
        self.dtype: torch.dtype = module.dtype
        self.head = module.get_output_embeddings()
        self.batch_tokens, logits = self._sizes()
        self.logit_rows = max(1, logits // int(self.config.vocab_size))
        self.passes = 0
        self.proven: dict[str, int] = {}  # for each fast path, the longest text that its self-check has passed on

    def _sizes(self) -> tuple[int, int]:
        """How many tokens and how many logits to hold at once. Powers of two, so that they seldom vary by run."""
        if self.device.type != "cuda":
            return (2048, _LOGITS_ON_A_CPU) if self.device.type == "cpu" else (8192, 2**26)
        width, free = int(self.config.hidden_size), self.free_memory()
        token_bytes = _WIDTHS_PER_TOKEN * width * self.dtype.itemsize
        tokens, logits = (2 ** int(math.log2(max(1, free / 4 / size))) for size in (token_bytes, _BYTES_PER_LOGIT))
        return min(max(tokens, 256), 2**14), min(logits, 2**27)

    def free_memory(self) -> int:
        """In bytes, on the fullest of the GPUs that hold the model."""
        devices = {parameter.device for parameter in self.module.parameters() if parameter.is_cuda} or {self.device}
        return min(
            torch.cuda.mem_get_info(one)[0] + torch.cuda.memory_reserved(one) - torch.cuda.memory_allocated(one)
            for one in devices
        )

    @cached_property
    def reach(self) -> float:
        """The longest text with full causal attention: the config's smallest attention window, or infinity."""
        limits = [getattr(self.config, name, None) for name in _WINDOWS]
        return min([self.steady_length, *(limit for limit in limits if isinstance(limit, int) and limit > 0)])

    @cached_property
    def steady_length(self) -> float:
        """LongRoPE's frequencies switch, for a whole batch, once one text is longer than this."""
        rope, key = getattr(self.config, "rope_parameters", None) or {}, "original_max_position_embeddings"
        found = rope.get("rope_type") == "longrope" and (rope.get(key) or getattr(self.config, key, None))
        return found or math.inf

    def tensor(self, values: Any) -> Tensor:
        """The values on the model's device. The copy does not wait for the GPU's queued work."""
        return torch.as_tensor(values).to(self.device, non_blocking=self.device.type == "cuda")

    def plain(self, **inputs: Tensor) -> Tensor:
        """(batch, positions, vocab): the model's own forward pass, untouched."""
        self.passes += 1
        logits: Tensor = self.module(**inputs, use_cache=False).logits
        return logits[:, -inputs["input_ids"].shape[1] :]  # prompt tuning puts positions in front

    def logits(self, keep: Tensor, **inputs: Tensor) -> Tensor:
        """(kept, vocab): the logits at `keep`, which indexes the flattened positions."""
        return next(self.logit_chunks(keep, len(keep), **inputs))

    def logit_chunks(self, keep: Tensor, size: int, **inputs: Tensor) -> Iterator[Tensor]:
        """`logits`, in chunks of `size` rows.

        The rows are picked on their way into the output head, so whatever the model does after the head (a soft
        cap, a scale) still happens.
        """
        width = inputs["input_ids"].shape[1]
        picked: list[Tensor] = []

        def pick(hidden: Tensor) -> Tensor:
            picked.extend(hidden[:, -width:].flatten(0, 1)[keep.to(hidden.device)].split(size))
            return picked[0]

        self.passes += 1
        with self._before_head(pick):
            logits = self.call(**inputs, use_cache=False).logits
        if not picked:  # this model never calls its head as a module
            yield from logits[:, -width:].flatten(0, 1)[keep].split(size)
            return
        yield logits[0]
        del logits
        for hidden in picked[1:]:
            yield self.head(hidden).to(self.device) if self.head_is_bare else self._through_model(hidden)

    def head_states(self, keep: Tensor, **inputs: Tensor) -> Tensor:
        """(kept, width): what the output head would be given at `keep`. The head must be bare."""
        width = inputs["input_ids"].shape[1]
        picked: list[Tensor] = []

        def pick(hidden: Tensor) -> Tensor:
            picked.append(hidden[:, -width:].flatten(0, 1)[keep.to(hidden.device)])
            return picked[0][:0]

        self.passes += 1
        with self._before_head(pick):
            self.call(**inputs, use_cache=False)
        return picked[0]

    @cached_property
    def head_is_bare(self) -> bool:
        """Whether the output head gives the final logits. It is tried on states large enough to hit any soft cap."""
        shape = (4, self.head.weight.shape[-1])
        hidden = (100 * torch.randn(shape, generator=torch.Generator().manual_seed(0))).to(self.device, self.dtype)
        return torch.equal(self.head(hidden[None])[0].float().to(self.device), self._through_model(hidden).float())

    def _through_model(self, hidden: Tensor) -> Tensor:
        """Logits for given final hidden states, found by substituting them in a one-token forward pass."""
        ids = self.tensor([[0]])
        with self._before_head(lambda _: hidden):
            logits: Tensor = self.module(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        return logits[0]

    @contextmanager
    def _before_head(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        if self.head is None:
            yield
            return
        with self.head.register_forward_pre_hook(lambda _, inputs: (change(inputs[0])[None],)):
            yield


def is_out_of_memory(error: BaseException) -> bool:
    text = str(error)
    return (
        isinstance(error, torch.OutOfMemoryError | MemoryError) or "out of memory" in text or "allocate memory" in text
    )
