"""Soccer as a PettingZoo env, and as a natively batched vector env with both players."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

import zoo
from zoo_soccer.pitches import Pitches, nearest_moves
from zoo_soccer.rules import GOAL_REWARD
from zoo_soccer.settings import SoccerSettings

Array = NDArray[Any]
Info = dict[str, Any]

PLAYERS = ("green", "red")
METADATA: dict[str, Any] = {
    "name": "soccer",
    "render_modes": ["rgb_array"],
    "render_fps": 20,
    "human_fps": 14,
    "episode_metrics": ("win", "draw", "loss"),
}
KEYS = (("left", "right"), ("down", "up"), ("d", "a"))  # the keys for -1 and 1 of each action


def _render_frame(pitches: Pitches, index: int) -> NDArray[np.uint8]:
    from zoo_soccer.draw import draw  # training needs no pygame

    return draw(pitches.games[index], pitches.settings.time_limit)


def _outcomes(goals: Any) -> Info:
    outcomes = {"win": goals > 0, "draw": goals == 0, "loss": goals < 0}
    return outcomes | {"raw_return": GOAL_REWARD * goals}  # so that shaping is never reported


class Soccer(ParallelEnv):  # type: ignore[misc]
    """Trap the ball with your front, carry it a little, and shoot. The first goal wins."""

    Settings = SoccerSettings
    metadata = METADATA
    controls = "arrows run, A and D turn, space shoots"

    def __init__(self, render_mode: str | None = None, **settings: Any) -> None:
        self.pitches, self.render_mode = Pitches(1, SoccerSettings(**settings)), render_mode
        self.possible_agents, self.agents = list(PLAYERS), list(PLAYERS)
        self.metadata = {**METADATA, "action_names": self.pitches.action_names()}
        self.mirror = self.pitches.mirror()
        self._spaces = {player: self.pitches.spaces() for player in PLAYERS}

    def observation_space(self, agent: str) -> Space[Any]:
        return self._spaces[agent][0]

    def action_space(self, agent: str) -> Space[Any]:
        return self._spaces[agent][1]

    def reset(self, seed: int | None = None, options: Info | None = None) -> tuple[Info, Info]:
        if seed is not None:
            self.pitches.seed(0, seed)
        self.pitches.kick_off(np.ones(1, bool))
        return self._begin(), {player: {} for player in PLAYERS}

    def _begin(self) -> Info:
        self.agents = list(PLAYERS)
        return self._observe()

    def _observe(self) -> Info:
        return dict(zip(PLAYERS, self.pitches.observe()[:, 0], strict=True))

    def step(self, actions: Mapping[str, Any]) -> tuple[Info, Info, Info, Info, Info]:
        rewards, goals, timed_out = self.pitches.step(*([actions[player]] for player in PLAYERS))
        goal, drawn = int(goals[0]), bool(timed_out[0])
        infos: Info = {player: {} for player in PLAYERS}
        if goal or drawn:
            infos, self.agents = {PLAYERS[0]: _outcomes(goal), PLAYERS[1]: _outcomes(-goal)}, []
        return (
            self._observe(),
            dict(zip(PLAYERS, rewards[:, 0].tolist(), strict=True)),
            dict.fromkeys(PLAYERS, goal != 0),
            dict.fromkeys(PLAYERS, drawn),
            infos,
        )

    def render(self) -> Any:
        return _render_frame(self.pitches, 0) if self.render_mode else None

    def snapshot(self) -> Any:
        return self.pitches.snapshot()[0]

    def restore(self, snapshot: Any) -> Info:
        self.pitches.restore([snapshot])
        return self._begin()

    def action_for_keys(self, keys: Sequence[str]) -> Any:
        moves = [(raises in keys) - (lowers in keys) for lowers, raises in KEYS]
        action = np.array([*moves, "space" in keys], np.float32)
        return nearest_moves(action[None])[0] if self.pitches.discrete else action


class SoccerBatch(zoo.BatchedEnv):
    """Observations and actions are pairs of batches. Rewards and infos are the first player's."""

    def __init__(self, num_envs: int, render_mode: str | None = None, **settings: Any) -> None:
        self.pitches = Pitches(num_envs, SoccerSettings(**settings))
        pairs = [spaces.Tuple([space, space]) for space in self.pitches.spaces()]
        super().__init__(num_envs, pairs, {**METADATA, "players": 2}, render_mode)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Any, Info]:
        mask, seeds = self.to_reset(seed, options)
        for index, env_seed in seeds.items():
            self.pitches.seed(index, env_seed)
        self.pitches.kick_off(mask)
        return tuple(self.pitches.observe()), {}

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, Info]:
        rewards, goals, truncated = self.pitches.step(*actions)
        observations, terminated = self.pitches.observe(), goals != 0
        info: Info = {}
        if (ended := terminated | truncated).any():
            final_observations = zip(*observations[:, ended], strict=True)
            info = self.final_info(ended, final_observations, **_outcomes(goals))
            self.pitches.kick_off(ended)
            observations = self.pitches.observe()
        return tuple(observations), rewards[0], terminated, truncated, info

    def render(self) -> tuple[Array, ...] | None:
        if not self.render_mode:
            return None
        return tuple(_render_frame(self.pitches, index) for index in range(self.num_envs))

    def snapshot(self) -> Array:
        return self.pitches.snapshot()

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> tuple[Array, ...]:
        self.pitches.restore(snapshots, indices)
        return tuple(self.pitches.observe())
