"""A person's play at the keyboard, kept as a dataset."""

from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import numpy as np

from zoo.dataset import Dataset
from zoo.envs.global_rng import seeded_globals
from zoo.envs.recipe import EnvLike, Recipe
from zoo.envs.spaces import stack as batch_of
from zoo.errors import ZooError
from zoo.policies import evaluation
from zoo.policies.evaluation import bounded, opponent_label
from zoo.policies.foreign import WeightsLike
from zoo.policies.rollouts import Logbook
from zoo.show.game import Game
from zoo.show.panel import Panel
from zoo.show.window import Window, require_display


def log_by_hand(
    env: EnvLike | None,
    weights: WeightsLike,
    head: str | None,
    env_settings: Mapping[str, Any],
    options: evaluation.Options,
) -> Dataset:
    """What a person plays. The episode in which they quit is kept, as a truncated one."""
    recipe, book = recipe_for(env, weights, head, env_settings), Logbook()
    played = bounded(recipe, options.max_steps)[0] if options.max_steps else recipe
    with seeded_globals(options.seed), closing(Game(played, None, False, options.seed)) as game:
        spaces = game.env.observation_space, game.env.action_space

        def keep(before: Any, action: Any, reward: float, terminated: bool) -> None:
            episode = np.array([game.episode - 1])
            for seen in [before, game.observation][game.steps > 1 :]:
                book.add(episode, observations=batch_of(spaces[0], [seen]))
            outcome = {"rewards": np.array([reward]), "terminations": np.array([terminated])}
            book.add(episode, actions=batch_of(spaces[1], [action]), **outcome)

        game.on_step = keep
        with suppress(KeyboardInterrupt):
            panel = Panel(game, "you", opponent_label(recipe, None))
            Window(panel, game.fps, options.episodes).show()
    return book.dataset(recipe, *spaces)


def recipe_for(
    env: EnvLike | None, weights: WeightsLike, head: str | None, env_settings: Mapping[str, Any]
) -> Recipe:
    if weights is not None or head is not None or env is None:
        raise ZooError(
            "With --human it is you who plays. Name an env, and drop --weights and --head."
        )
    recipe = Recipe.of(env, env_settings).resolved()
    require_display("--human")
    return recipe
