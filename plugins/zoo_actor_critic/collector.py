"""Plays the current policy for a rollout, and works out its advantages."""

import numpy as np
import torch
from torch import Tensor, nn

import zoo
from zoo_actor_critic.policy import ActorCritic
from zoo_actor_critic.returns import RewardScale, advantages
from zoo_actor_critic.settings import A2CSettings


class Collector(nn.Module):
    """Episodes carry on from one rollout to the next."""

    def __init__(self, setup: zoo.Setup, settings: A2CSettings) -> None:
        super().__init__()
        self.env, self.rng, self.device, self.settings = setup.env, setup.rng, setup.device, settings
        scale = RewardScale(setup.env.num_envs, settings.gamma)
        self.reward_scale = scale if settings.normalize_rewards else None

    @torch.no_grad()
    def forward(self, network: ActorCritic) -> dict[str, Tensor]:
        """A row for each step: the observation's parts, choices, outputs, advantages and returns."""
        env, distribution = self.env, network.distribution
        shape = self.settings.n_steps, env.num_envs
        rewards, final_values = np.empty(shape, np.float32), np.zeros(shape, np.float32)
        ended = np.empty(shape, bool)
        observed = {
            name: part.new_empty(self.settings.n_steps, *part.shape)
            for name, part in network.tensors(env.observation).items()
        }
        outputs, choices, values = [], [], []

        for t in range(self.settings.n_steps):
            parts = {k: observed[k][t].copy_(v) for k, v in network.tensors(env.observation).items()}
            output, value = network(parts)
            choice = distribution.choose(output.cpu().numpy(), self.rng)
            _, rewards[t], terminated, truncated, _ = env.step(distribution.for_env(choice))
            ended[t] = terminated | truncated
            if (cut_short := truncated & ~terminated).any():
                final = network.tensors(env.final_observations(cut_short))
                final_values[t, cut_short] = network(final)[1].cpu().numpy()
            outputs.append(output)
            choices.append(choice)
            values.append(value)

        values.append(network(network.tensors(env.observation))[1])
        value_array = torch.stack(values).cpu().numpy()
        if self.reward_scale:
            rewards = self.reward_scale(rewards, ended)
        next_values = np.where(ended, final_values, value_array[1:])
        gamma, lam = self.settings.gamma, self.settings.gae_lambda
        advantage = advantages(rewards, value_array[:-1], next_values, ended, gamma, lam)
        arrays = {
            "choices": np.concatenate(choices),
            "advantages": advantage.ravel(),
            "returns": (advantage + value_array[:-1]).ravel(),
        }
        return {
            **{name: part.flatten(0, 1) for name, part in observed.items()},
            **{name: torch.from_numpy(array).to(self.device) for name, array in arrays.items()},
            "outputs": torch.cat(outputs),
        }
