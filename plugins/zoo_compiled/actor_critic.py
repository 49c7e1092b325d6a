"""The passes of an actor-critic network, and the program for one of A2C's or PPO's updates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo import rl
from zoo_actor_critic import A2C, PPO
from zoo_compiled import layers, losses
from zoo_compiled.kernels import Call, Floats, flat, zeros
from zoo_compiled.networks import Dense, Gradients, Pass, values_of
from zoo_compiled.optimizers import Optimizer
from zoo_compiled.programs import Helpers, Program, Stage

METRICS = "policy_loss", "value_loss", "entropy", "approx_kl", "clip_fraction"  # as in `losses`


class Networks:
    """The layers that actor and critic share, if any, and those of each."""

    def __init__(self, network: Any) -> None:
        self.distribution: rl.Distribution = network.distribution
        if network.critic_trunk:
            self.shared = Dense()
            self.actor = Dense(network.trunk, network.actor)
            self.critic = Dense(network.critic_trunk, network.critic)
        else:
            self.shared = Dense(network.trunk)
            self.actor, self.critic = Dense(network.actor), Dense(network.critic)
        self.transform = self.shared.transform or self.actor.transform
        self.width = (self.shared.layers or self.actor.layers)[0].inputs
        self.work = self.shared.work + self.actor.work + self.critic.work

    def transposing(self) -> Stage:
        first = 0 if self.shared.layers else 1
        heads = *self.actor.transposing(first), *self.critic.transposing(first)
        return [*self.shared.transposing(), *heads]


class Passes:
    """The memory for a forward pass on that many rows. Write `inputs` before running it."""

    def __init__(self, networks: Networks, rows: int) -> None:
        self.networks, self.inputs = networks, zeros(rows, networks.width)
        self.shared = Pass(networks.shared, self.inputs)
        self.actor = Pass(networks.actor, self.shared.outputs)
        self.critic = Pass(networks.critic, self.shared.outputs)
        self.outputs, self.values = self.actor.outputs, flat(self.critic.outputs)

    def forward(self, rows: slice) -> Iterator[Call]:
        for each in self.shared, self.actor, self.critic:
            yield from each.forward(rows)

    def backward(
        self, rows: slice, at_outputs: Floats, at_values: Floats, gradients: Gradients
    ) -> Iterator[Call]:
        is_shared = bool(self.networks.shared.layers)
        at_features = zeros(*self.shared.outputs[rows].shape) if is_shared else None
        yield from self.actor.backward(rows, at_outputs, gradients, at_features)
        yield from self.critic.backward(rows, at_values[:, None], gradients, at_features, add=True)
        if at_features is not None:
            yield from self.shared.backward(rows, at_features, gradients)


@dataclass
class Columns:
    """What the losses need of each step in a rollout."""

    inputs: Floats
    actions: NDArray[Any]
    masks: NDArray[np.bool_]
    active: Floats
    advantages: Floats
    returns: Floats
    log_probs: Floats

    @classmethod
    def around(cls, inputs: Floats, distribution: rl.Distribution) -> "Columns":
        rows = len(inputs)
        actions: NDArray[Any] = zeros(rows, distribution.size)
        if isinstance(distribution, rl.Categorical):
            actions = np.zeros((rows, len(distribution.sizes)), np.int64)
        masks, active = np.ones((rows, distribution.size), bool), np.ones(rows, np.float32)
        return cls(inputs, actions, masks, active, zeros(rows), zeros(rows), zeros(rows))


class Likelihoods:
    """The log-probabilities and entropies of a batch's actions, with their gradients."""

    def __init__(self, distribution: rl.Distribution, columns: Columns, size: int) -> None:
        self._distribution, self._columns = distribution, columns
        self.rows = np.arange(size)  # the batch, as indices into the columns
        self.log_probs, self.entropies = zeros(size), zeros(size)
        self.of_log_prob, self.of_entropy, self.at_log_std = (
            zeros(size, distribution.size) for _ in range(3)
        )

    def of(self, outputs: Floats, part: slice) -> Call:
        distribution, columns, rows = self._distribution, self._columns, self.rows[part]
        results = self.log_probs[part], self.entropies[part], self.of_log_prob[part]
        if isinstance(distribution, rl.Gaussian):
            log_std, at_log_std = values_of(distribution.log_std), self.at_log_std[part]
            return losses.gaussian(
                outputs[part], log_std, rows, columns.actions, *results, at_log_std
            )
        sizes, choices = np.array(distribution.sizes, np.int64), (columns.masks, columns.actions)
        return losses.categorical(
            outputs[part], sizes, rows, *choices, *results, self.of_entropy[part]
        )


class Update:
    """One gradient step on `rows` of the columns, as in `A2C.update`."""

    def __init__(
        self,
        networks: Networks,
        columns: Columns,
        size: int,
        agent: A2C,
        optimizer: Optimizer,
        helpers: Helpers,
        reused: Passes | None,
    ) -> None:
        """`reused` holds the forward pass, if the batch is the first `size` steps in order."""
        self._columns, self._is_reused = columns, reused is not None
        self._settings = settings = agent.settings
        self._clip_range = agent.settings.clip_range if isinstance(agent, PPO) else None
        self._passes = reused or Passes(networks, size)
        self._likelihoods = Likelihoods(networks.distribution, columns, size)
        self.rows, self.entropy_floor = self._likelihoods.rows, np.full(1, -np.inf, np.float32)
        self._weights, self._advantages = zeros(size), zeros(size)
        parts = optimizer.shards(size, 3 * networks.work)
        self._totals = zeros(len(parts), 32)  # a shard's metrics share no cache line with others'
        gradients = optimizer.new_gradients(len(parts))

        weighing = losses.weigh(
            *(self.rows, columns.active, columns.advantages),
            *(settings.normalize_advantage, self._weights, self._advantages),
        )
        stages: list[Stage] = [[[weighing], *networks.transposing()]]
        forward = [list(self._forward(part)) for part in parts]
        by_shard = list(zip(parts, self._totals, gradients.shards, strict=True))
        if settings.min_entropy is None:  # then no shard has to wait for the mean entropy
            tasks = []
            for calls, (part, totals, own) in zip(forward, by_shard, strict=True):
                weighing = self._weigh_entropy(part, by_entropy := zeros(1), totals)
                tasks.append([*calls, weighing, *self._backward(part, by_entropy, totals, own)])
            stages.append(tasks)
        else:
            weighing = self._weigh_entropy(slice(size), by_entropy := zeros(1), self._totals[0])
            stages += [forward, [[weighing]]]
            stages.append(
                [self._backward(part, by_entropy, totals, own) for part, totals, own in by_shard]
            )
        stages += optimizer.stages(gradients)
        self.program = Program(stages, helpers, 3 * size * networks.work)

    def _forward(self, part: slice) -> Iterator[Call]:
        passes = self._passes
        if not self._is_reused:
            yield layers.gather(self._columns.inputs, self.rows[part], passes.inputs[part])
            yield from passes.forward(part)
        yield self._likelihoods.of(passes.outputs, part)

    def _weigh_entropy(self, part: slice, out: Floats, totals: Floats) -> Call:
        entropies, bonus = self._likelihoods.entropies[part], self._settings.ent_coef
        floor = self.entropy_floor
        return losses.entropy_weight(entropies, self._weights[part], bonus, floor, out, totals)

    def _backward(
        self, part: slice, by_entropy: Floats, totals: Floats, gradients: Gradients
    ) -> Iterator[Call]:
        likelihoods, columns, settings = self._likelihoods, self._columns, self._settings
        rows, weights, advantages = self.rows[part], self._weights[part], self._advantages[part]
        log_probs, by_log_prob = likelihoods.log_probs[part], zeros(len(rows))
        if clip_range := self._clip_range:
            yield losses.clipped_surrogate(
                *(log_probs, rows, columns.log_probs, advantages, weights),
                *(clip_range, by_log_prob, totals),
            )
        else:
            yield losses.policy_gradient(log_probs, advantages, weights, by_log_prob, totals)

        at_outputs, of_entropy = likelihoods.of_log_prob[part], likelihoods.of_entropy[part]
        yield losses.chain_rule(by_log_prob, at_outputs, by_entropy, weights, of_entropy)
        if isinstance(distribution := self._passes.networks.distribution, rl.Gaussian):
            at_log_std = likelihoods.at_log_std[part]
            ones = np.ones_like(at_log_std)  # the entropy's gradient there
            yield losses.chain_rule(by_log_prob, at_log_std, by_entropy, weights, ones)
            yield layers.sum_rows(at_log_std, gradients[distribution.log_std])

        values, at_values = self._passes.values[part], zeros(len(rows))
        yield losses.value_error(
            values, rows, columns.returns, weights, settings.vf_coef, at_values, totals
        )
        yield from self._passes.backward(part, at_outputs, at_values, gradients)

    def pop_totals(self) -> Floats:
        """Return the sum of each of the METRICS over the steps since the last call."""
        totals: Floats = self._totals.sum(0)[: len(METRICS)]
        self._totals[...] = 0
        return totals
