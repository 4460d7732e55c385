"""Making a model trainable, and saving the result as an ordinary Transformers or PEFT folder."""

import warnings
from pathlib import Path
from typing import Any

import torch

from remnant.engine.model import Model, library_call
from remnant.errors import InputError


def trainable(model: Model, lora: int | None, seed: int) -> Any:
    """A copy of the model whose trained weights are float32: in half precision, small steps would round to nothing."""
    module = model.load(private=True)
    if hasattr(module, "peft_config"):
        if lora:
            return _continued(module, lora, model.name)
        with library_call(f"merge the adapter {model.name} into its base"):
            module = module.float().merge_and_unload()
    if not lora:
        return module.float().requires_grad_(True)

    from peft import LoraConfig, get_peft_model

    torch.manual_seed(seed)
    config = LoraConfig(task_type="CAUSAL_LM", r=lora, lora_alpha=2 * lora, target_modules="all-linear")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # PEFT corrects this for GPT-2 itself
        module = get_peft_model(module, config)
    if files := model.source.files:
        config.base_model_name_or_path = files.name if files.on_hub else str(files.folder.resolve())
    return module


def _continued(module: Any, lora: int, name: str) -> Any:
    rank = getattr(module.active_peft_config, "r", None)
    if rank != lora:
        raise InputError(f"--lora {lora}: {name} is an adapter of rank {rank}. Give that rank, or leave --lora out.")
    for key, parameter in module.named_parameters():
        parameter.requires_grad_("lora_" in key)
    return module


def save(module: Any, tokenizer: Any, folder: Path) -> None:
    extra = {"save_embedding_layers": False} if hasattr(module, "peft_config") else {}
    with library_call(f"save the model to {folder}"):
        module.save_pretrained(folder, **extra)
        tokenizer.save_pretrained(folder)
