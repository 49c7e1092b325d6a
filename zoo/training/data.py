"""The dataset of a run: whether it needs one, and that a resumed run gets the same one."""

from zoo.dataset import DataLike, Dataset, read_joined
from zoo.envs.absent import StandIn
from zoo.envs.recipe import Recipe
from zoo.errors import ZooError
from zoo.plugins.registry import Entry
from zoo.training.config import About
from zoo.training.planning import agent_class


def data_for(agent: Entry, data: DataLike | None) -> Dataset | None:
    needed = agent_class(agent).needs_data
    if needed and not data:
        raise ZooError(
            f"{agent.name} learns from logged play. Give --data a folder from `zoo collect`."
        )
    if data and not needed:
        raise ZooError(f"{agent.name} learns from its own play alone. Drop --data.")
    return read_joined(data) if data else None


def data_to_resume(agent: Entry, about: About, given: DataLike | None) -> Dataset | None:
    try:
        data = data_for(agent, given or about.data)
    except ZooError as error:
        if given:
            raise
        raise ZooError(f"{error} If the run's data has moved, give it with --data.") from error
    if data is not None:
        if data.digest != about.data_sha256:
            raise ZooError(f"{data} is not what this run learned from. Give that with --data.")
        about.data = list(data.sources)
    return data


def without_env(agent: Entry, data: Dataset | None) -> Recipe:
    """The data's env by name, with nothing behind it: that env need not be installed."""
    if data is None or not agent_class(agent).offline:
        raise ZooError(f"Name the env that {agent.name} is to train on. See `zoo list envs`.")
    return Recipe(data.env, data.env_settings, StandIn(data.observation_space, data.action_space))
