"""Records a person's play at the keyboard as a dataset."""

from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.envs.config import EnvConfig, EnvLike
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError
from zoo.global_rng import seeded_globals
from zoo.policies.evaluation import Options, bounded
from zoo.policies.locating import WeightsLike
from zoo.policies.opponents import describe, opponent_label
from zoo.policies.rollouts import TOTALS, EpisodeRecorder, as_total
from zoo.protocols.dataset import Dataset
from zoo.show.game import Game
from zoo.show.panel import Panel
from zoo.show.window import Window, require_display
from zoo.spaces import stack


def record_human(env: EnvDescription, options: Options) -> Dataset:
    """Return the episodes that a person plays. If they quit one, it is kept as truncated."""
    recorder = EpisodeRecorder()
    limited = bounded(env, options.max_steps)[0] if options.max_steps else env
    with seeded_globals(options.seed), closing(Game(limited, None, False, options.seed)) as game:
        observation_space, action_space = game.env.observation_space, game.env.action_space

        def record_step(
            previous: Any, mask: Any, action: Any, reward: float, terminated: bool
        ) -> None:
            episode = np.array([game.episode - 1])
            states = [(previous, mask)] if game.steps == 1 else []
            for observation, legal in [*states, (game.observation, game.mask)]:
                recorder.add(episode, observations=stack(observation_space, [observation]))
                if legal is not None:
                    recorder.add(episode, action_masks=legal[None])
            outcome = {"rewards": np.array([reward]), "terminations": np.array([terminated])}
            recorder.add(episode, actions=stack(action_space, [action]), **outcome)
            recorder.add(episode, totals=np.array([[as_total(game.info.get(k)) for k in TOTALS]]))

        game.on_step = record_step
        with suppress(KeyboardInterrupt):
            panel = Panel(game, "you", opponent_label(env))
            Window(panel, game.fps, options.episodes).show()
    data = recorder.dataset(env)
    cut = (data.lengths == options.max_steps) & (limited is not env)
    cut[len(game.finished) :] = True
    return replace(data, cut=cut & ~data.terminated)


def env_for_human(
    env: EnvLike | None, weights: WeightsLike, head: str | None, env_settings: Mapping[str, Any]
) -> EnvDescription:
    """Return the env for --human, or raise if the other arguments or the display rule it out."""
    if weights is not None or head is not None or env is None:
        raise ZooError(
            "With --human, you are the player. Name an env, and drop --weights and --head."
        )
    description = describe(EnvConfig.of(env, env_settings)).for_one_policy()
    require_display("--human")
    return description
