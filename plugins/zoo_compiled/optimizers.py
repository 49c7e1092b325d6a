"""Takes the steps of a `zoo.nn.Descent`, in the memory of that optimiser's own state."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.nn import Descent, value_of
from zoo_compiled import steps
from zoo_compiled.kernels import ONE, Call, Floats, flat, zeros
from zoo_compiled.networks import Gradients, relaid, values_of
from zoo_compiled.products import product
from zoo_compiled.programs import MAX_SHARDS, Stage, shards
from zoo_compiled.transposing import transpose

CHUNK = 8192  # numbers that a task works on, at most
MAX_GRADIENTS = 2**25  # numbers in all shards' gradients together


@dataclass(frozen=True)
class Chunk:
    parameter: Tensor
    span: slice

    def of(self, array: Floats) -> Floats:
        return flat(array)[self.span]


class Optimizer:
    def __init__(self, descent: Descent) -> None:
        self._descent, self._rule = descent, descent.optimizer
        self._is_rmsprop = isinstance(self._rule, torch.optim.Optimizer)
        groups = zip(self._rule.param_groups, map(value_of, descent.rates), strict=True)
        self._rates = {parameter: rate for group, rate in groups for parameter in group["params"]}
        self._steps, self._scales = zeros(len(self._rates)), zeros(3)
        self._scales[steps.CLIP] = 1
        self._state = {p: self._new_state(p, index) for index, p in enumerate(self._rates)}
        self._rule.state.update(self._state)
        self.size = sum(parameter.numel() for parameter in self._rates)

    def _new_state(self, parameter: Tensor, index: int) -> dict[str, Any]:
        """Return the state with which torch's optimiser would start. It loads files in place."""
        step, blank = torch.from_numpy(self._steps)[index], torch.zeros_like(parameter)
        if self._is_rmsprop:
            return {"step": step, "square_avg": relaid(blank + 1)}
        if self._rule.orthogonalises(parameter):
            return {"momentum": relaid(blank)}
        return {"step": step, "exp_avg": relaid(blank), "exp_avg_sq": relaid(blank)}

    def begin_step(self, lr_scale: float) -> None:
        """Call this before each run of a program that holds `stages`."""
        self._steps += ONE
        self._scales[steps.RATE] = lr_scale

    def pop_norms(self) -> float:
        """Return the sum of the gradients' norms since the last call."""
        total, self._scales[steps.NORMS] = self._scales[steps.NORMS], 0
        return float(total)

    def shards(self, rows: int, work_per_row: int) -> list[slice]:
        """Cut a batch into parts, each of which has gradients of its own."""
        return shards(rows, work_per_row, min(max(MAX_GRADIENTS // self.size, 2), MAX_SHARDS))

    def new_gradients(self, count: int) -> "ShardedGradients":
        return ShardedGradients(list(self._rates), count)

    def stages(
        self,
        gradients: "ShardedGradients",
        targets: Mapping[Tensor, Tensor] | None = None,
        tau: float = 0,
    ) -> Iterator[Stage]:
        """Sum the shards, clip, and step. Then any `targets` follow their parameters by `tau`."""
        tasks, limit = self._tasks(), value_of(self._descent.max_grad_norm)
        squares = zeros(sum(map(len, tasks)))
        slots = iter(np.split(squares, len(squares)))
        adding = [[gradients.add_up(chunk, next(slots)) for chunk in task] for task in tasks]
        clipping: Stage = [[steps.clip_norm(squares, limit, self._scales)]]
        targets = targets or {}
        stepping = [
            [call for chunk in task for call in self._step(chunk, gradients, targets, tau)]
            for task in tasks
        ]
        if limit:
            yield from (adding, clipping, stepping)
        else:  # each chunk can then be stepped while it is in the cache
            yield [first + second for first, second in zip(adding, stepping, strict=True)]
            yield clipping
        wide = [p for p, state in self._state.items() if "momentum" in state]
        by_layer = [self._muon(parameter, gradients.shards[0][parameter]) for parameter in wide]
        for stages in zip_longest(*by_layer, fillvalue=[]):
            yield [task for stage in stages for task in stage]
        if pairs := [(values_of(targets[p]), values_of(p)) for p in wide if p in targets]:
            yield [[steps.follow(flat(target), flat(values), tau)] for target, values in pairs]

    def _tasks(self) -> list[list[Chunk]]:
        tasks: list[list[Chunk]] = []
        room = 0
        for parameter in self._rates:
            for first in range(0, parameter.numel(), CHUNK):
                if room <= 0:
                    tasks.append([])
                    room = CHUNK // 2
                tasks[-1].append(Chunk(parameter, slice(first, first + CHUNK)))
                room -= parameter.numel() - first
        return tasks

    def _step(
        self,
        chunk: Chunk,
        sharded: "ShardedGradients",
        targets: Mapping[Tensor, Tensor],
        tau: float,
    ) -> Iterator[Call]:
        parameter, scales = chunk.parameter, self._scales
        state, rate = self._state[parameter], self._rates[parameter]
        values, gradients = chunk.of(values_of(parameter)), chunk.of(sharded.shards[0][parameter])
        if self._is_rmsprop:
            squares, defaults = chunk.of(values_of(state["square_avg"])), self._rule.defaults
            alpha, eps = defaults["alpha"], defaults["eps"]
            yield steps.rmsprop(values, gradients, squares, rate, alpha, eps, scales)
        elif "exp_avg" in state:
            means, squares = (chunk.of(values_of(state[k])) for k in ("exp_avg", "exp_avg_sq"))
            step, eps = state["step"].numpy().reshape(1), self._rule.eps
            yield steps.adam(values, gradients, means, squares, step, rate, eps, scales)
        else:  # Muon steps a whole layer, once all of its chunks are summed
            return
        if parameter in targets:
            yield steps.follow(chunk.of(values_of(targets[parameter])), values, tau)

    def _muon(self, parameter: Tensor, gradients: Floats) -> Iterator[Stage]:
        """Orthogonalise by Newton-Schulz rounds on a tall matrix: X becomes X p(X'X)."""
        momenta, values = values_of(self._state[parameter]["momentum"]), values_of(parameter)
        momentum, x = self._rule.momentum, gradients
        start = [steps.nesterov_direction(flat(x), flat(momenta), momentum, self._scales)]
        if len(x) < x.shape[1]:
            x, values = zeros(*x.T.shape), values.T
            start.append(transpose(gradients, x))
        yield [start]

        length, width = x.shape
        a, b, c = self._rule.quintic
        gram, factor, following = zeros(width, width), zeros(width, width), zeros(length, width)
        across, along = shards(width, length * width), shards(length, width * width)
        for _ in range(self._rule.rounds):
            yield [product(x.T[rows], x, gram[rows]) for rows in across]
            yield [
                [
                    *product(gram[rows], gram, factor[rows]),
                    steps.polynomial(gram[rows], rows.start, a, b, c, factor[rows]),
                ]
                for rows in across
            ]
            yield [product(x[rows], factor, following[rows]) for rows in along]
            x, following = following, x
        rate = self._rates[parameter] * self._rule.step_size(length)
        yield [[steps.descend(values[rows], x[rows], rate, self._scales)] for rows in along]


def targets_of(online: nn.Module, target: nn.Module) -> dict[Tensor, Tensor]:
    return dict(zip(online.parameters(), target.parameters(), strict=True))


class ShardedGradients:
    """Each shard's own gradients. They are added up in a fixed order, into those of the first."""

    def __init__(self, parameters: list[Tensor], count: int) -> None:
        self._all = {p: zeros(count, *values_of(p).shape) for p in parameters}
        self.shards: list[Gradients] = [
            {parameter: each[shard] for parameter, each in self._all.items()}
            for shard in range(count)
        ]

    def add_up(self, chunk: Chunk, square: Floats) -> Call:
        """Return the call that sums a chunk, and puts the sum of its squares in `square`."""
        by_shard = self._all[chunk.parameter].reshape(len(self.shards), -1)
        return steps.add_shards(by_shard[1:], chunk.span.start, chunk.of(by_shard[0]), square)
