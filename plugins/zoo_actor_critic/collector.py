"""Plays the current policy for a rollout, and works out its advantages."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

import zoo
from zoo_actor_critic.policy import ActorCritic
from zoo_actor_critic.returns import Array, RewardScale, advantages, h, h_inverse
from zoo_actor_critic.settings import A2CSettings
from zoo_actor_critic.view import View
from zoo_actor_critic.visits import Visits


@dataclass
class Rollout:
    """Tensors have a row for each step of each env, in order of time. Arrays are [time, env]."""

    rows: dict[str, Tensor]
    """The observation's parts, "choices", "advantages" and "returns"."""
    outputs: Tensor
    """What the network gave for those rows, with its gradients, as are `values`."""
    values: Tensor
    rewards: Array
    """Without the count bonus."""
    ended: Array
    next_values: Array
    """The value of where each step led: 0 after a termination."""


class Guide(Protocol):
    """Takes a hand in the play."""

    def before_step(self, choices: Array) -> None:
        """It may change the choices in place."""

    def after_step(self, ended: Array) -> None:
        """It may put the envs whose episodes ended somewhere else."""


class Collector(nn.Module):
    """Episodes carry on from one rollout to the next."""

    def __init__(self, setup: zoo.Setup, settings: A2CSettings) -> None:
        super().__init__()
        self.env, self.rng, self.settings = setup.env, setup.rng, settings
        scale = RewardScale(setup.env.num_envs, settings.gamma)
        self.reward_scale = scale if settings.normalize_rewards else None
        self.visits = Visits() if settings.count_bonus else None
        self.view = View(setup, settings.mirror)

    def forward(self, network: ActorCritic, progress: float, guide: Guide | None = None) -> Rollout:
        env, distribution, length = self.env, network.distribution, self.settings.n_steps
        rewards, bonuses, final_values = np.zeros((3, length, env.num_envs), np.float32)
        ended = np.empty((length, env.num_envs), bool)
        view = self.view
        parts = network.tensors(view.look())
        observed = {name: part.new_empty(length, *part.shape) for name, part in parts.items()}
        outputs, features, choices = [], [], []

        for t in range(length):
            # Through `.data`, or autograd would take each step's write for a change to the last.
            kept = {name: observed[name][t].data.copy_(part) for name, part in parts.items()}
            features.append(network.features(kept))
            output = network.actor(features[-1])
            choice = distribution.choose(output.numpy(force=True), self.rng)
            if guide:
                guide.before_step(choice)
            actions = view.for_env(distribution.for_env(choice))
            _, rewards[t], terminated, truncated, _ = env.step(actions)
            ended[t] = terminated | truncated
            if (cut_short := truncated & ~terminated).any():
                final_values[t, cut_short] = _values(network, network.tensors(view.last(cut_short)))
            if guide:
                guide.after_step(ended[t])
            view.begin(ended[t])
            parts = network.tensors(view.look())
            if self.visits:
                bonuses[t] = self.settings.count_bonus * self.visits(parts) * ~ended[t]
            outputs.append(output)
            choices.append(choice)
            if env.must_stop():
                break

        length = len(choices)
        rewards, bonuses, final_values, ended = (
            array[:length] for array in (rewards, bonuses, final_values, ended)
        )
        seen = {name: part[:length].flatten(0, 1) for name, part in observed.items()}
        all_values = network.values(seen, features)  # one large pass is quicker than many small
        own = all_values.numpy(force=True).reshape(rewards.shape)
        next_values = np.where(ended, final_values, np.vstack([own[1:], _values(network, parts)]))
        growth = (self.settings.loss_aversion_growth or 1) ** progress
        rewards[rewards < 0] *= self.settings.loss_aversion * growth
        rewards += self.settings.sign_bonus * np.sign(rewards)
        if self.reward_scale:
            rewards = self.reward_scale(rewards, ended)
        gains = self._advantages(rewards + bonuses, own, next_values, ended)
        arrays: Mapping[str, Array] = {
            "choices": np.concatenate(choices),
            "advantages": gains.ravel(),
            "returns": (gains + own).ravel(),
        }
        rows = {name: torch.from_numpy(a).to(all_values.device) for name, a in arrays.items()}
        return Rollout(rows | seen, torch.cat(outputs), all_values, rewards, ended, next_values)

    def _advantages(self, rewards: Array, values: Array, next_values: Array, ended: Array) -> Array:
        gamma = self.settings.gamma
        if not self.settings.transformed_bellman:
            return advantages(rewards, values, next_values, ended, gamma, self.settings.gae_lambda)
        plain = h_inverse(values)
        returns = plain + advantages(rewards, plain, h_inverse(next_values), ended, gamma, lam=1)
        return np.asarray(h(returns) - values, np.float32)


@torch.no_grad()
def _values(network: ActorCritic, parts: Mapping[str, Tensor]) -> Array:
    return network.values(parts).numpy(force=True)
