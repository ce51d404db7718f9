"""Training under `torchrun`.

All processes read the same data with the same seed, and so draw the same batches. Each takes its
shard of a batch, and DistributedDataParallel averages the gradients.
"""

import atexit
import os
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from hyperset_core.errors import Option, UnavailableError
from hyperset_core.options import Device


def initialize_device(device: Device) -> torch.device:
    """Return this process's torch device for `device`. Under `torchrun`, join the process group."""
    use_cuda = device != Device.CPU and torch.cuda.is_available()
    if device == Device.CUDA and not use_cuda:
        raise UnavailableError(
            t"{Option('device', 'cuda')} needs an NVIDIA GPU and a CUDA build of torch, and "
            t"torch finds no GPU. Use {Option('device', 'auto')} or {Option('device', 'cpu')}."
        )
    is_distributed = "TORCHELASTIC_RUN_ID" in os.environ and os.environ["WORLD_SIZE"] != "1"
    if is_distributed and not dist.is_initialized():
        _init_process_group(use_cuda)
    return torch.device("cuda" if use_cuda else "cpu")


def _init_process_group(use_cuda: bool) -> None:
    # If imported after the group exists, it keeps the group's threads alive, which abort at exit.
    import_module("torch.distributed.nn")
    if use_cuda:
        process_count = int(os.environ["LOCAL_WORLD_SIZE"])
        gpu_count = torch.cuda.device_count()
        if process_count > gpu_count:
            raise UnavailableError(
                t"LOCAL_WORLD_SIZE is {process_count}, and the GPU count is {gpu_count}. "
                t"Start one process per GPU, or pass {Option('device', 'cpu')}."
            )
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if use_cuda else "gloo")
    atexit.register(dist.destroy_process_group)


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_shard(items: Any) -> Any:
    """Return this rank's strided slice of the sequence `items`. It is empty only if `items` is."""
    start = get_rank() % max(1, len(items))
    return items[start :: get_world_size()]


def broadcast_value[Value](value: Value) -> Value:
    """Return rank 0's `value` on every rank, so that rounding cannot make control flow diverge."""
    objects = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(objects)
    return objects[0]


def wrap_data_parallel(module: nn.Module, find_unused_parameters: bool = False) -> nn.Module:
    """Return `module`, in DDP if distributed, for training steps. Validation uses it unwrapped."""
    if get_world_size() == 1:
        return module
    return DistributedDataParallel(module, find_unused_parameters=find_unused_parameters)


def accumulate_gradients(
    module: nn.Module, should_defer_sync: bool
) -> AbstractContextManager[None]:
    """Return a context that skips the gradient all-reduce of `module` if `should_defer_sync`.

    Pass true for every backward pass but the last before an optimizer step.
    """
    if should_defer_sync and isinstance(module, DistributedDataParallel):
        return module.no_sync()
    return nullcontext()
