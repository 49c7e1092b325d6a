"""Builds the parts of DDPG from its settings."""

from typing import Any

import numpy as np
from gymnasium import spaces

import zoo
from zoo import rl
from zoo_ddpg.settings import DDPGSettings


def noise(setup: zoo.Setup, settings: DDPGSettings) -> rl.OrnsteinUhlenbeck:
    shape = setup.env.num_envs, spaces.flatdim(setup.env.single_action_space)
    theta, dt = (settings.noise_theta, settings.noise_dt) if settings.noise == "ou" else (1, 1)
    return rl.OrnsteinUhlenbeck(
        shape, setup.rng, settings.noise_sigma, theta, dt, settings.noise_mu
    )


def state_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the noise and the open transitions under "explorer"."""
    names = {"actor_descent": "actor_optimizer", "critic_descent": "critic_optimizer"}
    state = zoo.renamed(state, names | {"choices": "actions"})
    explorer = state.pop("explorer")
    ended = np.zeros(len(explorer["noise"]["x"]), bool)  # its noise was reset after each step
    return state | {"noise": explorer["noise"], "collector": explorer["steps"] | {"ended": ended}}
