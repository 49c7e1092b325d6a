"""The programs for one update of DQN, as in `DQN.update`, and their kernels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from zoo_compiled import losses
from zoo_compiled.acting import Actor
from zoo_compiled.batches import Batch
from zoo_compiled.kernels import (
    ZERO,
    Call,
    Floats,
    IndexMatrix,
    Kernel,
    MaskMatrix,
    Matrix,
    Vector,
    flat,
    zeros,
)
from zoo_compiled.networks import Dense, Gradients, Pass, Preparer
from zoo_compiled.off_policy import OffPolicy, Update
from zoo_compiled.optimizers import Optimizer, targets_of
from zoo_compiled.programs import Helpers, Program, Stage
from zoo_dqn import DQN


class QNetwork:
    def __init__(self, network: Any) -> None:
        self.trunk = Dense(network.trunk)
        self.advantages = Dense(network.advantages, after=self.trunk)
        self.value = Dense(network.value, after=self.trunk) if network.value else None
        self.chain = self.trunk.then(self.advantages)
        self.work = self.chain.work + (self.value.work if self.value else 0)

    def transposing(self) -> Stage:
        first = 0 if self.trunk.layers else 1
        of_value = self.value.transposing(first) if self.value else ()
        return [*self.trunk.transposing(), *self.advantages.transposing(first), *of_value]


class QPass:
    def __init__(self, network: QNetwork, inputs: Floats) -> None:
        self._trunk = Pass(network.trunk, inputs)
        self._advantages = Pass(network.advantages, self._trunk.outputs)
        self._value = Pass(network.value, self._trunk.outputs) if network.value else None
        self.outputs = self._advantages.outputs

    def forward(self, rows: slice) -> Iterator[Call]:
        yield from self._trunk.forward(rows)
        yield from self._advantages.forward(rows)
        if self._value:
            yield from self._value.forward(rows)
            yield add_value(flat(self._value.outputs[rows]), self.outputs[rows])

    def backward(
        self, actions: IndexMatrix, at_taken: Floats, gradients: Gradients
    ) -> Iterator[Call]:
        """Take back the gradient at the Q of each row's action."""
        rows, at_advantages = slice(None), zeros(*self.outputs.shape)
        at_features = zeros(*self._trunk.outputs.shape) if self._trunk.network.layers else None
        mean_weight = 1 / self.outputs.shape[1] if self._value else 0
        yield spread(at_taken, actions, mean_weight, at_advantages)
        yield from self._advantages.backward(rows, at_advantages, gradients, at_features)
        if self._value:
            yield from self._value.backward(
                rows, at_taken[:, None], gradients, at_features, add=True
            )
        if at_features is not None:
            yield from self._trunk.backward(rows, at_features, gradients)


def stand_in(agent: DQN) -> OffPolicy:
    online, target = QNetwork(agent.policy.networks), QNetwork(agent.targets.network)
    optimizer, helpers = Optimizer(agent.optimizer), Helpers()
    actor = Actor(online.chain, partial(QPass, online), agent.policy.inputs, helpers)
    return OffPolicy(agent, actor, partial(DQNUpdate, agent, online, target, optimizer, helpers))


class DQNUpdate(Update):
    def __init__(
        self,
        agent: DQN,
        online: QNetwork,
        target: QNetwork,
        optimizer: Optimizer,
        helpers: Helpers,
        size: int,
    ) -> None:
        super().__init__(size, 5 * online.work, optimizer)
        self._agent, self._online, self._target, self._optimizer = agent, online, target, optimizer
        layers, prepare = online.chain.layers, Preparer(agent.policy.inputs, online.chain.transform)
        self.batch = Batch(size, layers[0].inputs, layers[-1].outputs, True, prepare)
        self._taken, gradients = zeros(size), optimizer.new_gradients(len(self.parts))
        by_shard = zip(self.parts, self.totals, gradients.shards, strict=True)
        stages = [online.transposing(), [[*self._loss(*shard)] for shard in by_shard]]
        self._plain = Program([*stages, *optimizer.stages(gradients)], helpers, self.work)
        targets = targets_of(agent.policy.networks, agent.targets.network)
        following = optimizer.stages(gradients, targets, agent.settings.tau)
        self._with_targets = Program([*stages, *following], helpers, self.work)

    def run(self, lr_scale: float) -> None:
        self._optimizer.begin_step(lr_scale)
        is_waiting = self._agent.updates % self._agent.settings.target_update_interval
        (self._plain if is_waiting else self._with_targets).run()

    def _loss(self, part: slice, totals: Floats, gradients: Gradients) -> Iterator[Call]:
        batch, rows, targets, taken = self.batch, slice(None), self.targets[part], self._taken[part]
        target = ranking = QPass(self._target, batch.next_inputs[part])
        yield from target.forward(rows)
        if self._agent.settings.double:
            ranking = QPass(self._online, batch.next_inputs[part])
            yield from ranking.forward(rows)
        best, next_values = np.zeros((len(taken), 1), np.int64), zeros(len(taken))
        yield best_legal(ranking.outputs, batch.next_masks[part], best)
        yield take(target.outputs, best, next_values)
        yield losses.td_target(
            batch.rewards[part], batch.discounts[part], next_values, True, targets
        )

        online, at_taken = QPass(self._online, batch.inputs[part]), zeros(len(taken))
        yield from online.forward(rows)
        yield take(online.outputs, batch.actions[part], taken)
        yield losses.q_error(taken, targets, batch.weights[part], 1 / self.size, at_taken, totals)
        yield from online.backward(batch.actions[part], at_taken, gradients)

    def values(self) -> list[Floats]:
        return [self._taken]

    def pop_metrics(self, runs: int) -> dict[str, float]:
        return self.critic_metrics(self.pop_totals(), runs)


@Kernel
def add_value(values: Vector, advantages: Matrix) -> None:
    """Turn the advantages into V + A - mean(A)."""
    for i in range(len(values)):
        total = ZERO
        for j in range(advantages.shape[1]):
            total += advantages[i, j]
        for j in range(advantages.shape[1]):
            advantages[i, j] += values[i] - total / np.float32(advantages.shape[1])


@Kernel
def best_legal(q_values: Matrix, masks: MaskMatrix, out: IndexMatrix) -> None:
    for i in range(len(q_values)):
        best, highest = 0, np.float32(-np.inf)
        for j in range(q_values.shape[1]):
            if masks[i, j] and q_values[i, j] > highest:
                best, highest = j, q_values[i, j]
        out[i, 0] = best


@Kernel
def take(q_values: Matrix, actions: IndexMatrix, out: Vector) -> None:
    """An action that is out of range, as from a damaged checkpoint, gives NaN."""
    for i in range(len(out)):
        action = actions[i, 0]
        out[i] = q_values[i, action] if 0 <= action < q_values.shape[1] else np.nan


@Kernel
def spread(at_taken: Vector, actions: IndexMatrix, mean_weight: float, gradients: Matrix) -> None:
    """Give the gradient at the advantages. `mean_weight` is each one's in the mean that Q lacks."""
    for i in range(len(at_taken)):
        for j in range(gradients.shape[1]):
            own = at_taken[i] if j == actions[i, 0] else ZERO
            gradients[i, j] = own - mean_weight * at_taken[i]
