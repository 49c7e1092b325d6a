"""A head wraps a policy into a stochastic one whose action probabilities are known."""

import math
from abc import abstractmethod
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.plugins.registry import lookup, registry
from zoo.protocols.policy import Policy
from zoo.spaces import batch_size, stack


class Head(Policy):
    """Subclasses write `draw` and `log_probabilities`. `Head.on` builds one by its name."""

    kind = "head"
    deterministic = False
    parameter: ClassVar[str] = ""
    """What the number in NAME:VALUE is, or nothing if it takes none."""

    def __init__(self, policy: Policy, name: str, value: float) -> None:
        label = f"{name}:{value:.12g}" if self.parameter else name
        inner = {"policy": policy.kind, "config": policy.config}
        super().__init__(policy.observation_space, policy.action_space, head=label, **inner)
        self.policy, self.value, self.name = policy, value, label

    @staticmethod
    def on(policy: Policy, head: str) -> "Head":
        """`policy` under a head such as "epsilon:0.1", which replaces any head that it has."""
        name, colon, text = (part.strip() for part in head.partition(":"))
        entry = registry().get("head", name)
        kind: type[Head] = entry.load()
        if colon and not kind.parameter:
            raise ZooError(f"The head {entry.name} takes no value. Drop ':{text}'.")
        try:
            value = float(text) if kind.parameter else 0.0
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise ZooError(
                f"The head '{head}' needs a number after a colon, as in {entry.name}:0.1. That is "
                f"{kind.parameter}."
            )
        made = kind(policy.policy if isinstance(policy, Head) else policy, entry.name, value)
        made._env_config, made._make_env = policy._env_config, policy._make_env
        made._origin, made._episode_limit = policy._origin, policy._episode_limit
        if objection := made.objection():
            raise ZooError(f"The head '{head}' does not fit: {objection}. See `zoo list heads`.")
        space = deepcopy(policy.observation_space)
        space.seed(0)
        made.draw(stack(space, [space.sample()]))  # whatever it lacks shows now, and not in play
        return made

    def objection(self) -> str | None:
        """Why it cannot serve this action space with this value, if so."""
        return None

    @abstractmethod
    def draw(self, observations: Any) -> NDArray[Any]:
        """Actions sampled with `self.rng`. Continuous ones may lie beyond their bounds."""

    @abstractmethod
    def log_probabilities(self, observations: Any, actions: NDArray[Any]) -> NDArray[Any] | None:
        """One joint log-probability or log-density for each action as drawn, if there is one."""

    def greedy(self, observations: Any) -> NDArray[Any]:
        """The wrapped policy's likeliest actions."""
        before = self.policy.rng.bit_generator.state
        actions = np.asarray(self.policy.act(observations, deterministic=True))
        if self.policy.rng.bit_generator.state != before:
            raise ZooError(
                f"The head {self.name} needs a greedy action, and this policy always picks at "
                "random. Leave the head out."
            )
        return actions

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        actions = self.greedy(observations) if deterministic else self.draw(observations)
        return within_bounds(self.action_space, actions)

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        space = self.action_space
        if not isinstance(space, spaces.Discrete):
            return None
        count = batch_size(self.observation_space, observations)
        each = (np.full(count, space.start + action) for action in range(space.n))
        columns: Any = [self.log_probabilities(observations, actions) for actions in each]
        return np.asarray(np.exp(np.stack(columns, axis=1)))


def within_bounds(space: Space[Any], actions: NDArray[Any]) -> NDArray[Any]:
    """What an env is given for actions as they were drawn."""
    return actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions


def rebuilt(
    observations: Space[Any], actions: Space[Any], head: str, policy: str, config: dict[str, Any]
) -> Head:
    """A head from a weights file, around the policy that the file names."""
    inner: Policy = lookup("policy", policy)(observations, actions, **config)
    vars(inner)["kind"] = policy
    return Head.on(inner, head)
