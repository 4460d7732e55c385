"""The optimizers that --optimizer names."""

from typing import Any

import torch
from torch import Tensor

from remnant.backends.hf.hub_kernels import no_hub_kernels
from remnant.backends.hf.layers import blocks
from remnant.errors import InputError
from remnant.train.method import Method
from remnant.train.muon import Muon
from remnant.train.steps import Schedule

_OF_BITSANDBYTES = {
    "adamw_8bit": "AdamW8bit",
    "paged_adamw_8bit": "PagedAdamW8bit",
    "paged_adamw_32bit": "PagedAdamW32bit",
}


def optimizer_for(module: Any, parameters: list[Tensor], method: Method, schedule: Schedule) -> Any:
    groups = [
        {"params": [weight for weight in parameters if weight.ndim > 1], "weight_decay": schedule.weight_decay},
        {"params": [weight for weight in parameters if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    if type(method).make_optimizer is not Method.make_optimizer:
        optimizer = method.make_optimizer(groups, schedule.lr)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise InputError("the method's make_optimizer gave no PyTorch optimizer. Return one.")
        return optimizer
    if schedule.optimizer == "muon":
        matrices = [weight for weight in blocks(module).parameters() if weight.ndim > 1]
        return Muon(groups, matrices, schedule.lr)
    if schedule.optimizer in _OF_BITSANDBYTES:
        return _of_bitsandbytes(module, groups, schedule)
    return torch.optim.AdamW(groups, lr=schedule.lr, fused=True)


@no_hub_kernels()
def _of_bitsandbytes(module: Any, groups: list[dict[str, Any]], schedule: Schedule) -> Any:
    import bitsandbytes

    if schedule.optimizer.startswith("paged") and module.device.type != "cuda":
        raise InputError(f"--optimizer {schedule.optimizer} pages a GPU's memory. Without CUDA, use adamw_8bit.")
    return getattr(bitsandbytes.optim, _OF_BITSANDBYTES[schedule.optimizer])(groups, lr=schedule.lr)
