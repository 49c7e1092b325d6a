"""Fitted Q evaluation (Le et al., 2019): a candidate's values up to the data's horizon."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo.nn import Descent, Inputs, Layers, Network, Target
from zoo_offline.agents.transitions import fit_normalizer

Array = NDArray[Any]
BATCH, RATE, TAU = 256, 2e-3, 0.1
DRAWS = 8  # of the candidate's actions in each state, where they cannot all be listed
CHUNK = 4096


def in_chunks(function: Callable[[Array], Any], indices: Array) -> Array:
    """`function` over many rows, in bounded memory."""
    return np.concatenate([function(indices[i : i + CHUNK]) for i in range(0, len(indices), CHUNK)])


class FittedQ:
    """Q(s, t, a) is the network's output times the discounted number of steps left.

    So the network learns a mean reward, which hardly changes from one step to the next, and Q is
    0 at the horizon by construction.
    """

    def __init__(self, data: zoo.Dataset, candidate: zoo.Policy, gamma: float) -> None:
        self._data, self._gamma, self._horizon = data, gamma, int(data.lengths.max())
        left = np.append(np.cumsum(gamma ** np.arange(self._horizon))[::-1], 0)
        self._left = torch.tensor(left, dtype=torch.float32)
        self._unit = float(np.abs(data.rewards).max()) or 1.0
        self._least, self._most = min(data.rewards.min(), 0), max(data.rewards.max(), 0)
        self._inputs, space = Inputs(data.observation_space, normalize=True), data.action_space
        fit_normalizer(self._inputs, data)

        rows, self._actions = np.arange(len(data) + len(data.lengths)), Inputs(space)
        self._listed = isinstance(space, spaces.Discrete)

        def plan(some: Array) -> Any:
            seen = data.observed(some)
            if self._listed:
                return candidate.probabilities(seen)
            return np.stack([candidate.act(seen, False) for _ in range(DRAWS)], axis=1)

        self._plans = in_chunks(plan, rows)  # for each observation, probabilities or draws
        size = spaces.flatdim(space)
        outputs, extra = (size, 2) if self._listed else (1, 2 + size)
        self._network = Network(self._inputs.shapes, outputs, Layers(hidden=[64, 64]), extra)
        torch.nn.init.constant_(self._network.head.bias, data.rewards.mean() / self._unit)

    def fit(self, updates: int, rng: np.random.Generator) -> None:
        data, target = self._data, Target(self._network)
        descent = Descent((self._network.parameters(), RATE))
        for update in range(updates):
            steps = rng.integers(len(data), size=BATCH)
            with torch.no_grad():
                draw = [int(rng.integers(DRAWS))]
                ahead = self._v(target.network, data.rows[steps] + 1, data.times[steps] + 1, draw)
                goes_on = torch.as_tensor(~data.terminations[steps])
                returns = (
                    torch.as_tensor(data.rewards[steps]).float() + self._gamma * goes_on * ahead
                )
            errors = (self._q(steps) - returns) / self._unit
            descent.step(errors.square().mean(), 1 - update / updates)
            target.follow(TAU)

    @torch.no_grad()
    def values(self) -> tuple[Array, Array]:
        """Q of each logged step, and V of its state under the candidate."""
        data, steps, draws = self._data, np.arange(len(self._data)), list(range(DRAWS))
        v = in_chunks(lambda s: self._v(self._network, data.rows[s], data.times[s], draws), steps)
        return in_chunks(self._q, steps).astype(float), v.astype(float)

    @torch.no_grad()
    def values_after(self, steps: Array) -> Array:
        """Return V of the state that each of these steps led to."""
        data, draws = self._data, list(range(DRAWS))
        return in_chunks(
            lambda s: self._v(self._network, data.rows[s] + 1, data.times[s] + 1, draws), steps
        ).astype(float)

    def _q(self, steps: Array) -> Tensor:
        data, space = self._data, self._data.action_space
        given, actions = (self._network, data.rows[steps], data.times[steps]), data.actions[steps]
        if isinstance(space, spaces.Discrete):
            chosen = torch.as_tensor(actions - space.start, dtype=torch.int64)
            return self._outputs(*given).gather(1, chosen[:, None])[:, 0]
        return self._outputs(*given, actions)[:, 0]

    def _v(self, network: Network, rows: Array, times: Array, draws: list[int]) -> Tensor:
        plans = self._plans[rows]
        if self._listed:
            values = (self._outputs(network, rows, times) * torch.as_tensor(plans).float()).sum(1)
        else:
            each = [self._outputs(network, rows, times, plans[:, draw]) for draw in draws]
            values = torch.cat(each, 1).mean(1)
        # No return lies beyond these, and bootstrapping off the data could run away without them.
        return values.clamp(self._least * self._left[times], self._most * self._left[times])

    def _outputs(self, network: Network, rows: Array, times: Array, actions: Any = None) -> Tensor:
        left = self._left[times][:, None]
        extra = [
            torch.as_tensor(2 * times[:, None] / self._horizon - 1).float(),
            1 / left.clamp(min=1),
        ]
        if actions is not None:
            space = self._data.action_space
            given = (
                actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions
            )
            extra += [part.flatten(1).float() for part in self._actions.tensors(given).values()]
        inputs = self._inputs(self._inputs.tensors(self._data.observed(rows)))
        outputs: Tensor = network(inputs, *extra)
        return self._unit * left * outputs


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """torch on one thread, which suits these sizes, and as it was afterwards."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
