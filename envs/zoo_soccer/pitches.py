"""A batch of games under one set of settings. Both envs wrap it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

import zoo
from zoo_soccer import physics, rules
from zoo_soccer.settings import SoccerSettings

Array = NDArray[Any]

# The first eight are in the order of the hockey environment's.
MOVES = {
    "wait": (0, 0, 0, 0),
    "back": (-1, 0, 0, 0),
    "forward": (1, 0, 0, 0),
    "down": (0, -1, 0, 0),
    "up": (0, 1, 0, 0),
    "turn right": (0, 0, -1, 0),
    "turn left": (0, 0, 1, 0),
    "shoot": (0, 0, 0, 1),
    "back dn": (-1, -1, 0, 0),
    "back up": (-1, 1, 0, 0),
    "fwd dn": (1, -1, 0, 0),
    "fwd up": (1, 1, 0, 0),
}
MOVE_ACTIONS = np.array(list(MOVES.values()), np.float64)
ACTION_SIGNS = (1, -1, -1, 1)
OBSERVATION_SIGNS = (*(1, -1, -1) * 4, 1, -1, 1, -1, 1, 1)


def nearest_moves(actions: Array) -> Array:
    """Return the discrete move, [env], that best matches each continuous action, [env, 4]."""
    scores = actions @ MOVE_ACTIONS.T / np.linalg.norm(MOVE_ACTIONS, axis=1).clip(1)
    scores[:, list(MOVES).index("wait")] = 0.25  # a weaker action than this is a wait
    return np.where(actions[:, physics.SHOOT] > 0.5, list(MOVES).index("shoot"), scores.argmax(1))


class Pitches:
    def __init__(self, count: int, settings: SoccerSettings) -> None:
        self.settings, self.discrete = settings, settings.actions == "discrete"
        self.games = np.zeros(count, physics.GAME)
        self._rules = rules.Rules(
            rules.MODES.index(settings.mode),
            settings.closeness_reward,
            settings.touch_reward,
            settings.direction_reward,
        )
        self.games["random"] = np.random.default_rng().integers(2**63, size=count)
        self.kick_off(np.ones(count, bool))

    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        extent, speed = (physics.HALF_LENGTH + 1, physics.HALF_WIDTH), physics.TOP_BALL_SPEED
        player = (*extent, np.pi, speed, speed, physics.TOP_SPIN)
        high = np.array([*player, *player, *extent, speed, speed, *[physics.CARRY] * 2], np.float32)
        low = np.where(np.arange(rules.WIDTH) < rules.OWN_CARRY, -high, 0)
        actions = spaces.Discrete(len(MOVES)) if self.discrete else spaces.Box(-1, 1, (4,))
        return spaces.Box(low, high), actions

    def action_names(self) -> tuple[str, ...]:
        return tuple(MOVES) if self.discrete else ("x force", "y force", "torque", "shoot")

    def mirror(self) -> zoo.Mirror:
        """Return the symmetry. The first entry it flips is the player's y: y > 0 is canonical."""
        return zoo.Mirror(
            observation_signs=OBSERVATION_SIGNS,
            action_signs=1 if self.discrete else ACTION_SIGNS,
            action_order=_mirrored_moves() if self.discrete else None,
            snapshot=_reflected,
        )

    def seed(self, index: int, seed: int) -> None:
        self.games["random"][index] = np.random.default_rng(seed).integers(2**63)

    def kick_off(self, mask: NDArray[np.bool_]) -> None:
        rules.kick_off(self.games, mask, self._rules.mode)

    def step(self, first: Any, second: Any) -> tuple[Array, Array, Array]:
        """Return rewards as [seat, game], goals as 1, 0 or -1, and which games ran out of time."""
        actions = np.stack([first, second], axis=1)
        if self.discrete:
            if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(MOVES):
                raise ValueError(f"an action must be an integer from 0 to {len(MOVES) - 1}")
            actions = MOVE_ACTIONS[actions]
        if actions.shape != (len(self.games), 2, 4):
            raise ValueError(f"expected an action for each player of {len(self.games)} games")
        rewards, goals = rules.step(self.games, actions.astype(np.float64), tuple(self._rules))
        limit = self.settings.time_limit or np.inf
        return rewards, goals, (self.games["steps"] >= limit) & (goals == 0)

    def observe(self) -> Array:
        return rules.observe(self.games)

    def snapshot(self) -> NDArray[np.uint8]:
        """Return a row of bytes for each game."""
        return self.games.view(np.uint8).reshape(len(self.games), -1).copy()

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> None:
        targets = np.arange(len(self.games)) if indices is None else np.asarray(indices, int)
        rows = np.array(snapshots, np.uint8)
        if rows.shape != (len(targets), physics.GAME.itemsize):
            raise zoo.ZooError(f"That data holds no snapshots of {len(targets)} games of soccer.")
        self.games[targets] = rows.view(physics.GAME)[:, 0]


def _mirrored_moves() -> list[int]:
    return [MOVE_ACTIONS.tolist().index(move) for move in (MOVE_ACTIONS * ACTION_SIGNS).tolist()]


def _reflected(snapshot: Array) -> Array:
    game = np.array(snapshot, np.uint8).view(physics.GAME)
    players = game["players"]
    for vectors in (players["position"], players["velocity"], game["ball"], game["ball_velocity"]):
        vectors.imag *= -1
    players["heading"] *= -1
    players["spin"] *= -1
    return game.view(np.uint8)
