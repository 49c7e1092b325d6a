"""The programs that choose the actions of a rollout, and keep what its update needs."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo import rl
from zoo_compiled import layers
from zoo_compiled.actor_critic import Columns, Networks, Passes
from zoo_compiled.kernels import (
    Call,
    Floats,
    IndexMatrix,
    Indices,
    Kernel,
    MaskMatrix,
    Matrix,
    zeros,
)
from zoo_compiled.networks import Preparer
from zoo_compiled.programs import Helpers, Program, shards

Array = NDArray[Any]
ILLEGAL = np.float32(rl.ILLEGAL)


class Rollouts:
    def __init__(
        self,
        networks: Networks,
        prepare: Preparer,
        helpers: Helpers,
        shape: tuple[int, int],
        keeps_passes: bool,
    ) -> None:
        """`shape` is [time, env]. With `keeps_passes`, `kept` holds the passes of all steps."""
        self._networks, self._prepare, self._helpers = networks, prepare, helpers
        self._envs, rows, size = shape[1], shape[0] * shape[1], networks.distribution.size
        self._step = Passes(networks, self._envs)
        self.kept = kept = Passes(networks, rows) if keeps_passes else None
        inputs = kept.inputs if kept else zeros(rows, networks.width)
        self.columns = Columns.around(inputs, networks.distribution)
        self.outputs = kept.outputs if kept else zeros(rows, size)
        self.values = kept.values if kept else zeros(rows)
        self.noise = zeros(rows, size)
        self._rows = np.arange(rows).reshape(shape)
        self._current = self._rows[0].copy()  # the rows that the passes in `_step` stand for
        self._programs = cache(self._new_programs)
        self._programs(0)  # so that any compiling is done now
        parts = shards(self._envs, networks.work)
        tasks = [self._step.forward(part) for part in parts]
        self._of_step = Program([tasks], helpers, self._envs * networks.work)

    def choose(self, t: int, observations: Mapping[str, Array]) -> Array:
        """Return step t's actions. A helper may work out its values while the envs step."""
        inputs, acting, valuing = self._programs(t if self.kept else 0)
        rows = slice(t * self._envs, (t + 1) * self._envs)
        if not self.kept:
            self._helpers.finish()
            self._current[...] = self._rows[t]
        self._prepare.begin(observations["vector"], inputs)
        if "action_masks" in observations:
            self.columns.masks[rows] = observations["action_masks"]
        acting.run()
        if valuing:
            valuing.start()
        return self.columns.actions[rows]

    def values_of(self, observations: Floats) -> Floats:
        values = np.empty(len(observations), np.float32)
        for first in range(0, len(observations), self._envs):
            some = observations[first : first + self._envs]
            self._prepare(some, self._step.inputs[: len(some)])
            self._of_step.run()
            values[first : first + len(some)] = self._step.values[: len(some)]
        return values

    def _new_programs(self, t: int) -> tuple[Floats, Program, Program | None]:
        """Return where the observations go, and the programs for the actions and for the values."""
        networks, envs, first = self._networks, self._envs, t * self._envs
        passes, rows = (self.kept, self._rows[t]) if self.kept else (self._step, self._current)
        is_apart = not networks.shared.layers  # or else the critic's own work is next to none
        work = networks.actor.work if is_apart else networks.work
        acting, valuing = [], []
        for part in shards(envs, work):
            own = slice(first + part.start, first + part.stop)
            acting.append([*self._act(passes, own, rows[part])])
            valuing.append([*self._value(passes, own, rows[part])])
        inputs = passes.inputs[first : first + envs]
        if is_apart:
            programs = (Program([tasks], self._helpers, envs * work) for tasks in (acting, valuing))
            return inputs, next(programs), next(programs)
        tasks = [actor + critic for actor, critic in zip(acting, valuing, strict=True)]
        return inputs, Program([tasks], self._helpers, envs * work), None

    def step(self, t: int, envs: slice, observations: Floats) -> Iterator[Call]:
        """Yield the calls for step t's actions and values in these envs."""
        first = t * self._envs if self.kept else 0
        passes, part = self.kept or self._step, slice(first + envs.start, first + envs.stop)
        yield layers.copy(observations, passes.inputs[part])
        yield from self._act(passes, part, self._rows[t, envs])
        yield from self._value(passes, part, self._rows[t, envs])

    def _act(self, passes: Passes, part: slice, rows: Indices) -> Iterator[Call]:
        columns, distribution = self.columns, self._networks.distribution
        inputs, outputs = passes.inputs[part], passes.outputs[part]
        yield from self._prepare.remainder(inputs)
        yield from passes.shared.forward(part)
        yield from passes.actor.forward(part)
        if isinstance(distribution, rl.Categorical):
            sizes = np.array(distribution.sizes, np.int64)
            yield gumbel_max(outputs, sizes, rows, columns.masks, self.noise, columns.actions)
        else:
            yield add_noise(outputs, rows, self.noise, columns.actions)
        if not self.kept:
            yield layers.scatter(inputs, rows, columns.inputs)
            yield layers.scatter(outputs, rows, self.outputs)

    def _value(self, passes: Passes, part: slice, rows: Indices) -> Iterator[Call]:
        yield from passes.critic.forward(part)
        if not self.kept:
            yield layers.scatter(passes.critic.outputs[part], rows, self.values[:, None])


@Kernel
def gumbel_max(
    logits: Matrix,
    sizes: Indices,
    rows: Indices,
    masks: MaskMatrix,
    noise: Matrix,
    actions: IndexMatrix,
) -> None:
    """Mask the logits, and sample as `Categorical.sample` does."""
    for i in range(len(rows)):
        row, end = np.uintp(rows[i]), np.uintp(0)
        for entry in range(len(sizes)):
            start, end = end, end + np.uintp(sizes[entry])
            best, highest = np.int64(start), np.float32(-np.inf)
            for j in range(start, end):
                if not masks[row, j]:
                    logits[i, j] = ILLEGAL
                score = logits[i, j] + noise[row, j]
                best, highest = (np.int64(j), score) if score > highest else (best, highest)
            actions[row, entry] = best - np.int64(start)


@Kernel
def add_noise(means: Matrix, rows: Indices, noise: Matrix, actions: Matrix) -> None:
    for i in range(len(rows)):
        for j in range(means.shape[1]):
            actions[rows[i], j] = means[i, j] + noise[rows[i], j]
