"""Plays the policy with noise, and gives what it met as transitions."""

import math
from typing import Any

import numpy as np
import torch

import zoo
from zoo_ddpg.noise import Noise
from zoo_ddpg.policy import DDPGPolicy
from zoo_ddpg.returns import NEXT, NStep
from zoo_ddpg.settings import DDPGSettings

Rows = dict[str, torch.Tensor]


class Explorer:
    """Rows are stored as the networks see them, so under `canonical` updates need no masks."""

    def __init__(self, setup: zoo.Setup, settings: DDPGSettings) -> None:
        self._env, self._device, self._final = setup.env, setup.device, settings.noise_final
        shape = setup.env.num_envs, math.prod(setup.env.single_action_space.shape or ())
        self._noise = Noise(shape, settings, setup.rng)
        self._steps = NStep(settings.n_steps, settings.gamma)

    def step(self, policy: DDPGPolicy, progress: float) -> Rows:
        """It gives no rows in the first n - 1 steps."""
        env = self._env
        parts, flips = policy.masked(env.observation)
        step = {name: part.numpy().copy() for name, part in parts.items()}  # envs reuse arrays
        parts = {name: part.to(self._device) for name, part in parts.items()}
        policy.inputs.update(parts)

        noise = (1 + progress * (self._final - 1)) * self._noise.draw()
        if policy.canonical:  # or the drift would turn round whenever the mask does
            noise = policy.canonical.actions(noise, flips)
        choices = (policy.choose(parts) + noise).clip(-1, 1).astype(np.float32)
        _, rewards, terminated, truncated, _ = env.step(policy.for_env(choices, flips))
        self._noise.reset(ended := terminated | truncated)

        for name, part in policy.masked(env.observation)[0].items():
            step[NEXT + name] = part.numpy().copy()
        if ended.any():
            for name, part in policy.masked(env.final_observations(ended))[0].items():
                step[NEXT + name][ended] = part.numpy()
        step |= {"choices": choices, "rewards": np.array(rewards, np.float32)}
        rows = self._steps.push(step | {"terminated": terminated.copy(), "ended": ended}) or {}
        return {name: torch.from_numpy(array).to(self._device) for name, array in rows.items()}

    def state_dict(self) -> dict[str, Any]:
        return {"noise": self._noise.state_dict(), "steps": self._steps.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._noise.load_state_dict(state["noise"])
        self._steps.load_state_dict(state["steps"])
        if not self._env.has_snapshots:  # its episodes have begun anew
            self._noise.reset(np.ones(self._env.num_envs, bool))
            self._steps.cut()
