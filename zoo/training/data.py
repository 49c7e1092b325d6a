"""Reads and checks a run's datasets, and works out which env they belong to."""

from collections.abc import Collection
from dataclasses import replace

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError
from zoo.plugins.env_names import same_env
from zoo.plugins.registry import Entry
from zoo.policies.loading import as_recorded
from zoo.policies.weights import Weights
from zoo.protocols.dataset import UNKNOWN, DataLike, Dataset
from zoo.settings.parsing import several
from zoo.storage.spaces import space_from_data
from zoo.training.agents import agent_class
from zoo.training.config import About


def _datasets(agent: Entry, data: DataLike | None) -> list[Dataset]:
    needed = agent_class(agent).needs_data
    if needed and not data:
        raise ZooError(
            f"{agent.name} learns from a dataset. Give --data a folder from `zoo collect`."
        )
    if data and not needed:
        raise ZooError(f"{agent.name} does not learn from a dataset. Drop --data.")
    return Dataset.read(*several(data)) if data else []


def data_for(
    agent: Entry, data: DataLike | None, env: EnvConfig | None, overridden: Collection[str]
) -> Dataset | None:
    """Return the datasets joined into one. If their envs differ, the user has to choose.

    `env` is the env that the user named, and `overridden` has the env settings that they set.
    """
    if not (datasets := _datasets(agent, data)):
        return None
    joined = Dataset.join(datasets, across_envs=True)
    matching = [each for each in datasets if env is None or each.is_from(env.alias or env.name)]
    if not matching:
        return joined
    for other in matching[1:]:
        if conflict := other.env_conflict(matching[0], overridden):
            raise ZooError(
                f"{conflict}. To learn from both, name the env, and give each "
                "setting that differs with --set."
            )
    named = [each for each in datasets if each.env != UNKNOWN]
    if env is None and not overridden and named and (doubt := Dataset.doubt_among(named)):
        raise ZooError(f"{doubt}. To learn from both, name the env.")
    if matching[0] is datasets[0]:
        return joined
    return replace(joined, env=matching[0].env, env_settings=matching[0].env_settings)


def data_to_resume(agent: Entry, about: About, paths: DataLike | None) -> Dataset | None:
    try:
        datasets = _datasets(agent, paths or about.data)
    except ZooError as error:
        if paths:
            raise
        raise ZooError(f"{error} If the run's data has moved, give it with --data.") from error
    if not datasets:
        return None
    data = Dataset.join(datasets, across_envs=True)
    if data.digest != about.data_sha256:
        raise ZooError(f"{data} is not what this run learned from. Give that with --data.")
    about.data = list(data.sources)
    return data


def recorded_env(env: EnvConfig, data: Dataset | None, start: Weights | None) -> EnvConfig:
    """Resolve the user's env name against the env that the data or the weights record."""
    if data is not None and same_env(env.alias, data.env):
        return as_recorded(env, EnvConfig(data.env, data.env_settings), data.observation_space)
    if start:
        return as_recorded(env, start.env_config(), space_from_data(start.observation_space))
    return env
