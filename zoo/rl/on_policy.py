"""Collects rollouts with the current policy, for on-policy agents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo.nn import Inputs
from zoo.protocols.agent import Setup
from zoo.rl import learner
from zoo.rl.distributions import Distribution, masked
from zoo.rl.mirroring import MirroredView
from zoo.state import State

Array = NDArray[Any]
# By part, as `Inputs.tensors` gives them. Where they apply, there are also "action_masks", a
# recurrent network's "state" before the step, and in a team whether the player is "active".
Observations = dict[str, Tensor]
Network = Callable[[Mapping[str, Tensor]], Tensor]
RecurrentNetwork = Callable[[Mapping[str, Tensor]], tuple[Tensor, Tensor]]  # and its next state


@dataclass
class Rollout:
    """Arrays are [time, env]. Tensors have a row for each of those steps, in the same order."""

    observations: Observations
    actions: Tensor
    outputs: Tensor
    """What the actor gave, with its graph unless the rollout ran under `torch.no_grad`."""
    rewards: Array
    terminated: Array
    ended: Array
    """True where an episode terminated or was truncated."""
    last_observations: Observations
    """What each env shows after the last step."""
    final_observations: Observations
    """The true last observation of each truncated episode."""
    values: Tensor
    next_values: Array
    """The value of where each step led. Both are 0 until `with_values` fills them in."""

    @property
    def truncated(self) -> Array:
        return np.asarray(self.ended & ~self.terminated)

    def with_values(self, values: Tensor, critic: Network) -> Self:
        """Return the rollout with the `values` of its rows, bootstrapped with `critic`."""
        truncated, final_values = self.truncated, np.zeros_like(self.rewards)
        with torch.no_grad(), learner.acting():
            last_values = critic(self.last_observations).numpy(force=True)
            if truncated.any():
                final_values[truncated] = critic(self.final_observations).numpy(force=True)
        following = np.vstack([self.as_array(values)[1:], last_values])
        next_values = np.where(self.ended, final_values, following)
        return replace(self, values=values, next_values=next_values)

    def as_array(self, rows: Tensor) -> Array:
        """Convert [row, ...] to [time, env, ...]."""
        return rows.numpy(force=True).reshape(*self.ended.shape, *rows.shape[1:])

    def as_rows(self, array: Array) -> Tensor:
        """Convert [time, env] to [row], on the rollout's device."""
        return torch.from_numpy(array.ravel()).to(self.actions.device)

    def of_envs(self, envs: slice) -> Self:
        """Return the part of the rollout that these envs played."""

        def rows(tensor: Tensor) -> Tensor:
            return torch.unflatten(tensor, 0, self.ended.shape)[:, envs].flatten(0, 1)

        chosen = np.zeros_like(self.ended)
        chosen[:, envs] = True
        finals = torch.from_numpy(chosen[self.truncated])
        return replace(
            self,
            observations={name: rows(part) for name, part in self.observations.items()},
            actions=rows(self.actions),
            outputs=rows(self.outputs),
            rewards=self.rewards[:, envs],
            terminated=self.terminated[:, envs],
            ended=self.ended[:, envs],
            last_observations={name: part[envs] for name, part in self.last_observations.items()},
            final_observations={n: part[finals] for n, part in self.final_observations.items()},
            values=rows(self.values),
            next_values=self.next_values[:, envs],
        )


class RolloutCallback:
    """Lets an agent override actions, replace rewards and restore states during a rollout."""

    def before_step(self, actions: Array) -> None:
        """Get the actions that the envs are about to take. They may be changed in place."""

    def after_step(self, rewards: Array, terminated: Array, ended: Array) -> None:
        """Get each env's reward, which may be changed in place, and how its episode stands."""


class RolloutCollector:
    """Steps `setup.env` with actions sampled from an actor. Episodes go on across rollouts."""

    def __init__(
        self,
        setup: Setup,
        inputs: Inputs,
        distribution: Distribution,
        mirror: str = "off",
        state_size: int = 0,
    ) -> None:
        """With a `state_size`, the actor is recurrent, and each episode starts from zeros."""
        self.callbacks: list[RolloutCallback] = []
        self._env, self._rng, self._device = setup.env, setup.rng, setup.device
        self._inputs, self._distribution = inputs, distribution
        self._view = MirroredView(setup, mirror)
        shape = setup.env.num_envs, state_size
        self._state: Array | None = np.zeros(shape, np.float32) if state_size else None

    def collect(self, actor: Network | RecurrentNetwork, n_steps: int) -> Rollout:
        """Take `n_steps` in each env, or fewer if the run has to stop on a slow env.

        The agent's networks act in eval mode. If that changes the policy's outputs and gradients
        are enabled, `outputs` is from one more call of `actor`, on all rows in training mode.
        """
        outputs = []

        def choose(t: int, observations: Mapping[str, Array]) -> Array:
            step = self._tensors(observations)
            result = actor(step)
            if not isinstance(result, Tensor):
                result, self._state = result[0], result[1].numpy(force=True)
            outputs.append(masked(result, step.get("action_masks")))
            return self._distribution.sample(outputs[t].numpy(force=True), self._rng)

        if not (torch.is_grad_enabled() and learner.policy_depends_on_mode()):
            return replace(self.play(choose, n_steps), outputs=torch.cat(outputs))
        rollout = self.play(choose, n_steps)
        result = actor(rollout.observations)
        for_update = result if isinstance(result, Tensor) else result[0]
        return replace(
            rollout, outputs=masked(for_update, rollout.observations.get("action_masks"))
        )

    def play(self, choose: Callable[[int, Mapping[str, Array]], Array], n_steps: int) -> Rollout:
        """Like `collect`, with `choose(t, observations)` for the actions. It gives no `outputs`."""
        with learner.acting():
            return self._play(choose, n_steps)

    def _play(self, choose: Callable[[int, Mapping[str, Array]], Array], n_steps: int) -> Rollout:
        env, view = self._env, self._view
        rewards = np.zeros((n_steps, env.num_envs), np.float32)
        terminated, ended = np.zeros((2, n_steps, env.num_envs), bool)
        current = self._observe()
        stored = {name: np.empty((n_steps, *a.shape), a.dtype) for name, a in current.items()}
        actions, finals = [], []

        for t in range(n_steps):
            for name, part in current.items():
                stored[name][t] = part
                current[name] = stored[name][t]  # a copy, as the env may reuse its arrays
            actions.append(choose(t, current))
            _, rewards[t], is_terminal, truncated, _ = env.step(self._for_env(actions[t]))
            terminated[t] = ended[t] = is_terminal
            if np.count_nonzero(truncated) and (cut_short := truncated & ~terminated[t]).any():
                ended[t] |= cut_short
                finals.append(self._final_observations(cut_short))
            for callback in self.callbacks:
                callback.after_step(rewards[t], terminated[t], ended[t])
            view.begin_episodes(ended[t])
            if self._state is not None:
                self._state = np.where(ended[t][:, None], np.float32(0), self._state)
            current = self._observe()
            if env.must_stop():
                break

        taken, rows = len(actions), len(actions) * env.num_envs
        observations = {name: a[:taken].reshape(rows, *a.shape[2:]) for name, a in stored.items()}
        final_observations = {
            name: np.concatenate([part[:0], *(final[name] for final in finals)])
            for name, part in current.items()
            if name not in ("action_masks", "active")  # a critic needs neither
        }
        return Rollout(
            observations=self._tensors(observations),
            actions=torch.from_numpy(np.concatenate(actions)).to(self._device),
            outputs=torch.empty(rows, 0),
            rewards=rewards[:taken],
            terminated=terminated[:taken],
            ended=ended[:taken],
            last_observations=self._tensors(current),
            final_observations=self._tensors(final_observations),
            values=torch.zeros(rows, device=self._device),
            next_values=np.zeros_like(rewards[:taken]),
        )

    def _observe(self) -> dict[str, Array]:
        parts = self._inputs.arrays(self._view.observations())
        if (masks := self._view.action_masks()) is not None:
            parts["action_masks"] = masks
        if self._env.active is not None:
            parts["active"] = self._env.active
        return parts if self._state is None else parts | {"state": self._state}

    def _final_observations(self, envs: Array) -> dict[str, Array]:
        parts = self._inputs.arrays(self._view.final_observations(envs))
        return parts if self._state is None else parts | {"state": self._state[envs]}

    def _tensors(self, parts: Mapping[str, Array]) -> Observations:
        return {name: torch.from_numpy(part).to(self._device) for name, part in parts.items()}

    def _for_env(self, actions: Array) -> Array:
        """Return the env's actions. Those that a callback overrides are written to `actions`."""
        sampled = self._view.actions(self._distribution.for_env(actions))
        if not self.callbacks:
            return sampled
        taken = sampled.copy()
        for callback in self.callbacks:
            callback.before_step(taken)
        if (changed := (taken != sampled).reshape(len(taken), -1).any(1)).any():
            actions[changed] = self._distribution.from_env(self._view.actions(taken))[changed]
        return taken

    def state_dict(self) -> State:
        return {"flips": self._view.flips, "state": self._state}

    def load_state_dict(self, state: State) -> None:
        self._view.flips = np.asarray(state["flips"]).astype(bool).reshape(self._env.num_envs)
        if self._state is not None and self._env.has_snapshots:  # or else episodes have restarted
            self._state = np.asarray(state["state"], np.float32).reshape(self._state.shape)
