"""Finds the layers that behave differently in training mode, such as dropout and batch norm."""

import inspect
from collections.abc import Iterable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from zoo.protocols.modes import in_training


def depends_on_mode(*networks: nn.Module) -> bool:
    """Return True if a pass through these networks, as they are now, may differ from eval mode.

    A pass that chose actions can then not serve an update.
    """
    return any(map(_reads_mode, in_training(networks)))


def _reads_mode(module: nn.Module) -> bool:
    if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass for eval mode
        return module.dropout > 0 or next(module.parameters()).is_cuda
    attributes = vars(module)
    if "forward" in attributes or "training" not in attributes:  # it is patched or compiled
        return True
    if module._forward_pre_hooks or module._forward_hooks:
        hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
        if _mention_training(getattr(hook, "__func__", hook) for hook in hooks):
            return True
    module_class: type = type(module)
    return _class_reads_mode(module_class)


@lru_cache(256)
def _class_reads_mode(module_class: type[nn.Module]) -> bool:
    bases = (base for base in module_class.__mro__ if base not in nn.Module.__mro__)
    members = (member for base in bases for member in vars(base).values())
    unwrapped = (getattr(each, "fget", getattr(each, "__func__", each)) for each in members)
    methods = filter(inspect.isfunction, unwrapped)
    return module_class.train is not nn.Module.train or _mention_training(methods)


def _mention_training(functions: Iterable[object]) -> bool:
    """Return True if these functions, or the global ones that they call, use the name `training`.

    It is True as well for a callable whose code cannot be read.
    """
    pending = list(functions)
    for function in pending:
        if function is depends_on_mode:  # a network may ask that about its own layers
            continue
        if not isinstance(function, FunctionType):
            return True
        names = _names(function.__code__)
        if "training" in names:
            return True
        called = [inspect.unwrap(function), *map(function.__globals__.get, names)]
        pending += (each for each in called if inspect.isfunction(each) and each not in pending)
    return False


def _names(code: CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)


def allow_single_rows(*networks: nn.Module) -> None:
    """Let batch norm use its running statistics on a batch of one row, which has no variance."""
    for module in (module for network in networks for module in network.modules()):
        is_prepared = _before_batch_norm in module._forward_pre_hooks.values()
        if isinstance(module, _BatchNorm) and not is_prepared:
            module.register_forward_pre_hook(_before_batch_norm)
            module.register_forward_hook(_after_batch_norm, always_call=True)


def _before_batch_norm(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if module.training and inputs and inputs[0].numel() == inputs[0].shape[1]:
        vars(module).update(training=False, _has_single_row=True)


def _after_batch_norm(module: nn.Module, inputs: Any, output: Any) -> None:
    if "_has_single_row" in vars(module):
        del vars(module)["_has_single_row"]
        module.training = True
