"""Puts an agent's recorded methods in the hands of a recorder."""

import os
from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

import zoo
from zoo import recording, rl
from zoo.nn import Descent


class Compiled(zoo.Backend):
    def objection(self, agent: zoo.Agent) -> str | None:
        if not any(map(_has_recorded_methods, _agents_in(agent))):
            return "it has no recorded method"
        if os.environ.get("NUMBA_DISABLE_JIT", "0") != "0":
            return "NUMBA_DISABLE_JIT is set"
        parameters = (each for descent in _parts(agent, Descent) for each in descent.parameters)
        return next((f"it trains on {each.device}" for each in parameters if not each.is_cpu), None)

    def attach(self, agent: zoo.Agent) -> None:
        # This imports numba, which an agent that stays with torch need not wait for.
        from zoo_compiled.recorder import Recorder

        self._training, self._evaluation = Recorder(), Recorder(warns=False)
        for descent in _parts(agent, Descent):
            descent.allocate()
        own = vars(agent).get("iterate")

        def iterate(progress: float) -> Mapping[str, float]:
            token = recording.recorder.set(self._training)
            try:
                return own(progress) if own else type(agent).iterate(agent, progress)
            finally:
                recording.recorder.reset(token)

        vars(agent)["iterate"] = iterate

    def why_torch(self) -> str | None:
        return self._training.refusal()

    def player(self, agent: zoo.Agent) -> zoo.Policy:
        if not isinstance(agent.policy, rl.NetworkPolicy):
            return agent.policy
        player = copy(agent.policy)
        vars(player).update(recorder=self._evaluation, _networks=list)  # no mode has to be switched
        return player

    def state_dict(self) -> dict[str, Any]:
        return {
            "training": self._training.state_dict(),
            "evaluation": self._evaluation.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._training.load_state_dict(state["training"])
        self._evaluation.load_state_dict(state["evaluation"])


def _agents_in(agent: zoo.Agent) -> list[zoo.Agent]:
    return [agent, *(part for part in vars(agent).values() if isinstance(part, zoo.Agent))]


def _parts(agent: zoo.Agent, kind: type) -> Iterator[Any]:
    parts = (part for each in _agents_in(agent) for part in vars(each).values())
    return (part for part in parts if isinstance(part, kind))


def _has_recorded_methods(agent: zoo.Agent) -> bool:
    methods = (method for base in type(agent).__mro__ for method in vars(base).values())
    return any(map(recording.is_recorded, methods))
