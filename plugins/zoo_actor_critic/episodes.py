"""Joins rollouts into whole episodes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zoo_actor_critic.collector import Rollout
from zoo_actor_critic.returns import Array, discounted, h, h_inverse
from zoo_actor_critic.settings import A2CSettings

# A column for each part of the observation, and "choices", "rewards" and in the end "returns".
# Stacked pictures are there once, as FRAMES: step t saw FRAMES[t : t + the stack's depth].
# Snapshots lie end to end in SNAPSHOTS, with their lengths in SIZES.
Episode = dict[str, Array]
STACK, FRAMES, SNAPSHOTS, SIZES = "grid0", "frames", "snapshots", "sizes"


class Episodes:
    """Holds each env's open episode. One that reaches `longest` steps is cut, as by a limit."""

    def __init__(self, envs: int, stacked: bool, longest: int, settings: A2CSettings) -> None:
        self._stacked, self._longest, self._settings = stacked, longest, settings
        self._pieces: list[list[Episode]] = [[] for _ in range(envs)]
        self._lengths = np.zeros(envs, np.int64)

    def add(
        self,
        rollout: Rollout,
        extra: Mapping[str, Array] | None = None,
        snapshots: Sequence[Sequence[bytes]] = (),
    ) -> list[Episode]:
        """Give the episodes that this rollout ends. The other two are [time, env], as it is."""
        shape = rollout.ended.shape
        columns = {
            name: column.numpy(force=True).reshape(*shape, *column.shape[1:])
            for name, column in rollout.rows.items()
            if name not in ("advantages", "returns")
        } | {"rewards": rollout.rewards, **(extra or {})}
        finished = []
        for env, start, stop in _stretches(rollout.ended):
            piece = {name: column[start:stop, env].copy() for name, column in columns.items()}
            if self._stacked:
                stacks = piece.pop(STACK)
                earlier = stacks[0, : 0 if self._pieces[env] else -1]
                piece[FRAMES] = np.concatenate([earlier, stacks[:, -1]])
            if own := [step[env] for step in snapshots[start:stop]]:
                piece[SNAPSHOTS] = np.frombuffer(b"".join(own), np.uint8)
                piece[SIZES] = np.array([len(snapshot) for snapshot in own])
            self._pieces[env].append(piece)
            self._lengths[env] += stop - start
            if rollout.ended[stop - 1, env] or self._lengths[env] >= self._longest:
                finished.append(self._close(env, rollout.next_values[stop - 1, env]))
        return finished

    def _close(self, env: int, final_value: float) -> Episode:
        episode, gamma = _joined(self._pieces[env]), self._settings.gamma
        self._pieces[env], self._lengths[env] = [], 0
        if self._settings.transformed_bellman:
            returns = h(discounted(episode["rewards"], float(h_inverse(final_value)), gamma))
        else:
            returns = discounted(episode["rewards"], float(final_value), gamma)
        return episode | {"returns": returns.astype(np.float32)}

    def drop_open(self) -> None:
        self._pieces, self._lengths = [[] for _ in self._pieces], np.zeros_like(self._lengths)

    def state_dict(self) -> dict[str, Any]:
        self._pieces = [[_joined(pieces)] if pieces else [] for pieces in self._pieces]
        return {"pieces": [list(pieces) for pieces in self._pieces], "lengths": self._lengths}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pieces, self._lengths = state["pieces"], state["lengths"]


def _stretches(ended: Array) -> Iterator[tuple[int, int, int]]:
    """The env, the start and the stop of each run of steps that belong to one episode."""
    stops = ended.copy()
    stops[-1] = True
    start = 0
    for env, last in np.argwhere(stops.T).tolist():
        yield env, start, last + 1
        start = (last + 1) % len(ended)


def _joined(pieces: Sequence[Episode]) -> Episode:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def stack_at(episode: Episode, step: int) -> Array:
    depth = len(episode[FRAMES]) - len(episode["returns"]) + 1
    return episode[FRAMES][step : step + depth]


def snapshot_at(episode: Episode, step: int) -> bytes:
    start = episode[SIZES][:step].sum()
    return episode[SNAPSHOTS][start : start + episode[SIZES][step]].tobytes()
