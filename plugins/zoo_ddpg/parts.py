"""Builds the parts of DDPG from its settings."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import require_memory, training_bytes
from zoo_ddpg.policy import Architecture, DDPGPolicy
from zoo_ddpg.settings import DDPGSettings


def policy(setup: zoo.Setup, settings: DDPGSettings) -> DDPGPolicy:
    config = settings.model_dump(include=set(Architecture.model_fields))
    config |= setup.mirroring(settings.mirror)
    actions: Any = setup.env.single_action_space
    built = DDPGPolicy(setup.env.single_observation_space, actions, **config)
    built.inputs.to(setup.device)
    built.networks.to(setup.device)
    return built


def require_room(setup: zoo.Setup, settings: DDPGSettings, policy: DDPGPolicy) -> None:
    """Refuse a buffer or a batch that would not fit in memory."""
    observations = policy.inputs.tensors(setup.env.observation, setup.device)
    row = {name: part[:1] for name, part in observations.items()}
    row_bytes = 2 * sum(part.nbytes for part in row.values())
    row_bytes += 4 * spaces.flatdim(policy.action_space) + 8
    stored = settings.buffer_size * row_bytes
    require_memory(stored, f"agent.buffer_size={settings.buffer_size}", setup.device)

    def forward() -> None:
        inputs = policy.inputs(row)
        policy.networks.q_values(inputs, policy.networks.actor(inputs))

    learning = training_bytes(policy.networks, forward, settings.batch_size)
    batch = settings.batch_size * (row_bytes + sum(8 * part.numel() for part in row.values()))
    what = f"Training these networks with agent.batch_size={settings.batch_size}"
    require_memory(stored + learning + batch, what, setup.device)


def noise(setup: zoo.Setup, settings: DDPGSettings) -> rl.OrnsteinUhlenbeck:
    shape = setup.env.num_envs, spaces.flatdim(setup.env.single_action_space)
    theta, dt = (settings.noise_theta, settings.noise_dt) if settings.noise == "ou" else (1, 1)
    return rl.OrnsteinUhlenbeck(
        shape, setup.rng, settings.noise_sigma, theta, dt, settings.noise_mu
    )


def half_mirrored(rows: dict[str, Tensor], mirror: zoo.Mirror) -> dict[str, Tensor]:
    """Return the rows with every other one mirrored."""
    even = torch.arange(len(rows["actions"]), device=rows["actions"].device) % 2 == 0
    mirrored = {name: mirror.observations(rows[name], even) for name in ("vector", "next vector")}
    return rows | mirrored | {"actions": mirror.actions(rows["actions"], even)}


def state_from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept the noise and the open transitions under "explorer"."""
    names = {"actor_descent": "actor_optimizer", "critic_descent": "critic_optimizer"}
    state = zoo.renamed(state, names | {"choices": "actions"})
    explorer = state.pop("explorer")
    ended = np.zeros(len(explorer["noise"]["x"]), bool)  # its noise was reset after each step
    return state | {"noise": explorer["noise"], "collector": explorer["steps"] | {"ended": ended}}
