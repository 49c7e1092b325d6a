"""Vector forms of the classic-control tasks. Gymnasium's envs seed and render them."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from math import pi
from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Discrete
from numpy.typing import NDArray

import zoo
from zoo_gym import dynamics
from zoo_gym.bridge import EnvFactory
from zoo_gym.followed import is_followed
from zoo_gym.generators import as_state, as_words
from zoo_gym.stepping import batch_step, observe

Array = NDArray[Any]
Info = dict[str, Any]


class Batch(zoo.BatchedEnv):
    """Plays the same episodes as `SyncVectorEnv` with same-step autoreset, up to rounding."""

    rules: Callable[..., bool]
    option: ClassVar[str | None] = None  # the env's attribute that the dynamics take
    angles: ClassVar[int] = 0  # how many leading state entries are observed as cosine and sine

    def __init__(self, task: EnvSpec, num_envs: int, **settings: Any) -> None:
        self._task = task
        self._require_unchanged()
        env: Any = EnvFactory(task)(**settings)
        spec, first = env.spec, env.unwrapped
        self._envs = [copy(first) for _ in range(num_envs)]  # none has an RNG yet to share
        spaces = first.observation_space, first.action_space
        super().__init__(num_envs, spaces, first.metadata, first.render_mode)
        self._legal = set(range(spaces[1].n)) if isinstance(spaces[1], Discrete) else None
        option = getattr(first, self.option) if self.option else 0
        self._option_and_limit = np.array([option, spec.max_episode_steps or np.inf], float)
        self._shape = num_envs, spaces[0].shape[0]
        self._states = np.zeros((num_envs, self._shape[1] - self.angles))
        self._steps = np.zeros(num_envs, np.int64)
        self._generators = np.zeros((num_envs, 4), np.uint64)
        for index, each in enumerate(self._envs):
            self._generators[index] = as_words(each.np_random.bit_generator.state)

    def _require_unchanged(self) -> None:
        if not is_followed(self._task):
            raise zoo.ZooError(
                f"Gymnasium's code for {self._task.id} was changed while zoo's compiled form of it "
                f"was in use. Change it beforehand, or name the env gymnasium:{self._task.id}, "
                "which always runs Gymnasium's code."
            )

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        mask, seeds = self.to_reset(seed, options)
        if "reset_mask" not in (options or {}):  # a partial reset may come with each step
            self._require_unchanged()
        env_options = {key: value for key, value in (options or {}).items() if key != "reset_mask"}
        for index in np.flatnonzero(mask).tolist():
            env = self._envs[index]
            env.np_random.bit_generator.state = as_state(self._generators[index])
            env.reset(seed=seeds.get(index), options=env_options or None)
            self._states[index], self._steps[index] = env.state, 0
            self._generators[index] = as_words(env.np_random.bit_generator.state)
        return self._observe(), {}

    def compiled_step(self, envs: slice) -> partial[bool]:
        """Return the step of these envs, as `zoo.protocols.capabilities.CompiledSteps` says."""
        arrays = self._states[envs], self._steps[envs], self._generators[envs]
        return partial(self.rules, *arrays, self._option_and_limit)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        observations, finals = np.empty(self._shape, np.float32), np.empty(self._shape, np.float32)
        rewards = np.empty(self.num_envs)
        terminated, truncated = np.empty(self.num_envs, bool), np.empty(self.num_envs, bool)
        step, info = self.compiled_step(slice(None)), {}
        if step(self._checked(actions), observations, finals, rewards, terminated, truncated):
            ended = terminated | truncated
            info = self.final_info(ended, finals[ended])
        return observations, rewards, terminated, truncated, info

    _own_step = step

    def has_own_step(self) -> bool:
        return zoo.recording.unchanged(self, type(self)._own_step)

    def _checked(self, actions: Array) -> Array:
        actions = np.asarray(actions).reshape(self.num_envs)
        if self._legal and not self._legal.issuperset(actions.tolist()):
            raise ValueError(f"an action is outside {self.single_action_space}")
        return actions.astype(self.single_action_space.dtype).reshape(-1, 1)

    def _observe(self) -> Array:
        observations = np.empty(self._shape, np.float32)
        for state, observation in zip(self._states, observations, strict=True):
            observe(state, observation)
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
        generators = map(as_state, self._generators)
        parts = zip(self._states.tolist(), self._steps.tolist(), generators, strict=True)
        return [dict(zip(("state", "steps", "random"), values, strict=True)) for values in parts]

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Array:
        targets = range(self.num_envs) if indices is None else indices
        for index, snapshot in zip(targets, snapshots, strict=True):
            self._states[index], self._steps[index] = snapshot["state"], snapshot["steps"]
            self._generators[index] = as_words(snapshot["random"])
        return self._observe()

    def reseed(self, index: int, seed: int) -> None:
        self._generators[index] = as_words(dict(np.random.PCG64(seed).state))


class CartPole(Batch):
    option = "_sutton_barto_reward"
    rules = staticmethod(batch_step(dynamics.cart_pole, [(-0.05, 0.05)] * 4))


class Acrobot(Batch):
    angles = 2
    rules = staticmethod(batch_step(dynamics.acrobot, [(-0.1, 0.1)] * 4, np.float32))


class Pendulum(Batch):
    option, angles = "g", 1
    rules = staticmethod(batch_step(dynamics.pendulum, [(-pi, pi), (-1, 1)]))


class MountainCar(Batch):
    option = "goal_velocity"
    rules = staticmethod(batch_step(dynamics.mountain_car, [(-0.6, -0.4)]))


class MountainCarContinuous(Batch):
    option = "goal_velocity"
    rules = staticmethod(batch_step(dynamics.continuous_mountain_car, [(-0.6, -0.4)]))


BY_CLASS = {
    "AcrobotEnv": Acrobot,
    "CartPoleEnv": CartPole,
    "Continuous_MountainCarEnv": MountainCarContinuous,
    "MountainCarEnv": MountainCar,
    "PendulumEnv": Pendulum,
}
