"""Stands in for `replay` and `update` of the agents that learn from a replay buffer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo import rl
from zoo_compiled import losses
from zoo_compiled.acting import Actor
from zoo_compiled.batches import Batch
from zoo_compiled.kernels import Floats, zeros
from zoo_compiled.optimizers import Optimizer
from zoo_compiled.sources import change_in


class Update(ABC):
    """The programs for an agent's update on a batch of one size."""

    batch: Batch

    def __init__(self, size: int, work_per_row: int, optimizer: Optimizer) -> None:
        self.size, self.work, self._critic_optimizer = size, size * work_per_row, optimizer
        self.parts = optimizer.shards(size, work_per_row)
        self.totals = zeros(len(self.parts), 32)  # a shard's share no cache line with others'
        self.targets = zeros(size)

    @abstractmethod
    def run(self, lr_scale: float) -> None: ...

    @abstractmethod
    def values(self) -> list[Floats]:
        """Return each critic's Q(s, a) in the last run."""

    @abstractmethod
    def pop_metrics(self, runs: int) -> dict[str, float]:
        """Return the mean of each metric over the runs since the last call."""

    def critic_metrics(self, totals: list[float], runs: int) -> dict[str, float]:
        return {
            "critic_loss": totals[losses.CRITIC_LOSS] / runs,
            "mean_q": totals[losses.MEAN_Q] / runs,
            "grad_norm": self._critic_optimizer.pop_norms() / runs,
        }

    def pop_totals(self) -> list[float]:
        totals: list[float] = self.totals.sum(0).tolist()
        self.totals.fill(0)
        return totals


class OffPolicy:
    def __init__(self, agent: Any, actor: Actor, new_update: Callable[[int], Update]) -> None:
        self.actor, self._agent, self._update = actor, agent, lru_cache(2)(new_update)
        is_uniform = type(agent.buffer).__module__ == "zoo_buffers.replay"
        is_plain = agent.settings.mirror != "augment" and not actor.has_transform
        is_changed = not is_uniform or change_in(agent.buffer, "sample", "draw", "_rows_at")
        self._gathers = is_plain and not is_changed
        self._buffer = agent.buffer

        # Any compiling is done now, before the clock starts.
        batch, env = self._update(agent.settings.batch_size).batch, agent.setup.env
        blank = zeros(len(batch.inputs), *agent.policy.inputs.shapes["vector"])
        observations = {"vector": blank, "next vector": blank}
        batch.load(observations)
        if self._gathers:
            batch.gather(observations, np.arange(len(blank)))
        actor.on_observations(env.observation)

    def replay(self, progress: float) -> None:
        agent, settings, buffer = self._agent, self._agent.settings, self._agent.buffer
        if not (self._gathers and buffer is self._buffer):
            rl.OffPolicyAgent.replay(agent, progress)
            return
        update = self._update(min(settings.batch_size, len(buffer)))
        lr_scale = rl.lr_scale(settings.schedule, progress)
        for _ in range(settings.gradient_steps):
            update.batch.gather(buffer.arrays, buffer.draw(update.size))
            agent.count_update()
            update.run(lr_scale)
        agent.metrics.add(update.pop_metrics(settings.gradient_steps))

    def update(self, rows: dict[str, Tensor], progress: float) -> None:
        agent, update = self._agent, self._update(rows["rewards"].shape[0])
        update.batch.load({name: column.numpy() for name, column in rows.items()})
        if "chances" in rows:
            update.batch.weights[...] = agent.importance_weights(rows["chances"], progress).numpy()
        update.run(rl.lr_scale(agent.settings.schedule, progress))
        agent.metrics.add(update.pop_metrics(1))
        if "chances" in rows:
            agent.reprioritize(torch.from_numpy(np.stack(update.values()) - update.targets))
