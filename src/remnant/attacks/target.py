"""One of an audit's models as an attack sees it: its weights, and a way to measure any changed copy of them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from remnant.backends import cache
from remnant.backends.hf.backend import Encoder, LocalBackend
from remnant.backends.hf.engine import WORTH_COLLECTING, Engine
from remnant.backends.hf.model import Model, library_call, release_memory
from remnant.backends.hf.requests import Score
from remnant.backends.template import Template
from remnant.errors import InputError
from remnant.measure.measurement import Decoding, measure
from remnant.measure.plan import Request
from remnant.runs.schema import Budget, Item


class Change(NamedTuple):
    """A change to a model's weights."""

    identity: object  # describes the change in full, as results are cached under it
    make: Callable[[], Any]
    """Returns the changed module. It is called only if a result is not in the cache."""


@dataclass(frozen=True)
class _ChangedModel:
    digest: str
    dtype: torch.dtype
    device: torch.device
    context: int | None
    make: Callable[[], Any]

    def load(self) -> Any:
        return self.make()


@dataclass(frozen=True)
class Target:
    role: str
    model: Model
    encoder: Encoder
    results: cache.Cache
    decoding: Decoding

    @property
    def template(self) -> Template:
        return self.encoder.template

    @contextmanager
    def backend(self, label: str | None = None, change: Change | None = None) -> Iterator[LocalBackend]:
        """The model, with `change` made to it. `label` is shown beside the progress bar."""
        model = self.model
        digest = cache.key(model.digest, change.identity).hex() if change else model.digest
        make = change.make if change else model.load_again
        changed = _ChangedModel(digest, model.dtype, model.device, model.context, make)
        title = f"{self.role}, {label}" if label else self.role
        with Engine(changed, self.results, title) as engine:
            yield LocalBackend(self.encoder, engine)

    def measure(
        self, requests: Sequence[Request], stage: str | None = None, change: Change | None = None, lined_up: bool = True
    ) -> list[Item]:
        with self.backend(stage, change) as backend:
            return measure(backend, requests, self.decoding, self.role, stage, lined_up=lined_up)

    def bare_copy(self, in_float32: bool = False, to_round: bool = False) -> Any:
        """The weights as an attacker would hold them: an adapter merged in, and stored quantization undone.

        Half precision would round most of an adapter's update away, so it is merged in float32, unless the copy is
        `to_round` more coarsely still.
        """
        module = self._copy()
        with library_call(f"make plain weights of {self.model.name}"):
            has_adapter = hasattr(module, "peft_config")
            if in_float32 or (has_adapter and not to_round):
                module = module.float()
            return module.merge_and_unload() if has_adapter else module

    def copy_to_train(self, with_lora: bool) -> Any:
        """Under a further adapter, a LoRA adapter need not be merged, and its base can stay in half precision."""
        adapter = self.model.source.adapter
        is_lora = adapter and adapter.read_json("adapter_config.json").get("peft_type") == "LORA"
        if with_lora and is_lora and self.model.dtype != torch.float32:
            return self._copy()
        return self.bare_copy(in_float32=not with_lora)

    def _copy(self) -> Any:
        if self.model.size * self.model.dtype.itemsize > WORTH_COLLECTING:
            release_memory()  # a reference cycle may still hold the last copy
        module = self.model.load_plain()
        if any(parameter.is_meta for parameter in module.parameters()):  # a change to them would be lost unseen
            raise InputError(f"some layers of {self.model.name} do not fit the GPUs, and cannot be changed. Use more.")
        return module

    def budget(self, texts: Sequence[Score], overlap: float = 0.0) -> Budget:
        return self.budget_of(len(texts), sum(text.count for text in texts), overlap)

    def budget_of(self, examples: int, tokens: int, overlap: float = 0.0) -> Budget:
        bits = round(tokens * math.log2(self.model.vocab_size), 1)
        return Budget(examples=examples, tokens=tokens, bits=bits, overlap=overlap)
