"""Records an episode of a policy while it trains."""

from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from zoo.envs.description import EnvDescription
from zoo.global_rng import seeded_globals
from zoo.policies.evaluation import bounded
from zoo.policies.opponents import opponent_label
from zoo.policies.weights import Weights
from zoo.show.game import Game
from zoo.show.panel import Panel
from zoo.show.recording import recording

MAX_STEPS, SEED = 1000, 0


class Filmer:
    """It keeps one copy of the env open, as closing one may shut pygame down under a window."""

    def __init__(self, weights: Weights, env: EnvDescription) -> None:
        self._policy, (env, _) = weights.build(), bounded(env, MAX_STEPS)
        opponent = opponent_label(env) if env.two_player else None
        if opponent and opponent not in ("random", *env.scripted):
            opponent = "a fixed opponent"  # trackers get the video, and must not see a path
        with ExitStack() as on_error, seeded_globals(SEED):
            self._game = Game(env, self._policy, weights.deterministic, SEED)
            on_error.enter_context(closing(self._game))
            self._panel = Panel(self._game, "", opponent)
            on_error.pop_all()

    def record(self, weights: Weights, steps: int, path: Path) -> None:
        game = self._game
        assert game.policy
        self._policy.load_state_dict(weights.state)
        self._panel.player = f"{weights.agent} after {steps:,} steps"
        with seeded_globals(SEED), recording(path, game.fps) as add_frame:
            game.deterministic, game.policy.rng = weights.deterministic, np.random.default_rng(SEED)
            game.finished.clear()
            game.begin(SEED)
            self._panel.record(add_frame, game.fps)
            while not game.over:
                game.advance()
                self._panel.record(add_frame, game.fps)

    def close(self) -> None:
        self._game.close()
