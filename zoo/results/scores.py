"""A run's final score: that of its best weights, on episodes that did not select them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from zoo.errors import ZooError
from zoo.policies.evaluation import evaluate, final_seed
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo.policies.provenance import env_checksums
from zoo.protocols.provenance import ENV, env_difference
from zoo.results.records import Record
from zoo.storage.archive import FORMAT, check_format
from zoo.storage.files import replacing
from zoo.storage.run_folder import BEST, SCORE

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
        cls,
        folder: Path,
        env: str | None,
        settings: Mapping[str, Mapping[str, Any]],
        steps: int,
        episodes: int = EPISODES,
    ) -> Self:
        """Evaluate a run, given its `settings`. `env` defaults to the one the weights name."""
        seed, checksum = final_seed(settings["run"]["seed"]), _checksum(folder)
        overrides = {"env": settings["env"]}  # weights do not store their opponent
        result = evaluate(env, folder / BEST, episodes=episodes, seed=seed, settings=overrides)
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


def require_unchanged_env(record: Record, overrides: Mapping[str, Any]) -> None:
    """Refuse to score a run if its env's name now leads to another env than it trained on."""
    if ENV not in record.checksums:
        return
    settings = {**record.settings["env"], **overrides}
    env = policy_and_env(record.folder / BEST, None, settings, Importer())[1]
    if changed := env_difference(record.checksums, env_checksums(env), not overrides):
        raise ZooError(
            f"The {changed} of {env.name} changed after this run began, so its score would be "
            "for another env. To score it on the env as it is now, add --assume-same."
        )


def _checksum(folder: Path) -> str:
    return hashlib.sha256((folder / BEST).read_bytes()).hexdigest()
