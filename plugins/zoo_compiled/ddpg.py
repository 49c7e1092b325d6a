"""The programs for one update of DDPG or TD3, as in `DDPG.update`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from zoo_compiled import layers, losses
from zoo_compiled.acting import Actor
from zoo_compiled.critics import CriticsUpdate, Learner
from zoo_compiled.kernels import Call, Floats, flat, zeros
from zoo_compiled.networks import Dense, Gradients, Pass
from zoo_compiled.off_policy import OffPolicy
from zoo_compiled.optimizers import targets_of
from zoo_compiled.programs import Program
from zoo_ddpg import DDPG


def stand_in(agent: DDPG) -> OffPolicy:
    learner = Learner(agent, agent.targets.network.critics)
    actor = Actor(
        learner.actor, partial(Squashed, learner.actor), agent.policy.inputs, learner.helpers
    )
    return OffPolicy(agent, actor, partial(DDPGUpdate, learner, Dense(agent.targets.network.actor)))


class Squashed(Pass):
    def forward(self, rows: slice) -> Iterator[Call]:
        yield from super().forward(rows)
        yield layers.tanh(flat(self.outputs[rows]))


class DDPGUpdate(CriticsUpdate):
    def __init__(self, learner: Learner, target_actor: Dense, size: int) -> None:
        super().__init__(learner, size)
        self._target_actor, self._noise = target_actor, torch.zeros(size, learner.actions)
        self._of_critics = Program(self.critic_stages({}), learner.helpers, self.work)

        targets = targets_of(learner.agent.policy.networks, learner.agent.targets.network)
        gradients = learner.actor_optimizer.new_gradients(len(self.parts))
        by_shard = zip(self.parts, self.totals, gradients.shards, strict=True)
        stages = [
            *self.critic_stages(targets),
            [*learner.actor.transposing(), *learner.critics[0].transposing(first=0)],
            [self._actor_loss(*shard) for shard in by_shard],
            *learner.actor_optimizer.stages(gradients, targets, self.settings.tau),
        ]
        self._of_both = Program(stages, learner.helpers, 2 * self.work)

    def run(self, lr_scale: float) -> None:
        if self.settings.target_policy_noise:
            self._noise.normal_()
        (self._of_both if self.begin_steps(lr_scale) else self._of_critics).run()

    def q_target(self, part: slice) -> Iterator[Call]:
        settings, actions = self.settings, self.batch.next_inputs[part, self.learner.width :]
        actor = Squashed(self._target_actor, self.batch.next_observations[part])
        yield from actor.forward(slice(None))
        noise = self._noise.numpy()[part], settings.target_policy_noise, settings.target_noise_clip
        yield losses.smoothed_actions(actor.outputs, *noise, actions)
        yield from self.lowest_target(part)

    def _actor_loss(self, part: slice, totals: Floats, gradients: Gradients) -> Iterator[Call]:
        batch, rows = self.batch, slice(None)
        actor = Pass(self.learner.actor, batch.observations[part])
        critic = Pass(self.learner.critics[0], batch.inputs[part])
        actions, at_actions = zeros(*actor.outputs.shape), zeros(*actor.outputs.shape)
        yield from actor.forward(rows)
        yield layers.copy(actor.outputs, actions)
        yield layers.tanh(flat(actions))
        yield layers.copy(actions, batch.actions[part])
        yield from critic.forward(rows)
        yield from critic.backward(rows, np.ones_like(critic.outputs), None, at_actions)
        values, cost = flat(critic.outputs), self.settings.saturation_coef
        yield losses.deterministic_policy_gradient(
            actor.outputs, actions, values, cost, 1 / self.size, at_actions, totals
        )
        yield from actor.backward(rows, at_actions, gradients)
