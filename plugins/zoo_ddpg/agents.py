"""Deep deterministic policy gradient (Lillicrap et al., 2016), and TD3 (Fujimoto et al., 2018)."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import gymnasium
import torch
from gymnasium import spaces
from torch import Tensor

import zoo
from zoo.nn import Bounds, Descent, Target, require_memory, training_bytes
from zoo_ddpg.explorer import Explorer, Rows
from zoo_ddpg.passes import Passes, quickest
from zoo_ddpg.policy import Architecture, DDPGPolicy, Networks, Parts
from zoo_ddpg.returns import NEXT
from zoo_ddpg.settings import DDPGSettings, TD3Settings


class DDPG(zoo.Agent):
    """The critic learns the value of an action from replayed steps, and the actor climbs it."""

    Settings: ClassVar[type[DDPGSettings]] = DDPGSettings
    ranges: ClassVar[Mapping[str, str]] = {
        "learning_rate": "1e-4..1e-2:log",
        "gamma": "0.9,0.95,0.98,0.99,0.995,0.999",
        "tau": "0.002..0.05:log",
        "n_steps": "1..5",
        "noise_sigma": "0.05..0.6",
    }
    policy: DDPGPolicy

    def __init__(self, setup: zoo.Setup, settings: DDPGSettings) -> None:
        self.setup, self.settings, self.updates = setup, settings, 0
        config = settings.model_dump(include=set(Architecture.model_fields))
        config |= setup.mirroring(settings.mirror)
        env: Any = setup.env
        self.policy = DDPGPolicy(env.single_observation_space, env.single_action_space, **config)
        self.policy.inputs.to(setup.device)
        networks = self.policy.networks.to(setup.device)
        self._require_memory(networks)
        self.targets = Target(networks)
        passes = quickest(networks, self.policy.inputs.shapes, settings, settings.batch_size)
        # As in the paper, the actor is mu and a critic is Q.
        self.mu, *self.qs = map(passes, (networks.actor, *networks.critics))
        trailing = self.targets.network
        self.target_mu, *self.target_qs = map(passes, (trailing.actor, *trailing.critics))
        actor_rate = settings.learning_rate
        critic_rate = settings.critic_learning_rate or actor_rate
        self.actor_descent = Descent((networks.actor.parameters(), actor_rate))
        self.critic_descent = Descent((networks.critics.parameters(), critic_rate))
        self.explorer = Explorer(setup, settings)
        self.buffer: zoo.Buffer = zoo.lookup("buffer", settings.buffer)(
            settings.buffer_size, setup.rng
        )

    def _require_memory(self, networks: Networks) -> None:
        settings, env, device = self.settings, self.setup.env, self.setup.device
        parts = self.policy.inputs.tensors(env.observation, device)
        row = {name: part[:1] for name, part in parts.items()}
        seen = sum(part.nbytes for part in row.values())
        size = 2 * seen + 4 * spaces.flatdim(env.single_action_space) + 8
        stored = settings.buffer_size * size
        require_memory(stored, f"agent.buffer_size={settings.buffer_size}", device)

        def forward() -> None:
            inputs = self.policy.inputs(row)
            for critic in networks.critics:
                critic(inputs, networks.actor(inputs))

        learning = training_bytes(networks, forward, settings.batch_size)
        batch = settings.batch_size * (size + sum(8 * part.numel() for part in row.values()))
        what = f"Training these networks with agent.batch_size={settings.batch_size}"
        require_memory(stored + learning + batch, what, device)

    def iterate(self, progress: float) -> Mapping[str, float]:
        settings = self.settings
        figures: dict[str, Tensor] = {}
        if rows := self.explorer.step(self.policy, progress):
            self.buffer.add(rows)
        if rows and self.setup.env.steps >= settings.learning_starts:
            for _ in range(settings.gradient_steps):
                batch = self.buffer.sample(min(settings.batch_size, len(self.buffer)))
                figures |= self.update(self._augmented(batch), progress)
        return {name: figure.item() for name, figure in figures.items()}

    @torch.no_grad()
    def update(self, batch: Rows, progress: float) -> dict[str, Tensor]:
        settings = self.settings
        if not self.updates:
            self.targets.catch_up()
        self.updates += 1
        share = 1 - progress if settings.schedule == "linear" else 1
        inputs = self.policy.inputs(batch)

        critic_loss = self.critic_gradients(inputs, batch, progress)
        self.critic_descent.apply(share)
        if self.updates % settings.policy_delay:
            return {"critic_loss": critic_loss}

        value = self.actor_gradients(inputs)
        self.actor_descent.apply(share)
        self.targets.follow(settings.tau)
        return {"critic_loss": critic_loss, "value": value}

    def critic_gradients(self, inputs: Parts, batch: Rows, progress: float) -> Tensor:
        """Set the critics' `grad` for the loss mean((Q(s, a) - return)^2), and give that loss."""
        errors = _values(self.qs, inputs, batch["choices"]) - self.returns(batch)[:, None]
        weighed = errors
        if "chances" in batch:
            weighed = self._importance(batch, errors, progress) * errors
        slopes = weighed * (2 / errors.numel())
        for index, critic in enumerate(self.qs):
            critic.to_parameters(slopes.narrow(1, index, 1))
        return (weighed * errors).mean()

    def actor_gradients(self, inputs: Parts) -> Tensor:
        """Set the actor's `grad` by the deterministic policy gradient, and give the mean of Q.

        With u = mu(s) and a = tanh(u), the loss is saturation_coef * mean(u^2) - mean(Q(s, a)).
        """
        critic, outputs = self.qs[0], self.mu.forward(inputs)
        actions = outputs.tanh()
        values = critic.forward(inputs, actions)
        slopes = critic.to_actions(torch.full_like(values, -1 / len(values)))
        slopes = slopes * (1 - actions.square())
        saturation = 2 * self.settings.saturation_coef / outputs.numel()
        self.mu.to_parameters(slopes.add(outputs, alpha=saturation))
        return values.mean()

    def returns(self, batch: Rows) -> Tensor:
        """reward + discount * min Q'(s', mu'(s') + noise), where the primed nets are targets."""
        settings, inputs = self.settings, self.policy.inputs
        following: Parts = inputs({part: batch[NEXT + part] for part in inputs.shapes})
        actions = self.target_mu.forward(following).tanh()
        if settings.target_policy_noise:
            noise = settings.target_policy_noise * torch.randn_like(actions)
            limit = settings.target_noise_clip
            actions = (actions + noise.clamp(-limit, limit)).clamp(-1, 1)
        values = _values(self.target_qs, following, actions).amin(1)
        return batch["rewards"].addcmul(batch["discounts"], values)

    def _importance(self, batch: Rows, errors: Tensor, progress: float) -> Tensor:
        """Tell a prioritised buffer the errors, and weigh down the rows that it favoured."""
        alpha, beta = self.settings.priority_alpha, self.settings.priority_beta
        self.buffer.prioritize((errors.abs().mean(1) + 1e-3) ** alpha)
        weights: Tensor = (batch["chances"].min() / batch["chances"]) ** (
            beta + (1 - beta) * progress
        )
        return weights[:, None]

    def _augmented(self, batch: Rows) -> Rows:
        """Under `augment`, every other row is mirrored."""
        if self.settings.mirror != "augment" or not (mirror := self.setup.mirror):
            return batch
        where = torch.arange(len(batch["choices"]), device=batch["choices"].device) % 2 == 0
        seen = {
            name: mirror.observations(batch[name], where) for name in ("vector", NEXT + "vector")
        }
        return batch | seen | {"choices": mirror.actions(batch["choices"], where)}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.updates = state["updates"]

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        return Bounds.objection(env.action_space)


class TD3(DDPG):
    """The same, with other defaults: twin critics, a smoothed target and a delayed actor."""

    Settings = TD3Settings


def _values(critics: Sequence[Passes], inputs: Parts, actions: Tensor) -> Tensor:
    """[row, critic]"""
    values = [critic.forward(inputs, actions) for critic in critics]
    return torch.cat(values, 1) if len(values) > 1 else values[0]
