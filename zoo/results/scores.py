"""A run's final score: that of its best weights, on episodes that did not select them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.policies.evaluation import evaluate, final_seed
from zoo.policies.loading import as_recorded, inherit
from zoo.policies.opponents import describe
from zoo.policies.provenance import env_checksums, eval_env_checksum
from zoo.policies.weights import Weights
from zoo.protocols.provenance import ENV, EVAL_ENV, env_difference
from zoo.results.records import Record
from zoo.settings.sections import Sections
from zoo.storage.archive import FORMAT, check_format
from zoo.storage.files import replacing
from zoo.storage.run_folder import BEST, SCORE
from zoo.storage.spaces import space_from_data
from zoo.training.eval_env import eval_config

EPISODES = 100


class _Version(BaseModel):
    format: int


class Score(BaseModel, allow_inf_nan=False):
    format: int = FORMAT
    weights_sha256: str
    steps: int  # the run's step count when it was scored
    episodes: int
    seed: int
    metrics: dict[str, float]
    cut: int = 0  # episodes that zoo's limit for endless envs ended

    @classmethod
    def of(
        cls, folder: Path, env: EnvConfig, seed: int, steps: int, episodes: int = EPISODES
    ) -> Self:
        """Evaluate a run with this `seed` on `env`, which `scored_env` gives."""
        seed, checksum = final_seed(seed), _checksum(folder)
        weights = Weights.read(folder / BEST).build()  # with no settings of its own for the env
        result = evaluate(env, weights, episodes=episodes, seed=seed)
        means = {name: each["mean"] for name, each in result["metrics"].items() if each["count"]}
        return cls(
            weights_sha256=checksum,
            steps=steps,
            episodes=episodes,
            seed=seed,
            metrics=means,
            cut=result["cut"],
        )

    @classmethod
    def stored(cls, folder: Path) -> Self | None:
        """Return the folder's score, or None if it is missing, damaged or for other weights."""
        try:
            text = (folder / SCORE).read_text(encoding="utf-8-sig")
            check_format(folder / SCORE, _Version.model_validate_json(text).format)
            score = cls.model_validate_json(text)
            return score if score.weights_sha256 == _checksum(folder) else None
        except (OSError, ValueError):
            return None

    def write(self, folder: Path) -> None:
        with replacing(folder / SCORE) as partial:
            partial.write_text(self.model_dump_json(indent=1), encoding="utf-8")


def scored_env(
    folder: Path,
    settings: Sections,
    env: EnvLike | None = None,
    eval_env: EnvLike | None = None,
) -> EnvConfig:
    """Return the env of a run's final score. `env` defaults to the one that its weights name."""
    return eval_config(_training_env(folder, settings, env), settings["run"], eval_env)


def _training_env(folder: Path, settings: Sections, env: EnvLike | None) -> EnvConfig:
    weights = Weights.read(folder / BEST)
    config = weights.env_config()
    if env is not None:
        observations = space_from_data(weights.observation_space)
        config = inherit(as_recorded(EnvConfig.of(env), config, observations), config)
    return config.updated(settings["env"])  # weights do not store their opponent


def require_unchanged_env(record: Record, overrides: Mapping[str, Any]) -> None:
    """Refuse to score a run if its env's name now leads to another env than it trained on."""
    if ENV not in record.checksums:
        return
    if EVAL_ENV in record.checksums:
        env = describe(
            scored_env(record.folder, record.settings, record.factory, record.eval_factory)
        )
        is_same = eval_env_checksum(env) == record.checksums[EVAL_ENV]
        changed = None if is_same else "evaluation env"
    else:
        env = describe(
            _training_env(record.folder, record.settings, record.factory).updated(overrides)
        )
        changed = env_difference(record.checksums, env_checksums(env), not overrides)
    if changed:
        raise ZooError(
            f"The {changed} of {env.name} changed after this run began, so its score would be "
            "for another env. To score it on the env as it is now, add --assume-same."
        )


def _checksum(folder: Path) -> str:
    return hashlib.sha256((folder / BEST).read_bytes()).hexdigest()
