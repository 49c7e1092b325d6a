"""Heads for discrete actions. `greedy` also works with continuous ones."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from scipy.special import log_softmax

import zoo

Array = NDArray[Any]
COUNTABLE = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def _rows_equal(a: Array, b: Array) -> Array:
    return np.asarray((a == b).reshape(len(a), -1).all(1))


class Greedy(zoo.Head):
    takes_masks = True

    def draw(self, observations: Any) -> Any:
        return self.greedy(observations)

    def log_probabilities(self, observations: Any, actions: Array) -> Array | None:
        if not isinstance(self.action_space, COUNTABLE):
            return None  # one point has no density
        return np.where(_rows_equal(actions, self.greedy(observations)), 0.0, -np.inf)


class Epsilon(zoo.Head):
    """Epsilon-greedy: P(a) = (1 - e) [a = greedy] + e / K, where K counts the legal actions."""

    takes_masks = True
    parameter = "the probability of a random action"

    def objection(self) -> str | None:
        if not isinstance(self.action_space, COUNTABLE):
            return f"it needs discrete actions with no parts, and these are {self.action_space}"
        return None if 0 <= self.value <= 1 else "its probability must be between 0 and 1"

    def _sizes(self) -> Array:
        space = self.action_space
        options = space.n if isinstance(space, spaces.Discrete) else getattr(space, "nvec", 2)
        return np.broadcast_to(options, space.shape or ())

    def draw(self, observations: Any) -> Array:
        actions: Array = self.greedy(observations).copy()
        exploring = self.rng.random(len(actions)) < self.value
        if self.masks_for(observations) is not None:
            actions[exploring] = self.uniform(observations).act(observations, False)[exploring]
            return actions
        drawn = self.rng.integers(self._sizes(), size=actions[exploring].shape)
        actions[exploring] = drawn + getattr(self.action_space, "start", 0)
        return actions

    def log_probabilities(self, observations: Any, actions: Array) -> Array:
        probabilities = (1 - self.value) * _rows_equal(actions, self.greedy(observations))
        uniform: Any = self.uniform(observations).log_probabilities(observations, actions)
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(probabilities + self.value * np.exp(uniform)))


class Softmax(zoo.Head):
    """Samples actions in proportion to exp(score / temperature)."""

    takes_masks = True
    parameter = "the temperature"
    action_space: spaces.Discrete[np.int64]

    def objection(self) -> str | None:
        if not isinstance(self.action_space, spaces.Discrete):
            return f"it needs Discrete actions, and these are {self.action_space}"
        return None if self.value > 0 else "its temperature must be above 0"

    def _log_prob_table(self, observations: Any) -> Array:
        if (scores := self.policy.scores(observations)) is None:
            raise zoo.ZooError(
                f"The head {self.name} needs logits or Q values, and this policy has none. Use "
                "the head epsilon."
            )
        if (masks := self.masks_for(observations)) is not None:
            scores = np.where(masks, scores, -np.inf)
        return np.asarray(log_softmax(np.asarray(scores, float) / self.value, axis=1))

    def draw(self, observations: Any) -> Array:
        table = self._log_prob_table(observations)
        indices = (table + self.rng.gumbel(size=table.shape)).argmax(1)
        return np.asarray(indices + self.action_space.start, self.action_space.dtype)

    def log_probabilities(self, observations: Any, actions: Array) -> Array:
        indices = actions - self.action_space.start
        return np.asarray(self._log_prob_table(observations)[np.arange(len(actions)), indices])
