"""Finds an agent by name or by class, and checks that it can train on an env."""

from contextlib import suppress
from typing import Any

from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.plugins.registry import Entry, registry
from zoo.protocols.agent import Agent
from zoo.protocols.capabilities import Snapshots
from zoo.storage.spaces import space_to_data

AgentLike = str | type[Agent]


class Mismatch(ZooError):
    """Raised when an agent cannot train on an env, whatever the settings."""


def agent_entry(agent: AgentLike) -> Entry:
    """Return the registry entry for a registered name, `module:Class`, or a class."""
    if isinstance(agent, str):
        return registry().get("agent", imports.note(agent) if ":" in agent else agent)
    if not (isinstance(agent, type) and issubclass(agent, Agent)):
        raise ZooError(f"An agent has to be a name or a subclass of zoo.Agent, not {agent!r}.")
    return registry().entry_of("agent", agent) or registry().get("agent", imports.note(agent))


def agent_class(agent: Entry) -> type[Agent]:
    target = agent.load()
    if not (isinstance(target, type) and issubclass(target, Agent)):
        raise ZooError(f"'{agent.name}' from the {agent.plugin} has to be a subclass of zoo.Agent.")
    return target


def _objection(agent: type[Agent], env: Any) -> str | None:
    if agent.needs_snapshots and not isinstance(env, Snapshots):
        return "it goes back to earlier states, and this env has no snapshot() and restore()"
    return agent.objection(env)


def compatible_agents(env: Any, like: type[Agent] = Agent) -> list[str]:
    """Return the agents that can train on `env`, among those that use data as `like` does."""
    names = []
    for entry in registry().entries("agent"):
        with suppress(Exception):  # a broken agent is not suggested
            other = agent_class(entry)
            is_alike = (other.needs_data, other.offline) == (like.needs_data, like.offline)
            if is_alike and not _objection(other, env):
                names.append(entry.name)
    return names


def check_pairing(agent: Entry, env_name: str, env: Any) -> None:
    """Refuse an agent that cannot train on `env`, a Gymnasium env or an offline run's dataset."""
    space_to_data(env.observation_space)  # refuses spaces that no weights file could describe
    space_to_data(env.action_space)
    requested = agent_class(agent)
    if not (objection := _objection(requested, env)):
        return
    names = compatible_agents(env, like=requested)
    fix = f"These can: {', '.join(names)}." if names else "No installed agent can."
    raise Mismatch(f"{agent.name} cannot train on {env_name}: {objection}. {fix}")
