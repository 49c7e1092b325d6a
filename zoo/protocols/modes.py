"""Switches torch's modules between training mode and eval mode.

A network stays in training mode, as torch builds it, except while it acts. A module that is in
eval mode already, such as a target network or a frozen encoder, is left as it is.

Scripted policies play without torch, so nothing here imports it.
"""

import sys
from collections.abc import Callable, Iterable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from torch.nn import Module

F = TypeVar("F", bound=Callable[..., Any])


def networks_of(owner: object) -> "list[Module]":
    """Return the torch modules that `owner` holds as attributes, or in lists and dicts of them."""
    if "torch" not in sys.modules:
        return []
    module_class = sys.modules["torch"].nn.Module
    networks = []
    for value in vars(owner).values():
        if isinstance(value, module_class):
            networks.append(value)
        elif type(value) in (list, tuple, dict):
            items = value.values() if type(value) is dict else value
            if isinstance(next(iter(items), None), module_class):
                networks += (item for item in items if isinstance(item, module_class))
    return networks


def in_training(networks: "Iterable[Module]") -> "list[Module]":
    """Return the modules of these networks that are in training mode, with parents first."""
    found: list[Any] = list(networks)
    for module in found:  # several times as fast as `Module.modules`, and this runs in each step
        if module is not None:
            found += module._modules.values()
    return [module for module in found if module is not None and module.training]


class eval_mode:
    """Holds these networks in eval mode within a `with` block, and then restores each module."""

    def __init__(self, *networks: "Module") -> None:
        self._networks = networks

    def __enter__(self) -> None:
        self._switched = in_training(self._networks)
        _set_mode(self._switched, False)

    def __exit__(self, *error: object) -> None:
        _set_mode(self._switched, True)


def _set_mode(modules: "list[Module]", training: bool) -> None:
    """Set the mode of exactly these modules. `Module.train` would set their children's too."""
    if not modules:
        return
    plain_train = sys.modules["torch"].nn.Module.train
    with_own_train = []
    for module in modules:
        attributes = module.__dict__
        if type(module).train is plain_train and "training" in attributes:
            attributes["training"] = training  # `Module.__setattr__` takes ten times as long
        else:
            with_own_train.append(module)
    for module in with_own_train:
        frozen = set(module.modules()).difference(modules)
        module.train(training)
        for each in frozen:
            each.training = False


def acting(method: F) -> F:
    """Wrap a policy's method, so that it runs with the policy's networks in eval mode."""

    @wraps(method)
    def in_eval_mode(policy: Any, *arguments: Any, **named: Any) -> Any:
        switched = in_training(policy._networks())
        _set_mode(switched, False)
        try:
            return method(policy, *arguments, **named)
        finally:
            _set_mode(switched, True)

    return cast(F, in_eval_mode)
