"""A backend that records an agent's torch code, and replays it as machine code."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_backends(register: Callable[..., None]) -> None:
    summary = "Replays an agent's own torch code as machine code, on the CPU"
    register("compiled", "zoo_compiled.backend:Compiled", summary=summary)
