"""Replaces an agent's methods, and gives them back if a variant changes what was recorded."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from zoo import rl
from zoo.nn import Descent
from zoo_compiled.sources import recorded

log = logging.getLogger("zoo")


def replace_methods(agent: Any, **methods: Callable[..., Any]) -> None:
    if type(agent).__module__ in recorded():  # zoo's own agents change nothing as they train
        vars(agent).update(methods)
        return

    def guarded(name: str, *arguments: Any, **named: Any) -> Any:
        if _recorded_parts(agent) == expected:
            return methods[name](*arguments, **named)
        log.warning("%s changes its own parts, so it goes on with torch.", type(agent).__name__)
        for each in methods:
            if getattr(vars(agent).get(each), "func", None) is guarded:
                del vars(agent)[each]
        _lay_out_for_torch(agent)
        if name == "learn":  # A2C needs the graph of the pass that chose the actions
            outputs, values = agent.policy.network(arguments[0].observations)
            arguments = replace(arguments[0], outputs=outputs, values=values), *arguments[1:]
        return getattr(agent, name)(*arguments, **named)

    vars(agent).update({name: partial(guarded, name) for name in methods})
    expected = _recorded_parts(agent)


def _optimizers(agent: Any) -> list[Descent]:
    return [part for part in vars(agent).values() if isinstance(part, Descent)]


def _recorded_parts(agent: Any) -> list[object]:
    """Return the values, the objects and the addresses that the backend's programs stand for."""
    parts: list[object] = [dict(vars(agent.settings)), list(getattr(agent, "regularizers", ()))]
    parts += agent.policy, getattr(agent.policy, "log_std_range", None)
    for owner in agent, agent.policy, agent.buffer:  # a method that is set on the object
        parts.append({k: v for k, v in vars(owner).items() if callable(getattr(type(owner), k, 0))})
    for each in _optimizers(agent):
        parts += each, list(each.rates), each.max_grad_norm, len(each.optimizer.state)
        parts += getattr(each.optimizer, "eps", None), *map(id, each.parameters)
    networks = [part for part in vars(agent.policy).values() if isinstance(part, nn.Module)]
    if isinstance(agent, rl.OffPolicyAgent):
        networks.append(agent.targets.network)
    for module in (module for network in networks for module in network.modules()):
        hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
        parts += module, *map(len, hooks)
        parts += ((p.data_ptr(), p.requires_grad) for p in module.parameters(recurse=False))
    return parts


def _lay_out_for_torch(agent: Any) -> None:
    """torch's fused optimiser assumes that a parameter and its averages lie alike in memory."""
    for each in _optimizers(agent):
        for parameter, state in each.optimizer.state.items():
            parameter.data = parameter.data.contiguous()
            state.update({k: v.contiguous() for k, v in state.items() if hasattr(v, "contiguous")})
