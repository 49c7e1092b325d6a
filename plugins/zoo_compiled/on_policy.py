"""Stands in for `collect` and `learn` of A2C and PPO."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo import rl
from zoo_actor_critic import A2C, PPO
from zoo_compiled.acting import Actor
from zoo_compiled.actor_critic import METRICS, Columns, Likelihoods, Networks, Passes, Update
from zoo_compiled.kernels import Floats, zeros
from zoo_compiled.networks import Pass, Preparer
from zoo_compiled.optimizers import Optimizer
from zoo_compiled.programs import Helpers, Program, shards

Array = NDArray[Any]
LIKELIHOOD_WORK = 3000  # a row takes as long as this many multiplications
ONLY_PPO = "approx_kl", "clip_fraction"


class OnPolicy:
    def __init__(self, agent: A2C) -> None:
        network, settings = agent.policy.network, agent.settings
        self._agent, self._is_ppo, self._envs = (
            agent,
            isinstance(agent, PPO),
            agent.setup.env.num_envs,
        )
        self._networks, self._helpers = Networks(network), Helpers()
        self._prepare = Preparer(network.inputs, self._networks.transform)
        is_discrete = isinstance(network.distribution, rl.Categorical)
        self._sizes = np.array(network.distribution.sizes, np.int64) if is_discrete else None
        self._optimizer = Optimizer(agent.optimizer)
        self._step = Passes(self._networks, self._envs)
        self._step_program = self._step.program(0, self._envs, self._helpers)

        chain = self._networks.shared.then(self._networks.actor)
        self.actor = Actor(chain, partial(Pass, chain), network.inputs, self._helpers)

        # The passes that chose the actions also serve a first update on the whole rollout.
        rows = settings.n_steps * self._envs
        self._kept = Passes(self._networks, rows) if self._batch_size(rows) == rows else None
        inputs = self._kept.inputs if self._kept else zeros(rows, self._networks.width)
        self._columns = Columns.around(inputs, network.distribution)
        self._outputs = zeros(rows, network.distribution.size)
        self._collected: Tensor | None = None  # identifies the rollout whose inputs are prepared

        self._program_at: Callable[[int], Program] = cache(self._new_program_at)
        self._update: Callable[[int, bool], Update] = lru_cache(4)(self._new_update)
        self._likelihoods = Likelihoods(network.distribution, self._columns, rows)
        parts = shards(rows, LIKELIHOOD_WORK)
        tasks = [[self._likelihoods.of(self._outputs, part)] for part in parts]
        self._likelihoods_program = Program([tasks], self._helpers, rows * LIKELIHOOD_WORK)
        self._update(self._batch_size(rows), bool(self._kept))  # so that any compiling is done now
        self._sample(self._step.outputs, self._step.outputs)
        self.actor.on_observations(agent.setup.env.observation)
        self._critic(network.tensors(agent.setup.env.observation))

    def collect(self, progress: float) -> rl.Rollout:
        agent, distribution, step = self._agent, self._networks.distribution, self._step
        shape = agent.settings.n_steps, self._envs, distribution.size
        inputs = self._columns.inputs.reshape(*shape[:2], -1)
        noise = distribution.noise(shape, agent.setup.rng)
        outputs, values = np.empty(shape, np.float32), np.empty(shape[:2], np.float32)

        def choose(t: int, observations: Mapping[str, Array]) -> Array:
            self._prepare(observations["vector"], inputs[t])
            if kept := self._kept:
                self._program_at(t).run()
                rows = slice(t * self._envs, (t + 1) * self._envs)
                outputs[t], values[t] = kept.outputs[rows], kept.values[rows]
            else:
                step.inputs[...] = inputs[t]
                self._step_program.run()
                outputs[t], values[t] = step.outputs, step.values
            if "action_masks" in observations:
                outputs[t][~observations["action_masks"]] = rl.ILLEGAL
            return self._sample(outputs[t], noise[t])

        rollout = agent.collector.play(choose, agent.settings.n_steps)
        taken = len(rollout.rewards)
        rollout.outputs = self._collected = torch.from_numpy(outputs[:taken].reshape(-1, shape[2]))
        rollout = rollout.with_values(torch.from_numpy(values[:taken].ravel()), self._critic)
        for transform in agent.reward_transforms:
            rollout.rewards = transform(rollout, progress)
        return rollout

    def _sample(self, outputs: Floats, noise: Floats) -> Array:
        return outputs + noise if self._sizes is None else _gumbel_max(outputs, noise, self._sizes)

    def _critic(self, observations: Mapping[str, Tensor]) -> Tensor:
        rows = observations["vector"].numpy()
        values = np.empty(len(rows), np.float32)
        for first in range(0, len(rows), self._envs):
            some = rows[first : first + self._envs]
            self._prepare(some, self._step.inputs[: len(some)])
            self._step_program.run()
            values[first : first + len(some)] = self._step.values[: len(some)]
        return torch.from_numpy(values)

    def learn(self, rollout: rl.Rollout, progress: float) -> None:
        agent, columns = self._agent, self._columns
        rows, count = agent.rows(rollout, progress), len(rollout.actions)
        is_collected = rollout.outputs is self._collected
        if not is_collected:  # it is a part of that rollout, as with LiDER
            self._prepare(rows["vector"].numpy(), columns.inputs[:count])
        self._collected = None
        for name in "actions", "advantages", "returns", "active":
            if name in rows:
                getattr(columns, name)[:count] = rows[name].numpy()
        if "action_masks" in rows:
            columns.masks[:count] = rows["action_masks"].numpy()
        if self._is_ppo:
            self._outputs[:count] = rollout.outputs.numpy()
            self._likelihoods_program.run()
            columns.log_probs[...] = self._likelihoods.log_probs
            rows["log_probs"] = torch.from_numpy(columns.log_probs[:count].copy())
        agent.store(rows, rollout)

        self._take_steps(count, is_collected and bool(self._kept), "active" in rows, progress)
        vectors = rows["vector"][rows["active"]] if "active" in rows else rows["vector"]
        agent.policy.network.inputs.update({"vector": vectors})

    def _take_steps(self, count: int, reuses_passes: bool, is_team: bool, progress: float) -> None:
        settings, taken, used = self._agent.settings, 0, {}
        lr_scale, floor = rl.lr_scale(settings.schedule, progress), -np.inf
        if settings.min_entropy is not None and progress < 0.5:
            floor = rl.linear(settings.min_entropy, 0, 2 * progress)
        for batch in self._batches(count):
            if is_team and not self._columns.active[batch].any():
                continue
            is_first = reuses_passes and not taken
            used[is_first] = update = self._update(len(batch), is_first)
            update.rows[...], update.entropy_floor[0] = batch, floor
            self._optimizer.begin_step(lr_scale)
            update.program.run()
            taken += 1
        if taken:
            sums = np.sum([update.pop_totals() for update in used.values()], 0).tolist()
            totals = dict(zip(METRICS, sums, strict=True), grad_norm=self._optimizer.pop_norms())
            names = [name for name in totals if self._is_ppo or name not in ONLY_PPO]
            self._agent.metrics.add({name: totals[name] / taken for name in names})

    def _batches(self, count: int) -> Iterator[Array]:
        """Yield the rows of each batch, drawn as the rollout buffer draws them."""
        agent, size = self._agent, self._batch_size(count)
        for _ in range(agent.settings.n_epochs if isinstance(agent, PPO) else 1):
            order = np.arange(count) if size == count else agent.setup.rng.permutation(count)
            yield from order[: count - count % size].reshape(-1, size)

    def _batch_size(self, count: int) -> int:
        agent = self._agent
        return min(agent.settings.batch_size, count) if isinstance(agent, PPO) else count

    def _new_program_at(self, t: int) -> Program:
        assert self._kept
        return self._kept.program(t * self._envs, self._envs, self._helpers)

    def _new_update(self, size: int, reuses_passes: bool) -> Update:
        parts = self._agent, self._optimizer, self._helpers
        reused = self._kept if reuses_passes else None
        return Update(self._networks, self._columns, size, *parts, reused)


@zoo.compiled()
def _gumbel_max(logits: Floats, noise: Floats, sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Do what `Categorical.mode` does with their sum. numpy is slow along so short an axis."""
    actions = np.empty((len(logits), len(sizes)), np.int64)
    for i in range(len(logits)):
        start = 0
        for entry, size in enumerate(sizes):
            best, highest = 0, np.float32(-np.inf)
            for option in range(size):
                score = logits[i, start + option] + noise[i, start + option]
                best, highest = (option, score) if score > highest else (best, highest)
            actions[i, entry], start = best, start + size
    return actions
