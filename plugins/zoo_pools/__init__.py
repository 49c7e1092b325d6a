"""Ways of choosing the next opponent in self-play."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_pools(register: Callable[..., None]) -> None:
    register(
        "discounted-ucb",
        "zoo_pools.pools:DiscountedUCB",
        summary="More often the opponents that the learner has lately done worst against",
    )
    register("uniform", "zoo_pools.pools:Uniform", summary="Any opponent, with equal probability")
    register("latest", "zoo_pools.pools:Latest", summary="The opponent that joined last")
