"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import Bounds, Descent, Target, eval_mode
from zoo.recording import recorded
from zoo_sac.policy import SACPolicy, Temperature
from zoo_sac.settings import SACSettings

Rows = dict[str, Tensor]


class SAC(rl.OffPolicyAgent):
    """The actor maximises Q plus alpha times its entropy, and alpha keeps that on a target."""

    Settings: ClassVar[type[SACSettings]] = SACSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **rl.OffPolicyAgent.ranges,
        "learning_rate": "1e-4..5e-3:log",
        "critic_learning_rate": "3e-4..2e-2:log",
        "target_entropy": "-2..0",
    }
    policy_class: ClassVar[type[SACPolicy]] = SACPolicy
    policy: SACPolicy
    settings: SACSettings

    def __init__(self, setup: zoo.Setup, settings: SACSettings) -> None:
        kind = self.policy_class
        self.policy = policy = rl.new_policy(setup, settings, kind, kind.architecture)
        super().__init__(setup, settings, policy.inputs, policy.for_env)
        networks = policy.networks
        self.targets = Target(networks.critics)
        policy.temperature.to(setup.device).reset(settings.temperature)

        def rate() -> float:
            return self.settings.learning_rate

        self.actor_optimizer = Descent((networks.actor.parameters(), rate))
        self.critic_optimizer = Descent(
            (networks.critics.parameters(), lambda: self.settings.critic_learning_rate or rate()),
            muon=settings.critic_optimizer == "muon",
        )

        def temperature_rate() -> float:
            own = self.settings.temperature_learning_rate
            return rate() if own is None else own

        self.temperature_optimizer = Descent((self.temperature.parameters(), temperature_rate))
        self._keeps_temperature = settings.temperature_learning_rate == 0
        self._has_scheduled_temperature = hasattr(settings.temperature, "schedule")
        kept, shape = settings.noise_correlation, (setup.env.num_envs, policy.size)
        # Its standard deviation tends to 1, whatever the correlation.
        self.noise = rl.OrnsteinUhlenbeck(shape, setup.rng, math.sqrt(1 - kept**2), 1 - kept)

    @property
    def temperature(self) -> Temperature:
        return self.policy.temperature

    def count_update(self) -> None:
        if self._has_scheduled_temperature or (not self.updates and self._keeps_temperature):
            self.temperature.reset(self.settings.temperature)  # over that of any initial weights
        super().count_update()

    def explore(self, observations: Mapping[str, Tensor], progress: float) -> NDArray[Any]:
        """Return a sample of the policy, [env, action]."""
        self.noise.reset(self.collector.ended)
        noise = self.collector.view.actions(self.noise.sample())  # or it would turn with the mirror
        return self.policy.sample(self.actor_outputs(observations), noise)

    def actor_outputs(self, observations: Mapping[str, Tensor]) -> NDArray[Any]:
        return self._actor_outputs(observations).numpy(force=True)

    @recorded
    def _actor_outputs(self, observations: Mapping[str, Tensor]) -> Tensor:
        with eval_mode(self.policy.networks):
            outputs: Tensor = self.policy.networks.actor(observations)
        return outputs

    exploring = explore, actor_outputs

    def update(self, rows: Rows, progress: float) -> None:
        settings, batch = self.settings, rl.Transitions.from_rows(rows, self.policy.inputs)
        lr_scale = rl.lr_scale(settings.schedule, progress)

        with torch.no_grad(), eval_mode(self.policy.networks):
            targets = self.q_target(batch)
        q_values = self.policy.networks.q_values(batch.observations, batch.actions)
        self.critic_step(self.critic_optimizer, rows, q_values, targets, progress)
        self.targets.follow(settings.tau)

        if self.updates % settings.policy_delay == 0:
            actions, log_probs = self.sample_actions(batch.observations)
            with eval_mode(self.policy.networks.critics):  # or batch norm would hide a shift
                actor_loss = self.actor_loss(batch, actions, log_probs)
            entropy = -log_probs.mean()
            grad_norm = self.actor_optimizer.step(actor_loss, lr_scale)
            self.metrics.add({"actor_loss": actor_loss, "actor_grad_norm": grad_norm})
            self.metrics.add({"entropy": entropy, "temperature": self.temperature()})
            self.temperature_optimizer.step(self.temperature_loss(entropy.detach()), lr_scale)

    def sample_actions(self, observations: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return actions, [row, action], and their log-probabilities, both with gradients."""
        means, log_stds = self.policy.gaussian(self.policy.networks.actor(observations))
        return rl.squashed_gaussian(means, log_stds, torch.randn(means.shape, device=means.device))

    def q_target(self, batch: rl.Transitions) -> Tensor:
        """Return r + discount * (min Q'(s', a') - alpha * log pi(a' | s')), [row]."""
        observations = batch.next_observations
        actions, log_probs = self.sample_actions(observations)
        bonus = -self.temperature() * log_probs
        values = (critic(observations, actions)[:, 0] + bonus for critic in self.targets.network)
        return rl.td_target(batch.rewards, batch.discounts, *values)

    def actor_loss(self, batch: rl.Transitions, actions: Tensor, log_probs: Tensor) -> Tensor:
        """Return mean(alpha * log pi(a | s) - min Q(s, a)), for newly sampled actions."""
        q_values = self.policy.networks.q_values(batch.observations, actions).amin(0)
        return torch.mean(self.temperature() * log_probs - q_values)

    def temperature_loss(self, entropy: Tensor) -> Tensor:
        """Return a loss that lowers alpha while the entropy is above its target."""
        target = self.settings.target_entropy * self.policy.size
        return torch.sum(self.temperature.log * (entropy - target))

    @classmethod
    def unused_settings(cls, settings: Any, action_space: gymnasium.Space[Any]) -> set[str]:
        unused = {"target_entropy"} if settings.temperature_learning_rate == 0 else set()
        return unused | super().unused_settings(settings, action_space)

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        return Bounds.objection(env.action_space, takes_parts=True)
