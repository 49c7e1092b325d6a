"""Offline RL: Minari datasets, offline agents, candidate policies and off-policy evaluation.

`collect`, `candidates`, `fit`, `apply_heads` and `ope` are public.
"""

from collections.abc import Callable

import lazy_loader

import zoo

# Keep the default `__dir__`, which pluggy uses to find hooks. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    for name, target, summary in (
        ("bc", "cloning:BC", "Behaviour cloning, from --data"),
        ("bcq", "q_learning:BCQ", "Q-learning among the actions that --data makes likely"),
        ("cql", "q_learning:CQL", "Q-learning that lowers the values of actions outside --data"),
        ("td3bc", "td3bc:TD3BC", "TD3 that stays close to the continuous actions of --data"),
    ):
        register(name, f"zoo_offline.agents.{target}", summary=summary)


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register("clone", "zoo_offline.agents.policies:Clone", summary="The actor of bc and td3bc")
    register(
        "q-values", "zoo_offline.agents.policies:QValues", summary="The Q-network of bcq and cql"
    )


@zoo.hookimpl
def zoo_register_readers(register: Callable[..., None]) -> None:
    register("minari", "zoo_offline.minari_files:read", summary="Minari's folders and local ids")


@zoo.hookimpl
def zoo_register_commands(register: Callable[..., None]) -> None:
    for name, summary in (
        ("collect", "Log play as Minari datasets."),
        ("candidates", "Fit offline agents on datasets, and apply heads to the fits."),
        ("ope", "Rank candidates from logged data alone."),
    ):
        register(name, f"zoo_offline.commands:{name}", summary=summary)
