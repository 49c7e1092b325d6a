"""Collects n-step transitions for a replay buffer, for off-policy agents."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zoo.nn import Inputs, ReturnScale
from zoo.protocols.agent import Rows, Setup
from zoo.protocols.capabilities import TEAM
from zoo.protocols.schedules import present
from zoo.rl import learner
from zoo.rl.mirroring import MirroredView
from zoo.rl.turns import OpenTransitions, where_rows
from zoo.state import State

Array = NDArray[Any]
Columns = dict[str, Array]
NEXT = "next "  # begins the names of the columns that hold where a step led
MASKS = "action_masks"
PART = "part "  # begins the names of the columns that hold a part of observations as it came


@dataclass(frozen=True)
class Transitions:
    """A batch of transitions, with observations ready for a network. Tensors are [row, ...]."""

    observations: Mapping[str, Tensor]
    actions: Tensor
    rewards: Tensor
    """The discounted sum over the k steps that a transition spans."""
    discounts: Tensor
    """gamma ** k, or 0 after a termination. A truncated episode still has a future."""
    next_observations: Mapping[str, Tensor]
    action_masks: Tensor | None = None
    next_action_masks: Tensor | None = None

    @classmethod
    def from_rows(cls, rows: Rows, inputs: Inputs) -> Self:
        """Read rows that a `TransitionCollector` gave, or a buffer's sample of them."""
        following = {part: rows[NEXT + part] for part in inputs.shapes}
        columns = rows["actions"], rows["rewards"], rows["discounts"]
        return cls(
            inputs(rows), *columns, inputs(following), rows.get(MASKS), rows.get(NEXT + MASKS)
        )


class TransitionCollector:
    """Steps `setup.env` once in each call, and updates the statistics of `inputs`.

    A transition spans `n_steps` steps, or fewer where its episode ends. With `mirror` as
    "canonical", rows are stored as the network sees them, so updates need not mirror anything.
    """

    def __init__(
        self,
        setup: Setup,
        inputs: Inputs,
        for_env: Callable[[Array], Array],
        gamma: float,
        n_steps: int = 1,
        mirror: str = "off",
        return_scale: ReturnScale | None = None,
    ) -> None:
        """`for_env` converts the actions that are stored to those that the env takes.

        A `return_scale` is shown each episode's discounted return so far. Rows keep raw rewards.
        """
        self.return_scale, self._returns = return_scale, np.zeros(setup.env.num_envs)
        self.view = MirroredView(setup, mirror)
        self.ended = np.zeros(setup.env.num_envs, bool)  # the episodes that the last step ended
        self.env, self._device, self.inputs = setup.env, setup.device, inputs
        self._for_env, self._gamma = for_env, gamma
        self._window: deque[Columns] = deque(maxlen=n_steps)
        self._open = OpenTransitions(setup.env) if TEAM in setup.env.metadata else None
        self._parts: Sequence[str] = ()
        self._episodes: Array | None = None

    def label_rows(self, *parts: str) -> None:
        """Add columns to the rows, for a buffer that needs to know episodes.

        "episode" is a number for each episode, whose remainder by `env.num_envs` is its env.
        "part KEY" and "next part KEY" hold these keys of Dict observations, as the env gave them.
        """
        self._parts, self._episodes = parts, np.arange(self.env.num_envs)

    def collect(
        self,
        act: Callable[[Mapping[str, Tensor]], Array],
        sets_eval_mode: bool = False,
        meanwhile: Callable[[], None] | None = None,
    ) -> Rows:
        """Step with `act`, which maps observations to actions. Return a row for each env.

        `act` runs with the agent's networks in eval mode, unless it `sets_eval_mode` itself. Any
        masks are among the observations, as "action_masks". There are no rows in the first
        `n_steps` - 1 calls, and none for an env whose step completes no transition.

        `meanwhile` is called once the actions are chosen, while any worker processes take them.
        """
        step, active = self._current(), self.env.active
        shown = {k: v for k, v in step.items() if not k.startswith(PART)} if self._parts else step
        observations = self._tensors(shown)
        if active is None and self.inputs.normalizes:
            inputs = self.inputs.observe(observations)
        else:
            if active is not None:
                self.inputs.update(self._tensors({k: v[active] for k, v in shown.items()}))
            inputs = self.inputs(observations)
        with torch.set_grad_enabled(False), nullcontext() if sets_eval_mode else learner.acting():
            actions = act(inputs | {MASKS: observations[MASKS]} if MASKS in step else inputs)
        if actions.dtype == np.float64:  # as from adding numpy's noise, which no network takes
            actions = actions.astype(np.float32)
        env_actions = self.view.actions(self._for_env(actions))
        step["actions"], waiting = actions, None
        if self._episodes is not None:
            step["episode"] = self._episodes
        if self._open:
            self._open.begin(step)
        if meanwhile:
            self.env.begin_step(env_actions)
            meanwhile()
        _, rewards, terminated, truncated, _ = self.env.step(env_actions)
        self.ended, step["rewards"] = terminated | truncated, np.array(rewards, np.float32)
        self._count_episodes()
        if self.return_scale:
            self._returns = present(self._gamma) * self._returns + rewards
            self.return_scale.update(self._returns)
            self._returns[self.ended] = 0
        if self._open:
            active = self._open.complete(rewards, self.ended)
            step, waiting = dict(self._open.columns), self._open.is_open

        following = self._current()
        if np.count_nonzero(self.ended):
            final = self._columns(self.view.final_observations(self.ended))
            if MASKS in step:
                final[MASKS] = self.view.final_action_masks(self.ended)
            for name, part in final.items():
                following[name][self.ended] = part
        step |= {NEXT + name: part for name, part in following.items()}
        if active is not None:
            step["active"] = active
        self._push(step | {"terminated": terminated.copy(), "ended": self.ended}, waiting)
        if len(self._window) != self._window.maxlen:
            return {}
        rows = self._oldest_transition()
        if (kept := rows.pop("active", None)) is not None:
            kept = kept if waiting is None else kept & ~waiting
            rows = {name: column[kept] for name, column in rows.items()} if kept.any() else {}
        return self._tensors(rows)

    def _count_episodes(self) -> None:
        if self._episodes is not None:
            self._episodes = self._episodes + self.ended * self.env.num_envs

    def _push(self, step: Columns, waiting: Array | None) -> None:
        """Move the window on by a step, but for the rows that are `waiting` for their next turn."""
        if waiting is None or not waiting.any():
            self._window.append(step)
            return
        missing = (self._window.maxlen or 0) - len(self._window)
        steps = [*[step | {"active": np.zeros_like(waiting)}] * missing, *self._window, step]
        self._window.extend(
            {name: where_rows(waiting, old[name], new[name]) for name in step}
            for old, new in pairwise(steps)
        )

    def _current(self) -> Columns:
        columns, masks = self._columns(self.view.observations()), self.view.action_masks()
        return columns if masks is None else columns | {MASKS: masks.copy()}

    def _columns(self, observations: Any) -> Columns:
        parts = self.inputs.arrays(observations)
        for key in self._parts:
            parts[PART + key] = np.asarray(observations[key])
        return {name: part.copy() for name, part in parts.items()}  # envs reuse arrays

    def _tensors(self, columns: Columns) -> Rows:
        rows = {name: torch.from_numpy(array) for name, array in columns.items()}
        return rows if self._device == "cpu" else {k: v.to(self._device) for k, v in rows.items()}

    def _oldest_transition(self) -> Columns:
        first, *later = self._window
        rows, gamma = dict(first), np.float32(present(self._gamma))
        rows["discounts"] = gamma * ~rows.pop("terminated")
        ended = rows.pop("ended")
        for step in later:
            longer = {name: step[name] for name in step if name.startswith(NEXT)}
            longer["rewards"] = rows["rewards"] + rows["discounts"] * step["rewards"]
            longer["discounts"] = rows["discounts"] * gamma
            if np.count_nonzero(step["terminated"]):
                longer["discounts"] *= ~step["terminated"]
            if np.count_nonzero(ended):
                for name, column in longer.items():
                    longer[name] = where_rows(ended, rows[name], column)
            rows |= longer
            ended = ended | step["ended"]
        return rows

    def state_dict(self) -> State:
        state: State = {"window": list(self._window), "ended": self.ended, "returns": self._returns}
        state["episodes"] = self._episodes
        return state | {"open": self._open.state_dict()} if self._open else state

    def load_state_dict(self, state: State) -> None:
        steps = ({name: np.asarray(c) for name, c in step.items()} for step in state["window"])
        self._window, self.ended = deque(steps, self._window.maxlen), state["ended"]
        self._returns = state.get("returns", self._returns)
        self._episodes = state.get("episodes")
        if self._open:
            self._open.load_state_dict(state.get("open"))
        if self.env.has_restarted:  # no transition may span that
            self.ended, self._returns = np.ones_like(self.ended), np.zeros_like(self._returns)
            self._count_episodes()
            if self._window:
                self._window[-1]["ended"] = self.ended
