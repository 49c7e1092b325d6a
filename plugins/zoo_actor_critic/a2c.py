"""Advantage actor-critic (Mnih et al., 2016), with all envs stepped together."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import torch
from torch import Tensor

import zoo
from zoo.nn import Descent, require_memory, training_bytes
from zoo_actor_critic.collector import Collector
from zoo_actor_critic.distributions import Gaussian, distribution_for
from zoo_actor_critic.policy import ActorCriticPolicy, Architecture
from zoo_actor_critic.settings import A2CSettings

ROW_BYTES = 100  # for the rewards, values and advantages of a step, and the steps between them


class A2C(zoo.Agent):
    """Collects a short rollout, and takes one gradient step on all of it."""

    Settings: ClassVar[type[A2CSettings]] = A2CSettings
    ranges: ClassVar[Mapping[str, str]] = {
        "learning_rate": "1e-4..1e-2:log",
        "gamma": "0.9,0.95,0.98,0.99,0.995,0.999",
        "gae_lambda": "0.8..1",
        "n_steps": "4,8,16,32,64",
        "ent_coef": "1e-4..0.1:log",
    }
    policy: ActorCriticPolicy

    def __init__(self, setup: zoo.Setup, settings: A2CSettings) -> None:
        env, self.settings = setup.env, settings
        architecture = settings.model_dump(include=set(Architecture.model_fields))
        architecture |= setup.mirroring(settings.mirror)
        self.policy = ActorCriticPolicy(
            env.single_observation_space, env.single_action_space, **architecture
        )
        network = self.policy.network.to(setup.device)
        if isinstance(network.distribution, Gaussian):
            torch.nn.init.constant_(network.distribution.log_std, settings.log_std_init)
        what = "Training this network on a rollout of agent.n_steps times run.envs"
        require_memory(self.rollout_bytes(env), what, setup.device)
        self.collect = Collector(setup, settings)
        self.descent = _descent(network, settings)
        capacity = settings.n_steps * self.actors(env.num_envs)
        self.buffer: zoo.Buffer = zoo.lookup("buffer", settings.buffer)(capacity, setup.rng)

    def rollout_bytes(self, env: Any) -> float:
        """Estimate the memory of one iteration: the rollout's rows, and learning from them."""
        network, rows = self.policy.network, self.settings.n_steps * env.num_envs
        observation = sum(part[0].nbytes for part in network.tensors(env.observation).values())
        stored = rows * (observation + ROW_BYTES + 16 * network.distribution.size)
        return float(stored + self.update_bytes(env, rows))

    def update_bytes(self, env: Any, rows: int) -> float:
        """Estimate the memory that collecting and learning from that many rows take on top."""
        return self.batch_bytes(env, rows)

    def batch_bytes(self, env: Any, rows: int) -> float:
        """Estimate the memory of a gradient step: inputs, activations and the optimiser's state."""
        network = self.policy.network
        row = {name: part[:1] for name, part in network.tensors(env.observation).items()}
        inputs = sum(4 * part.numel() for part in row.values())
        return rows * inputs + training_bytes(network, lambda: network(row), rows)

    def store(self, rows: dict[str, Tensor]) -> None:
        """Put a rollout in the buffer. One that a stop cut short must not mix with the last."""
        if len(rows["choices"]) < self.buffer.capacity:
            kind = zoo.lookup("buffer", self.settings.buffer)
            self.buffer = kind(self.buffer.capacity, self.buffer.rng)
        self.buffer.add(rows)

    def actors(self, envs: int) -> int:
        """How many of the envs it learns from on-policy."""
        return envs

    def iterate(self, progress: float) -> Mapping[str, float]:
        rollout = self.collect(self.policy.network, progress)
        return self.learn(rollout.rows, (rollout.outputs, rollout.values), progress)

    def learn(
        self, rows: dict[str, Tensor], forward_pass: tuple[Tensor, Tensor], progress: float
    ) -> dict[str, float]:
        network = self.policy.network
        self.store(rows)
        batch = self.buffer.sample(len(self.buffer))
        # The pass that chose the actions serves the update too, unless the buffer deals other rows.
        outputs, values = forward_pass if batch is rows else network(batch)
        loss, figures = self.loss(batch, outputs, values, progress)
        self.descend(loss, progress)
        network.inputs.update(rows)
        return {name: figure.item() for name, figure in figures.items()}

    def descend(self, loss: Tensor, progress: float) -> None:
        self.descent.step(loss, 1 - progress if self.settings.schedule == "linear" else 1)

    def loss(
        self, batch: Mapping[str, Tensor], outputs: Tensor, values: Tensor, progress: float = 0
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """-gain + vf_coef * (V - R)^2 - ent_coef * entropy, and its three terms."""
        settings = self.settings
        log_probs, entropies = self.policy.network.distribution.score(outputs, batch["choices"])
        advantages = batch["advantages"]
        if settings.normalize_advantage and len(advantages) > 1:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)

        policy_loss = -self.gains(batch, log_probs, advantages).mean()
        value_loss = torch.nn.functional.mse_loss(values, batch["returns"])
        entropy = entropies.mean()
        loss = policy_loss + settings.vf_coef * value_loss - settings.ent_coef * entropy
        if settings.min_entropy is not None and progress < 0.5:
            shortfall = settings.min_entropy * (1 - 2 * progress) - entropy
            loss = loss + shortfall.clamp(min=0).square() / 2
        figures = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        return loss, figures

    def gains(self, batch: Mapping[str, Tensor], log_probs: Tensor, advantages: Tensor) -> Tensor:
        """What the actor maximises in each row: A * log pi(a)."""
        return advantages * log_probs

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if distribution_for(env.action_space) is None:
            return "it needs Discrete, MultiDiscrete, MultiBinary or Box actions"
        return None


def _descent(network: torch.nn.Module, settings: A2CSettings) -> Descent:
    """With one learning rate for the critic, and one for all else."""
    actor, critic = (
        [p for name, p in network.named_parameters() if name.startswith("critic") == own]
        for own in (False, True)
    )
    return Descent(
        (actor, settings.learning_rate),
        (critic, settings.critic_learning_rate or settings.learning_rate),
        eps=1e-5,
        max_grad_norm=settings.max_grad_norm,
        muon=settings.optimizer == "muon",
        optimizer=_rmsprop if settings.optimizer == "rmsprop" else None,
    )


def _rmsprop(groups: Any) -> torch.optim.Optimizer:
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

    return RMSpropTFLike(groups, alpha=0.99, eps=1e-5)
