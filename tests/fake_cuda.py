"""A fake CUDA device. Tensors stay on the CPU, and must follow the rules of a second device."""

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA_DEVICE = torch.device("cuda")
# These accept tensors on different devices.
CROSS_DEVICE_FUNCTIONS = ("copy_", "__set__", "_has_compatible_shallow_copy_type", "_parse_to")


def _get_storage(tensor):
    """Return the object that records the device: views, and a parameter and its data, share it."""
    return tensor.untyped_storage() if tensor.layout == torch.strided else tensor


def _is_on_device(tensor):
    return getattr(_get_storage(tensor), "is_on_fake_cuda", False)


def _list_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _mark_on_device(result):
    """Mark every tensor in `result` as on the device, and return `result`."""
    for tensor in _list_tensors(result):
        _get_storage(tensor).is_on_fake_cuda = True
    return result


class FakeCudaMode(TorchFunctionMode):
    """Raises where a GPU would, and counts the operations on the device in `operation_count`."""

    operation_count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        tensors = _list_tensors((args, kwargs))
        uses_device = any(_is_on_device(tensor) for tensor in tensors)
        if func == torch.Tensor.device.__get__:
            return CUDA_DEVICE if uses_device else func(*args)
        if name in ("to", "cpu"):
            arguments = (*args[1:], *kwargs.values())
            devices = [value for value in arguments if isinstance(value, str | torch.device)]
            if devices or name == "cpu":
                targets_device = name == "to" and torch.device(devices[0]) == CUDA_DEVICE
                if targets_device == uses_device:
                    return args[0]
                clone = args[0].clone()
                return _mark_on_device(clone) if targets_device else clone
        if kwargs.get("device") == CUDA_DEVICE:
            return _mark_on_device(func(*args, **kwargs | {"device": "cpu"}))
        if not uses_device or name in CROSS_DEVICE_FUNCTIONS:
            return func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a tensor on the device to numpy")
        if name in ("__getitem__", "__setitem__") and _is_on_device(args[0]):
            tensors = _list_tensors(args[2:])  # the index, args[1], may be on either device
        if any(tensor.ndim and not _is_on_device(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} expected all tensors to be on the same device")
        self.operation_count += 1
        return _mark_on_device(func(*args, **kwargs))
