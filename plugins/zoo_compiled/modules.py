"""Reads the structure of torch's networks."""

from torch import nn


def leaves(module: nn.Module) -> list[nn.Module]:
    """Return the modules within that hold no others, in the order of their definition."""
    containers = nn.Sequential, nn.ModuleDict
    inner = (each for each in module.modules() if not isinstance(each, containers))
    return [each for each in inner if next(each.children(), None) is None]
