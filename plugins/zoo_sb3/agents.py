"""SB3's algorithms as zoo agents. Each iteration calls the algorithm's `learn` once."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar, cast

import gymnasium
import numpy as np
import stable_baselines3 as sb3
from gymnasium import Space, spaces
from gymnasium.vector import VectorEnv
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

import zoo
from zoo.nn import require_memory, training_bytes
from zoo_sb3 import model_state, policies
from zoo_sb3 import settings as declared
from zoo_sb3.spaces import channels_first_space, objection
from zoo_sb3.vec_env import VectorAsVecEnv

NOT_ARGUMENTS = {*policies.Architecture.model_fields, "schedule", "normalize_rewards", "noise_std"}
IDLE = "it would learn from the steps in which some of these envs or players are idle"


class PreparedEnv(VectorAsVecEnv):
    """The run's env as a `VecEnv` whose observations the policy has prepared for SB3."""

    def __init__(self, setup: zoo.Setup, policy: policies.RebuildablePolicy) -> None:
        super().__init__(cast(VectorEnv, setup.env))
        self._prepared = policy.prepared
        self.observation_space = channels_first_space(self.observation_space)

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, ended, infos = super().step_wait()
        active = getattr(self.vector, "active", None)
        is_old_run = (
            self.metadata.get("team_size") and self.metadata["idle_rows"]
        )  # or it is refused
        if active is not None and not active.all() and not is_old_run:
            raise zoo.ZooError(f"SB3 cannot go on, as {IDLE}. Use one of zoo's own agents.")
        for index in np.flatnonzero(ended):
            last = infos[index]["terminal_observation"]
            infos[index]["terminal_observation"] = self._prepared(last)
        return self._prepared(observations), rewards, ended, infos


class SB3Agent(zoo.Agent):
    """Runs an SB3 algorithm. SB3 uses the global RNGs, which the core seeds and saves."""

    ranges: ClassVar[Mapping[str, str]] = {
        "learning_rate": "3e-5..3e-3:log",
        "gamma": "0.9,0.95,0.98,0.99,0.995,0.999",
    }
    algorithm: ClassVar[type[BaseAlgorithm]]
    policy_class: ClassVar[type[policies.RebuildablePolicy]]
    actions: ClassVar[tuple[type[Space[Any]], ...]]
    policy: policies.RebuildablePolicy

    def __init__(self, setup: zoo.Setup, settings: declared.Shared) -> None:
        self.setup, self.settings, env = setup, settings, setup.env
        architecture = settings.model_dump(include=set(policies.Architecture.model_fields))
        self.policy = self.policy_class(
            env.single_observation_space, env.single_action_space, **architecture
        )
        arguments = settings.model_dump(exclude=NOT_ARGUMENTS)
        falls = settings.schedule == "linear" and not hasattr(settings.learning_rate, "schedule")
        arguments["learning_rate"] = lambda left: settings.learning_rate * (left if falls else 1)
        if isinstance(settings, declared.PPO):
            arguments["clip_range"] = lambda left: settings.clip_range
        if isinstance(settings, declared.DDPG):
            zeros = np.zeros(env.single_action_space.shape or ())
            arguments["action_noise"] = NormalActionNoise(zeros, zeros + settings.noise_std)
        try:
            self.model: Any = self.algorithm(
                self.policy.alias,
                self._vec_env(settings),
                policy_kwargs=dict(self.policy.arguments),
                device=setup.device,
                **arguments,
            )
        except (AssertionError, MemoryError) as error:  # SB3 checks its arguments with asserts
            raise zoo.ZooError(f"SB3 refuses these settings: {error}") from error
        self.model.set_logger(Logger(folder=None, output_formats=[]))
        # SB3 would measure its schedules against each `learn` call, and not against the run.
        vars(self.model)["_update_current_progress_remaining"] = lambda *steps: None
        self.policy.network = self.model.policy
        self._require_memory()

    def _require_memory(self) -> None:
        """Refuse a run that would not fit. SB3's buffers take memory only as they fill."""
        model, env = self.model, self.setup.env
        buffer = getattr(model, "replay_buffer", None) or model.rollout_buffer
        columns = [each for value in vars(buffer).values() for each in _arrays(value)]
        rows = buffer.buffer_size * env.num_envs
        rows = min(getattr(model, "batch_size", rows), rows)
        observation = deepcopy(model.observation_space).sample()
        learning = training_bytes(model.policy, lambda: model.policy.predict(observation), rows)
        stored = sum(column.nbytes for column in columns)
        what = "Training with this buffer, rollout and batch size"
        require_memory(stored + 2 * learning, what, allocated=stored)  # twice, for the critics

    def _vec_env(self, settings: declared.Shared) -> VecEnv:
        env, moments = PreparedEnv(self.setup, self.policy), self.policy.moments
        if not (moments or settings.normalize_rewards):
            return env
        is_dict = isinstance(env.observation_space, spaces.Dict)
        normalizer = VecNormalize(
            env,
            norm_obs=bool(moments),
            norm_obs_keys=list(moments) if is_dict else None,
            norm_reward=settings.normalize_rewards,
            gamma=settings.gamma,
        )
        obs_rms: Any = moments if is_dict or not moments else moments[""]
        normalizer.obs_rms = obs_rms
        return normalizer

    def iterate(self, progress: float) -> Mapping[str, float]:
        model, env = self.model, self.setup.env
        model._current_progress_remaining = 1 - progress
        if isinstance(self.settings, declared.OnPolicy):
            model.ent_coef = self.settings.ent_coef
        model.action_space.seed(int(self.setup.rng.integers(2**31)))
        # Without these `learn` would reset the envs, which the core has reset or restored.
        model._last_original_obs = self.policy.prepared(env.observation)
        model._last_obs = self.policy.normalize(model._last_original_obs)
        model._last_episode_starts = np.zeros(env.num_envs, bool)
        model.logger.name_to_value.clear()
        model.learn(1, reset_num_timesteps=False, log_interval=None)
        return {
            name.partition("/")[2]: value
            for name, value in model.logger.name_to_value.items()
            if name != "train/explained_variance"  # NaN for equal returns, even in a sound run
        }

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "model": model_state.save(self.model)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        model_state.load(self.model, state["model"])

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if not isinstance(env.action_space, cls.actions):
            return f"it needs {' or '.join(kind.__name__ for kind in cls.actions)} actions"
        return (
            IDLE
            if env.metadata.get("idle_rows")
            else objection(env.observation_space, env.action_space)
        )


def _arrays(value: object) -> list[np.ndarray[Any, Any]]:
    parts = value.values() if isinstance(value, dict) else [value]
    return [part for part in parts if isinstance(part, np.ndarray)]


class A2C(SB3Agent):
    Settings, algorithm, policy_class = declared.A2C, sb3.A2C, policies.ActorCritic
    actions = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Box)


class PPO(SB3Agent):
    Settings, algorithm, policy_class = declared.PPO, sb3.PPO, policies.ActorCritic
    actions = A2C.actions


class DQN(SB3Agent):
    Settings, algorithm, policy_class = declared.DQN, sb3.DQN, policies.DQN
    actions = (spaces.Discrete,)


class DDPG(SB3Agent):
    Settings, algorithm, policy_class = declared.DDPG, sb3.DDPG, policies.DDPG
    actions = (spaces.Box,)


class TD3(SB3Agent):
    Settings, algorithm, policy_class = declared.TD3, sb3.TD3, policies.TD3
    actions = (spaces.Box,)


class SAC(SB3Agent):
    Settings, algorithm, policy_class = declared.SAC, sb3.SAC, policies.SAC
    actions = (spaces.Box,)
