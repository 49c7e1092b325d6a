"""Off-policy agents for continuous actions."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("ddpg", "zoo_ddpg.agents:DDPG", summary="Deep deterministic policy gradient")
    register("td3", "zoo_ddpg.agents:TD3", summary="DDPG with twin critics and a delayed actor")


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register(
        "ddpg", "zoo_ddpg.policy:DDPGPolicy", summary="A deterministic actor, with its critics"
    )
