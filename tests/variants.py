"""Variants of zoo's agents, as users write them in a file of their own."""

import numpy as np
import torch

import zoo
from zoo_actor_critic import PPO, ActorCriticPolicy
from zoo_ddpg import TD3
from zoo_self_imitation import SIL


class Same(PPO):
    pass


class Patient(PPO):
    class Settings(PPO.Settings, defaults={"gamma": 0.5}):
        extra: int = 1


class Frozen(PPO):
    def policy_loss(self, batch, log_probs, advantages):
        return 0 * log_probs.mean()


class Huber(TD3):
    def critic_loss(self, q_values, targets, weights):
        return torch.nn.functional.huber_loss(q_values, targets.expand_as(q_values))


class Contrary(ActorCriticPolicy):
    def act(self, observations, deterministic):
        return np.ones(len(observations), int)


class OwnPolicy(PPO):
    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.policy.__class__ = Contrary


class NoAgent:
    def __init__(self, *arguments):
        raise AssertionError("it must never be called")


def factory():
    return zoo.make("CartPole-v1")


class AsDeclared(PPO):
    class Settings(PPO.Settings, defaults={"gamma": 0.99}):  # which is PPO's own default
        n_epochs: int = 4


class Curious(PPO):
    """It has a reward transform with state, one that trains, and a diagnostic of its own."""

    def __init__(self, setup, settings):
        super().__init__(setup, settings)
        self.predictor = torch.nn.Linear(1, 1)
        self.reward_transforms += [zoo.rl.RewardNormalizer(setup.env.num_envs, 0.9), self.surprise]

    def surprise(self, rollout, progress):
        self.predictor(torch.ones(1)).sum().backward()
        return rollout.rewards

    def diagnostics(self, batch, log_probs):
        return {"mean_log_prob": log_probs.mean()}


class Noisier(TD3):
    def explore(self, observations, progress):
        return super().explore(observations, progress) * np.ones(1)


class Indifferent(SIL):
    def sil_loss(self, batch, log_probs, entropies, values):
        return 0 * log_probs.sum(), torch.ones_like(values)
