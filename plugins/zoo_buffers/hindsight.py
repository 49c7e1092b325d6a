"""Hindsight experience replay (Andrychowicz et al., 2017), with the strategy "future"."""

from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch import Tensor

import zoo
from zoo import rl
from zoo_buffers.goal_rewards import GoalRewards
from zoo_buffers.replay import ReplayBuffer

Rows = dict[str, Tensor]
Array = NDArray[Any]

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
REACHED = f"next part {ACHIEVED}"
EXTRA = "extra reward"  # what a step paid beyond its goal's reward, such as a penalty for a fall
MOST_MET = 0.25  # of a sample's new goals, those that were met before their step
REDRAWS = 16  # tries to replace each of the others


class HindsightBuffer(ReplayBuffer):
    """Gives most sampled steps a goal that their episode reached later, and that goal's reward.

    Until it is connected to a collector, it is a plain replay buffer.
    """

    needs_single_steps = True
    relabelled: ClassVar[float] = 0.8  # of each sample, as with four future goals for each step

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        super().__init__(capacity, rng)
        self._rewards: GoalRewards | None = None

    def connect(self, collector: rl.TransitionCollector) -> None:
        space = collector.inputs.space
        if not (isinstance(space, spaces.Dict) and {ACHIEVED, DESIRED} <= set(space.keys())):
            raise zoo.ZooError(
                f"Hindsight replay needs Dict observations with the keys {ACHIEVED} and {DESIRED}. "
                "Use agent.buffer=replay."
            )
        collector.env.use_method("compute_reward", callable)  # or say now that it has none
        collector.label_rows(ACHIEVED, DESIRED)
        self._inputs = collector.inputs
        self._rewards = GoalRewards(collector.env, collector.return_scale)
        self._futures = Futures(self.capacity, collector.env.num_envs)

    def add(self, rows: Rows) -> None:
        if not self._rewards:
            return super().add(rows)
        reached = rows[REACHED].numpy(force=True)
        rows = rows | {EXTRA: torch.zeros_like(rows["rewards"])}
        if self._rewards.are_usable:
            names = f"next part {DESIRED}", "rewards", "discounts"
            desired, paid, discounts = (rows[name].numpy(force=True) for name in names)
            extra = self._rewards.check(reached, desired, paid, discounts == 0)
            rows[EXTRA].copy_(torch.from_numpy(extra))
            # Or the normaliser would know only the env's own goals, which may all be the same.
            self._inputs.update(self._with_goals(rows, reached))
        indices = self._next_indices(rows)
        self._futures.add(indices, rows["episode"].numpy(force=True)[-len(indices) :])
        kept = (name for name in rows if name != "episode" and "part " not in name)
        return super().add({name: rows[name] for name in (*kept, REACHED)})

    def sample(self, size: int) -> Rows:
        if not (self._rewards and self._rewards.are_usable):
            rows = super().sample(size)
            return {name: rows[name] for name in rows if name not in (REACHED, EXTRA)}
        count = round(self.relabelled * size)
        indices, goals = self._draw_with_goals(count, self._rewards)
        rows = self._rows_at(np.concatenate([indices, self.draw(size - count)]))
        reached, extra = rows.pop(REACHED), rows.pop(EXTRA)
        rewards = self._rewards(reached[:count].numpy(force=True), goals)
        goes_on = ~self._rewards.ends(rewards, goals)
        if np.isnan(rewards).any():  # the checks will soon have seen enough to say why
            return rows
        rows["rewards"][:count] = torch.from_numpy(rewards).to(reached.device) + extra[:count]
        rows["discounts"][:count] *= torch.from_numpy(goes_on).to(reached.device)
        return self._with_goals(rows, goals)

    def _draw_with_goals(self, count: int, rewards: GoalRewards) -> tuple[Array, Array]:
        """Return rows' indices and later goals, of which few were met before the row's step.

        Until an arm touches its block, the block stays where it is, so nearly every goal in
        hindsight is met already. Such rows teach only how to stay (Manela and Biess, 2021).
        """

        def candidates(size: int) -> tuple[Array, Array, Array]:
            indices = self.draw(size)
            places = self._futures.previous(indices), self._futures.draw(indices, self.rng)
            before, goals = (self.column_at(REACHED, each).numpy(force=True) for each in places)
            return indices, goals, rewards(before, goals) == rewards(goals, goals)

        indices, goals, were_met = candidates(count)
        surplus = np.flatnonzero(were_met)[round(MOST_MET * count) :]
        if len(surplus):
            other_indices, other_goals, were_met = candidates(REDRAWS * len(surplus))
            found = np.flatnonzero(~were_met)[: len(surplus)]
            replaced = surplus[: len(found)]
            indices[replaced], goals[replaced] = other_indices[found], other_goals[found]
        return indices, goals

    def _with_goals(self, rows: Rows, goals: Array) -> Rows:
        """Return the rows with these desired goals in the first ones, before and after the step."""
        key, columns, stored = self._inputs.stored_part(DESIRED, goals)
        changed = {name: rows[name].clone() for name in (key, f"next {key}")}
        for column in changed.values():
            column[: len(goals), columns] = torch.from_numpy(stored).to(column.device)
        return rows | changed

    def state_dict(self) -> dict[str, Any]:
        if not self._rewards:
            return super().state_dict()
        own = {"rewards": self._rewards.state_dict(), "futures": self._futures.state_dict()}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if self._rewards:
            self._rewards.load_state_dict(state["rewards"])
            self._futures.load_state_dict(state["futures"])


class Futures:
    """Finds the later rows of a row's episode, in a ring where the envs' rows are interleaved.

    An env's *time* counts its rows. If one env gives far more than its share of them, its oldest
    rows may be led to another episode. That is harmless, as the reward is computed for any goal.
    """

    def __init__(self, capacity: int, envs: int) -> None:
        self._counts = np.zeros(envs, np.int64)
        self._indices = np.zeros((2 * capacity // envs + 1, envs), np.int32)  # by time and env
        self._episodes, self._times = np.zeros((2, capacity), np.int64)  # by index in the ring
        self._last_times = np.zeros(2 * capacity, np.int64)  # by episode

    def add(self, indices: Array, episodes: Array) -> None:
        """Note where these rows went, of which each env has at most one."""
        envs = episodes % len(self._counts)
        times = self._counts[envs]
        self._counts[envs] += 1
        self._indices[times % len(self._indices), envs] = indices
        self._episodes[indices], self._times[indices] = episodes, times
        self._last_times[episodes % len(self._last_times)] = times

    def draw(self, indices: Array, rng: np.random.Generator) -> Array:
        """Return for each index itself or a later one of its episode, all equally likely."""
        episodes, times = self._episodes[indices], self._times[indices]
        left = np.maximum(self._last_times[episodes % len(self._last_times)] - times, 0)
        later = times + (rng.random(len(indices)) * (left + 1)).astype(np.int64)
        drawn = self._indices[later % len(self._indices), episodes % len(self._counts)]
        return np.asarray(drawn, np.int64)

    def previous(self, indices: Array) -> Array:
        """Return for each index the one before it in its episode, or itself if there is none."""
        episodes, times = self._episodes[indices], self._times[indices] - 1
        earlier = self._indices[times % len(self._indices), episodes % len(self._counts)]
        return np.where(self._episodes[earlier] == episodes, earlier, indices)

    def state_dict(self) -> dict[str, Array]:
        """Leave out each array's end while that is still empty."""
        used = int(self._counts.max()) * len(self._counts)
        arrays = vars(self).items()
        return {name: each.reshape(-1)[: max(used, len(self._counts))] for name, each in arrays}

    def load_state_dict(self, state: dict[str, Array]) -> None:
        for name, each in vars(self).items():
            each.reshape(-1)[: len(state[name])] = state[name]
