"""The first player's view of a joint env, with a policy as the opponent."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from zoo.envs.joint import player_spaces
from zoo.protocols.capabilities import Keyboard, Snapshots, VectorSnapshots
from zoo.protocols.policy import Policy
from zoo.spaces import stack


class Opponents(Protocol):
    """The opponents in the games of a batch."""

    def act(self, observations: Any, rng: np.random.Generator) -> Any: ...

    def ended(self, games: NDArray[np.intp], results: dict[str, Any]) -> None: ...


class Fixed:
    """The same opponent in every game. It samples, if at all, from the env's generator."""

    def __init__(self, policy: Policy) -> None:
        self.policy = copy(policy)  # it may be playing the first side too, with its own generator

    def act(self, observations: Any, rng: np.random.Generator) -> Any:
        self.policy.rng = rng
        return self.policy.act(observations, self.policy.deterministic)

    def ended(self, games: NDArray[np.intp], results: dict[str, Any]) -> None:
        pass


def _opponent_rng(seed: Any) -> np.random.Generator:
    """Return a generator that is independent of the game's, which gets the same seed."""
    return np.random.default_rng([2, *np.ravel(seed).tolist()])


class Versus(gymnasium.Env[Any, Any]):
    """One game against an opponent. It keeps the game's rendering, keys, snapshots and mirror."""

    def __init__(self, joint: Any, opponent: Policy) -> None:
        """Take `joint`, a `Joint` env inside its checked boundary."""
        self._joint, self._opponent, self.game = joint, Fixed(opponent), joint.game
        self.observation_space = joint.observation_space[0]
        self.action_space = joint.action_space[0]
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
            self.np_random = _opponent_rng(seed)
        (observation, self._opponent_obs), info = self._joint.reset(seed=seed, options=options)
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = stack(self.observation_space, [self._opponent_obs])
        reply = self._opponent.act(batch, self.np_random)
        (observation, self._opponent_obs), *rest = self._joint.step((action, reply[0]))
        return observation, *rest

    def render(self) -> Any:
        return self._joint.render()

    def close(self) -> None:
        self._joint.close()

    def _snapshot(self) -> Any:
        return self._joint.snapshot() | {"rng": self.np_random.bit_generator.state}

    def _restore(self, snapshot: Any) -> Any:
        self.np_random.bit_generator.state = snapshot["rng"]
        observation, self._opponent_obs = self._joint.restore(snapshot)
        return observation


class VectorVersus(VectorWrapper):
    """A batch of games against `opponents`, which self-play replaces."""

    env: Any  # a joint `VectorEnv`, which may also have `snapshot` and `restore`

    def __init__(self, joint: VectorEnv, opponent: Policy) -> None:
        super().__init__(joint)
        self.opponents: Opponents = Fixed(opponent)
        self._rng = np.random.default_rng()
        spaces = player_spaces(joint.single_observation_space, joint.single_action_space)
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(s, self.num_envs) for s in spaces)
        if isinstance(joint, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and None not in np.ravel(seed):
            self._rng = _opponent_rng(seed)
        (observations, self._opponent_obs), info = self.env.reset(seed=seed, options=options)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        both = actions, self.opponents.act(self._opponent_obs, self._rng)
        pair, rewards, terminated, truncated, info = self.env.step(both)
        observations, self._opponent_obs = pair
        if len(games := np.flatnonzero(terminated | truncated)):
            for game in games:
                info["final_obs"][game] = info["final_obs"][game][0]
            self.opponents.ended(games, info["final_info"])
        return observations, rewards, terminated, truncated, info

    def _snapshot(self) -> list[Any]:
        return [(game, self._rng.bit_generator.state) for game in self.env.snapshot()]

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """Restore games. The opponents' shared generator is restored only with all of them."""
        if indices is None:
            self._rng.bit_generator.state = snapshots[0][1]
        games = [game for game, _ in snapshots]
        observations, self._opponent_obs = self.env.restore(games, indices)
        return observations
