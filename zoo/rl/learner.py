"""Builds and iterates an agent so that its networks work, whoever wrote the agent.

`Inputs` is given only a space, and a collector only a function to call. From here the first gets
its centres, and the second the networks that have to act in eval mode.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import numpy as np
from torch import nn, optim

from zoo.nn.centres import Extent, centring_on
from zoo.nn.features import declares
from zoo.nn.inputs import Inputs
from zoo.nn.mode_dependence import allow_single_rows, depends_on_mode
from zoo.protocols.agent import Agent, Setup
from zoo.protocols.modes import eval_mode, networks_of
from zoo.protocols.schedules import Following, Schedule
from zoo.settings.model import Settings
from zoo.state import State

_iterating: ContextVar[Agent | None] = ContextVar("iterating", default=None)
_is_acting = ContextVar("is_acting", default=False)


class Learner:
    """Holds an agent, and watches its first observations for entries that need a centre.

    Large entries get theirs before the agent sees anything. Smaller ones, such as a latitude, get
    it between two iterations, once enough rows have shown how little they vary. Then
    the centres are final.
    """

    def __init__(
        self,
        agent_class: type[Agent],
        setup: Setup,
        settings: Any,
        schedules: Mapping[str, Schedule],
        centres: bool = True,
    ) -> None:
        """Without `centres`, its networks get the observations as they are."""
        self._env, self._extent = setup.env, None
        self._given_settings, self._schedules = settings, schedules
        for name, schedule in schedules.items():
            vars(settings)[name] = number = Following(getattr(settings, name))
            number.schedule = schedule
        is_canonical = getattr(settings, "mirror", None) in ("auto", "canonical")
        self._canonical = setup.mirror if is_canonical else None
        if centres and not _needs_raw_observations(settings):
            if setup.data is None:
                self._extent = Extent(setup.env.single_observation_space)
                self.watch()
            else:
                self._extent = Extent.of(setup.data)
        with centring_on(self._extent):
            self.agent = agent_class(setup, settings)
        self._first_settings = self._settings()
        self._followers = [
            (optimizer, index, group["lr"].schedule)
            for optimizer in vars(self.agent).values()
            if isinstance(optimizer, optim.Optimizer)
            for index, group in enumerate(optimizer.param_groups)
            if type(group["lr"]) is Following
        ]
        if setup.data is not None or (self._extent and self._extent.is_complete):
            self.keep_centres()
        allow_single_rows(*_networks(self.agent))

    def watch(self) -> None:
        """Take in the env's latest observations. Call it after each step."""
        if self._extent is None or (self._extent.rows and self._extent.is_complete):
            return
        observations, active = self._env.observation, self._env.active
        if self._canonical:
            flips = self._canonical.flips(observations)
            observations = self._canonical.observations(observations, flips)
        rows = np.arange(self._env.num_envs)
        self._extent.add(observations, rows if active is None else rows[active])

    def keep_centres(self) -> None:
        """Stop watching, as when trained weights are loaded."""
        self._extent = None

    def iterate(self, progress: float) -> Mapping[str, float]:
        if self._extent and self._extent.is_complete:
            for module in {each for network in _networks(self.agent) for each in network.modules()}:
                if isinstance(module, Inputs) and module.space == self._extent.space:
                    module.revise_centres(self._extent, self._env.observation)
            self.keep_centres()
        token = _iterating.set(self.agent)
        try:
            scheduled = self._follow_schedules(progress) if self._schedules else {}
            return {**(self.agent.iterate(progress) or {}), **scheduled}
        finally:
            _iterating.reset(token)

    def _follow_schedules(self, progress: float) -> dict[str, float]:
        """Set the values in place, as the agent's parts may hold its settings too."""
        values = {}
        for name, schedule in self._schedules.items():
            values[name] = schedule.value = schedule.at(progress)
        vars(self._given_settings).update(values)
        if isinstance(settings := getattr(self.agent, "settings", None), Settings):
            vars(settings).update(values)
        for optimizer, index, schedule in self._followers:
            optimizer.param_groups[index]["lr"] = schedule.value
        return values

    def _settings(self) -> dict[str, Any]:
        settings = getattr(self.agent, "settings", None)
        if not isinstance(settings, Settings):
            return {}
        return settings.model_dump(exclude=set(self._schedules), warnings=False)

    def changed_settings(self) -> dict[str, Any]:
        """Return the values that the agent has put in its `settings` since it was built."""
        return {k: v for k, v in self._settings().items() if v != self._first_settings.get(k)}

    def change_settings(self, changes: Mapping[str, Any]) -> None:
        if changes:
            agent: Any = self.agent
            agent.settings = agent.settings.model_copy(update=changes)

    def state_dict(self) -> State | None:
        return self._extent.state_dict() if self._extent else None

    def load_state_dict(self, state: State | None) -> None:
        if state is None:
            self.keep_centres()
        elif self._extent:
            self._extent.load_state_dict(state)


def _needs_raw_observations(settings: Any) -> bool:
    name = getattr(settings, "network", None)
    return isinstance(name, str) and declares(name, "needs_raw_observations")


def _networks(agent: Agent) -> list[nn.Module]:
    return networks_of(agent) + networks_of(agent.policy)


class acting(eval_mode):
    """Holds these networks in eval mode, with those of the agent that is iterating.

    Within another such context the agent's are not looked for again, as that takes a while.
    """

    def __enter__(self) -> None:
        if not _is_acting.get() and (agent := _iterating.get()):
            self._networks = (*dict.fromkeys([*self._networks, *_networks(agent)]),)
        self._token = _is_acting.set(True)
        super().__enter__()

    def __exit__(self, *error: object) -> None:
        super().__exit__()
        _is_acting.reset(self._token)


def policy_depends_on_mode() -> bool:
    """Return True if the policy of the agent that is iterating has dropout or the like."""
    agent = _iterating.get()
    return agent is not None and depends_on_mode(*networks_of(agent.policy))
