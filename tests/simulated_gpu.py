"""A GPU in name only, which computes on the CPU and enforces CUDA's rules on where tensors live."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU, MEMORY = torch.device("cuda", 0), 16 * 2**30
PROPERTIES = {Tensor.device: GPU, Tensor.is_cuda: True, Tensor.is_cpu: False}
MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__"}


def is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "is_on_gpu")


def tensors_in(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def tagged(result):
    """Mark the storages, so that views and parameters share the mark."""
    for tensor in tensors_in(result):
        tensor.untyped_storage().is_on_gpu = True
    return result


def moved(tensor, result, device):
    """Return `result`, which was made from `tensor` if any, on `device`."""
    to_gpu = torch.device(device).type == "cuda"
    if isinstance(tensor, Tensor) and is_on_gpu(tensor) == to_gpu:
        return tagged(result) if to_gpu else result
    copy = result.clone() if isinstance(tensor, Tensor) or not result.requires_grad else result
    return tagged(copy) if to_gpu else copy


class Placement(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs, first = function.__name__, kwargs or {}, args[0] if args else None
        if name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if any(map(is_on_gpu, tensors_in(args[1:]))):  # as in `to(other)`
                device = GPU
            if device is not None:
                return moved(first, first.to(dtype or first.dtype), device)
        elif name in ("cpu", "cuda"):
            return moved(first, first, name)
        elif kwargs.get("device") is not None and name != "_parse_to":
            return moved(first, function(*args, **kwargs | {"device": "cpu"}), kwargs["device"])

        tensors = tensors_in(args, kwargs)
        if not any(map(is_on_gpu, tensors)):
            return function(*args, **kwargs)
        if name == "__get__" and function.__self__ in PROPERTIES:
            return PROPERTIES[function.__self__]
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("can't convert a tensor on the GPU to numpy")
            return function(*args, **kwargs).copy()
        if name in MAY_MIX or (name == "__setitem__" and not tensors_in(args[1])):  # a copy
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__"):  # the indices may be on the host
            if not is_on_gpu(first):
                raise RuntimeError(f"{name} got a tensor on the host, and others on the GPU")
            tensors = tensors_in(args[2:])
        if any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):  # scalars may mix
            raise RuntimeError(f"{name} got tensors on both the GPU and the host")
        return tagged(function(*args, **kwargs))


@contextmanager
def simulated_gpu():
    """Within it, torch has one GPU. Random numbers there come from the CPU's generator."""
    answers = {"is_available": True, "device_count": 1, "mem_get_info": (MEMORY, MEMORY)}
    answers |= {"init": None, "device": nullcontext(), "manual_seed": None, "set_rng_state": None}
    answers["get_rng_state"] = torch.zeros(16, dtype=torch.uint8)
    with pytest.MonkeyPatch.context() as patch, Placement():
        for name, answer in answers.items():
            patch.setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
        patch.setattr(torch.cuda, "default_generators", (torch.Generator(),))
        patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: False)
        yield
