"""The programs for one update of SAC, as in `SAC.update`, and their kernels."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from zoo_compiled.acting import Actor
from zoo_compiled.critics import CriticsUpdate, Learner
from zoo_compiled.kernels import (
    HALF,
    ONE,
    TWO,
    ZERO,
    Call,
    Floats,
    Kernel,
    Matrix,
    Strided,
    Vector,
    flat,
    zeros,
)
from zoo_compiled.losses import ACTOR_LOSS, HALF_LOG_TWO_PI
from zoo_compiled.networks import Gradients, Pass, values_of
from zoo_compiled.off_policy import OffPolicy
from zoo_compiled.optimizers import Optimizer, targets_of
from zoo_compiled.programs import Program
from zoo_sac import SAC

ENTROPY, TEMPERATURE = ACTOR_LOSS + 1, ACTOR_LOSS + 2  # more entries of `totals`


def stand_in(agent: SAC) -> OffPolicy:
    learner = Learner(agent, agent.targets.network)
    actor = Actor(learner.actor, partial(Pass, learner.actor), agent.policy.inputs, learner.helpers)
    return OffPolicy(
        agent, actor, partial(SACUpdate, learner, Optimizer(agent.temperature_optimizer))
    )


class SACUpdate(CriticsUpdate):
    def __init__(self, learner: Learner, of_temperature: Optimizer, size: int) -> None:
        super().__init__(learner, size)
        agent, self._temperature_optimizer = learner.agent, of_temperature
        self._log_std_range = np.array(agent.policy.log_std_range, np.float32)
        self._log_temperature = values_of(agent.temperature.log)
        self._next_noise, self._noise = (
            torch.from_numpy(zeros(size, learner.actions)) for _ in "ab"
        )
        critics = self.critic_stages(
            targets_of(agent.policy.networks.critics, agent.targets.network)
        )
        self._of_critics = Program(critics, learner.helpers, self.work)

        for_actor = learner.actor_optimizer.new_gradients(len(self.parts))
        for_temperature = of_temperature.new_gradients(len(self.parts))
        at_temperature = (shard[agent.temperature.log] for shard in for_temperature.shards)
        by_shard = zip(self.parts, self.totals, for_actor.shards, at_temperature, strict=True)
        transposing = (task for critic in learner.critics for task in critic.transposing(first=0))
        stages = [
            *critics,
            [*learner.actor.transposing(), *transposing],
            [self._actor_loss(*shard) for shard in by_shard],
            *learner.actor_optimizer.stages(for_actor),
            *of_temperature.stages(for_temperature),
        ]
        self._of_both = Program(stages, learner.helpers, 2 * self.work)

    def run(self, lr_scale: float) -> None:
        self._next_noise.normal_()
        if not self.begin_steps(lr_scale):
            self._of_critics.run()
            return
        self._noise.normal_()
        self._temperature_optimizer.begin_step(lr_scale)
        self._of_both.run()

    def q_target(self, part: slice) -> Iterator[Call]:
        batch, targets = self.batch, self.targets[part]
        actor, log_probs = (
            Pass(self.learner.actor, batch.next_observations[part]),
            zeros(len(targets)),
        )
        actions = batch.next_inputs[part, self.learner.width :]
        yield from actor.forward(slice(None))
        yield squashed_gaussian(
            actor.outputs, self._log_std_range, self._next_noise.numpy()[part], actions, log_probs
        )
        yield from self.lowest_target(part)
        yield add_entropy_bonus(log_probs, batch.discounts[part], self._log_temperature, targets)

    def _actor_loss(
        self, part: slice, totals: Floats, gradients: Gradients, at_temperature: Floats
    ) -> Iterator[Call]:
        batch, rows, noise = self.batch, slice(None), self._noise.numpy()[part]
        actor, actions = Pass(self.learner.actor, batch.observations[part]), batch.actions[part]
        critics = [Pass(critic, batch.inputs[part]) for critic in self.learner.critics]
        log_probs, lowest, which = zeros(len(noise)), zeros(len(noise)), zeros(len(noise))
        at_actions, at_outputs = zeros(*noise.shape), zeros(*actor.outputs.shape)
        yield from actor.forward(rows)
        yield squashed_gaussian(actor.outputs, self._log_std_range, noise, actions, log_probs)
        for index, critic in enumerate(critics):
            yield from critic.forward(rows)
            yield keep_lowest(flat(critic.outputs), index, lowest, which)
        for index, critic in enumerate(critics):
            yield select(which, index, at_values := zeros(len(noise)))
            yield from critic.backward(rows, at_values[:, None], None, at_actions, add=index > 0)

        alpha, scale = self._log_temperature, 1 / self.size
        yield soft_policy_gradient(
            actor.outputs, self._log_std_range, noise, actions, at_actions, alpha, scale, at_outputs
        )
        target = self.settings.target_entropy * self.learner.actions
        yield soft_losses(log_probs, lowest, alpha, target, scale, at_temperature, totals)
        yield from actor.backward(rows, at_outputs, gradients)

    def actor_totals(self, totals: list[float]) -> dict[str, float]:
        more = {"entropy": totals[ENTROPY], "temperature": totals[TEMPERATURE]}
        return super().actor_totals(totals) | more


@Kernel
def squashed_gaussian(
    outputs: Matrix, limits: Vector, noise: Matrix, actions: Strided, log_probs: Vector
) -> None:
    size = noise.shape[1]
    for i in range(len(noise)):
        log_prob = ZERO
        for j in range(size):
            log_std = min(max(outputs[i, size + j], limits[0]), limits[1])
            u = outputs[i, j] + math.exp(log_std) * noise[i, j]
            tail = math.exp(-TWO * abs(u))
            actions[i, j] = math.copysign((ONE - tail) / (ONE + tail), u)
            log_derivative = -TWO * (abs(u) + np.log(HALF + HALF * tail))  # of tanh at u
            log_prob -= (
                HALF * noise[i, j] * noise[i, j] + log_std + HALF_LOG_TWO_PI + log_derivative
            )
        log_probs[i] = log_prob


@Kernel
def add_entropy_bonus(
    log_probs: Vector, discounts: Vector, log_alpha: Vector, targets: Vector
) -> None:
    alpha = math.exp(log_alpha[0])
    for i in range(len(targets)):
        targets[i] -= discounts[i] * alpha * log_probs[i]


@Kernel
def keep_lowest(values: Vector, index: int, lowest: Vector, which: Vector) -> None:
    for i in range(len(values)):
        if not index or values[i] < lowest[i]:
            lowest[i], which[i] = values[i], index


@Kernel
def select(which: Vector, index: int, gradients: Vector) -> None:
    """Give the gradient of the lowest value at one critic's values."""
    for i in range(len(which)):
        gradients[i] = ONE if which[i] == index else ZERO


@Kernel
def soft_policy_gradient(
    outputs: Matrix,
    limits: Vector,
    noise: Matrix,
    actions: Strided,
    of_q: Matrix,
    log_alpha: Vector,
    scale: float,
    gradients: Matrix,
) -> None:
    """Give the actor's loss's gradient at its outputs, from that of Q at the actions.

    `scale` is 1 over the rows of the whole batch.
    """
    alpha, size = math.exp(log_alpha[0]), noise.shape[1]
    for i in range(len(noise)):
        for j in range(size):
            action, log_std = actions[i, j], outputs[i, size + j]
            at_mean = TWO * alpha * action - of_q[i, j] * (ONE - action * action)
            gradients[i, j], gradients[i, size + j] = scale * at_mean, ZERO
            if limits[0] <= log_std <= limits[1]:
                gradients[i, size + j] = scale * (at_mean * math.exp(log_std) * noise[i, j] - alpha)


@Kernel
def soft_losses(
    log_probs: Vector,
    values: Vector,
    log_alpha: Vector,
    target_entropy: float,
    scale: float,
    at_log_alpha: Vector,
    totals: Vector,
) -> None:
    """Add the actor's metrics to `totals`, and give the gradient of the temperature's loss."""
    alpha, fraction = math.exp(log_alpha[0]), scale * np.float32(len(values))
    entropy = value = ZERO
    for i in range(len(values)):
        entropy -= scale * log_probs[i]
        value += scale * values[i]
    at_log_alpha[0] = entropy - fraction * target_entropy
    totals[ACTOR_LOSS] -= alpha * entropy + value
    totals[ENTROPY] += entropy
    totals[TEMPERATURE] += fraction * alpha
