"""Plays the current policy for a rollout, and works out its advantages."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

import zoo
from zoo_actor_critic.policy import ActorCritic
from zoo_actor_critic.returns import Array, RewardScale, advantages
from zoo_actor_critic.settings import A2CSettings
from zoo_actor_critic.view import View


class Collector(nn.Module):
    """Episodes carry on from one rollout to the next."""

    def __init__(self, setup: zoo.Setup, settings: A2CSettings) -> None:
        super().__init__()
        self.env, self.rng, self.settings = setup.env, setup.rng, settings
        scale = RewardScale(setup.env.num_envs, settings.gamma)
        self.reward_scale = scale if settings.normalize_rewards else None
        self.view = View(setup, settings.mirror)

    def forward(self, network: ActorCritic) -> tuple[dict[str, Tensor], tuple[Tensor, Tensor]]:
        """A row for each step, and what `network` gave for those rows, with its gradients.

        A row holds the observation's parts, "choices", "advantages" and "returns".
        """
        env, distribution, length = self.env, network.distribution, self.settings.n_steps
        rewards, final_values = np.zeros((2, length, env.num_envs), np.float32)
        ended = np.empty((length, env.num_envs), bool)
        view = self.view
        parts = network.tensors(view.look())
        observed = {name: part.new_empty(length, *part.shape) for name, part in parts.items()}
        outputs, values, choices = [], [], []

        for t in range(length):
            # Through `.data`, or autograd would take each step's write for a change to the last.
            output, value = network({k: observed[k][t].data.copy_(v) for k, v in parts.items()})
            choice = distribution.choose(output.numpy(force=True), self.rng)
            actions = view.for_env(distribution.for_env(choice))
            _, rewards[t], terminated, truncated, _ = env.step(actions)
            ended[t] = terminated | truncated
            if (cut_short := truncated & ~terminated).any():
                final_values[t, cut_short] = _values(network, network.tensors(view.last(cut_short)))
            view.begin(ended[t])
            parts = network.tensors(view.look())
            outputs.append(output)
            values.append(value)
            choices.append(choice)

        all_values = torch.cat(values)
        own = all_values.numpy(force=True).reshape(rewards.shape)
        following = np.vstack([own[1:], _values(network, parts)])
        if self.reward_scale:
            rewards = self.reward_scale(rewards, ended)
        gamma, lam = self.settings.gamma, self.settings.gae_lambda
        gains = advantages(
            rewards, own, np.where(ended, final_values, following), ended, gamma, lam
        )
        arrays: Mapping[str, Array] = {
            "choices": np.concatenate(choices),
            "advantages": gains.ravel(),
            "returns": (gains + own).ravel(),
        }
        rows = {name: torch.from_numpy(a).to(all_values.device) for name, a in arrays.items()}
        rows |= {name: part.flatten(0, 1) for name, part in observed.items()}
        return rows, (torch.cat(outputs), all_values)


@torch.no_grad()
def _values(network: ActorCritic, parts: Mapping[str, Tensor]) -> Array:
    values: Tensor = network(parts)[1]
    return values.numpy(force=True)
