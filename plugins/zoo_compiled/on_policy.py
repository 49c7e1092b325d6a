"""Stands in for `collect` and `learn` of A2C and PPO."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo import rl
from zoo_actor_critic import A2C, PPO
from zoo_compiled.acting import Actor
from zoo_compiled.actor_critic import METRICS, Likelihoods, Networks, Update
from zoo_compiled.kernels import zeros
from zoo_compiled.networks import Pass, Preparer
from zoo_compiled.optimizers import Optimizer
from zoo_compiled.programs import Helpers, Program, shards
from zoo_compiled.rollouts import Rollouts
from zoo_compiled.whole_rollouts import WholeRollouts, can_play_whole

Array = NDArray[Any]
LIKELIHOOD_WORK = 3000  # a row takes as long as this many multiplications
ONLY_PPO = "approx_kl", "clip_fraction"


class OnPolicy:
    def __init__(self, agent: A2C) -> None:
        network, settings = agent.policy.network, agent.settings
        self._agent, self._is_ppo = agent, isinstance(agent, PPO)
        self._networks, self._helpers = Networks(network), Helpers()
        self._prepare = Preparer(network.inputs, self._networks.transform)
        self._optimizer = Optimizer(agent.optimizer)
        chain = self._networks.shared.then(self._networks.actor)
        self.actor = Actor(chain, partial(Pass, chain), network.inputs, self._helpers)

        # The passes that chose the actions also serve a first update on the whole rollout.
        shape = settings.n_steps, agent.setup.env.num_envs
        rows = math.prod(shape)
        keeps_passes = self._batch_size(rows) == rows
        parts = self._networks, self._prepare, self._helpers
        self._rollouts = Rollouts(*parts, shape, keeps_passes)
        self._columns, self._outputs = (
            self._rollouts.columns,
            zeros(rows, network.distribution.size),
        )
        self._whole = None
        if can_play_whole(agent, self._networks):
            self._whole = WholeRollouts(agent, self._rollouts, self._networks.work, self._helpers)
        self._collected: Tensor | None = None  # identifies the rollout whose inputs are prepared

        self._update: Callable[[int, bool], Update] = lru_cache(4)(self._new_update)
        self._likelihoods = Likelihoods(network.distribution, self._columns, rows)
        tasks = [
            [self._likelihoods.of(self._outputs, part)] for part in shards(rows, LIKELIHOOD_WORK)
        ]
        self._likelihoods_program = Program([tasks], self._helpers, rows * LIKELIHOOD_WORK)

        # Any compiling is done now, before the clock starts.
        self._update(self._batch_size(rows), not self._is_ppo)
        self.actor.on_observations(agent.setup.env.observation)

    def collect(self, progress: float) -> rl.Rollout:
        agent, distribution, rollouts = self._agent, self._networks.distribution, self._rollouts
        rollouts.noise[...] = distribution.noise(rollouts.noise.shape, agent.setup.rng)
        rollout = self._whole.play() if self._whole else self._play_step_by_step()
        rows = rollout.rewards.size
        rollout.outputs = self._collected = torch.from_numpy(rollouts.outputs[:rows].copy())
        rollout = rollout.with_values(torch.from_numpy(rollouts.values[:rows].copy()), self._critic)
        for transform in agent.reward_transforms:
            rollout.rewards = transform(rollout, progress)
        return rollout

    def _play_step_by_step(self) -> rl.Rollout:
        try:
            return self._agent.collector.play(self._rollouts.choose, self._agent.settings.n_steps)
        finally:
            self._helpers.finish()

    def _critic(self, observations: Mapping[str, Tensor]) -> Tensor:
        return torch.from_numpy(self._rollouts.values_of(observations["vector"].numpy()))

    def learn(
        self, rollout: rl.Rollout, progress: float, rows: dict[str, Tensor] | None = None
    ) -> None:
        agent, columns = self._agent, self._columns
        rows, count = rows or agent.rows(rollout, progress), len(rollout.actions)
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

        self._take_steps(
            count, is_collected and bool(self._rollouts.kept), "active" in rows, progress
        )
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

    def _new_update(self, size: int, reuses_passes: bool) -> Update:
        parts = self._agent, self._optimizer, self._helpers
        reused = self._rollouts.kept if reuses_passes else None
        return Update(self._networks, self._columns, size, *parts, reused)
