"""Stable-Baselines3 in both directions: its agents and files in zoo, and zoo's envs in it.

`make_vec_env` and `as_base_policy` are public.
"""

from collections.abc import Callable

import lazy_loader

import zoo

# `dir` stays as it is, as pluggy finds the hooks through it. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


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
    register(
        ".zip",
        "zoo_sb3.model_zip:import_model",
        summary="A model that SB3 saved",
        option=("vec_normalize", "An SB3 zip's VecNormalize file, or none.  [default: found]"),
    )
