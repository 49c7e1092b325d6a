"""Collects rollouts with the current policy, for on-policy agents."""

import itertools
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo import recording
from zoo.nn import Bounds, Inputs
from zoo.protocols.agent import Setup
from zoo.protocols.capabilities import TEAM
from zoo.rl import learner
from zoo.rl.distributions import Categorical, Distribution, Gaussian, Joint, masked
from zoo.rl.mirroring import MirroredView
from zoo.rl.turns import OpenTransitions, where_rows
from zoo.spaces import leaves, map_arrays
from zoo.state import State

Array = NDArray[Any]
# By part, as `Inputs.tensors` gives them. Where they apply, there are also "action_masks", a
# recurrent network's "state" before the step, and whether the row is "active".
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
    Joint: (Joint.sample, Joint.mode),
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
            if truncated.any():
                next_values[truncated] = self._final_values(critic, int(truncated.sum()))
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

    def before_step(self, actions: Any) -> None:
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
        self._open = OpenTransitions(setup.env) if TEAM in setup.env.metadata else None

    def collect(self, actor: Actor, n_steps: int, keeps_passes: bool = False) -> Rollout:
        """Take `n_steps` in each env, or fewer if the run has to stop on a slow env.

        The agent's networks act in eval mode. If that changes the policy's outputs and gradients
        are enabled, `outputs` is from one more call of `actor`, on all rows in training mode. With
        gradients off, a backend replays `actor`, and with `keeps_passes` it keeps what an update on
        the whole rollout can use again.

        A team plays until one of its rows has `n_steps` transitions, and `outputs` is always from
        such a call.
        """
        distribution, recorder = self._distribution, recording.recorder.get()
        if self._open:
            return self._collect_turns(actor, n_steps)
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

    def _collect_turns(self, actor: Actor, n_steps: int) -> Rollout:
        def step(parts: Observations) -> ActorStep:
            if (recorder := recording.recorder.get()) and not torch.is_grad_enabled():
                return recorder.call(RolloutCollector._act, (self, actor, parts))
            return _step(actor, parts)

        def choose(t: int, observations: Mapping[str, Array]) -> Array:
            outputs = self._remembered(step(self._tensors(observations))).outputs
            return self._distribution.sample(outputs.numpy(force=True), self._rng)

        with torch.no_grad():
            rollout = self.play(choose, n_steps)
        with nullcontext() if torch.is_grad_enabled() else learner.acting():
            return _with_steps(rollout, [step(rollout.observations)])

    def _act(self, actor: Actor, parts: Observations) -> ActorStep:
        return _step(actor, dict(parts))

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
        if step.state is not None and self._state is not None:
            state, active = step.state.numpy(force=True), self._env.active
            self._state = state if active is None else where_rows(active, state, self._state)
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
            return (self._play_turns if self._open else self._play)(choose, n_steps)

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

        taken = len(actions)
        columns = {name: column[:taken] for name, column in stored.items()}
        columns |= {"actions": np.stack(actions), "rewards": rewards[:taken]}
        return self._rollout(columns, terminated[:taken], ended[:taken], current, finals)

    def _play_turns(
        self, choose: Callable[[int, Mapping[str, Array]], Array], n_steps: int
    ) -> Rollout:
        """Put each row's transitions one after another, with inactive steps before the first."""
        env, open_ones, rows = self._env, self._open, np.arange(self._env.num_envs)
        assert open_ones
        counts, stored, current = np.zeros(len(rows), int), dict[str, Array](), self._observe()
        finals: dict[tuple[int, int], dict[str, Array]] = {}  # by a row's count, and the row
        for t in itertools.count():
            actions = choose(t, current)
            taken = self._for_env(actions)
            open_ones.begin(current | {"actions": actions})
            _, rewards, terminated, truncated, _ = env.step(taken)
            rewards, ended = rewards.astype(np.float32), terminated | truncated
            for callback in self.callbacks:
                callback.after_step(rewards, terminated, ended)
            done = open_ones.complete(rewards, ended)
            step = open_ones.columns | {"terminated": terminated, "ended": ended}
            for name, column in step.items():
                if name not in stored:
                    stored[name] = np.repeat(column[None], n_steps, 0)
                stored[name][counts[done], rows[done]] = column[done]
            for row in np.flatnonzero(done & ended & ~terminated).tolist():
                finals[counts[row], row] = self._final_observations(rows == row)
            counts += done
            self._view.begin_episodes(ended)
            if self._state is not None:
                self._state = np.where(ended[:, None], np.float32(0), self._state)
            current = self._observe()
            if counts.max() == n_steps or (counts.any() and env.must_stop()):
                break

        places = np.arange(length := counts.max())[:, None] - (length - counts)
        columns = {name: column[places.clip(0), rows] for name, column in stored.items()}
        is_filler = places < 0
        columns["active"], columns["rewards"] = (
            ~is_filler,
            np.where(is_filler, 0, columns["rewards"]),
        )
        terminated, ended = (columns.pop(name) | is_filler for name in ("terminated", "ended"))
        waiting = open_ones.is_open
        last = {k: where_rows(waiting, open_ones.columns[k], part) for k, part in current.items()}
        order = sorted(finals, key=lambda key: (key[0] - counts[key[1]], key[1]))
        return self._rollout(columns, terminated, ended, last, [finals[key] for key in order])

    def _rollout(
        self,
        columns: dict[str, Array],
        terminated: Array,
        ended: Array,
        current: dict[str, Array],
        finals: list[dict[str, Array]],
    ) -> Rollout:
        """`columns` has the observations' parts, "actions" and "rewards", as [time, env, ...]."""
        rewards, rows = columns.pop("rewards"), ended.size
        observations = self._tensors({k: a.reshape(rows, *a.shape[2:]) for k, a in columns.items()})
        final_observations = {
            name: np.concatenate([part[:0], *(final[name] for final in finals)])
            for name, part in current.items()
            if name not in ("action_masks", "active")  # a critic needs neither
        }
        return Rollout(
            actions=observations.pop("actions"),
            observations=observations,
            outputs=torch.empty(rows, 0),
            rewards=rewards,
            terminated=terminated,
            ended=ended,
            last_observations=self._tensors(current),
            final_observations=self._tensors(final_observations),
            values=torch.zeros(rows, device=self._device),
            next_values=np.zeros_like(rewards),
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

    def _for_env(self, actions: Array) -> Any:
        """Return the env's actions. Those that a callback overrides are written to `actions`."""
        sampled = self._view.actions(self._distribution.for_env(actions))
        if not self.callbacks:
            return sampled
        taken = map_arrays(np.copy, sampled)
        for callback in self.callbacks:
            callback.before_step(taken)
        differences = leaves(
            self._env.single_action_space, map_arrays(np.not_equal, taken, sampled)
        )
        changed = np.any([part.reshape(len(part), -1).any(1) for _, part in differences], 0)
        if changed.any():
            actions[changed] = self._distribution.from_env(self._view.actions(taken))[changed]
        return taken

    def state_dict(self) -> State:
        state = {"flips": self._view.flips, "state": self._state}
        return state | {"open": self._open.state_dict()} if self._open else state

    def load_state_dict(self, state: State) -> None:
        self._view.flips = np.asarray(state["flips"]).astype(bool).reshape(self._env.num_envs)
        if self._state is not None:
            saved = np.asarray(state["state"], np.float32).reshape(self._state.shape)
            self._state = np.zeros_like(saved) if self._env.has_restarted else saved
        if self._open:
            self._open.load_state_dict(state.get("open"))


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
