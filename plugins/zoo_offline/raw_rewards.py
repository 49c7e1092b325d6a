"""Tells whether a dataset that stores no raw rewards has them anyway, as nothing changed any."""

from collections.abc import Mapping
from typing import Any

import gymnasium

import zoo
from zoo.commands import several

# The envs of these packages keep no score apart from their rewards.
PLAIN_PACKAGES = "gymnasium", "gymnasium_robotics", "ale_py", "minigrid", "metaworld"
PLAIN_ENVS = "snake", "keydoor", "unknown"  # with no env, there is nothing else to report


def has_plain_rewards(data: zoo.Dataset, entry_point: object = None) -> bool:
    """Return True if `data.rewards` are known to add up to what `zoo eval` reports.

    `entry_point` is that of the data's Gymnasium id, which then need not be registered.
    """
    if not all(map(_keeps_rewards, several(data.env_settings.get("wrappers") or ()))):
        return False
    if data.env.startswith("atari/"):
        return data.env_settings.get("clip_rewards") is False
    if data.is_from("soccer"):
        return not any(value for key, value in data.env_settings.items() if key.endswith("_reward"))
    if entry_point is None:
        specs = (spec for name, spec in gymnasium.registry.items() if _is_id_of(data, name))
        entry_point = next((spec.entry_point for spec in specs), None)
    package = entry_point.partition(".")[0] if isinstance(entry_point, str) else None
    return package in PLAIN_PACKAGES or any(map(data.is_from, PLAIN_ENVS))


def _is_id_of(data: zoo.Dataset, gymnasium_id: str) -> bool:
    return data.env.rpartition(":")[2] == gymnasium_id


def _keeps_rewards(wrapper: str | Mapping[str, Any]) -> bool:
    """Return True for one of Gymnasium's wrappers that leaves an episode's return as it is."""
    name = wrapper.get("name") if isinstance(wrapper, Mapping) else wrapper
    return name in gymnasium.wrappers.__all__ and "Reward" not in str(name)
