"""Counts the steps and episodes of a vector env, so that no agent has to."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import NDArray

from zoo.envs.changes import use_method
from zoo.envs.checks.contract import NotRepeated, as_metric
from zoo.envs.checks.layers import layers
from zoo.envs.wrappers.snapshot_bytes import each_to_bytes, from_bytes
from zoo.errors import ZooError
from zoo.protocols.capabilities import (
    ACTIVE,
    GAME_OVER,
    GAME_STEPS,
    IDLE_ROWS,
    LIFE_LOST,
    RAW_RETURN,
    REPLAYS,
    TEAM,
    UNWRAPPED_RETURN,
    CompiledSteps,
    VectorSnapshots,
    metric_names,
)
from zoo.protocols.masks import ACTION_MASK, MASKED, Masks
from zoo.recording import EnvStep, unchanged
from zoo.spaces import is_convolved, select, stack
from zoo.state import State

# The shape is (episodes, metrics), with NaN where an episode does not report a metric.
Episodes = NDArray[np.float64]
# An episode of this many steps may never end, so lending may cut it. Each cut doubles the number.
FIRST_CUT = 1000


def _metric_values(column: Any, envs: NDArray[np.intp], name: str) -> Any:
    """Return one metric of these envs as numbers, from its column in their last infos."""
    values: Any = [column] if isinstance(column, dict) else column[envs]
    is_numeric = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    if is_numeric and np.ndim(values) == 1 and np.isfinite(values).all():
        return values
    return [as_metric(value, name) for value in values]


def final_masks(info: dict[str, Any], shape: tuple[int, ...]) -> Masks:
    """Return the masks in a step's final infos, (env, size), with all actions where it has none."""
    final = info.get("final_info", {})
    masks = np.asarray(final.get(ACTION_MASK, np.ones(shape)), bool)
    return np.asarray(masks | ~masks.any(1, keepdims=True))


class Monitor(VectorWrapper):
    """The vector env that agents and evaluations step. It starts out reset."""

    env: Any  # a `VectorEnv`, which may also have `snapshot` and `restore`

    def __init__(self, env: VectorEnv, seed: int, space: Space[Any] | None = None) -> None:
        """Reset `env`. `space` overrides the observation space that networks are built for."""
        super().__init__(env)
        if space is not None:
            self.single_observation_space = space
        if not is_convolved(self.single_observation_space):  # buffers store only grids by frame
            self.metadata = {key: v for key, v in env.metadata.items() if key != "frame_stack"}
        self.metrics = metric_names(env.metadata)
        self._replays = bool(env.metadata.get(REPLAYS))
        self.has_snapshots = isinstance(env, VectorSnapshots) and not self._replays
        self.has_restarted = False  # True if `load` could not go on with the open episodes
        self.joins_turns = False  # set by a collector that waits for each row's next turn
        self._compiled = env if isinstance(env, CompiledSteps) else None
        self.steps = 0
        self.has_failed = False  # True once a step has raised an error
        self.was_hurried = False  # True once `must_stop` has cut a rollout short
        self.action_masks: Masks | None = None
        self.active: Masks | None = None
        self._is_masked, self._team_size = env.metadata.get(MASKED), env.metadata.get(TEAM)
        self._has_idle_rows = self._team_size or env.metadata.get(IDLE_ROWS)
        self.must_stop: Callable[[], bool] = lambda: False  # if so, an agent ends its rollout early
        self.on_step: Callable[[], None] = lambda: None
        self.on_episodes: Callable[[NDArray[np.intp], Episodes], None] = lambda envs, rows: None
        self._while_lent: State | None = None
        self._endless_from = FIRST_CUT
        self.reset(seed=seed)

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        self.observation, self._info = self.env.reset(**arguments)
        self._read_info()
        self._returns = np.zeros(self.num_envs)
        self._lengths = np.zeros(self.num_envs)
        self._branched = np.zeros(self.num_envs, bool)
        self._has_ended = np.zeros(self.num_envs // (self._team_size or 1), bool)
        return self.observation, self._info

    def begin_step(self, actions: Any) -> None:
        """Let any worker processes start on the `step` that will follow with these actions."""
        if begin := getattr(self.env, "begin_step", None):
            begin(actions)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        try:
            self.observation, rewards, terminated, truncated, self._info = self.env.step(actions)
        except (Exception, KeyboardInterrupt):
            self.has_failed = True
            raise
        self._returns += rewards
        has_ended = terminated | truncated
        if self.active is None:
            self.steps += len(rewards)
            self._lengths += 1
        else:
            self.steps += int(np.count_nonzero(self.active))
            self._lengths += self.active
            # A team's game is one episode, which its first player reports.
            has_ended = self._info[GAME_OVER] if self._team_size else has_ended & self.active
        self._read_info()
        if len(ended := has_ended.nonzero()[0]):
            self._report_episodes(ended)
        if LIFE_LOST in self._info:
            terminated = terminated | self._end_lives(self._info[LIFE_LOST])
        self.on_step()
        return self.observation, rewards, terminated, truncated, self._info

    @property
    def compiled_step(self) -> EnvStep | None:
        """The env's compiled step, if it has one and no `step` on the way has been replaced."""
        env = self._compiled
        is_current = env and env.has_own_step() and unchanged(self, MONITOR_STEP)
        return env.compiled_step if env and is_current else None

    def count_steps(self, observation: Any, rewards: NDArray[Any], ended: Masks) -> None:
        """Count steps, [time, env], that `compiled_step` took. They led to `observation`."""
        self.observation, self._info, first = observation, {}, 0
        for last in sorted({*ended.nonzero()[0].tolist(), len(ended) - 1}):
            self.steps += (last + 1 - first) * self.num_envs
            self._returns += rewards[first : last + 1].sum(0)
            self._lengths += last + 1 - first
            if len(envs := ended[last].nonzero()[0]):
                self._report_episodes(envs)
            first = last + 1
        self.on_step()

    def _report_episodes(self, ended: NDArray[np.intp]) -> None:
        unbranched = ~self._branched[ended]
        self._branched[ended] = False
        self._has_ended[ended // (self._team_size or 1)] = True
        envs = ended[unbranched] // (self._team_size or 1)
        self.on_episodes(envs, self._close_episodes(ended)[unbranched])

    def _read_info(self) -> None:
        if self._is_masked:
            self.action_masks = self._info[ACTION_MASK].astype(bool)
        if self._has_idle_rows:
            self.active = self._info[ACTIVE]

    def _end_lives(self, lost: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Record the current observation as the final one of each env that lost a life."""
        for index in np.flatnonzero(lost):
            final = self._info.setdefault("final_obs", np.empty(self.num_envs, object))
            final[index] = deepcopy(select(self.observation, index))
            self._info["_final_obs"] = self._info.get("_final_obs", False) | lost
        return lost

    def final_observations(self, mask: NDArray[np.bool_]) -> Any:
        """Return the last observations of the masked envs, whose episodes just ended."""
        return stack(self.single_observation_space, list(self._info["final_obs"][mask]))

    def final_action_masks(self, mask: NDArray[np.bool_]) -> Masks:
        """Return the masks that go with `final_observations`. All is legal where none is known."""
        assert self.action_masks is not None
        return final_masks(self._info, self.action_masks.shape)[mask]

    def use_method(self, name: str, use: Callable[[Any], Any]) -> Any:
        """Return `use(method)` for a method of the first env, from wherever that lives.

        It must not change the env, as resuming does not repeat it.
        """
        if of_first_copy := getattr(self.unwrapped, "use_method", None):
            return of_first_copy(name, use)
        return use_method(name, use, self.env)

    def snapshots(self) -> list[bytes]:
        """Return each env's state for `branch`, without the frames that `metadata` declares."""
        saved = each_to_bytes(self.env.snapshot(), "frame_stack" in self.metadata)
        if self.action_masks is None:
            return saved
        return [each + mask.tobytes() for each, mask in zip(saved, self.action_masks, strict=True)]

    def branch(
        self, index: int, snapshot: bytes, frames: Any = None, seed: int | None = None
    ) -> None:
        """Restore one env to a snapshot of any env. The episode that follows is not reported.

        If the env stacks frames, `frames` is the observation there. With a `seed` it draws new
        random numbers, and otherwise those that it drew then.
        """
        self.observation = self.env.restore([from_bytes(snapshot, frames)], [index])
        self._branched[index] = True
        if self.action_masks is not None:
            self.action_masks = self.action_masks.copy()
            mask = snapshot[-self.action_masks.shape[1] :]
            self.action_masks[index] = np.frombuffer(mask, np.uint8)
        reseeding = (layer for layer in layers(self.env) if hasattr(layer, "reseed"))
        if seed is not None and (env := next(reseeding, None)):
            env.reseed(index, seed)

    def _close_episodes(self, ended: NDArray[np.intp]) -> Episodes:
        rows = np.full((len(ended), len(self.metrics)), np.nan)
        rows[:, 0], rows[:, 1] = self._returns[ended], self._lengths[ended]
        self._returns[ended] = self._lengths[ended] = 0
        if not np.isfinite(rows[:, 0]).all():
            raise ZooError("The env gave a reward that is not finite. Check its settings.")
        final = self._info.get("final_info", {})
        if self._team_size:
            rows[:, 1] = final[GAME_STEPS][ended]
            self._lengths.reshape(-1, self._team_size)[ended // self._team_size] = 0
        returns = (0, UNWRAPPED_RETURN), (0, RAW_RETURN)  # the second is better, where it is given
        for column, name in (*returns, *enumerate(self.metrics[2:], 2)):
            if name in final:
                reported = final[f"_{name}"][ended] if f"_{name}" in final else slice(None)
                rows[reported, column] = _metric_values(final[name], ended[reported], name)
        return rows

    @property
    def can_lend(self) -> bool:
        """False if restarting the open episodes now might keep training from ever ending one."""
        if self.has_snapshots or self._has_ended.all():
            return True
        return bool(self._lengths.max() >= self._endless_from)

    def lend(self) -> None:
        """Let an evaluation play on these envs. Call `take_back` before the next step."""
        restarts = {"steps": self.steps, "restarts_anyway": True}
        self._while_lent = self.save() if self.has_snapshots else restarts
        self._endless_from = max(self._endless_from, 2 * int(self._lengths.max()))

    @property
    def is_lent(self) -> bool:
        return self._while_lent is not None

    def take_back(self, seed: int) -> bool:
        """Return False if the open episodes had to restart, for lack of snapshots."""
        state, self._while_lent = self._while_lent, None
        assert state
        self.reset(seed=seed)  # a snapshot may leave out a generator that the evaluation seeded
        self.has_restarted = not self.has_snapshots
        return self.has_snapshots and not self.load(state, seed)

    # Not `state_dict`, or an agent that keeps its env as an attribute would save it again.
    def save(self) -> State:
        if self._while_lent:
            return self._while_lent
        state: State = {"steps": self.steps, "was_hurried": self.was_hurried}
        if self.has_snapshots or (self._replays and not self.has_failed):
            state["replays" if self._replays else "envs"] = self.env.snapshot()
            state["open"] = np.stack([self._returns, self._lengths])
            state["branched"] = self._branched
            state["action_masks"], state["active"] = self.action_masks, self.active
            if hasattr(copies := self.unwrapped, "global_states"):
                state["workers"] = copies.global_states()
        return state

    def load(self, state: State, seed: int) -> str | None:
        """Restore the state from `save`. If the open episodes have to restart, return why."""
        self.steps, self.has_restarted = state["steps"], False
        try:
            self._restore(state)
        except NotRepeated as error:
            self.has_restarted = bool(self.steps)
            if self.steps:
                self.reset(seed=seed)
                return str(error)
        return None

    def _restore(self, state: State) -> None:
        key = "replays" if self._replays else "envs"
        if key not in state or not isinstance(self.env, VectorSnapshots):
            raise NotRepeated("it has no snapshots")
        if state.get("was_hurried"):
            raise NotRepeated("its last rollout was cut short to stop in time")
        if not self.steps and self._replays:
            return
        self.observation = self.env.restore(state[key])
        self._returns, self._lengths = state["open"]
        self._branched, self.action_masks = state["branched"], state.get("action_masks")
        if self._team_size:
            self._info = self.env.info()  # type: ignore[attr-defined]
            self._read_info()
        elif self._has_idle_rows:
            self.active = state["active"]
        if hasattr(copies := self.unwrapped, "set_global_states"):
            copies.set_global_states(state.get("workers", ()))


MONITOR_STEP = Monitor.step
