"""Generative adversarial imitation learning, with a Wasserstein critic."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    summary = "Imitates --data by playing, with a critic in place of the reward"
    register("gail", "zoo_gail.agent:GAIL", summary=summary)
