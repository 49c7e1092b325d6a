"""Deep deterministic policy gradient (Lillicrap et al., 2016), and TD3 (Fujimoto et al., 2018)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import Bounds, Descent, Target, eval_mode
from zoo.recording import recorded
from zoo_ddpg import parts
from zoo_ddpg.gumbel import GumbelPolicy
from zoo_ddpg.policy import DDPGPolicy
from zoo_ddpg.settings import DDPGSettings, TD3Settings

Rows = dict[str, Tensor]


class DDPG(rl.OffPolicyAgent):
    """The critic learns Q(s, a) from replayed transitions, and the actor maximises it.

    Continuous actions are on a scale where the bounds are -1 and 1. For Discrete ones the actor
    gives logits, and Gumbel-softmax takes the place of tanh.
    """

    Settings: ClassVar[type[DDPGSettings]] = DDPGSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **rl.OffPolicyAgent.ranges,
        "critic_learning_rate": "3e-4..2e-2:log",
        "noise_sigma": "0.05..0.6",
    }
    takes_masks = True
    policy_class: ClassVar[type[DDPGPolicy | GumbelPolicy] | None] = None  # or by the actions
    policy: DDPGPolicy | GumbelPolicy
    settings: DDPGSettings

    def __init__(self, setup: zoo.Setup, settings: DDPGSettings) -> None:
        self.is_discrete = isinstance(setup.env.single_action_space, gymnasium.spaces.Discrete)
        kind: Any = self.policy_class or (GumbelPolicy if self.is_discrete else DDPGPolicy)
        self.policy = policy = rl.new_policy(setup, settings, kind, kind.architecture)
        super().__init__(setup, settings, policy.inputs, policy.for_env)
        self.targets = Target(policy.networks)
        networks = policy.networks

        def rate() -> float:
            return self.settings.learning_rate

        self.actor_optimizer = Descent((networks.actor.parameters(), rate))
        self.critic_optimizer = Descent(
            (networks.critics.parameters(), lambda: self.settings.critic_learning_rate or rate()),
            muon=settings.critic_optimizer == "muon",
        )
        self.noise = parts.noise(setup, settings)

    def explore(self, observations: Mapping[str, Tensor], progress: float) -> NDArray[Any]:
        """Return the actor's actions with noise: [env, action], or an index for each env."""
        noise_scale = rl.linear(1, self.settings.noise_final, progress)
        if self.is_discrete:
            return self._sampled_indices(observations, noise_scale).numpy(force=True)
        self.noise.reset(self.collector.ended)
        noise = noise_scale * self.noise.sample()
        noise = self.collector.view.actions(noise)  # or its drift would turn with the mirror
        return np.asarray((self.greedy_actions(observations) + noise).clip(-1, 1), np.float32)

    def greedy_actions(self, observations: Mapping[str, Tensor]) -> NDArray[Any]:
        """Return the actor's actions, in the form that `explore` does."""
        return self._greedy_actions(observations).numpy(force=True)

    @recorded
    def _greedy_actions(self, observations: Mapping[str, Tensor]) -> Tensor:
        outputs = self._actor_outputs(observations)
        return outputs.argmax(1) if self.is_discrete else outputs

    @recorded
    def _sampled_indices(self, observations: Mapping[str, Tensor], noise_scale: float) -> Tensor:
        logits = self._actor_outputs(observations)
        return (logits + noise_scale * rl.gumbel_noise(logits)).argmax(1)

    def _actor_outputs(self, observations: Mapping[str, Tensor]) -> Tensor:
        with eval_mode(self.policy.networks):
            return rl.masked(self.policy.forward(observations), observations.get("action_masks"))

    exploring = explore, greedy_actions

    def update(self, rows: Rows, progress: float) -> None:
        settings, batch = self.settings, rl.Transitions.from_rows(rows, self.policy.inputs)
        lr_scale = rl.lr_scale(settings.schedule, progress)

        with torch.no_grad():
            targets = self.q_target(batch)
        q_values = self.policy.networks.q_values(batch.observations, batch.actions)
        self.critic_step(self.critic_optimizer, rows, q_values, targets, progress)

        if self.updates % settings.policy_delay == 0:
            with eval_mode(self.policy.networks.critics):  # or batch norm would hide a shift
                actor_loss = self.actor_loss(batch)
            grad_norm = self.actor_optimizer.step(actor_loss, lr_scale)
            self.metrics.add({"actor_loss": actor_loss, "actor_grad_norm": grad_norm})
            self.targets.follow(settings.tau)

    def q_target(self, batch: rl.Transitions) -> Tensor:
        """Return r + discount * min Q'(s', mu'(s') + noise), [row], with the target networks."""
        settings, target = self.settings, self.targets.network
        outputs, std = target.actor(batch.next_observations), settings.target_policy_noise
        if not self.is_discrete:
            clip = settings.target_noise_clip
            return rl.td3_target(batch, target.q_values, outputs.tanh(), std, clip)
        logits = rl.masked(outputs, batch.next_action_masks)
        actions = rl.gumbel_softmax(logits, std * rl.gumbel_noise(logits))
        return rl.td3_target(batch, target.q_values, actions)

    def actor_loss(self, batch: rl.Transitions) -> Tensor:
        """Return -mean Q(s, mu(s)), plus a cost that keeps tanh or softmax from saturating."""
        networks = self.policy.networks
        outputs: Tensor = networks.actor(batch.observations)
        if self.is_discrete:
            logits = rl.masked(outputs, batch.action_masks)
            actions = rl.gumbel_softmax(logits, rl.gumbel_noise(logits))
        else:
            actions = outputs.tanh()
        q_values: Tensor = networks.critics[0](batch.observations, actions)
        return -q_values.mean() + self.settings.saturation_coef * outputs.square().mean()

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return parts.state_from_format_1(state)

    @classmethod
    def unused_settings(cls, settings: Any, action_space: gymnasium.Space[Any]) -> set[str]:
        is_discrete = isinstance(action_space, gymnasium.spaces.Discrete)
        unused = {"noise_sigma"} if is_discrete else set()
        return unused | super().unused_settings(settings, action_space)

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        space = env.action_space
        if isinstance(space, gymnasium.spaces.Discrete) or not Bounds.objection(space, True):
            return None
        return (
            "it needs Discrete actions, or a Box of floats with finite bounds, or a Dict or a "
            "Tuple of such Boxes"
        )


class TD3(DDPG):
    """DDPG with other defaults: twin critics, a smoothed target and a delayed actor."""

    Settings = TD3Settings
