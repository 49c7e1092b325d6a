"""A person's play at the keyboard, kept as a dataset."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from zoo.envs.builder import EnvDescription
from zoo.envs.config import EnvConfig, EnvLike
from zoo.envs.global_rng import seeded_globals
from zoo.errors import ZooError
from zoo.policies.evaluation import Options, bounded
from zoo.policies.locating import WeightsLike
from zoo.policies.opponents import describe, opponent_label
from zoo.policies.rollouts import EpisodeRecorder
from zoo.protocols.dataset import Dataset
from zoo.show.game import Game
from zoo.show.panel import Panel
from zoo.show.window import Window, require_display
from zoo.spaces import stack


def record_human(env: EnvDescription, options: Options) -> Dataset:
    """Return what a person plays. The episode in which they quit is kept, as a truncated one."""
    book, played = (
        EpisodeRecorder(),
        bounded(env, options.max_steps)[0] if options.max_steps else env,
    )
    with seeded_globals(options.seed), closing(Game(played, None, False, options.seed)) as game:
        spaces = game.env.observation_space, game.env.action_space

        def keep(before: Any, action: Any, reward: float, terminated: bool) -> None:
            episode = np.array([game.episode - 1])
            if game.steps == 1:
                book.add(episode, observations=stack(spaces[0], [before]))
            book.add(episode, observations=stack(spaces[0], [game.observation]))
            outcome = {"rewards": np.array([reward]), "terminations": np.array([terminated])}
            book.add(episode, actions=stack(spaces[1], [action]), **outcome)

        game.on_step = keep
        with suppress(KeyboardInterrupt):
            panel = Panel(game, "you", opponent_label(env))
            Window(panel, game.fps, options.episodes).show()
    return book.dataset(env)


def env_for_human(
    env: EnvLike | None, weights: WeightsLike, head: str | None, env_settings: Mapping[str, Any]
) -> EnvDescription:
    if weights is not None or head is not None or env is None:
        raise ZooError(
            "With --human it is you who plays. Name an env, and drop --weights and --head."
        )
    described = describe(EnvConfig.of(env, env_settings))
    require_display("--human")
    return described
