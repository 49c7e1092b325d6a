"""The learner's view of a contest that is natively vectorised, as pairs of batches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import VectorWrapper
from gymnasium.vector.utils import batch_space

from zoo.envs.games.seats import OpponentSeat, Seat, opponent_rng
from zoo.protocols.capabilities import VectorSnapshots

Info = dict[str, Any]


class Pairs(VectorWrapper):
    """The learner is the first player. The second is `seat.opponents`, which self-play replaces."""

    env: Any

    def __init__(self, pairs: Any, seat: Seat) -> None:
        super().__init__(pairs)
        spaces = pairs.single_observation_space[0], pairs.single_action_space[0]
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(s, self.num_envs) for s in spaces)
        self.seat = OpponentSeat(seat(*spaces, "player"), self.num_envs)
        self._games, self._rng = np.arange(self.num_envs), np.random.default_rng()
        self._seen: Any = None  # by the opponents
        if isinstance(pairs, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        if seed is not None and None not in np.ravel(seed):
            self._rng = opponent_rng(seed)
        self.seat.forget(self._games[(options or {}).get("reset_mask", slice(None))])
        (observations, self._seen), info = self.env.reset(seed=seed, options=options)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        replies = self.seat.act(self._games, self._seen, None, self._rng)
        pair, rewards, terminated, truncated, info = self.env.step((actions, replies))
        observations, self._seen = pair
        if len(games := np.flatnonzero(terminated | truncated)):
            self.seat.opponents.ended(games, info["final_info"])
            self.seat.forget(games)
            for game in games:
                info["final_obs"][game] = info["final_obs"][game][0]
        return observations, rewards, terminated, truncated, info

    def _snapshot(self) -> list[Any]:
        """Return (game, generator) for each, and also the opponent's state if it is recurrent."""
        rng = self._rng.bit_generator.state
        return [
            (game, rng) if state is None else (game, rng, state)
            for game, state in zip(self.env.snapshot(), self.seat.states, strict=True)
        ]

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """One game that is restored by itself may have another opponent by now."""
        if indices is None:
            self._rng.bit_generator.state = snapshots[0][1]
            self.seat.states = [each[2] if len(each) > 2 else None for each in snapshots]
        else:
            self.seat.forget(indices)
        observations, self._seen = self.env.restore([each[0] for each in snapshots], indices)
        return observations
