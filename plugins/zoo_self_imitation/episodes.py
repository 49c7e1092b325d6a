"""Joins rollouts into whole episodes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo import rl
from zoo_actor_critic import A2CSettings

Array = NDArray[Any]
# A column for each part of the observation, and "actions", "rewards" and, once it ends, "returns".
# Stacked frames are stored once, as FRAMES: step t observed FRAMES[t : t + the stack's depth].
# Snapshots are concatenated in SNAPSHOTS, with their lengths in SIZES.
Episode = dict[str, Array]
STACK, FRAMES, SNAPSHOTS, SIZES = "grid0", "frames", "snapshots", "sizes"


class OpenEpisodes:
    """Holds each env's unfinished episode, and truncates one that reaches `max_length` steps."""

    def __init__(self, envs: int, stacked: bool, max_length: int, settings: A2CSettings) -> None:
        self._stacked, self._max_length, self._settings = stacked, max_length, settings
        self._pieces: list[list[Episode]] = [[] for _ in range(envs)]
        self._lengths = np.zeros(envs, np.int64)

    def add(
        self,
        rollout: rl.Rollout,
        extra: Mapping[str, Array] | None = None,
        snapshots: Sequence[Sequence[bytes]] = (),
    ) -> list[Episode]:
        """Return the episodes that this rollout ends. `extra` and `snapshots` are [time, env]."""
        rows = rollout.observations | {"actions": rollout.actions}
        columns = {name: rollout.as_array(column) for name, column in rows.items()}
        columns |= {"rewards": rollout.rewards, **(extra or {})}
        finished = []
        for env, start, stop in _segments(rollout.ended):
            if "active" in columns and not columns["active"][start, env]:
                continue
            piece = {name: column[start:stop, env].copy() for name, column in columns.items()}
            if self._stacked:
                stacks = piece.pop(STACK)
                piece[FRAMES] = stacks[:, -1].copy()
                if not self._pieces[env]:  # an episode also needs the older frames of its start
                    piece[FRAMES] = np.concatenate([stacks[0, :-1], piece[FRAMES]])
            if env_snapshots := [step[env] for step in snapshots[start:stop]]:
                piece[SNAPSHOTS] = np.frombuffer(b"".join(env_snapshots), np.uint8)
                piece[SIZES] = np.array([len(snapshot) for snapshot in env_snapshots])
            self._pieces[env].append(piece)
            self._lengths[env] += stop - start
            if rollout.ended[stop - 1, env] or self._lengths[env] >= self._max_length:
                finished.append(self._close(env, rollout.next_values[stop - 1, env]))
        return finished

    def _close(self, env: int, final_value: float) -> Episode:
        episode, gamma = _concatenate(self._pieces[env]), self._settings.gamma
        self._pieces[env], self._lengths[env] = [], 0
        if self._settings.transformed_bellman:
            plain_value = float(rl.signed_parabolic(final_value))
            plain = rl.discounted_returns(episode["rewards"], plain_value, gamma)
            returns = rl.signed_hyperbolic(plain)
        else:
            returns = rl.discounted_returns(episode["rewards"], float(final_value), gamma)
        return episode | {"returns": returns.astype(np.float32)}

    def drop_open(self) -> None:
        self._pieces, self._lengths = [[] for _ in self._pieces], np.zeros_like(self._lengths)

    def state_dict(self) -> dict[str, Any]:
        self._pieces = [[_concatenate(pieces)] if pieces else [] for pieces in self._pieces]
        return {"pieces": [list(pieces) for pieces in self._pieces], "lengths": self._lengths}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._pieces, self._lengths = state["pieces"], state["lengths"]


def _segments(ended: Array) -> Iterator[tuple[int, int, int]]:
    """Yield (env, start, stop) for each run of steps that belong to one episode."""
    stops = ended.copy()
    stops[-1] = True
    start = 0
    for env, last in np.argwhere(stops.T).tolist():
        yield env, start, last + 1
        start = (last + 1) % len(ended)


def _concatenate(pieces: Sequence[Episode]) -> Episode:
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def stack_at(episode: Episode, step: int) -> Array:
    depth = len(episode[FRAMES]) - len(episode["returns"]) + 1
    return episode[FRAMES][step : step + depth]


def snapshot_at(episode: Episode, step: int) -> bytes:
    start = episode[SIZES][:step].sum()
    return episode[SNAPSHOTS][start : start + episode[SIZES][step]].tobytes()
