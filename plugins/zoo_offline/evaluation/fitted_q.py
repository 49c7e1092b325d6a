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
from zoo.nn import IMAGE_SIZE, Descent, Inputs, Layers, Network, Target
from zoo_offline.agents.transitions import fit_normalizer

Array = NDArray[Any]
BATCH_SIZE, LEARNING_RATE, TAU = 256, 2e-3, 0.1
ACTION_SAMPLES = 8  # drawn from the candidate in each state, unless actions are Discrete
CHUNK = 4096


def in_chunks(function: Callable[[Array], Any], indices: Array) -> Array:
    """Apply `function` to `indices` a chunk at a time, which bounds the memory."""
    return np.concatenate([function(indices[i : i + CHUNK]) for i in range(0, len(indices), CHUNK)])


def at_rows(policy: zoo.Policy, data: zoo.Dataset, rows: Array) -> zoo.Policy:
    """Return the policy with the action masks of these rows of observations, if it needs them."""
    if not policy.needs_masks:
        return policy
    if data.action_masks is None:
        raise zoo.ZooError(f"{data} has no action masks, and the candidates were fitted with some.")
    return policy.conditioned(data.action_masks[rows])


class FittedQ:
    """Q(s, t, a) is the network's output times the discounted number of steps left.

    So the network learns a mean reward, which hardly changes from one step to the next, and Q is
    0 at the horizon by construction.
    """

    def __init__(self, data: zoo.Dataset, candidate: zoo.Policy, gamma: float) -> None:
        self._data, self._gamma, self._horizon = data, gamma, int(data.lengths.max())
        left = np.append(np.cumsum(gamma ** np.arange(self._horizon))[::-1], 0)
        self._steps_left = torch.tensor(left, dtype=torch.float32)
        self._reward_scale = float(np.abs(data.rewards).max()) or 1.0
        self._min_reward, self._max_reward = min(data.rewards.min(), 0), max(data.rewards.max(), 0)
        self._inputs = Inputs(data.observation_space, normalize=True, image_size=IMAGE_SIZE)
        space = data.action_space
        fit_normalizer(self._inputs, data)

        rows, self._actions = np.arange(len(data) + len(data.lengths)), Inputs(space)
        self._is_discrete = isinstance(space, spaces.Discrete)

        def query_candidate(chunk: Array) -> Any:
            observations, policy = data.observed(chunk), at_rows(candidate, data, chunk)
            if self._is_discrete:
                return policy.probabilities(observations)
            return np.stack(
                [policy.act(observations, False) for _ in range(ACTION_SAMPLES)], axis=1
            )

        # For each observation, the action probabilities if Discrete, and else sampled actions.
        self._candidate_outputs = in_chunks(query_candidate, rows)
        size = spaces.flatdim(space)
        outputs, extra = (size, 2) if self._is_discrete else (1, 2 + size)
        self._network = Network(self._inputs.shapes, outputs, Layers(hidden=[64, 64]), extra)
        torch.nn.init.constant_(self._network.head.bias, data.rewards.mean() / self._reward_scale)

    def fit(self, updates: int, rng: np.random.Generator) -> None:
        data, target = self._data, Target(self._network)
        optimizer = Descent((self._network.parameters(), LEARNING_RATE))
        for update in range(updates):
            steps = rng.integers(len(data), size=BATCH_SIZE)
            with torch.no_grad():
                sample = [int(rng.integers(ACTION_SAMPLES))]
                next_values = self._v(
                    target.network, data.rows[steps] + 1, data.times[steps] + 1, sample
                )
                not_terminal = torch.as_tensor(~data.terminations[steps])
                returns = (
                    torch.as_tensor(data.rewards[steps]).float()
                    + self._gamma * not_terminal * next_values
                )
            errors = (self._q(steps) - returns) / self._reward_scale
            optimizer.step(errors.square().mean(), 1 - update / updates)
            target.follow(TAU)

    @torch.no_grad()
    def values(self) -> tuple[Array, Array]:
        """Return Q of each logged step and V of its state under the candidate, both [step]."""
        data, steps, samples = self._data, np.arange(len(self._data)), list(range(ACTION_SAMPLES))
        v = in_chunks(lambda s: self._v(self._network, data.rows[s], data.times[s], samples), steps)
        return in_chunks(self._q, steps).astype(float), v.astype(float)

    @torch.no_grad()
    def values_after(self, steps: Array) -> Array:
        """Return V of the state that each of these steps led to."""
        data, samples = self._data, list(range(ACTION_SAMPLES))
        return in_chunks(
            lambda s: self._v(self._network, data.rows[s] + 1, data.times[s] + 1, samples), steps
        ).astype(float)

    def _q(self, steps: Array) -> Tensor:
        """Return Q of the logged action at each of `steps`, [step]."""
        data, space = self._data, self._data.action_space
        rows, times, actions = data.rows[steps], data.times[steps], data.actions[steps]
        if isinstance(space, spaces.Discrete):
            indices = torch.as_tensor(actions - space.start, dtype=torch.int64)
            return self._outputs(self._network, rows, times).gather(1, indices[:, None])[:, 0]
        return self._outputs(self._network, rows, times, actions)[:, 0]

    def _v(self, network: Network, rows: Array, times: Array, samples: list[int]) -> Tensor:
        """Return V under the candidate, [row]. `samples` selects among the sampled actions."""
        candidate_outputs = self._candidate_outputs[rows]
        if self._is_discrete:
            values = (
                self._outputs(network, rows, times) * torch.as_tensor(candidate_outputs).float()
            ).sum(1)
        else:
            each = [
                self._outputs(network, rows, times, candidate_outputs[:, sample])
                for sample in samples
            ]
            values = torch.cat(each, 1).mean(1)
        # No return lies beyond these, and bootstrapping off the data could run away without them.
        return values.clamp(
            self._min_reward * self._steps_left[times], self._max_reward * self._steps_left[times]
        )

    def _outputs(self, network: Network, rows: Array, times: Array, actions: Any = None) -> Tensor:
        """Return Q as [row, action] for Discrete actions, or as [row, 1] for `actions`."""
        left = self._steps_left[times][:, None]
        extra = [
            torch.as_tensor(2 * times[:, None] / self._horizon - 1).float(),
            1 / left.clamp(min=1),
        ]
        if actions is not None:
            space = self._data.action_space
            if isinstance(space, spaces.Box):
                actions = actions.clip(space.low, space.high)
            extra += [part.flatten(1).float() for part in self._actions.tensors(actions).values()]
        inputs = self._inputs(self._inputs.tensors(self._data.observed(rows)))
        outputs: Tensor = network(inputs, *extra)
        return self._reward_scale * left * outputs


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch and use one thread, which suits these sizes. Restore both afterwards."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
