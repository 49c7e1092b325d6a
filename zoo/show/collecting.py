"""`rollouts` records the episodes of a policy, or of a person at the keyboard, as a dataset."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from zoo.envs.config import EnvLike
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.evaluation import Options
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo.policies.locating import WeightsLike
from zoo.policies.rollouts import record_episodes
from zoo.protocols.dataset import Dataset
from zoo.settings.model import validate
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath


@takes_imports
def rollouts(
    env: EnvLike | None = None,
    weights: WeightsLike = None,
    *,
    head: str | None = None,
    human: bool = False,
    opponent: WeightsLike = None,
    episodes: int | str = 100,
    seed: int = 0,
    max_steps: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> Dataset:
    """Play as `zoo.evaluate` does, or with `human` in a window, and return every step."""
    options = validate(Options, {"episodes": episodes, "seed": seed, "max_steps": max_steps})
    importer = Importer(trust_pickle, importer_options)
    env_settings = env_section(settings) | importer.opponent_setting(opponent)
    if human:
        from zoo.show.by_hand import env_for_human, record_human  # pygame loads only for a window

        return record_human(env_for_human(env, weights, head, env_settings), options)
    policy, seated = policy_and_env(weights, env, env_settings, importer, head, takes_roles=False)
    return record_episodes(policy, replace(seated, is_scored=True).viewed(), options)
