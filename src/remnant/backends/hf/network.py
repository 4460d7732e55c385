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
        self.batch_tokens, most_logits = self._sizes()
        self.logit_rows = max(1, most_logits // int(self.config.vocab_size))
        self.passes = 0
        self.proven: dict[str, int] = {}  # for each fast path, the longest text that its self-check has passed on

    def _sizes(self) -> tuple[int, int]:
        """How many tokens and how many logits to hold at once. Powers of two, so that they seldom vary by run."""
        if self.device.type == "cpu":
            return 2048, _LOGITS_ON_A_CPU
        if self.device.type != "cuda":
            return 8192, 2**26
        budget = self.free_memory() / 4  # for the activations, and as much again for the logits
        token_bytes = _WIDTHS_PER_TOKEN * int(self.config.hidden_size) * self.dtype.itemsize
        tokens = power_of_two_below(budget / token_bytes)
        logits = power_of_two_below(budget / _BYTES_PER_LOGIT)
        return min(max(tokens, 256), 2**14), min(logits, 2**27)

    def halve_batches(self) -> None:
        self.batch_tokens //= 2
        self.logit_rows = max(1, self.logit_rows // 2)

    def free_memory(self) -> int:
        """In bytes, on the fullest of the GPUs that hold the model."""
        devices = {parameter.device for parameter in self.module.parameters() if parameter.is_cuda}
        return min(map(_free_memory_on, devices or {self.device}))

    @property
    def weight_bytes(self) -> int:
        return sum(parameter.nbytes for parameter in self.module.parameters())

    @property
    def unwrapped(self) -> Any:
        """The Transformers model inside PEFT's wrapper, or else the module itself."""
        return self.module.get_base_model() if hasattr(self.module, "get_base_model") else self.module

    @cached_property
    def reach(self) -> float:
        """The longest text with full causal attention: the config's smallest attention window, or infinity."""
        reach = self.steady_length
        for name in _WINDOWS:
            window = getattr(self.config, name, None)
            if isinstance(window, int) and window > 0:
                reach = min(reach, window)
        return reach

    @cached_property
    def steady_length(self) -> float:
        """LongRoPE's frequencies switch, for a whole batch, once one text is longer than this."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") != "longrope":
            return math.inf
        key = "original_max_position_embeddings"
        return rope.get(key) or getattr(self.config, key, None) or math.inf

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
        picked: list[Tensor] = []

        def pick(hidden: Tensor) -> Tensor:
            picked.extend(_kept_rows(hidden, keep, inputs).split(size))
            return picked[0]

        self.passes += 1
        with self._before_head(pick):
            logits = self.call(**inputs, use_cache=False).logits
        if not picked:  # this model never calls its head as a module
            yield from _kept_rows(logits, keep, inputs).split(size)
            return
        yield logits[0]
        del logits
        for hidden in picked[1:]:
            yield self.head(hidden).to(self.device) if self.head_is_bare else self._through_model(hidden)

    def head_states(self, keep: Tensor, **inputs: Tensor) -> Tensor:
        """(kept, width): what the output head would be given at `keep`. The head must be bare."""
        picked: list[Tensor] = []

        def pick(hidden: Tensor) -> Tensor:
            picked.append(_kept_rows(hidden, keep, inputs))
            return picked[0][:0]  # the head gets no rows

        self.passes += 1
        with self._before_head(pick):
            self.call(**inputs, use_cache=False)
        return picked[0]

    @cached_property
    def head_is_bare(self) -> bool:
        """Whether the output head gives the final logits. It is tried on states large enough to hit any soft cap."""
        shape = (4, self.head.weight.shape[-1])
        generator = torch.Generator().manual_seed(0)
        hidden = (100 * torch.randn(shape, generator=generator)).to(self.device, self.dtype)
        from_head = self.head(hidden[None])[0].float().to(self.device)
        return torch.equal(from_head, self._through_model(hidden).float())

    def _through_model(self, hidden: Tensor) -> Tensor:
        """Logits for given final hidden states, found by substituting them in a one-token forward pass."""
        ids = self.tensor([[0]])
        with self._before_head(lambda _: hidden):
            logits: Tensor = self.module(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        return logits[0]

    @contextmanager
    def _before_head(self, change: Callable[[Tensor], Tensor]) -> Iterator[None]:
        """Inside the block, the output head gets the (rows, width) that `change` makes of its usual input."""
        if self.head is None:
            yield
            return
        with self.head.register_forward_pre_hook(lambda _, inputs: (change(inputs[0])[None],)):
            yield


def _kept_rows(values: Tensor, keep: Tensor, inputs: dict[str, Tensor]) -> Tensor:
    """(kept, width) out of (batch, positions, width), not counting positions that prompt tuning puts in front."""
    length = inputs["input_ids"].shape[1]
    return values[:, -length:].flatten(0, 1)[keep.to(values.device)]


def _free_memory_on(gpu: torch.device) -> int:
    """Includes what PyTorch has reserved and does not use."""
    free, _ = torch.cuda.mem_get_info(gpu)
    return free + torch.cuda.memory_reserved(gpu) - torch.cuda.memory_allocated(gpu)


def power_of_two_below(limit: float) -> int:
    """The largest power of two that is at most `limit`, and at least 1."""
    return 1 << int(math.log2(max(1, limit)))


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return "out of memory" in str(error) or "allocate memory" in str(error)
