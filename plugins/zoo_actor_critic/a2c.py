"""Advantage actor-critic (Mnih et al., 2016), with all envs stepped together."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo import rl
from zoo.nn import Recurrent, depends_on_mode, require_memory
from zoo.recording import after_steps, recorded, recorder
from zoo_actor_critic import parts, sequences
from zoo_actor_critic.policy import ActorCriticPolicy
from zoo_actor_critic.settings import A2CSettings

Rows = dict[str, Tensor]
Metrics = dict[str, Tensor]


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
    takes_masks = True
    updates_once: ClassVar[bool] = True  # so the pass that chose the actions can serve the update
    policy_class: ClassVar[type[ActorCriticPolicy]] = ActorCriticPolicy
    policy: ActorCriticPolicy

    def __init__(self, setup: zoo.Setup, settings: A2CSettings) -> None:
        self.setup, self.settings, self.metrics = setup, settings, rl.MetricAverages()
        self.policy = parts.policy(setup, settings, self.policy_class)
        self.cap_std()
        network, envs = self.policy.network, setup.env.num_envs
        what = "Training this network on a rollout of agent.n_steps times run.envs"
        require_memory(self.memory_needed(), what, setup.device)
        self.collector = rl.RolloutCollector(
            setup, network.inputs, network.distribution, settings.mirror, network.state_size
        )
        self._some_observations = {
            k: v.clone() for k, v in network.tensors(setup.env.observation).items()
        }
        self.optimizer = parts.optimizer(network, lambda: self.settings)
        self.row_length = settings.n_steps if settings.recurrent else 1  # steps in a buffer's row
        for module in network.children():
            if isinstance(module, Recurrent):
                module.length = settings.n_steps
        self.buffer = self._new_buffer(settings.n_steps * self.on_policy_envs() // self.row_length)
        self.reward_transforms = parts.reward_transforms(settings)
        self.regularizers = parts.regularizers(settings)
        if settings.normalize_rewards:
            self.reward_normalizer = rl.RewardNormalizer(envs, settings.gamma)
            self.reward_transforms.append(self.reward_normalizer)
        self.count_bonus = rl.CountBonus(settings.count_bonus) if settings.count_bonus else None

    def iterate(self, progress: float) -> Mapping[str, float]:
        self.learn(self.collect(progress), progress)
        self.cap_std()
        return self.metrics.pop()

    def cap_std(self) -> None:
        """Bring a Gaussian policy's log standard deviation back under `log_std_max`."""
        distribution, ceiling = self.policy.network.distribution, self.settings.log_std_max
        if ceiling is not None:
            for gaussian in parts.gaussians(distribution):
                gaussian.log_std.detach().clamp_(max=ceiling)

    def collect(self, progress: float) -> rl.Rollout:
        """Play `n_steps` in each env, and return them with values and transformed rewards."""
        network = self.policy.network
        # The pass that chose the actions serves the update too: through its graph, or through what
        # a backend keeps of it. But a recurrent network's update takes whole sequences at once.
        serves_update = self.updates_once and not (
            self.settings.recurrent or depends_on_mode(network)
        )
        with torch.no_grad(), rl.acting(network):
            backend, probe = recorder.get(), (self, self._some_observations)
            keeps_graph = serves_update and not (backend and backend.is_pure(A2C._passes, probe))
            with torch.set_grad_enabled(keeps_graph):
                rollout = self.collector.collect(network.step, self.settings.n_steps, serves_update)
                critic = network.values if keeps_graph else self._values
                values = critic(rollout.observations) if network.critic_trunk else rollout.values
                rollout = rollout.with_values(values, critic)
        for transform in self.reward_transforms:
            rollout.rewards = transform(rollout, progress)
        return rollout

    def _passes(self, observations: Rows) -> tuple[Any, ...]:
        """A backend repeats some of these for the update, which it may only if they are pure."""
        return self.policy.network.step(observations), self.policy.network.values(observations)

    @recorded
    def _values(self, observations: Mapping[str, Tensor]) -> Tensor:
        return self.policy.network.values(observations)

    def learn(self, rollout: rl.Rollout, progress: float) -> None:
        rows = self.rows(rollout, progress)
        self.store(rows, rollout)
        batch = self.sample(len(self.buffer))
        if batch is rows and (rollout.outputs.requires_grad or rollout.values.requires_grad):
            self.update(batch, rollout.outputs, rollout.values, progress)
        elif (
            batch is rows and rollout.has_kept_passes and parts.has_all(rows, rollout.observations)
        ):
            after_steps(self.learn_from, batch, progress)
        elif batch:
            self.learn_from(batch, progress)
        self.update_statistics(rows)

    def update_statistics(self, rows: Rows) -> None:
        inputs = self.policy.network.inputs
        if not inputs.normalizes:
            return
        if "active" in rows and not rows["active"].all():  # their number varies, so no recording
            inputs.update(parts.taken(rows, rows["active"]))
        else:
            self._update_statistics(rows)

    @recorded
    def _update_statistics(self, rows: Rows) -> None:
        self.policy.network.inputs.update(rows)

    @recorded
    def learn_from(self, batch: Rows, progress: float) -> None:
        outputs, values = self.policy.network(batch)
        self.update(dict(batch), outputs, values, progress)

    def rows(self, rollout: rl.Rollout, progress: float) -> Rows:
        """Return the observation's parts, "actions", "advantages" and "returns" of each step."""
        rewards = self.count_bonus(rollout, progress) if self.count_bonus else rollout.rewards
        values = rollout.as_array(rollout.values)
        advantages = self.advantages(rewards, values, rollout.next_values, rollout.ended)
        returns = advantages + values
        self.metrics.add({"explained_variance": rl.explained_variance(values, returns)})
        return rollout.observations | {
            "actions": rollout.actions,
            "advantages": rollout.as_rows(advantages),
            "returns": rollout.as_rows(returns),
        }

    def advantages(
        self,
        rewards: NDArray[Any],
        values: NDArray[Any],
        next_values: NDArray[Any],
        ended: NDArray[Any],
    ) -> NDArray[Any]:
        """Return each step's advantage. All are [time, env]. The critic learns value plus this."""
        gamma = self.settings.gamma
        if not self.settings.transformed_bellman:
            return rl.gae(rewards, values, next_values, ended, gamma, self.settings.gae_lambda)
        plain, plain_next = rl.signed_parabolic(values), rl.signed_parabolic(next_values)
        returns = plain + rl.gae(rewards, plain, plain_next, ended, gamma, lam=1)
        return np.asarray(rl.signed_hyperbolic(returns) - values, np.float32)

    def update(self, batch: Rows, outputs: Tensor, values: Tensor, progress: float) -> None:
        """Take one gradient step on a batch, for which the network gave `outputs` and `values`."""
        if "playing" in batch:  # which a recurrent network could not be given in place of sequences
            playing = batch["playing"]
            batch, outputs, values = parts.taken(batch, playing), outputs[playing], values[playing]
        loss, metrics = self.loss(batch, outputs, values)
        for regularizer in self.regularizers:
            loss = loss + regularizer(metrics, progress)
        grad_norm = self.optimizer.step(loss, rl.lr_scale(self.settings.schedule, progress))
        self.metrics.add(metrics | {"grad_norm": grad_norm})

    def loss(self, batch: Rows, outputs: Tensor, values: Tensor) -> tuple[Tensor, Metrics]:
        """Return the loss, and the metrics to log."""
        settings, distribution = self.settings, self.policy.network.distribution
        log_probs, entropies = distribution.log_prob_and_entropy(outputs, batch["actions"])
        advantages = batch["advantages"]
        if settings.normalize_advantage:
            advantages = rl.standardize(advantages)

        policy_loss = self.policy_loss(batch, log_probs, advantages)
        value_loss = self.value_loss(batch, values)
        entropy = entropies.mean()
        loss = policy_loss + settings.vf_coef * value_loss - settings.ent_coef * entropy
        metrics = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}
        metrics |= self.policy_change(batch, log_probs.detach())
        return loss, metrics | self.diagnostics(batch, log_probs.detach())

    def policy_loss(self, batch: Rows, log_probs: Tensor, advantages: Tensor) -> Tensor:
        """Return the actor's loss, from each row's log pi(a | s) and advantage."""
        return rl.policy_gradient_loss(log_probs, advantages)

    def value_loss(self, batch: Rows, values: Tensor) -> Tensor:
        """Return the critic's loss, from each row's V(s)."""
        return torch.nn.functional.mse_loss(values, batch["returns"])

    def policy_change(self, batch: Rows, log_probs: Tensor) -> Metrics:
        """Return how far the policy has moved since the rollout. With one update, it has not."""
        return {}

    def diagnostics(self, batch: Rows, log_probs: Tensor) -> Metrics:
        """Return more metrics to log for this batch."""
        return {}

    def store(self, rows: Rows, rollout: rl.Rollout) -> None:
        """Put a rollout in the buffer. One that was cut short must not mix with the one before.

        Active steps take the place of the others, so that each batch has one size.
        """
        if len(rollout.ended) < self.settings.n_steps:
            self.buffer = self._new_buffer(self.buffer.capacity)
        if self.settings.recurrent:
            rows = sequences.as_sequences(rows, rollout)
        elif "active" in rows and not rows["active"].all():
            rows = parts.taken(rows, parts.playing(rows["active"], self.setup.rng))
        self.buffer.add(rows)

    def sample(self, size: int) -> Rows:
        """Return the steps in `size` of the buffer's rows, which are sequences if recurrent.

        If none of those steps is active, the batch is empty.
        """
        batch = self.buffer.sample(size)
        if not self.settings.recurrent:
            return batch
        batch = sequences.as_rows(batch)
        if "active" not in batch:
            return batch
        if not batch["active"].any():
            return {}
        return batch | {"playing": parts.playing(batch["active"], self.setup.rng)}

    def _new_buffer(self, capacity: int) -> zoo.Buffer:
        buffer: zoo.Buffer = zoo.lookup("buffer", self.settings.buffer)(capacity, self.setup.rng)
        return buffer

    def on_policy_envs(self) -> int:
        """Return how many of the envs `learn` gets rollouts from."""
        return self.setup.env.num_envs

    def memory_needed(self) -> float:
        """Estimate the bytes that an iteration takes."""
        network, env = self.policy.network, self.setup.env
        rows = self.settings.n_steps * env.num_envs
        return network.stored_bytes(env.observation, rows) + network.batch_bytes(
            env.observation, rows
        )

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"listed": [part.state_dict() for part in self._listed()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for part, saved in zip(self._listed(), state.get("listed", ()), strict=True):
            part.load_state_dict(saved)

    def _listed(self) -> list[Any]:
        """Return the reward transforms and regularisers whose state no attribute holds."""
        attributes = set(map(id, vars(self).values()))
        listed: list[Any] = [*self.reward_transforms, *self.regularizers]
        return [
            part for part in listed if hasattr(part, "state_dict") and id(part) not in attributes
        ]

    def upgrade_state(self, state: dict[str, Any], version: int) -> dict[str, Any]:
        return parts.state_from_format_1(state)

    @classmethod
    def unused_settings(cls, settings: Any, action_space: gymnasium.Space[Any]) -> set[str]:
        return {"gae_lambda"} if settings.n_steps == 1 or settings.gamma == 0 else set()

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        if rl.distribution_for(env.action_space) is None:
            return "it needs Discrete, MultiDiscrete, MultiBinary or Box actions, or parts of those"
        return None
