"""Stable-Baselines3 support: SB3's agents and files in zoo, and zoo's envs and policies in SB3.

`make_vec_env` and `as_base_policy` are public.
"""

from collections.abc import Callable

import lazy_loader

import zoo

# Keep the default `__dir__`, which pluggy uses to find hooks. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    for name in ("A2C", "PPO", "DQN", "DDPG", "TD3", "SAC"):
        summary = f"Stable-Baselines3's {name}"
        register(f"sb3-{name.lower()}", f"zoo_sb3.agents:{name}", summary=summary)


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    summary = "The policy of SB3's A2C and PPO"
    register("sb3-actor-critic", "zoo_sb3.policies:ActorCritic", summary=summary)
    for name in ("DQN", "DDPG", "TD3", "SAC"):
        summary = f"The policy of SB3's {name}"
        register(f"sb3-{name.lower()}", f"zoo_sb3.policies:{name}", summary=summary)


@zoo.hookimpl
def zoo_register_importers(register: Callable[..., None]) -> None:
    register(
        ".zip",
        "zoo_sb3.model_zip:import_model",
        summary="A model that SB3 saved",
        option=("vec_normalize", "An SB3 zip's VecNormalize file, or none.  [default: found]"),
    )
