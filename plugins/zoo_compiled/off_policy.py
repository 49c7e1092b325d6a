"""Stands in for `greedy_actions` and `update` of DDPG and TD3."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo import rl
from zoo_compiled import layers, losses
from zoo_compiled.actor_critic import MAX_GRADIENTS
from zoo_compiled.kernels import Call, Floats, flat, zeros
from zoo_compiled.networks import Dense, Gradients, Pass, Preparer
from zoo_compiled.optimizers import Optimizer
from zoo_compiled.programs import MAX_SHARDS, Helpers, Program, Stage, shards
from zoo_ddpg import DDPG


class Networks:
    def __init__(self, networks: Any) -> None:
        self.actor = Dense(networks.actor)
        self.critics = [Dense(critic) for critic in networks.critics]
        self.width, self.actions = self.actor.layers[0].inputs, self.actor.layers[-1].outputs


class OffPolicy:
    def __init__(self, agent: DDPG) -> None:
        self.agent, self.helpers = agent, Helpers()
        self.online, self.target = Networks(agent.policy.networks), Networks(agent.targets.network)
        self.actor_optimizer = Optimizer(agent.actor_optimizer)
        self.critic_optimizer = Optimizer(agent.critic_optimizer)
        actor, envs = self.online.actor, agent.setup.env.num_envs
        self._prepare = Preparer(agent.policy.inputs, actor.transform)

        self._acting = acting = Pass(actor, zeros(envs, self.online.width))
        tasks: Stage = [
            [*acting.forward(part), layers.tanh(flat(acting.outputs[part]))]
            for part in shards(envs, actor.work)
        ]
        self._acting_program = Program([tasks], self.helpers, envs * actor.work)
        self._update: Callable[[int], Update] = lru_cache(2)(lambda size: Update(self, size))
        update = self._update(agent.settings.batch_size)  # so that any compiling is done now
        blank = zeros(len(update.inputs), *agent.policy.inputs.shapes["vector"])
        self._prepare(blank, update.inputs[:, : self.online.width])

    def greedy_actions(self, observations: Mapping[str, Tensor]) -> NDArray[Any]:
        rows, transform = observations["vector"].numpy(), self.online.actor.transform
        if len(rows) != len(self._acting.inputs):  # a variant's own call
            return DDPG.greedy_actions(self.agent, observations)
        if transform is None:
            self._acting.inputs[...] = rows
        else:
            transform.on_array(rows, self._acting.inputs)  # type: ignore[operator]
        self._acting_program.run()
        return self._acting.outputs.copy()

    def update(self, rows: dict[str, Tensor], progress: float) -> None:
        agent, settings, width = self.agent, self.agent.settings, self.online.width
        lr_scale, update = (
            rl.lr_scale(settings.schedule, progress),
            self._update(rows["rewards"].shape[0]),
        )
        if not agent.updates:
            agent.targets.catch_up()
        agent.updates += 1

        self._prepare(rows["vector"].numpy(), update.inputs[:, :width])
        self._prepare(rows["next vector"].numpy(), update.next_inputs[:, :width])
        update.inputs[:, width:] = rows["actions"].numpy()
        update.rewards[...], update.discounts[...] = (
            rows["rewards"].numpy(),
            rows["discounts"].numpy(),
        )
        if settings.target_policy_noise:
            update.noise.normal_()
        if "chances" in rows:
            update.weights[...] = agent.importance_weights(rows["chances"], progress).numpy()

        self.critic_optimizer.begin_step(lr_scale)
        if has_actor_step := agent.updates % settings.policy_delay == 0:
            self.actor_optimizer.begin_step(lr_scale)
        (update.of_both if has_actor_step else update.of_critics).run()

        critic_loss, mean_q, actor_loss = update.pop_totals()
        grad_norm = self.critic_optimizer.pop_norms()
        agent.metrics.add({"critic_loss": critic_loss, "mean_q": mean_q, "grad_norm": grad_norm})
        if has_actor_step:
            grad_norm = self.actor_optimizer.pop_norms()
            agent.metrics.add({"actor_loss": actor_loss, "actor_grad_norm": grad_norm})
        if "chances" in rows:
            agent.reprioritize(torch.from_numpy(update.td_errors()))


class Update:
    """The programs for one update on a batch of `size`, as in `DDPG.update`."""

    def __init__(self, backend: OffPolicy, size: int) -> None:
        online, agent = backend.online, backend.agent
        self._online, self._target, self._settings = online, backend.target, agent.settings
        # The critics' inputs: each observation, and then its action.
        self.inputs, self.next_inputs = (zeros(size, online.width + online.actions) for _ in "ab")
        self.rewards, self.discounts, self._targets = zeros(size), zeros(size), zeros(size)
        self.noise, self.weights = torch.zeros(size, online.actions), np.ones(size, np.float32)
        self._critics = [Pass(critic, self.inputs) for critic in online.critics]
        self._size, work = size, online.actor.work + 4 * sum(each.work for each in online.critics)
        most = min(max(MAX_GRADIENTS // backend.critic_optimizer.size, 2), MAX_SHARDS)
        parts = shards(size, work, most)
        self._totals = zeros(len(parts), 32)  # a shard's metrics share no cache line with others'

        for_critics = backend.critic_optimizer.new_gradients(len(parts))
        by_shard = zip(parts, self._totals, for_critics.shards, strict=True)
        critics: list[Stage] = [
            [task for critic in online.critics for task in critic.transposing()],
            [[*self._q_target(shard[0]), *self._critic_loss(*shard)] for shard in by_shard],
        ]
        stages = [*critics, *backend.critic_optimizer.stages(for_critics)]
        self.of_critics = Program(stages, backend.helpers, size * work)

        networks = agent.policy.networks.parameters(), agent.targets.network.parameters()
        targets: dict[Tensor, Tensor] = dict(zip(*networks, strict=True))
        for_actor = backend.actor_optimizer.new_gradients(len(parts))
        by_shard = zip(parts, self._totals, for_actor.shards, strict=True)
        stages = [
            *critics,
            *backend.critic_optimizer.stages(for_critics, targets, agent.settings.tau),
            [*online.actor.transposing(), *online.critics[0].transposing(first=0)],
            [self._actor_loss(*shard) for shard in by_shard],
            *backend.actor_optimizer.stages(for_actor, targets, agent.settings.tau),
        ]
        self.of_both = Program(stages, backend.helpers, 2 * size * work)

    def _q_target(self, part: slice) -> Iterator[Call]:
        inputs, width, settings = self.next_inputs[part], self._online.width, self._settings
        actor = Pass(self._target.actor, inputs[:, :width])
        yield from actor.forward(slice(None))
        yield layers.tanh(flat(actor.outputs))
        noise = self.noise.numpy()[part], settings.target_policy_noise, settings.target_noise_clip
        yield losses.smoothed_actions(actor.outputs, *noise, inputs[:, width:])
        for index, network in enumerate(self._target.critics):
            critic = Pass(network, inputs)
            yield from critic.forward(slice(None))
            terms = self.rewards[part], self.discounts[part], flat(critic.outputs)
            yield losses.td_target(*terms, index == 0, self._targets[part])

    def _critic_loss(self, part: slice, totals: Floats, gradients: Gradients) -> Iterator[Call]:
        targets, weights = self._targets[part], self.weights[part]
        scale, at_values = 1 / (self._size * len(self._critics)), zeros(len(targets))
        for critic in self._critics:
            yield from critic.forward(part)
            values = flat(critic.outputs)[part]
            yield losses.q_error(values, targets, weights, scale, at_values, totals)
            yield from critic.backward(part, at_values[:, None], gradients)

    def _actor_loss(self, part: slice, totals: Floats, gradients: Gradients) -> Iterator[Call]:
        inputs, width, rows = self.inputs[part], self._online.width, slice(None)
        actor, critic = (
            Pass(self._online.actor, inputs[:, :width]),
            Pass(self._online.critics[0], inputs),
        )
        actions, at_actions = zeros(*actor.outputs.shape), zeros(*actor.outputs.shape)
        yield from actor.forward(rows)
        yield layers.copy(actor.outputs, actions)
        yield layers.tanh(flat(actions))
        yield layers.copy(actions, inputs[:, width:])
        yield from critic.forward(rows)
        yield from critic.backward(rows, np.ones_like(critic.outputs), None, at_actions)
        values, cost = flat(critic.outputs), self._settings.saturation_coef
        yield losses.deterministic_policy_gradient(
            actor.outputs, actions, values, cost, 1 / self._size, at_actions, totals
        )
        yield from actor.backward(rows, at_actions, gradients)

    def td_errors(self) -> Floats:
        """Return Q - target of the last run, as [critic, row]."""
        return np.stack([flat(critic.outputs) - self._targets for critic in self._critics])

    def pop_totals(self) -> list[float]:
        """Return the critics' loss, their mean value and the actor's loss of the last run."""
        totals = [sum(by_shard) for by_shard in self._totals[:, :3].T.tolist()]
        self._totals.fill(0)
        return totals
