"""Opens weights that another library saved, through the importer for their file's suffix."""

from contextlib import nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from zoo.envs.recipe import Recipe
from zoo.plugins.registry import registry
from zoo.policies.base import Policy
from zoo.storage.files import StrPath, user_path

WeightsLike = StrPath | Policy | None


@dataclass(frozen=True)
class Foreign:
    """What the user said about weights that another library saved."""

    trust_pickle: bool = False
    vec_normalize: StrPath | None = None

    def open(self, path: Path, recipe: Recipe | None) -> Policy | None:
        """Return the policy in `path`, or None if no importer takes its suffix.

        The policy's `env_settings` are those that the file calls for and `recipe` leaves open, such
        as a frame stack. It fits the env that has them.
        """
        if not registry().find("importer", path.suffix):
            return None
        policy = self._import(path, recipe)
        if recipe is None:
            return policy
        missing = {key: v for key, v in policy.env_settings.items() if key not in recipe.settings}
        if missing:
            policy = self._import(path, recipe.updated(missing))
        vars(policy)["env_settings"] = missing
        return policy

    def _import(self, path: Path, recipe: Recipe | None) -> Policy:
        importer = registry().get("importer", path.suffix)
        statistics = None if self.vec_normalize is None else user_path(self.vec_normalize)
        with recipe.make() if recipe else nullcontext() as env:
            policy: Policy = importer.load()(path, env, self.trust_pickle, statistics)
        return policy

    def seated(self, weights: WeightsLike) -> dict[str, Any]:
        """The env setting for `--opponent`, if that is given."""
        if isinstance(weights, str | PathLike) and user_path(weights).is_file():
            weights = Foreign(self.trust_pickle).open(user_path(weights), None) or weights
        return {} if weights is None else {"opponent": weights}
