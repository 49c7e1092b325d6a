"""A run's final score: its best weights on episodes that did not pick them."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from zoo.policies.evaluation import evaluate, final_seed
from zoo.storage.archive import FORMAT, check_format
from zoo.storage.files import replacing
from zoo.storage.run_folder import BEST, SCORE

EPISODES = 100


class _Version(BaseModel):
    format: int


class Score(BaseModel, allow_inf_nan=False):
    format: int = FORMAT
    weights_sha256: str
    steps: int  # how far the run had come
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
        """`settings` are the run's. With no `env` it is the one that the weights name."""
        seed, checksum = final_seed(settings["run"]["seed"]), _checksum(folder)
        own = {"env": settings["env"]}  # weights leave out whom they played against
        played = evaluate(env, folder / BEST, episodes=episodes, seed=seed, settings=own)
        means = {name: each["mean"] for name, each in played["metrics"].items() if each["count"]}
        return cls(
            weights_sha256=checksum,
            steps=steps,
            episodes=episodes,
            seed=seed,
            metrics=means,
            cut=played["cut"],
        )

    @classmethod
    def stored(cls, folder: Path) -> Self | None:
        """The one in the folder, if it is whole and of the weights that are there now."""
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


def _checksum(folder: Path) -> str:
    return hashlib.sha256((folder / BEST).read_bytes()).hexdigest()
