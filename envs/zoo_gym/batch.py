"""Vector forms of the classic-control tasks. Gymnasium's envs reset and render them."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

import zoo
from zoo_gym import dynamics
from zoo_gym.bridge import EnvFactory

Array = NDArray[Any]
Info = dict[str, Any]


class Batch(zoo.BatchedEnv):
    """Plays the same episodes as `SyncVectorEnv` with same-step autoreset, up to rounding."""

    id: ClassVar[str]
    move: Callable[[Array, Array, float], dynamics.Outcome]
    option: ClassVar[str | None] = None  # the env's attribute that `move` takes
    angles: ClassVar[int] = 0  # how many leading state entries are observed as cosine and sine

    def __init__(self, num_envs: int, **settings: Any) -> None:
        env: Any = EnvFactory(gymnasium.spec(self.id))(**settings)
        spec, first = env.spec, env.unwrapped
        self._envs = [copy(first) for _ in range(num_envs)]  # none has an RNG yet to share
        spaces = first.observation_space, first.action_space
        super().__init__(num_envs, spaces, first.metadata, first.render_mode)
        self._legal = set(range(spaces[1].n)) if isinstance(spaces[1], Discrete) else None
        self._option = float(getattr(first, self.option)) if self.option else 0.0
        self._limit = float(spec.max_episode_steps or np.inf)
        self._states = np.zeros((num_envs, first.observation_space.shape[0] - self.angles))
        self._steps = np.zeros(num_envs, np.int64)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        mask, seeds = self.to_reset(seed, options)
        env_options = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        for index in np.flatnonzero(mask).tolist():
            self._restart(index, seeds.get(index), env_options or None)
        return self._observe(), {}

    def _restart(self, index: int, seed: int | None = None, options: Info | None = None) -> None:
        self._envs[index].reset(seed=seed, options=options)
        self._states[index], self._steps[index] = self._envs[index].state, 0

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        rewards, terminated = self.move(self._states, self._checked(actions), self._option)
        observations, truncated = self._observe(), np.empty_like(terminated)
        if not dynamics.count_step(self._steps, self._limit, terminated, truncated):
            return observations, rewards, terminated, truncated, {}
        ended = terminated | truncated
        indices = ended.nonzero()[0].tolist()
        for index in indices:
            self._restart(index)
        info = self.final_info(ended, observations[indices])
        return self._observe(), rewards, terminated, truncated, info

    def _checked(self, actions: Array) -> Array:
        actions = np.asarray(actions).reshape(self.num_envs)
        if self._legal and not self._legal.issuperset(actions.tolist()):
            raise ValueError(f"an action is outside {self.single_action_space}")
        return actions.astype(np.float64)

    def _observe(self) -> Array:
        observations = np.empty((self.num_envs, self._states.shape[1] + self.angles), np.float32)
        dynamics.observe(self._states, self.angles, observations)
        return observations

    def render(self) -> Any:
        if not self.render_mode:
            return None
        for env, state in zip(self._envs, self._states, strict=True):
            env.state = state.copy()
        return tuple(env.render() for env in self._envs)

    def close_extras(self, **arguments: Any) -> None:
        for env in self._envs:
            env.close()

    def snapshot(self) -> list[Info]:
        generators = (env.np_random.bit_generator.state for env in self._envs)
        parts = zip(self._states.tolist(), self._steps.tolist(), generators, strict=True)
        return [dict(zip(("state", "steps", "random"), values, strict=True)) for values in parts]

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Array:
        targets = range(self.num_envs) if indices is None else indices
        for index, snapshot in zip(targets, snapshots, strict=True):
            self._states[index], self._steps[index] = snapshot["state"], snapshot["steps"]
            self._envs[index].np_random.bit_generator.state = snapshot["random"]
        return self._observe()

    def reseed(self, index: int, seed: int) -> None:
        self._envs[index].np_random = np.random.default_rng(seed)


class CartPole(Batch):
    id, option = "CartPole-v1", "_sutton_barto_reward"
    move = staticmethod(dynamics.cart_pole)


class Acrobot(Batch):
    id, angles = "Acrobot-v1", 2
    move = staticmethod(dynamics.acrobot)


class Pendulum(Batch):
    id, option, angles = "Pendulum-v1", "g", 1
    move = staticmethod(dynamics.pendulum)


class MountainCar(Batch):
    id, option = "MountainCar-v0", "goal_velocity"
    move = staticmethod(dynamics.mountain_car)


class MountainCarContinuous(Batch):
    id, option = "MountainCarContinuous-v0", "goal_velocity"
    move = staticmethod(dynamics.continuous_mountain_car)
