"""Attaches the compiled backend to the agents that it can train."""

from copy import copy
from functools import partial
from typing import TYPE_CHECKING, Any

import zoo
from zoo_actor_critic import A2C
from zoo_compiled.objections import objections_to
from zoo_compiled.replacing import Replacement
from zoo_compiled.sources import change_in, recorded
from zoo_ddpg import DDPG
from zoo_dqn import DQN
from zoo_sac import SAC

if TYPE_CHECKING:
    from zoo_compiled.off_policy import OffPolicy


class Compiled(zoo.Backend):
    def objection(self, agent: zoo.Agent) -> str | None:
        return next(filter(None, objections_to(agent)), None)

    def attach(self, agent: zoo.Agent) -> None:
        # These import numba, which an agent that stays with torch need not wait for.
        if isinstance(agent, A2C):
            from zoo_compiled.on_policy import OnPolicy

            on_policy = OnPolicy(agent)
            self._actor = on_policy.actor
            self._replacement = Replacement(agent, collect=on_policy.collect, learn=on_policy.learn)
        elif isinstance(agent, DDPG):
            from zoo_compiled import ddpg

            self._attach_off_policy(agent, ddpg.stand_in(agent), "greedy_actions")
        elif isinstance(agent, SAC):
            from zoo_compiled import sac

            self._attach_off_policy(agent, sac.stand_in(agent), "actor_outputs")
        elif isinstance(agent, DQN):
            from zoo_compiled import dqn

            self._attach_off_policy(agent, dqn.stand_in(agent), "q_values")

    def _attach_off_policy(
        self, agent: DDPG | SAC | DQN, stand_in: "OffPolicy", acting: str
    ) -> None:
        self._actor = stand_in.actor
        methods: dict[str, Any] = {"replay": stand_in.replay, "update": stand_in.update}
        self._replacement = Replacement(agent, **methods, **{acting: self._actor.on_inputs})
        agent.collector.uses_torch = type(agent).__module__ not in recorded()

    def is_attached(self, agent: zoo.Agent) -> bool:
        return self._replacement.still_holds()

    def detach(self, agent: zoo.Agent) -> None:
        self._replacement.undo()

    def player(self, agent: zoo.Agent) -> zoo.Policy:
        """A variant may change its policy in any way, so that plays through torch."""
        is_own = type(agent).__module__ in recorded() and self.is_attached(agent)
        methods = filter(partial(hasattr, agent.policy), ("network_outputs", "forward"))
        if not is_own or change_in(agent.policy, *methods):
            return agent.policy
        player = copy(agent.policy)
        vars(player).update(network_outputs=self._actor.on_observations, _networks=list)
        return player
