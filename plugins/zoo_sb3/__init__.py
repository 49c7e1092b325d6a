"""Stable-Baselines3 in both directions: its agents and files in zoo, and zoo's envs in it.

`make_vec_env` and `as_base_policy` are public.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import zoo

if TYPE_CHECKING:
    from zoo_sb3.base_policy import as_base_policy
    from zoo_sb3.vec_env import make_vec_env

__all__ = ["as_base_policy", "make_vec_env"]


def __getattr__(name: str) -> Any:
    """SB3 imports torch, and every `zoo` command imports this module."""
    if home := {"as_base_policy": "base_policy", "make_vec_env": "vec_env"}.get(name):
        return getattr(import_module(f"zoo_sb3.{home}"), name)
    raise AttributeError(f"module 'zoo_sb3' has no attribute '{name}'")


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    for name in ("A2C", "PPO", "DQN", "DDPG", "TD3", "SAC"):
        summary = f"Stable-Baselines3's {name}"
        register(f"sb3-{name.lower()}", f"zoo_sb3.agents:{name}", summary=summary)


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register("sb3-actor-critic", "zoo_sb3.policies:ActorCritic", summary="Of SB3's A2C and PPO")
    for name in ("DQN", "DDPG", "TD3", "SAC"):
        register(f"sb3-{name.lower()}", f"zoo_sb3.policies:{name}", summary=f"Of SB3's {name}")


@zoo.hookimpl
def zoo_register_importers(register: Callable[..., None]) -> None:
    register(".zip", "zoo_sb3.model_zip:import_model", summary="A model that SB3 saved")
