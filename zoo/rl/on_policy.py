"""Collects rollouts with the current policy, for on-policy agents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo import recording
from zoo.nn import Bounds, Inputs
from zoo.protocols.agent import Setup
from zoo.rl import learner
from zoo.rl.distributions import Categorical, Distribution, Gaussian, masked
from zoo.rl.mirroring import MirroredView
from zoo.state import State

Array = NDArray[Any]
# By part, as `Inputs.tensors` gives them. Where they apply, there are also "action_masks", a
# recurrent network's "state" before the step, and in a team whether the player is "active".
Observations = dict[str, Tensor]
Network = Callable[[Mapping[str, Tensor]], Tensor]


class ActorStep(NamedTuple):
    """What an actor may give in place of its outputs alone."""

    outputs: Tensor
    state: Tensor | None = None  # of a recurrent network, after the step
    values: Tensor | None = None  # if the same pass gives them


Actor = Callable[[Mapping[str, Tensor]], Tensor | tuple[Tensor, ...] | ActorStep]
# Unless these are replaced, a rollout does their work itself, with all its noise drawn at once.
SAMPLING: dict[type, tuple[Callable[..., Any], ...]] = {
    Categorical: (Categorical.sample, Categorical.mode),
    Gaussian: (Gaussian.sample, Gaussian.mode),
}
CONVERTING = Categorical.for_env, Bounds.for_env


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
    """The value of where each step led. Both are 0 until `with_values` fills them in.

    An actor that gives `values` in its steps fills in those."""
    has_kept_passes: bool = False
    """True if a backend has kept the passes that chose the actions."""

    @property
    def truncated(self) -> Array:
        return np.asarray(self.ended & ~self.terminated)

    def with_values(self, values: Tensor, critic: Network) -> Self:
        """Return the rollout with the `values` of its rows, bootstrapped with `critic`."""
        next_values, truncated = np.empty_like(self.rewards), self.truncated
        next_values[:-1] = self.as_array(values)[1:]
        with torch.set_grad_enabled(False), learner.acting():
            next_values[-1] = critic(self.last_observations).numpy(force=True)
            next_values[self.ended] = 0
            if count := int(np.count_nonzero(truncated)):
                next_values[truncated] = self._final_values(critic, count)
        return replace(self, values=values, next_values=next_values)

    def _final_values(self, critic: Network, count: int) -> Array:
        """The critic always gets as many rows as there are envs, so that one recording serves."""
        envs, finals = self.ended.shape[1], self.final_observations.items()
        batches = np.arange(count + -count % envs).reshape(-1, envs) % count
        values = [
            critic({k: part[rows] for k, part in finals}) for rows in torch.from_numpy(batches)
        ]
        return torch.cat(values).numpy(force=True)[:count]

    def as_array(self, rows: Tensor) -> Array:
        """Convert [row, ...] to [time, env, ...]."""
        return rows.numpy(force=True).reshape(self.ended.shape + rows.shape[1:])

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
            has_kept_passes=False,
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

    def collect(self, actor: Actor, n_steps: int, keeps_passes: bool = False) -> Rollout:
        """Take `n_steps` in each env, or fewer if the run has to stop on a slow env.

        The agent's networks act in eval mode. If that changes the policy's outputs and gradients
        are enabled, `outputs` is from one more call of `actor`, on all rows in training mode. With
        gradients off, a backend replays `actor`, and with `keeps_passes` it keeps what an update on
        the whole rollout can use again.
        """
        distribution, recorder = self._distribution, recording.recorder.get()
        sampling = SAMPLING.get(type(distribution))
        if not (sampling and recording.unchanged(distribution, *sampling)):
            return self._collect(
                actor, n_steps, lambda outputs, _: distribution.sample(outputs, self._rng)
            )
        noise = distribution.noise((n_steps, self._env.num_envs, distribution.size), self._rng)
        if not recorder or torch.is_grad_enabled():
            return self._collect(
                actor, n_steps, lambda outputs, t: distribution.mode(outputs + noise[t])
            )
        with learner.acting():
            given = recorder, actor, torch.from_numpy(noise), keeps_passes
            rollout = self._play_compiled(*given) or self._replay(*given)
        rollout.has_kept_passes = keeps_passes
        return rollout

    def _collect(
        self, actor: Actor, n_steps: int, sample: Callable[[Array, int], Array]
    ) -> Rollout:
        steps: list[ActorStep] = []

        def choose(t: int, observations: Mapping[str, Array]) -> Array:
            steps.append(self._remembered(_step(actor, self._tensors(observations))))
            return sample(steps[t].outputs.numpy(force=True), t)

        rollout = self.play(choose, n_steps)
        if torch.is_grad_enabled() and learner.policy_depends_on_mode():
            return replace(rollout, outputs=_step(actor, rollout.observations).outputs)
        return _with_steps(rollout, steps)

    def _replay(
        self, recorder: recording.Recorder, actor: Actor, noise: Tensor, keeps_passes: bool
    ) -> Rollout:
        steps: list[ActorStep] = []
        by_time = noise.unbind()

        def choose(t: int, observations: Mapping[str, Array]) -> Array:
            given = self, actor, self._tensors(observations), by_time[t]
            if keeps_passes:
                actions, step = recorder.call_as_step(
                    RolloutCollector._sample, given, t, len(noise)
                )
            else:
                actions, step = recorder.call(RolloutCollector._sample, given)
            steps.append(self._remembered(step))
            return actions.numpy()

        return _with_steps(self._play(choose, len(noise)), steps)

    def _remembered(self, step: ActorStep) -> ActorStep:
        if step.state is not None:
            self._state = step.state.numpy(force=True)
        return step

    def _sample(self, actor: Actor, parts: Observations, noise: Tensor) -> tuple[Tensor, ActorStep]:
        step = _step(actor, dict(parts))
        return self._distribution.mode_in_torch(step.outputs + noise), step

    def _sample_for_env(
        self, actor: Actor, parts: Observations, noise: Tensor
    ) -> tuple[Tensor, ...]:
        actions, step = self._sample(actor, parts, noise)
        taken = (
            self._distribution.for_env_in_torch(actions).reshape(actions.shape).to(actions.dtype)
        )
        return taken, actions, step.outputs, *([] if step.values is None else [step.values])

    def _play_compiled(
        self, recorder: recording.Recorder, actor: Actor, noise: Tensor, keeps_passes: bool
    ) -> Rollout | None:
        """Leave the whole rollout to the backend, if all that `_play` would do is step the env."""
        env: Any = self._env
        is_plain = not (self.callbacks or self._view.is_on or self._inputs.centres)
        is_plain &= self._state is None and recording.unchanged(self, *PLAYING)
        is_plain &= getattr(self._distribution.for_env, "__func__", None) in CONVERTING
        if not (is_plain and (env_step := getattr(env, "compiled_step", None))):
            return None
        shape, width = noise.shape[:2], env.observation.shape[1]
        observations = np.empty((len(noise) + 1, env.num_envs, width), np.float32)
        observations[0] = env.observation
        finals, rewards = np.empty_like(observations[1:]), np.empty(shape)
        terminated, truncated = np.empty((2, *shape), bool)
        results = observations[1:], finals, rewards, terminated, truncated
        arguments = self, actor, {"vector": torch.from_numpy(observations)}, noise
        outputs = recorder.play(
            RolloutCollector._sample_for_env, arguments, env_step, results, keeps_passes
        )
        if outputs is None:
            return None
        ended = terminated | truncated
        env.count_steps(observations[-1], rewards, ended)
        actions, actor_outputs, *values = (each.flatten(0, 1) for each in outputs[1:])
        return Rollout(
            observations=self._tensors({"vector": observations[:-1].reshape(-1, width)}),
            actions=actions,
            outputs=actor_outputs,
            rewards=rewards.astype(np.float32),
            terminated=terminated,
            ended=ended,
            last_observations=self._tensors({"vector": observations[-1]}),
            final_observations=self._tensors({"vector": finals[truncated & ~terminated]}),
            values=values[0] if values else torch.zeros(ended.size),
            next_values=np.zeros(shape, np.float32),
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
        tensors = {name: torch.from_numpy(part) for name, part in parts.items()}
        if self._device == "cpu":
            return tensors
        return {name: tensor.to(self._device) for name, tensor in tensors.items()}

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


PLAYING = RolloutCollector.play, RolloutCollector._play


def _step(actor: Actor, parts: Observations) -> ActorStep:
    result = actor(parts)
    step = ActorStep(result) if isinstance(result, Tensor) else ActorStep(*result)
    return ActorStep(masked(step.outputs, parts.get("action_masks")), *step[1:])


def _with_steps(rollout: Rollout, steps: list[ActorStep]) -> Rollout:
    rollout.outputs = torch.cat([step.outputs for step in steps])
    if values := [step.values for step in steps if step.values is not None]:
        rollout.values = torch.cat(values)
    return rollout
