"""Replaces an agent's methods, and gives them back if a variant changes what was recorded."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from zoo.nn import Descent
from zoo_compiled.sources import recorded

log = logging.getLogger("zoo")


def replace_methods(agent: Any, **methods: Callable[..., Any]) -> None:
    if type(agent).__module__ in recorded():  # zoo's own agents change nothing as they train
        vars(agent).update(methods)
        return
    expected = _recorded_parts(agent)

    def guarded(name: str, *arguments: Any, **named: Any) -> Any:
        if _recorded_parts(agent) == expected:
            return methods[name](*arguments, **named)
        log.warning("%s changes its own parts, so it goes on with torch.", type(agent).__name__)
        for each in methods:
            vars(agent).pop(each, None)
        _lay_out_for_torch(agent)
        if name == "learn":  # A2C needs the graph of the pass that chose the actions
            outputs, values = agent.policy.network(arguments[0].observations)
            arguments = replace(arguments[0], outputs=outputs, values=values), *arguments[1:]
        return getattr(agent, name)(*arguments, **named)

    vars(agent).update({name: partial(guarded, name) for name in methods})


def _optimizers(agent: Any) -> list[Descent]:
    return [part for part in vars(agent).values() if isinstance(part, Descent)]


def _recorded_parts(agent: Any) -> list[object]:
    """Return the values and the addresses that the backend's programs hold."""
    parts: list[object] = [dict(vars(agent.settings)), list(getattr(agent, "regularizers", ()))]
    for each in _optimizers(agent):
        parts += each, list(each.rates), each.max_grad_norm, len(each.optimizer.state)
        parts += ((p.data_ptr(), p.requires_grad) for p in each.parameters)
    return parts


def _lay_out_for_torch(agent: Any) -> None:
    """torch's fused optimiser assumes that a parameter and its averages lie alike in memory."""
    for each in _optimizers(agent):
        for parameter, state in each.optimizer.state.items():
            parameter.data = parameter.data.contiguous()
            state.update({k: v.contiguous() for k, v in state.items() if hasattr(v, "contiguous")})
