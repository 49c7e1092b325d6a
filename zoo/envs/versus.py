"""The first player's side of a joint env, with a policy in the second seat."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from zoo.protocols.capabilities import Keyboard, Snapshots, VectorSnapshots
from zoo.protocols.policy import Policy
from zoo.spaces import stack


class Opponents(Protocol):
    """Who sits in the second seat of each game of a batch."""

    def act(self, observations: Any, rng: np.random.Generator) -> Any: ...

    def ended(self, games: NDArray[np.intp], results: dict[str, Any]) -> None: ...


class Fixed:
    """One policy in every game. It acts as its weights say, and draws from the env's generator."""

    def __init__(self, policy: Policy) -> None:
        self.policy = copy(policy)  # it may be playing the first side too, with its own generator

    def act(self, observations: Any, rng: np.random.Generator) -> Any:
        self.policy.rng = rng
        return self.policy.act(observations, self.policy.deterministic)

    def ended(self, games: NDArray[np.intp], results: dict[str, Any]) -> None:
        pass


def _own_stream(seed: Any) -> np.random.Generator:
    """A generator that has nothing in common with the game's, which gets the same seed."""
    return np.random.default_rng([2, *np.ravel(seed).tolist()])


class Versus(gymnasium.Env[Any, Any]):
    """It offers what the game offers: pictures, a keyboard, snapshots and a mirror."""

    def __init__(self, joint: Any, opponent: Policy) -> None:
        """`joint` is a `Joint` env, within its checked boundary."""
        self._joint, self._opponent, self.game = joint, Fixed(opponent), joint.game
        pairs: Any = joint.observation_space, joint.action_space
        self.observation_space, self.action_space = (pair[0] for pair in pairs)
        self.metadata, self.render_mode = joint.metadata, joint.render_mode
        if isinstance(self.game, Keyboard):
            self.controls, self.action_for_keys = self.game.controls, self.game.action_for_keys
        if isinstance(joint, Snapshots):
            self.snapshot, self.restore = self._snapshot, self._restore
        self.mirror = getattr(self.game, "mirror", None)
        if reflect := getattr(self.mirror, "snapshot", None):
            self.mirror = replace(
                self.game.mirror, snapshot=lambda s: s | {"game": reflect(s["game"])}
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.np_random = _own_stream(seed)
        (observation, self._theirs), info = self._joint.reset(seed=seed, options=options)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reply = self._opponent.act(stack(self.observation_space, [self._theirs]), self.np_random)
        (observation, self._theirs), *rest = self._joint.step((action, reply[0]))
        return observation, *rest

    def render(self) -> Any:
        return self._joint.render()

    def close(self) -> None:
        self._joint.close()

    def _snapshot(self) -> Any:
        return self._joint.snapshot() | {"rng": self.np_random.bit_generator.state}

    def _restore(self, snapshot: Any) -> Any:
        self.np_random.bit_generator.state = snapshot["rng"]
        observation, self._theirs = self._joint.restore(snapshot)
        return observation


class VectorVersus(VectorWrapper):
    """Self-play replaces `opponents`."""

    def __init__(self, joint: VectorEnv, opponent: Policy) -> None:
        super().__init__(joint)
        self.opponents: Opponents = Fixed(opponent)
        self._rng = np.random.default_rng()
        pairs: Any = joint.single_observation_space, joint.single_action_space
        self.single_observation_space, self.single_action_space = (pair[0] for pair in pairs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        if isinstance(joint, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and None not in np.ravel(seed):
            self._rng = _own_stream(seed)
        (observations, self._theirs), info = self.env.reset(seed=seed, options=options)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        both = actions, self.opponents.act(self._theirs, self._rng)
        (observations, self._theirs), rewards, terminated, truncated, info = self.env.step(both)
        if len(games := np.flatnonzero(terminated | truncated)):
            for game in games:
                info["final_obs"][game] = info["final_obs"][game][0]
            self.opponents.ended(games, info["final_info"])
        return observations, rewards, terminated, truncated, info

    def _snapshot(self) -> list[Any]:
        joint: Any = self.env
        return [(game, self._rng.bit_generator.state) for game in joint.snapshot()]

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """The opponents share one generator, which goes back only if all the games do."""
        joint: Any = self.env
        if indices is None:
            self._rng.bit_generator.state = snapshots[0][1]
        observations, self._theirs = joint.restore([game for game, _ in snapshots], indices)
        return observations
