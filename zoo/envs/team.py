"""A game whose players all follow one shared policy.

`Team` is one game, whose observations and actions are batches with a row for each player.
`VectorTeam` turns many of those into a vector env with an env for each player, as SuperSuit does.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from zoo.envs import infos as merging
from zoo.envs.contract import (
    ContractError,
    Reset,
    as_flag,
    as_info,
    as_metric,
    as_reward,
    unpack_step,
)
from zoo.envs.frames import Frames
from zoo.envs.layers import StepLimited
from zoo.envs.players import Players
from zoo.envs.turns import reset_turns
from zoo.protocols.capabilities import RAW_RETURN, UNWRAPPED_RETURN, VectorSnapshots, metric_names
from zoo.protocols.masks import ACTION_MASK, by_entry, option_counts
from zoo.spaces import map_arrays, select, stack
from zoo.state import State

TEAM = "team_size"  # in the metadata: the number of players
# In a `Team`'s info, for each player: whether it is in the game now, and what the step gave it.
ACTIVE, REWARDS, TERMINATED, TRUNCATED = "active", "rewards", "terminations", "truncations"
GAME_OVER = "game_over"  # in a `VectorTeam`'s info: true for the first player of a game that ended

Info = dict[str, Any]


class OneMoveAtATime:
    """An AECEnv with a ParallelEnv's methods. A step ignores all actions but the mover's."""

    def __init__(self, game: Any) -> None:
        self._game = game

    @property
    def agents(self) -> list[Any]:
        return list(self._game.agents)

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, Any]:
        reset_turns(self._game, seed, options)
        return self._observations(self.agents), self._game.infos

    def step(self, actions: Mapping[Any, Any]) -> tuple[Any, ...]:
        game = self._game
        game.step(actions[game.agent_selection])
        results = [
            dict(each) for each in (game.rewards, game.terminations, game.truncations, game.infos)
        ]
        _, terminations, truncations, _ = results
        last = self._observations([n for n in game.agents if terminations[n] or truncations[n]])
        while game.agents and (
            game.terminations[mover := game.agent_selection] or game.truncations[mover]
        ):
            game.step(None)  # this is how a player leaves
        return self._observations(game.agents) | last, *results

    def _observations(self, names: list[Any]) -> dict[Any, Any]:
        return {name: self._game.observe(name) for name in names}


class Team(StepLimited, gymnasium.Env[Any, Any]):
    """It ends when the last player leaves. Its reward and its return are means over the players.

    The row of a player who is not in the game holds a stale observation, and its action is ignored.
    """

    def __init__(self, players: Players, time_limit: int = 0, frame_stack: int = 1) -> None:
        self.game, self._players, self.step_limit = players.game, players, time_limit
        self._parallel, self._waits = players.game, False
        if players.takes_turns:
            from pettingzoo.utils.conversions import aec_to_parallel

            self._waits = players.has_snapshots or not players.metadata().get("is_parallelizable")
            self._parallel = (OneMoveAtATime if self._waits else aec_to_parallel)(players.game)
        size, space = len(players.names), players.observation_space
        self._frames = Frames(space, frame_stack, size) if frame_stack > 1 else None
        self.player_spaces = self._frames.space if self._frames else space, players.action_space
        self.observation_space, self.action_space = (
            batch_space(s, size) for s in self.player_spaces
        )
        self.metadata = players.metadata(**{TEAM: size})
        self.render_mode = getattr(self.game, "render_mode", None)
        self._reset, self._metrics = Reset(self._parallel), metric_names(self.metadata)[2:]
        self.last_infos: list[Info] = [{} for _ in range(size)]
        self._state: State = {}
        if players.masks:
            self.action_masks = lambda: self._state["masks"].astype(bool)
        if players.has_snapshots:
            self.snapshot, self.restore = self._snapshot, self._restore

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, Info]:
        observations, infos = self._reset(seed, options)
        players, size = self._players, len(self._players.names)
        if not (isinstance(observations, Mapping) and observations.keys() & set(players.names)):
            raise ContractError("the observations have no entry for any player")
        anyone = next(observations[name] for name in players.names if name in observations)
        self._state = {
            "rows": [players.observation(anyone)] * size,
            "masks": np.ones((size, players.masks.size if players.masks else 0), np.int8),
            "steps": 0,
            "returns": np.zeros(size),
            "metrics": np.full((size, len(self._metrics)), np.nan),
            ACTIVE: np.zeros(size, bool),
            "left": np.zeros(size, bool),
        }
        nobody = np.zeros(size, bool)
        return self._observe(observations, infos, np.zeros(size), nobody, nobody)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, Info]:
        players, state = self._players, self._state
        playing = {players.names[i]: i for i in np.flatnonzero(state[ACTIVE]).tolist()}
        actions = {name: players.action(select(action, i)) for name, i in playing.items()}
        observations, *results, infos = unpack_step(self._parallel.step(actions))
        if not all(isinstance(each, Mapping) for each in (observations, *results)):
            raise ContractError("step has to return dicts, with an entry for each player")
        rewards, (terminated, truncated) = (
            np.zeros(len(players.names)),
            np.zeros((2, len(players.names)), bool),
        )
        for name, i in playing.items():
            if any(name not in each for each in results):
                raise ContractError(f"step gave the player {name!r} no reward, or no ending flags")
            reward = as_reward(results[0][name])
            state["returns"][i] += players.own_rewards([name], [reward])[0]
            rewards[i] = players.reward(reward)
            terminated[i] = as_flag(results[1][name], "a termination")
            truncated[i] = as_flag(results[2][name], "a truncation")
        state["steps"] += 1
        is_out_of_time = bool(self.step_limit and state["steps"] >= self.step_limit)
        truncated |= is_out_of_time & state[ACTIVE] & ~terminated
        batch, info = self._observe(observations, infos, rewards, terminated, truncated)
        if info[ACTIVE].any() and not is_out_of_time:
            return batch, float(rewards.mean()), False, False, info
        is_truncated = bool(info[TRUNCATED].any() or info[ACTIVE].any())
        return batch, float(rewards.mean()), not is_truncated, is_truncated, info | self._scores()

    def _observe(
        self, observations: Any, infos: Any, rewards: Any, terminated: Any, truncated: Any
    ) -> tuple[Any, Info]:
        """Take in a reset's or a step's results, and return the observations and the info."""
        players, state, was_active = self._players, self._state, self._state[ACTIVE]
        listed = getattr(self._parallel, "agents", players.names)
        present = np.array([name in listed and name in observations for name in players.names])
        terminated = terminated | (was_active & ~present & ~truncated)
        state["left"] = state["left"] | terminated | truncated
        active = state[ACTIVE] = present & ~state["left"]
        for i in np.flatnonzero(active | was_active).tolist():
            name = players.names[i]
            info = self.last_infos[i] = as_info(as_info(infos).get(name))
            if name in observations:
                state["rows"][i] = players.observation(observations[name])
            if players.masks:
                state["masks"][i] = self._mask(name, observations.get(name), info, active[i])
            if not active[i]:
                state["metrics"][i] = [as_metric(info.get(key), key) for key in self._metrics]
        if self._frames:
            rows = stack(players.observation_space, state["rows"])
            self._frames.push(rows)
            self._frames.restart(~was_active, rows)
        # A row with no player ends in every step, so that nothing carries over from it.
        info = {
            ACTIVE: active,
            REWARDS: rewards,
            TERMINATED: terminated | ~was_active,
            TRUNCATED: truncated,
        }
        if players.changes_rewards:
            info[UNWRAPPED_RETURN] = state["returns"].copy()
        return self._batch(), info | {ACTION_MASK: state["masks"].copy()} if players.masks else info

    def _mask(self, name: Any, observation: Any, info: Info, is_active: bool) -> NDArray[np.int8]:
        reader = self._players.masks
        assert reader
        if self._waits and is_active and name != self.game.agent_selection:
            mask = np.zeros(reader.size, np.int8)  # with only one action, nothing is learned
            for entry in by_entry(mask, option_counts(self._players.action_space)):
                entry[0] = 1
            return mask
        found = reader.find(observation, info, name)
        return reader.check(found)[0] if is_active else reader.last(found)

    def _batch(self) -> Any:
        if self._frames:
            return self._frames.observations()
        return stack(self._players.observation_space, self._state["rows"])

    def _scores(self) -> Info:
        """Return the means over the players who took part."""
        state = self._state
        scores = {RAW_RETURN: float(state["returns"][state["left"]].mean())}
        for name, values in zip(self._metrics, state["metrics"].T, strict=True):
            if len(known := values[~np.isnan(values)]):
                scores[name] = float(known.mean())
        return scores

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def _snapshot(self) -> State:
        stacks = self._frames.frames if self._frames else None
        return {"game": self.game.snapshot(), **deepcopy({"team": self._state, "stacks": stacks})}

    def _restore(self, snapshot: State) -> Any:
        self.game.restore(snapshot["game"])
        self._state = deepcopy(snapshot["team"])
        if self._frames:
            self._frames.frames = deepcopy(snapshot["stacks"])
        return self._batch()


class OnePlayer(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A team's env with the spaces of one player, for checks of whether an agent fits it."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = env.get_wrapper_attr("player_spaces")


class VectorTeam(VectorWrapper):
    """Env `game * players + i` is player i. A snapshot is that of a whole game."""

    env: Any

    def __init__(self, teams: VectorEnv) -> None:
        super().__init__(teams)
        self._size = teams.metadata[TEAM]
        spaces = self.unwrapped.call("player_spaces")[0]  # type: ignore[attr-defined]
        self.single_observation_space, self.single_action_space = spaces
        self.observation_space, self.action_space = (batch_space(s, self.num_envs) for s in spaces)
        if isinstance(teams, VectorSnapshots):
            self.snapshot = teams.snapshot
            self.restore = lambda games, indices=None: _by_player(teams.restore(games, indices))

    @property
    def num_envs(self) -> int:  # type: ignore[override]
        return int(self.env.num_envs * self._size)

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        if isinstance(seed, list):  # one for each player
            seed = seed[:: self._size]
        observations, info = self.env.reset(seed=seed, options=options)
        return _by_player(observations), self._info(info)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, Info]:
        by_game = map_arrays(lambda rows: rows.reshape(-1, self._size, *rows.shape[1:]), actions)
        observations, _, *flags, info = self.env.step(by_game)
        over = flags[0] | flags[1]
        last = info["final_info"] if over.any() else info
        rewards, terminated, truncated = (
            np.where(over[:, None], last[key], info[key]).ravel()
            for key in (REWARDS, TERMINATED, TRUNCATED)
        )
        finals: merging.Collected = {}
        for index in np.flatnonzero(terminated | truncated).tolist():
            game, player = divmod(index, self._size)
            batch = info["final_obs"][game] if over[game] else select(observations, game)
            results = merging.row(last if over[game] else info, game)
            scores = {name: value for name, value in results.items() if not np.ndim(value)}
            for key in results.keys() & {ACTION_MASK, UNWRAPPED_RETURN}:
                scores[key] = results[key][player]
            merging.collect(
                finals, {"final_obs": select(batch, player), "final_info": scores}, index
            )
        result = self._info(info) | merging.merge(finals, self.num_envs)
        result[GAME_OVER] = np.zeros(self.num_envs, bool)
        result[GAME_OVER][:: self._size] = over
        return _by_player(observations), rewards, terminated, truncated, result

    def _info(self, info: Info) -> Info:
        keys = [key for key in (ACTIVE, ACTION_MASK, UNWRAPPED_RETURN) if key in info]
        everyone = np.ones(self.num_envs, bool)
        return {key: _by_player(info[key]) for key in keys} | {f"_{key}": everyone for key in keys}


def _by_player(by_game: Any) -> Any:
    """Turn arrays of (game, player, ...) into (env, ...)."""
    return map_arrays(lambda rows: rows.reshape(-1, *rows.shape[2:]), by_game)
