"""Actor-critic agents."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("a2c", "zoo_actor_critic.a2c:A2C", summary="Advantage actor-critic")
    register("ppo", "zoo_actor_critic.ppo:PPO", summary="Proximal policy optimisation")
    register("sil", "zoo_actor_critic.sil:SIL", summary="A2C that imitates its own best episodes")
    register(
        "lider",
        "zoo_actor_critic.lider:LiDER",
        summary="SIL that goes back to old states, and keeps what it now does better",
    )


@zoo.hookimpl
def zoo_register_policies(register: Callable[..., None]) -> None:
    register(
        "actor-critic",
        "zoo_actor_critic.policy:ActorCriticPolicy",
        summary="A categorical or Gaussian actor, with its critic",
    )
