"""Deep Q-learning (Mnih et al., 2015), with double Q-learning (van Hasselt et al., 2016)."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import Descent, Target, eval_mode
from zoo.recording import recorded
from zoo_dqn.exploration import EpsilonGreedy
from zoo_dqn.policy import DQNPolicy
from zoo_dqn.settings import DQNSettings

Rows = dict[str, Tensor]


class DQN(rl.OffPolicyAgent):
    """Learns Q(s, a) from replayed n-step transitions. A stored action is its index, [row, 1]."""

    Settings: ClassVar[type[DQNSettings]] = DQNSettings
    ranges: ClassVar[Mapping[str, str]] = {
        **rl.OffPolicyAgent.ranges,
        "learning_rate": "1e-4..5e-3:log",
        "exploration_fraction": "0.05..0.8",
    }
    takes_masks = True
    policy_class: ClassVar[type[DQNPolicy]] = DQNPolicy
    policy: DQNPolicy
    settings: DQNSettings

    def __init__(self, setup: zoo.Setup, settings: DQNSettings) -> None:
        kind = self.policy_class
        self.policy = policy = rl.new_policy(setup, settings, kind, kind.architecture)
        super().__init__(setup, settings, policy.inputs, policy.for_env)
        self.targets = Target(policy.networks)
        group = policy.networks.parameters(), lambda: self.settings.learning_rate
        self.optimizer = Descent(
            group,
            max_grad_norm=lambda: self.settings.max_grad_norm,
            muon=settings.optimizer == "muon",
        )
        self.exploration = EpsilonGreedy(setup.env.num_envs, settings.exploration_repeat, setup.rng)

    def explore(self, observations: Mapping[str, Tensor], progress: float) -> NDArray[Any]:
        settings, masks = self.settings, observations.get("action_masks")
        fallen = min(progress / settings.exploration_fraction, 1)
        epsilon = rl.linear(
            settings.exploration_initial_eps, settings.exploration_final_eps, fallen
        )
        legal = None if masks is None else masks.numpy(force=True)
        is_new = self.collector.ended | (progress == 0)
        return self.exploration.actions(self.q_values(observations), legal, is_new, epsilon)

    def q_values(self, observations: Mapping[str, Tensor]) -> NDArray[Any]:
        return self._q_values(observations).numpy(force=True)

    @recorded
    def _q_values(self, observations: Mapping[str, Tensor]) -> Tensor:
        with eval_mode(self.policy.networks):
            q_values: Tensor = self.policy.networks(observations)
        return q_values

    exploring = explore, q_values

    def update(self, rows: Rows, progress: float) -> None:
        settings, batch = self.settings, rl.Transitions.from_rows(rows, self.policy.inputs)
        with torch.no_grad(), eval_mode(self.policy.networks):
            targets = self.q_target(batch)
        q_values = self.policy.networks(batch.observations).gather(1, batch.actions).T
        self.critic_step(self.optimizer, rows, q_values, targets, progress)
        if self.updates % settings.target_update_interval == 0:
            self.targets.follow(settings.tau)

    def q_target(self, batch: rl.Transitions) -> Tensor:
        """Return r + discount * Q'(s', a'), [row], where a' is the best legal action."""
        next_q = self.targets.network(batch.next_observations)
        ranking = self.policy.networks(batch.next_observations) if self.settings.double else next_q
        return rl.double_q_target(batch, next_q, ranking)

    @classmethod
    def unused_settings(cls, settings: Any, action_space: gymnasium.Space[Any]) -> set[str]:
        is_constant = settings.exploration_initial_eps == settings.exploration_final_eps
        unused = {"exploration_fraction"} if is_constant else set()
        return unused | super().unused_settings(settings, action_space)

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
        return None if is_discrete else "it needs Discrete actions"
