"""A compiled backend for agents with dense networks."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_backends(register: Callable[..., None]) -> None:
    summary = "numba kernels for the built-in agents with dense networks, on the CPU"
    register("compiled", "zoo_compiled.backend:Compiled", summary=summary)
