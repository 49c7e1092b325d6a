"""Makes a user's or a plugin's vector env a checked batch with same-step autoreset."""

import inspect
import random
from collections.abc import Callable, Mapping
from typing import Any

from gymnasium.vector import AutoresetMode, VectorEnv

from zoo.envs.checks.contract import takes
from zoo.envs.checks.vector_boundary import MODE, CheckedVector
from zoo.envs.sources.single import construct
from zoo.envs.wrappers.autoreset import SameStep
from zoo.errors import ZooError


def checked_vector(
    name: str,
    target: Callable[..., Any],
    n: int,
    arguments: Mapping[str, Any],
    render_mode: str | None,
) -> VectorEnv:
    """A `seed` argument that is not set gets a seed, as such an env may ignore that of `reset`."""
    parameters = inspect.signature(target).parameters
    if "seed" in parameters and "seed" not in arguments:
        arguments = {**arguments, "seed": random.getrandbits(30)}
    size = "num_envs" if takes(target, "num_envs") else next(iter(parameters), None)
    if size is None:
        raise ZooError(f"'{name}' is a vector env, so it has to take the argument num_envs.")
    env = construct(name, target, {**arguments, size: n}, render_mode)
    if not isinstance(env, VectorEnv):
        raise ZooError(
            f"'{name}' takes num_envs, so it has to return a gymnasium.vector.VectorEnv. It "
            f"returned a {type(env).__name__}."
        )
    env = CheckedVector(name, env)
    if env.num_envs != n:
        raise ZooError(
            f"'{name}' was built with {size}={n}, and its num_envs is {env.num_envs}. It has to "
            "take the argument num_envs, and to have that many envs."
        )
    return env if env.metadata[MODE] is AutoresetMode.SAME_STEP else SameStep(name, env)
