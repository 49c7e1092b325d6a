"""`make` and `make_vec` build envs for users, with any opponent in its seat."""

from typing import Any

from gymnasium.vector import VectorEnv

from zoo.envs.checks.contract import Env
from zoo.envs.config import EnvConfig, EnvLike
from zoo.policies.opponents import with_opponent


def make(env: EnvLike, *, render_mode: str | None = None, **settings: Any) -> Env:
    """Return a Gymnasium env, from a registered name, a Gymnasium id or a factory."""
    return with_opponent(EnvConfig.of(env, settings).resolve()).make(render_mode)


def make_vec(
    env: EnvLike,
    n: int,
    *,
    workers: bool = False,
    snapshots: bool = False,
    render_mode: str | None = None,
    **settings: Any,
) -> VectorEnv:
    """Return `n` envs with same-step autoreset, each in a process of its own if `workers`.

    With `snapshots` it is a `zoo.VectorSnapshots`, even if a faster form of the env exists.
    """
    builder = with_opponent(EnvConfig.of(env, settings).resolve())
    return builder.make_vec(n, workers, render_mode, snapshots)
