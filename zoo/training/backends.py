"""Chooses the backend that run.backend asks for."""

from typing import NamedTuple

from torch import nn

from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.protocols.agent import Agent
from zoo.protocols.backend import Backend
from zoo.protocols.modes import networks_of

AUTO, TORCH = "auto", "torch"
LARGE_NETWORK = 2_000_000  # parameters
HEAVY_LAYERS = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.RNNBase


class Attached(NamedTuple):
    name: str
    backend: Backend | None = None
    why_torch: str | None = None  # if `auto` found no other


def attach_backend(agent: Agent, agent_name: str, wanted: str) -> Attached:
    if wanted.casefold() == TORCH:
        return Attached(TORCH)
    is_auto, reason = wanted.casefold() == AUTO, None
    known = registry()
    for entry in (
        known.entries("backend") if is_auto else [known.get("backend", wanted, [AUTO, TORCH])]
    ):
        backend = entry.load()()
        if not (reason := backend.objection(agent)):
            backend.attach(agent)
            return Attached(entry.name, backend)
        if not is_auto:
            raise ZooError(
                f"The backend '{entry.name}' cannot train {agent_name}, as {reason}. Use "
                "--set run.backend=torch."
            )
    return Attached(TORCH, why_torch=reason)


def suits_a_gpu(agent: Agent) -> bool:
    """Return True if its policy is large, or has convolutions or recurrence."""
    modules = [module for network in networks_of(agent.policy) for module in network.modules()]
    size = sum(each.numel() for module in modules for each in module.parameters(recurse=False))
    return size > LARGE_NETWORK or any(isinstance(module, HEAVY_LAYERS) for module in modules)
