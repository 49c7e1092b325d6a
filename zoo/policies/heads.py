"""A head wraps a policy into a stochastic one whose action probabilities are known."""

import math
from abc import abstractmethod
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.plugins.imports import CODE_NAME
from zoo.plugins.registry import lookup, registry
from zoo.protocols.masks import Masks, option_counts
from zoo.protocols.policy import Player, Policy, RandomPolicy
from zoo.spaces import as_arrays, batch_size, stack, within_bounds


class Head(Policy):
    """The base of all heads. A subclass implements `draw` and `log_probabilities`.

    One that draws only legal actions sets `takes_masks`. `self.policy` then respects the masks.
    """

    plugin_kind = kind = "head"
    deterministic = False
    parameter: ClassVar[str] = ""
    """The meaning of VALUE in NAME:VALUE, or "" if the head takes no value."""

    def __init__(self, policy: Policy, name: str, value: float) -> None:
        label = f"{name}:{value:.12g}" if self.parameter else name
        inner = {"policy": policy.kind, "config": policy.config}
        super().__init__(policy.observation_space, policy.action_space, head=label, **inner)
        self.policy, self.value, self.name = policy, value, label
        self.needs_masks, self.recurrent_size = policy.needs_masks, policy.recurrent_size
        self.takes_masks = self.takes_masks and policy.takes_masks

    @staticmethod
    def on(policy: Policy, head: str) -> "Head":
        """Wrap `policy` in a head such as "epsilon:0.1", which replaces any head that it has."""
        name, colon, text = (part.strip() for part in head.partition(":"))
        found = CODE_NAME.match(head.strip())  # as in my_module:MyHead:0.1
        if found and not registry().find("head", name):
            name, (_, colon, text) = found[0], head.strip()[found.end() :].partition(":")
        entry = registry().get("head", name)
        head_class: type[Head] = entry.load()
        if colon and not head_class.parameter:
            raise ZooError(f"The head {entry.name} takes no value. Drop ':{text}'.")
        value = _finite_number(text) if head_class.parameter else 0.0
        if value is None:
            raise ZooError(
                f"The head '{head}' needs a number after a colon, as in {entry.name}:0.1. That is "
                f"{head_class.parameter}."
            )
        wrapped = head_class(
            policy.policy if isinstance(policy, Head) else policy, entry.name, value
        )
        wrapped._env_config, wrapped._make_env = policy._env_config, policy._make_env
        wrapped._max_copies = policy._max_copies
        wrapped._origin, wrapped._episode_limit = policy._origin, policy._episode_limit
        objection = wrapped.objection()
        if policy.needs_masks and not head_class.takes_masks:
            objection = objection or "it does not respect action masks"
        if objection:
            raise ZooError(f"The head '{head}' does not fit: {objection}. See `zoo list heads`.")
        space = deepcopy(policy.observation_space)
        space.seed(0)
        observations, size = stack(space, [space.sample()]), sum(option_counts(policy.action_space))
        trial = Player(wrapped, 1).observe(
            observations, np.ones((1, size), bool) if policy.needs_masks else None
        )
        assert isinstance(trial, Head)
        trial.draw(observations)  # an unsuitable policy fails here, and not in play
        return wrapped

    def conditioned(
        self, action_masks: Masks | None = None, recurrent_state: NDArray[Any] | None = None
    ) -> Self:
        head = super().conditioned(action_masks, recurrent_state)
        head.policy = self.policy.conditioned(action_masks, recurrent_state)
        return head

    def update_recurrent_state(self, observations: Any, state: NDArray[Any]) -> NDArray[Any]:
        return self.policy.update_recurrent_state(observations, state)

    def predict_in_torch(self, observations: Any, state: Any, action_masks: Any) -> Any:
        return self.policy.predict_in_torch(observations, state, action_masks)

    def uniform(self, observations: Any) -> Policy:
        """Return a policy that picks among the legal actions at random, with `self.rng`."""
        policy = RandomPolicy(self.observation_space, self.action_space)
        policy.rng = self.rng
        return policy.conditioned(self.masks_for(observations))

    def objection(self) -> str | None:
        """Return the reason why this action space or this value is unsupported, or None."""
        return None

    @abstractmethod
    def draw(self, observations: Any) -> NDArray[Any]:
        """Sample a batch of actions with `self.rng`. Continuous ones may exceed their bounds."""

    @abstractmethod
    def log_probabilities(self, observations: Any, actions: NDArray[Any]) -> NDArray[Any] | None:
        """Return the log-probability or log-density of each drawn action, (batch,), or None."""

    def greedy(self, observations: Any) -> Any:
        """Return the wrapped policy's deterministic actions."""
        before = self.policy.rng.bit_generator.state
        actions = as_arrays(self.action_space, self.policy.act(observations, deterministic=True))
        if self.policy.rng.bit_generator.state != before:
            raise ZooError(
                f"The head {self.name} needs a greedy action, and this policy always picks at "
                "random. Leave the head out."
            )
        return actions

    def act(self, observations: Any, deterministic: bool) -> Any:
        actions = self.greedy(observations) if deterministic else self.draw(observations)
        return within_bounds(self.action_space, actions)

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        space = self.action_space
        if not isinstance(space, spaces.Discrete):
            return None
        count = batch_size(self.observation_space, observations)
        batches = (np.full(count, space.start + action) for action in range(space.n))
        columns: Any = [self.log_probabilities(observations, actions) for actions in batches]
        return np.asarray(np.exp(np.stack(columns, axis=1)))


def _finite_number(text: str) -> float | None:
    try:
        return float(text) if math.isfinite(float(text)) else None
    except ValueError:
        return None


def rebuild_head(
    observations: Space[Any], actions: Space[Any], head: str, policy: str, config: dict[str, Any]
) -> Head:
    """Build a head and its wrapped policy from the config in a weights file."""
    inner: Policy = lookup("policy", policy)(observations, actions, **config)
    vars(inner)["kind"] = policy
    return Head.on(inner, head)
