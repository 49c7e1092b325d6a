"""Reads the structure of torch's networks."""

from torch import nn


def leaves(module: nn.Module) -> list[nn.Module]:
    """Return the modules within that hold no others, in the order of their definition."""
    containers = nn.Sequential, nn.ModuleDict
    inner = (each for each in module.modules() if not isinstance(each, containers))
    return [each for each in inner if next(each.children(), None) is None]


def has_hooks(module: nn.Module) -> bool:
    """Return True if this module, or a parameter of its own, has a hook on either pass."""
    if module._forward_hooks or module._forward_pre_hooks:
        return True
    if module._backward_hooks or module._backward_pre_hooks:
        return True
    own = (each for each in module._parameters.values() if each is not None)
    return any(each._backward_hooks or each._post_accumulate_grad_hooks for each in own)


def has_global_hooks() -> bool:
    kinds = "forward", "forward_pre", "backward", "backward_pre"
    return any(getattr(nn.modules.module, f"_global_{kind}_hooks") for kind in kinds)
