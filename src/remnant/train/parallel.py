"""DDP, FSDP and gradient checkpointing."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

from remnant.backends.hf import collective
from remnant.backends.hf.layers import blocks
from remnant.backends.hf.model import converted
from remnant.backends.hf.network import Network
from remnant.launch import group

Strategy = Literal["ddp", "fsdp"]


def frozen_copy(module: Any, strategy: Strategy) -> Any:
    """Weights that will not be trained are shared, so under LoRA the copy costs only an adapter.

    FSDP gives both models shards of their own, so until then they share every weight's memory.
    """
    if strategy == "fsdp":
        shared = {id(parameter): torch.nn.Parameter(parameter.data) for parameter in module.parameters()}
    else:
        shared = {id(parameter): parameter for parameter in module.parameters() if not parameter.requires_grad}
    return copy.deepcopy(module, shared).requires_grad_(False)


def distribute(network: Network, frozen: Network | None, strategy: Strategy, device: torch.device) -> None:
    """Applies DDP or FSDP. From then on, every process must run each network the same number of times."""
    if group.size == 1:
        return
    collective.connect()
    if strategy == "ddp":
        # Routed experts may go unused in a pass, and DDP has to look for that.
        has_experts = any("expert" in name for name, _ in network.module.named_parameters())
        network.call = DDP(network.module, gradient_as_bucket_view=True, find_unused_parameters=has_experts)
    else:
        _shard([network, frozen] if frozen else [network], device)


def _shard(networks: list[Network], device: torch.device) -> None:
    """A block moves to the device as it is sharded, so that no device ever holds the whole model."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh(device.type, (group.size,))
    trains_an_adapter = hasattr(networks[0].module, "peft_config")
    for network in networks:
        for part in (*blocks(network.module), network.module):
            if not trains_an_adapter:
                converted(part, torch.float32)
            fully_shard(part, mesh=mesh)
        network.device = device
        network.dtype = network.module.dtype


def gradient_sync(network: Network, last: bool) -> AbstractContextManager[Any]:
    """DDP averages gradients once, in a step's last pass. FSDP does so in each, or it would hold them unsharded."""
    if isinstance(network.call, DDP) and not last:
        return network.call.no_sync()
    return nullcontext()


def own_gradient(network: Network, gradient: Tensor) -> Tensor:
    """A gradient that later passes leave alone. DDP's are views of its buckets, which it writes to again."""
    return gradient.clone() if isinstance(network.call, DDP) else gradient


def reshard(module: Any) -> None:
    """Shards the weights again: FSDP leaves them gathered after a forward pass with no backward pass."""
    for part in module.modules():
        if hasattr(part, "reshard"):
            part.reshard()


def is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "to_local")


def local(tensor: Any) -> Any:
    """The shard that this process holds."""
    return tensor.to_local() if is_sharded(tensor) else tensor


def whole(tensor: Any) -> Any:
    """The tensor with all its shards, which every process must ask for together."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def sharded_like(tensor: Any, value: Tensor) -> Any:
    """The whole `value`, which every process holds, sharded as `tensor` is."""
    if not is_sharded(tensor):
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, tensor.device_mesh, tensor.placements)


@contextmanager
def gradient_checkpointing(module: Any) -> Iterator[None]:
    """Transformers' own version works only in training mode, which would switch dropout on."""

    def forward(block_forward: Any, *inputs: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled():
            return block_forward(*inputs, **options)
        return checkpoint(block_forward, *inputs, use_reentrant=False, **options)

    for block in blocks(module):
        block.forward = partial(forward, block.forward)
    try:
        yield
    finally:
        for block in blocks(module):
            del block.forward
