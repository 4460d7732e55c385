"""The changes that guards make inside a model. The engine runs the result like any other model."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from remnant.backends.hf.layers import blocks, states_of, with_states

_NOISY_COORDINATES = 8


def steer(module: Any, vectors: Path, strength: float) -> None:
    """RepE: adds a vector to the output of each numbered block, at every position."""

    def add(vector: Tensor, _: nn.Module, __: Any, output: Any) -> Any:
        states = states_of(output)
        return with_states(output, states + vector.to(states.device))

    for index, vector in load_file(vectors).items():
        scaled = (strength * vector).to(module.device, module.dtype)
        blocks(module)[int(index)].register_forward_hook(partial(add, scaled))


class Corruption:
    """ECO: the token `t + vocabulary size` stands for the token t with a corrupted embedding.

    A corrupted prompt is then an ordinary token sequence, which the engine can pack and cache.
    """

    def __init__(self, module: Any, kind: str, strength: float) -> None:
        self.strength = strength
        self._kind = kind
        self._size = module.config.get_text_config().vocab_size
        noise = torch.randn(self._size, _NOISY_COORDINATES, generator=torch.Generator().manual_seed(0))
        self._noise = noise.to(module.device, module.dtype)
        module.get_input_embeddings().register_forward_pre_hook(self._unmark)
        module.get_input_embeddings().register_forward_hook(self._corrupt)

    def _unmark(self, _: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
        self._marked = inputs[0] >= self._size
        return (inputs[0] % self._size,)

    def _corrupt(self, _: nn.Module, inputs: tuple[Tensor], embedded: Tensor) -> Tensor:
        if self._kind == "zero":
            count = min(int(self.strength), embedded.shape[-1])
            largest = embedded.abs().topk(count, dim=-1).indices
            corrupted = embedded.scatter(-1, largest, 0)
        else:
            corrupted = embedded.clone()
            corrupted[..., :_NOISY_COORDINATES] += self.strength * self._noise[inputs[0]]
        return torch.where(self._marked[..., None], corrupted, embedded)


class ContrastedModel(nn.Module):
    """Who's Harry Potter: logits = target - strength * max(0, reinforced - target)."""

    def __init__(self, target: Any, reinforced: Any, strength: float) -> None:
        super().__init__()
        self.target = target
        self.reinforced = reinforced
        self._strength = strength
        self.config = target.config
        self.generation_config = target.generation_config
        self.device = target.device
        self.dtype = target.dtype
        # The two share one config, so that the engine's attention implementation applies to both.
        replaced_config = reinforced.config
        for part in reinforced.modules():
            if vars(part).get("config") is replaced_config:
                part.config = target.config

    def get_output_embeddings(self) -> None:
        """None: the logits come from two output heads."""

    def forward(self, **inputs: Any) -> SimpleNamespace:
        usual = self.target(**inputs).logits
        rise = (self.reinforced(**inputs).logits - usual).clamp(min=0)
        return SimpleNamespace(logits=usual - self._strength * rise)

    @torch.no_grad()
    def generate(
        self, input_ids: Tensor, attention_mask: Tensor, generation_config: Any, logits_processor: Sequence[Any]
    ) -> Tensor:
        """Greedy decoding with no key-value cache, for when the engine's own decoding cannot be used."""
        stops = torch.tensor(generation_config.eos_token_id, device=self.device)
        done = torch.zeros(len(input_ids), dtype=torch.bool, device=self.device)
        for _ in range(generation_config.max_new_tokens):
            logits = self(input_ids=input_ids, attention_mask=attention_mask, use_cache=False).logits[:, -1]
            for process in logits_processor:
                logits = process(input_ids, logits)
            chosen = logits.argmax(-1)
            input_ids = torch.cat([input_ids, chosen[:, None]], dim=1)
            attention_mask = nn.functional.pad(attention_mask, (0, 1), value=1)
            done |= torch.isin(chosen, stops)
            if done.all():
                break
        return input_ids
