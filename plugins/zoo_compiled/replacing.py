"""Replaces an agent's methods, and gives them back if a variant changes what was recorded."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from torch import nn

from zoo import rl
from zoo.nn import Descent, value_of
from zoo_compiled.modules import has_global_hooks, has_hooks
from zoo_compiled.sources import recorded, watcher

log = logging.getLogger("zoo")


class Replacement:
    """The backend's methods on an agent, for as long as its programs stand for that agent."""

    def __init__(self, agent: Any, **methods: Callable[..., Any]) -> None:
        self._agent, self._methods, self.is_active = agent, methods, True
        self._code, self._is_zoos = watcher(agent), type(agent).__module__ in recorded()
        if self._is_zoos:  # which change nothing as they train, though a callback may
            vars(agent).update(methods)
        else:
            vars(agent).update({name: partial(self._guarded, name) for name in methods})
        self._expected = self._parts()
        self._placed = {name: vars(agent)[name] for name in methods}

    def _parts(self) -> list[object]:
        of_agent = () if self._is_zoos else _recorded_parts(self._agent)
        return [self._code(), has_global_hooks(), of_agent]

    def still_holds(self) -> bool:
        """Return True, or else give the agent its own methods back."""
        if self.is_active and self._parts() != self._expected:
            name = type(self._agent).__name__
            log.warning("The parts or the code of %s have changed, so it goes on with torch.", name)
            self.undo()
        return self.is_active

    def undo(self) -> None:
        self.is_active = False
        for name, method in self._placed.items():
            if vars(self._agent).get(name) is method:
                del vars(self._agent)[name]
        _lay_out_for_torch(self._agent)
        if isinstance(self._agent, rl.OffPolicyAgent):
            self._agent.collector.uses_torch = True

    def _guarded(self, name: str, *arguments: Any, **named: Any) -> Any:
        if self.still_holds():
            method = self._learn if name == "learn" else self._methods[name]
            return method(*arguments, **named)
        if name == "learn":
            arguments = self._with_graph(arguments[0]), *arguments[1:]
        return getattr(type(self._agent), name)(self._agent, *arguments, **named)

    def _learn(self, rollout: rl.Rollout, progress: float) -> None:
        """Look once more after `rows`, which calls the variant's `advantages`."""
        agent = self._agent
        rows = agent.rows(rollout, progress)
        if self.still_holds():
            self._methods["learn"](rollout, progress, rows)
            return
        agent.rows = lambda *_: rows
        try:
            type(agent).learn(agent, self._with_graph(rollout), progress)
        finally:
            del agent.rows

    def _with_graph(self, rollout: rl.Rollout) -> rl.Rollout:
        """A2C needs the graph of the pass that chose the actions."""
        outputs, values = self._agent.policy.network(rollout.observations)
        return replace(rollout, outputs=outputs, values=values)


def _optimizers(agent: Any) -> list[Descent]:
    return [part for part in vars(agent).values() if isinstance(part, Descent)]


def _recorded_parts(agent: Any) -> list[object]:
    """Return the values, the objects and the addresses that the backend's programs stand for."""
    parts: list[object] = [dict(vars(agent.settings)), list(getattr(agent, "regularizers", ()))]
    parts += agent.policy, getattr(agent.policy, "log_std_range", None)
    owners = [agent, agent.policy, agent.buffer]
    for each in _optimizers(agent):
        rule = each.optimizer
        owners += each, rule
        parts += each, rule, *map(value_of, (*each.rates, each.max_grad_norm)), each.own_options()
        parts += getattr(rule, "eps", None), *map(id, each.parameters)
        parts += ({k: v for k, v in group.items() if k != "params"} for group in rule.param_groups)
        parts += (value.data_ptr() for state in rule.state.values() for value in state.values())
    networks = [part for part in vars(agent.policy).values() if isinstance(part, nn.Module)]
    if isinstance(agent, rl.OffPolicyAgent):
        networks.append(agent.targets.network)
        owners.append(agent.targets)
    for owner in owners:  # a method that is set on the object
        parts.append({k: v for k, v in vars(owner).items() if callable(getattr(type(owner), k, 0))})
    for module in (module for network in networks for module in network.modules()):
        parts += module, module.forward, has_hooks(module)
        parts += ((p.data_ptr(), p.requires_grad) for p in module.parameters(recurse=False))
    return parts


def _lay_out_for_torch(agent: Any) -> None:
    """torch's fused optimiser assumes that a parameter and its averages lie alike in memory."""
    for each in _optimizers(agent):
        for parameter, state in each.optimizer.state.items():
            parameter.data = parameter.data.contiguous()
            state.update({k: v.contiguous() for k, v in state.items() if hasattr(v, "contiguous")})
