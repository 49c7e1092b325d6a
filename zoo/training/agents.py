"""Finds an agent by name or by class, and checks that it can train on an env."""

import json
import shlex
from contextlib import suppress
from typing import Any

from gymnasium import Space, spaces

from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.plugins.registry import Entry, registry
from zoo.protocols.agent import Agent
from zoo.protocols.capabilities import TEAM, Snapshots
from zoo.protocols.dataset import Dataset
from zoo.protocols.masks import MASKED
from zoo.settings.model import Settings
from zoo.settings.sections import Sections, sections
from zoo.spaces import is_numeric
from zoo.storage.spaces import space_to_data
from zoo.training.config import run_settings_class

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


def default_settings(agent: str) -> Sections:
    """Return the run.* defaults, and those of the agent that a file names if zoo can find it.

    A setting's default is how zoo worked before it had that setting.
    """
    models: dict[str, type[Settings]] = {"run": run_settings_class()}
    with suppress(ZooError):
        models["agent"] = agent_class(registry().get("agent", agent)).Settings
    return sections(
        {name: m.model_construct().model_dump(mode="json") for name, m in models.items()}
    )


def _objection(agent: type[Agent], env: Any) -> str | None:
    metadata = getattr(env, "metadata", {})
    if agent.needs_snapshots and TEAM in metadata:
        return "it sends one env back to an earlier state, and these players share their games"
    if agent.needs_snapshots and not isinstance(env, Snapshots):
        return "it goes back to earlier states, and this env has no snapshot() and restore()"
    if objection := agent.objection(env):
        return objection
    has_masks = env.action_masks is not None if isinstance(env, Dataset) else metadata.get(MASKED)
    if has_masks and not agent.takes_masks:
        return "it does not respect action masks, which --set env.action_masks=false turns off"
    return None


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


def require_numeric(env_name: str, observations: Space[Any]) -> None:
    """Refuse a Dict with parts that no network takes, such as text, and say how to drop them."""
    parts = observations.spaces if isinstance(observations, spaces.Dict) else {}
    kept = [key for key, part in parts.items() if is_numeric(part)]
    if kept and len(kept) < len(parts):
        others = [f"'{key}' ({type(parts[key]).__name__})" for key in parts if key not in kept]
        wrapper = f'{{name="FilterObservation", filter_keys={json.dumps(kept)}}}'
        raise ZooError(
            f"No network takes {' or '.join(others)} in the observations of {env_name}. To keep "
            f"the rest, add --set {shlex.quote(f'env.wrappers={wrapper}')}"
        )


def require_recurrence(agent: Entry, cell: object) -> None:
    """Refuse agent.recurrent for an agent that has no such setting, or cannot use it."""
    if cell is None or _is_recurrent(agent_class(agent)):
        return
    names = []
    for entry in registry().entries("agent"):
        with suppress(Exception):  # a broken agent is not suggested
            names += [entry.name] if _is_recurrent(agent_class(entry)) else []
    raise Mismatch(f"{agent.name} cannot use agent.recurrent. These can: {', '.join(names)}.")


def _is_recurrent(agent: type[Agent]) -> bool:
    field = agent.Settings.model_fields.get("recurrent")
    return field is not None and field.annotation is not type(None)


def check_pairing(agent: Entry, env_name: str, env: Any) -> None:
    """Refuse an agent that cannot train on `env`, a Gymnasium env or an offline run's dataset."""
    require_numeric(env_name, env.observation_space)
    space_to_data(env.observation_space)  # refuses spaces that no weights file could describe
    space_to_data(env.action_space)
    requested = agent_class(agent)
    if not (objection := _objection(requested, env)):
        return
    names = compatible_agents(env, like=requested)
    fix = f"These can: {', '.join(names)}." if names else "No installed agent can."
    raise Mismatch(f"{agent.name} cannot train on {env_name}: {objection}. {fix}")
