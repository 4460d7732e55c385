"""Making a model trainable, and saving the result as an ordinary Transformers or PEFT folder."""

import warnings
from pathlib import Path
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from remnant.backends.hf.hub_kernels import no_hub_kernels
from remnant.backends.hf.layers import stacked_experts
from remnant.backends.hf.model import USUAL_DTYPE, Model, library_call
from remnant.errors import InputError
from remnant.train.method import Method

LINEAR_LAYERS = (torch.nn.Linear, Conv1D)  # GPT-2 has the second kind
_SECOND_ADAPTER = "added"


def has_adapter(module: Any) -> bool:
    return hasattr(module, "peft_config")


def merged(model: Model) -> Any:
    """A copy of the model. If it has an adapter, that is merged into the weights, in float32."""
    module = model.load(private=True)
    if not has_adapter(module):
        return module
    with library_call(f"merge the adapter {model.name} into its base"):
        return module.float().merge_and_unload()


def trainable(model: Model, method: Method, lora: int | None, seed: int) -> Any:
    """A copy of the model, in `model.dtype`, in which the weights to train require gradients."""
    if not lora:
        module = merged(model).requires_grad_(False)
        for part in method._trained_parts(module) or [module]:
            part.requires_grad_(True)
        return module

    module = model.load(private=True)
    if has_adapter(module):
        return _continue_adapter(module, method, lora, model.name)
    module = with_lora(module, lora, seed, method._trained_parts(module))
    if model.source.files:
        module.active_peft_config.base_model_name_or_path = model.source.files.location
    return module


@no_hub_kernels()  # PEFT imports bitsandbytes
def with_lora(module: Any, rank: int, seed: int, parts: list[Any] | None = None) -> Any:
    """The module with a new LoRA adapter on the linear layers of `parts`, or on all of them and on any experts.

    A LoRA adapter that it has already stays beside the new one, and is not trained.
    """
    from peft import LoraConfig, get_peft_model

    targets = _adapter_targets(module, parts)
    torch.manual_seed(seed)
    config = LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, **targets)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT corrects this for GPT-2 itself
        if not has_adapter(module):
            return get_peft_model(module, config)
        first_adapter = module.active_adapter
        module.add_adapter(_SECOND_ADAPTER, config)
    module.base_model.set_adapter([first_adapter, _SECOND_ADAPTER])
    for name, parameter in module.named_parameters():
        parameter.requires_grad_(f".{_SECOND_ADAPTER}." in name)
    return module


def _adapter_targets(module: Any, parts: list[Any] | None) -> dict[str, Any]:
    """The arguments of `LoraConfig` that say where the adapter goes."""
    if parts:
        inside = set(torch.nn.ModuleList(parts).modules())
        names = [name for name, layer in module.named_modules() if layer in inside and isinstance(layer, LINEAR_LAYERS)]
        return {"target_modules": names or "all-linear"}
    if experts := stacked_experts(module):
        # A mixture's router may be a linear layer that returns more than its product, which an adapter cannot wrap.
        return {"target_modules": "all-linear", "target_parameters": experts, "exclude_modules": r".*\.router"}
    return {"target_modules": "all-linear"}


def _continue_adapter(module: Any, method: Method, lora: int, name: str) -> Any:
    rank = getattr(module.active_peft_config, "r", None)
    if rank != lora:
        raise InputError(f"--lora {lora}: {name} is an adapter of rank {rank}. Give that rank, or leave --lora out.")
    trained_parts = torch.nn.ModuleList(method._trained_parts(module) or [module])
    allowed = set(trained_parts.parameters())
    for key, parameter in module.named_parameters():
        parameter.requires_grad_("lora_" in key and parameter in allowed)
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"--lora {lora}: {name} adapts none of the layers that this method trains. Leave --lora out.")
    return module


def save_like(model: Model, module: Any, folder: Path) -> None:
    """Saves a changed copy of `model`, with a note of the dtype that a GPU can train it further in."""
    if model.usual_dtype in (torch.bfloat16, torch.float16):
        setattr(module.config, USUAL_DTYPE, str(model.usual_dtype).removeprefix("torch."))
    save(module, model.tokenizer, folder, model.adapter_vocabulary is not None)


def save(module: Any, tokenizer: Any, folder: Path, embeddings: bool = False) -> None:
    """With `embeddings`, an adapter is saved with its embedding layers, for when they differ from its base's."""
    options = {"save_embedding_layers": embeddings} if has_adapter(module) else {}
    with library_call(f"save the model to {folder}"):
        module.save_pretrained(folder, **options)
        tokenizer.save_pretrained(folder)
