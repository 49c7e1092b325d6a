"""The learner's view of a contest, as an ordinary env whose steps include the opponent's moves."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from zoo.envs import infos
from zoo.envs.joint import OPPONENT_MASK
from zoo.envs.opponent_seat import OpponentSeat, opponent_rng
from zoo.envs.turns import LEARNER_MOVES, TURNS
from zoo.protocols.capabilities import Keyboard, Snapshots, VectorSnapshots
from zoo.protocols.masks import ACTION_MASK, MASKED
from zoo.protocols.policy import Policy
from zoo.spaces import select, stack

Info = dict[str, Any]
ONLY_GAME = np.zeros(1, np.intp)


def player_spaces(contest: Any) -> tuple[Space[Any], Space[Any]]:
    """Return one player's spaces, from a `Joint` or a `Turns` env, or a vector env of those."""
    prefix = "single_" if isinstance(contest, VectorEnv) else ""
    observations = getattr(contest, f"{prefix}observation_space")
    actions = getattr(contest, f"{prefix}action_space")
    return observations if contest.metadata.get(TURNS) else observations[0], actions[1]


def versus(contest: Any, opponent: Policy) -> "Versus":
    return (TurnsVersus if contest.metadata.get(TURNS) else Versus)(contest, opponent)


def vector_versus(contests: VectorEnv, opponent: Policy) -> "VectorVersus":
    kind = VectorTurnsVersus if contests.metadata.get(TURNS) else VectorVersus
    return kind(contests, opponent)


class Versus(gymnasium.Env[Any, Any]):
    """One game against an opponent. It keeps the game's rendering, keys, snapshots and mirror."""

    def __init__(self, contest: Any, opponent: Policy) -> None:
        """Take `contest`, a `Joint` env inside its checked boundary."""
        self._contest, self.game = contest, contest.game
        self._seat = OpponentSeat(opponent, 1, TURNS in contest.metadata)
        self.observation_space, self.action_space = player_spaces(contest)
        self.metadata, self.render_mode = contest.metadata, contest.render_mode
        self._opponent_obs: Any = None
        if isinstance(self.game, Keyboard):
            self.controls, self.action_for_keys = self.game.controls, self.game.action_for_keys
        if isinstance(contest, Snapshots):
            self.snapshot, self.restore = self._snapshot, self._restore
        if self.metadata[MASKED]:
            self.action_masks = self._action_masks
        self.mirror = getattr(self.game, "mirror", None)
        if reflect := getattr(self.mirror, "snapshot", None):
            self.mirror = replace(
                self.game.mirror, snapshot=lambda s: s | {"game": reflect(s["game"])}
            )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        if seed is not None:
            self.np_random = opponent_rng(seed)
        self._seat.forget(ONLY_GAME)
        observation, info = self._contest.reset(seed=seed, options=options)
        return self._learner_observation(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        reply = self._reply(self._opponent_obs, self._contest.masks.get(OPPONENT_MASK))
        observation, *rest = self._contest.step((action, reply))
        return self._learner_observation(observation), *rest

    def _learner_observation(self, observation: Any) -> Any:
        observation, self._opponent_obs = observation
        return observation

    def _reply(self, observation: Any, mask: Any) -> Any:
        batch = stack(self.observation_space, [observation])
        masks = None if mask is None else mask[None]
        return self._seat.act(ONLY_GAME, batch, masks, self.np_random)[0]

    def _action_masks(self) -> NDArray[np.bool_]:
        return np.array(self._contest.masks[ACTION_MASK], bool)

    def render(self) -> Any:
        return self._contest.render()

    def close(self) -> None:
        self._contest.close()

    def _snapshot(self) -> Any:
        opponent = {"rng": self.np_random.bit_generator.state, "opponent": self._seat.states[0]}
        return self._contest.snapshot() | opponent

    def _restore(self, snapshot: Any) -> Any:
        self.np_random.bit_generator.state = snapshot["rng"]
        self._seat.states[0] = snapshot.get("opponent")
        return self._learner_observation(self._contest.restore(snapshot))


class TurnsVersus(Versus):
    """A step runs from the learner's move to its next turn, with all the reward in between."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        observation, info = super().reset(seed=seed, options=options)
        observation, *_, info = self._until_learner_moves((observation, 0.0, False, False, info))
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        return self._until_learner_moves(self._contest.step((1, action)))

    def _until_learner_moves(self, result: Any) -> tuple[Any, float, bool, bool, Info]:
        while not (info := result[-1])[LEARNER_MOVES]:
            mask = info[ACTION_MASK] if self.metadata[MASKED] else None
            result = self._contest.step((1, self._reply(result[0], mask)))
        return result  # type: ignore[no-any-return]

    def _learner_observation(self, observation: Any) -> Any:
        return observation

    def _action_masks(self) -> NDArray[np.bool_]:
        return np.array(self._contest.info[ACTION_MASK], bool)


class VectorVersus(VectorWrapper):
    """A batch of games against `seat.opponents`, which self-play replaces."""

    env: Any  # a `VectorEnv` of contests, which may also have `snapshot` and `restore`

    def __init__(self, contests: VectorEnv, opponent: Policy) -> None:
        super().__init__(contests)
        self.seat = OpponentSeat(opponent, self.num_envs, TURNS in self.metadata)
        self._rng = np.random.default_rng()
        spaces = self.single_observation_space, self.single_action_space = player_spaces(contests)
        self.observation_space, self.action_space = (batch_space(s, self.num_envs) for s in spaces)
        self._games, self._is_masked = np.arange(self.num_envs), self.metadata.get(MASKED)
        self._opponent_obs: Any = None
        self._opponent_masks: Any = None
        if isinstance(contests, VectorSnapshots):
            self.snapshot, self.restore = self._snapshot, self._restore

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        if seed is not None and None not in np.ravel(seed):
            self._rng = opponent_rng(seed)
        self.seat.forget(self._games[(options or {}).get("reset_mask", slice(None))])
        return self._until_learner_moves(*self.env.reset(seed=seed, options=options))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        replies = self.seat.act(self._games, self._opponent_obs, self._opponent_masks, self._rng)
        pair, rewards, terminated, truncated, info = self.env.step((actions, replies))
        for game in self._end(terminated | truncated, info):
            info["final_obs"][game] = info["final_obs"][game][0]
        observations, info = self._until_learner_moves(pair, info)
        return observations, rewards, terminated, truncated, info

    def _until_learner_moves(self, observations: Any, info: Info) -> tuple[Any, Info]:
        self._opponent_masks = info[OPPONENT_MASK] if self._is_masked else None
        return self._learner_observations(observations), info

    def _learner_observations(self, observations: Any) -> Any:
        observations, self._opponent_obs = observations
        return observations

    def _end(self, ended: NDArray[np.bool_], info: Info) -> NDArray[np.intp]:
        if len(games := np.flatnonzero(ended)):
            self.seat.opponents.ended(games, info["final_info"])
            self.seat.forget(games)
        return games

    def _snapshot(self) -> list[Any]:
        """Return (game, generator) for each, and also the opponent's state if it is recurrent."""
        rng = self._rng.bit_generator.state
        return [
            (game, rng) if state is None else (game, rng, state)
            for game, state in zip(self.env.snapshot(), self.seat.states, strict=True)
        ]

    def _restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """Restore games. The opponents' generator and states are restored only with all of them.

        One game that is restored by itself may have another opponent by now.
        """
        games = [snapshot[0] for snapshot in snapshots]
        if indices is None:
            self._rng.bit_generator.state = snapshots[0][1]
            self.seat.states = [each[2] if len(each) > 2 else None for each in snapshots]
        else:
            self.seat.forget(indices)
        if self._opponent_masks is not None:
            rows = self._games if indices is None else list(indices)
            self._opponent_masks[rows] = [game[OPPONENT_MASK] for game in games]
        return self._learner_observations(self.env.restore(games, indices))


class VectorTurnsVersus(VectorVersus):
    """A batch of `TurnsVersus` games. Those where the learner is next wait for the others."""

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        rewards, (terminated, truncated) = (
            np.zeros(self.num_envs),
            np.zeros((2, self.num_envs), bool),
        )
        moves = np.ones(self.num_envs, np.int64)
        finals: infos.Collected = {}  # games end at different moves, and are reported together
        while True:
            observations, reward, *flags, info = self.env.step((moves, actions))
            rewards, terminated, truncated = (
                rewards + reward,
                terminated | flags[0],
                truncated | flags[1],
            )
            for game in self._end(flags[0] | flags[1], info):
                last = {
                    "final_obs": info["final_obs"][game],
                    "final_info": infos.row(info["final_info"], game),
                }
                infos.collect(finals, last, game)
            if info[LEARNER_MOVES].all():
                info |= infos.merge(finals, self.num_envs)
                return observations, rewards, terminated, truncated, info
            moves, actions = self._replies(observations, info)

    def _until_learner_moves(self, observations: Any, info: Info) -> tuple[Any, Info]:
        while not info[LEARNER_MOVES].all():  # no game ends before the learner's first move
            observations, *_, info = self.env.step(self._replies(observations, info))
        return observations, info

    def _replies(self, observations: Any, info: Info) -> tuple[NDArray[np.int64], Any]:
        """Return in which games the opponent moves, and an action for every game."""
        moves = ~info[LEARNER_MOVES]
        games = np.flatnonzero(moves)
        masks = info[ACTION_MASK][games] if self._is_masked else None
        replies = self.seat.act(games, select(observations, games), masks, self._rng)
        return moves.astype(np.int64), select(replies, (moves.cumsum() - 1).clip(0))

    def _learner_observations(self, observations: Any) -> Any:
        return observations
