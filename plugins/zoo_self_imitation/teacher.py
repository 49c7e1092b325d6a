"""Another policy, which plays LiDER's refreshes."""

from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces

import zoo
from zoo_self_imitation.episodes import Array


class Teacher:
    """A frozen policy. Checkpoints hold its network, so only a new run reads the weights file."""

    def __init__(self, weights: str, setup: zoo.Setup) -> None:
        self._weights, self._env = weights, setup.env
        self._spaces = setup.env.single_observation_space, setup.env.single_action_space

    @cached_property
    def policy(self) -> zoo.Policy:
        try:
            policy = zoo.load(self._weights)
        except zoo.ZooError as error:
            raise zoo.ZooError(f"agent.teacher cannot be loaded. {error}") from error
        if (policy.observation_space, policy.action_space) != self._spaces:
            raise zoo.ZooError(
                f"agent.teacher was trained on {policy.observation_space} and "
                f"{policy.action_space}, and this env has {self._spaces[0]} and {self._spaces[1]}. "
                f"Use the env settings that `zoo info {self._weights}` shows."
            )
        if isinstance(policy.action_space, spaces.Dict | spaces.Tuple):
            raise zoo.ZooError("agent.teacher cannot play actions with parts. Leave it out.")
        if policy.recurrent_size:
            raise zoo.ZooError("agent.teacher starts in mid-episode, so it cannot be recurrent.")
        if self._env.action_masks is not None and not policy.takes_masks:
            raise zoo.ZooError(
                "agent.teacher does not respect action masks, and this env has some."
            )
        return policy.policy if isinstance(policy, zoo.Head) else policy  # it acts greedily

    def act(self, envs: Array) -> Array:
        """Return the teacher's greedy actions for the envs in the mask `envs`."""
        policy = self.policy.conditioned(self._env.action_masks)
        return np.asarray(policy.act(self._env.observation, deterministic=True)[envs])

    def state_dict(self) -> dict[str, Any]:
        policy = self.policy
        return {"kind": policy.kind, "config": policy.config, "state": policy.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy = zoo.lookup("policy", state["kind"])(*self._spaces, **state["config"])
        self.policy.load_state_dict(state["state"])
