"""Builds one env, and applies the wrappers that its settings ask for."""

from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

import gymnasium
from gymnasium import Space, wrappers
from gymnasium.spaces import Box

from zoo.envs.checked import checked
from zoo.envs.contract import takes
from zoo.envs.global_rng import seeded_entropy
from zoo.envs.joint import Joint, player_spaces
from zoo.envs.opengl import allow_headless_mujoco
from zoo.envs.snapshots import Env, WithSnapshots, can_snapshot
from zoo.envs.versus import Versus
from zoo.errors import ZooError, one_line
from zoo.protocols.capabilities import Snapshots
from zoo.protocols.policy import Policy
from zoo.settings.env import WrapperSettings
from zoo.spaces import is_grid, leaves

Seat = Callable[[Space[Any], Space[Any]], Policy]  # loads the opponent for one player's spaces

_builds = count()


def refuse_opponent(name: str, wrapping: WrapperSettings) -> None:
    if wrapping.opponent is not None:
        raise ZooError(f"{name} has one player, so it takes no opponent. Leave the opponent out.")


def build_env(
    name: str,
    target: Callable[..., Env],
    arguments: Mapping[str, Any],
    wrapping: WrapperSettings,
    render_mode: str | None,
    seat: Seat | None,
) -> Env:
    """Build and wrap the env. If `seat` is None, a two-player game stays a joint env."""
    env = _construct(name, target, arguments, render_mode)
    if isinstance(env, gymnasium.Env):
        refuse_opponent(name, wrapping)
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), Space):
                raise ZooError(f"'{name}' has to set self.{space} to one of gymnasium.spaces.")
        env = checked(name, env)
        env = wrappers.TimeLimit(env, wrapping.time_limit) if wrapping.time_limit else env
    else:
        env = checked(name, Joint(name, env, wrapping.time_limit))
        if seat:
            env = Versus(env, seat(*player_spaces(env.observation_space, env.action_space)))
    if wrapping.frame_stack > 1:
        has_grids = any(is_grid(leaf) for leaf, _ in leaves(env.observation_space))
        env = wrappers.FrameStackObservation(env, wrapping.frame_stack, padding_type="zero")
        if not has_grids:  # or stacked vectors would pass for a board
            env = wrappers.FlattenObservation(env)
        elif isinstance(env.observation_space, Box):
            env.metadata = {**env.metadata, "frame_stack": wrapping.frame_stack}
    return WithSnapshots(env) if can_snapshot(env) and not isinstance(env, Snapshots) else env


def _construct(
    name: str, target: Callable[..., Env], settings: Mapping[str, Any], render_mode: str | None
) -> Any:
    """Return a new Gymnasium or PettingZoo env, with its `render_mode` set."""
    build = next(_builds)
    try:
        if render_mode and takes(target, "render_mode"):
            settings = {**settings, "render_mode": render_mode}
        allow_headless_mujoco()  # an env may draw while it is built
        with seeded_entropy:
            env: Any = target(**settings)
        allow_headless_mujoco()  # or only then import MuJoCo
        _require_env(name, env)
        inner = getattr(env, "unwrapped", env)
        if render_mode and getattr(inner, "render_mode", None) != render_mode:
            inner.render_mode = render_mode
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(
            f"The env '{name}' could not be built ({one_line(error)}). Check its settings and that "
            "all it needs is installed."
        ) from error
    # A copy of a marked env has another id. A factory that calls zoo.make marks it in this build.
    identity, first_build = getattr(inner, "_zoo_build", (None, 0))
    if identity == id(inner) and first_build < build:
        raise ZooError(
            f"{name} returned the same env object twice, and zoo plays many at once. Build a new "
            "one in each call, as in `lambda: gymnasium.make(...)`."
        )
    inner._zoo_build = id(inner), build
    return env


def _require_env(name: str, env: object) -> None:
    if isinstance(env, gymnasium.Env) or hasattr(env, "possible_agents"):
        return
    if any(base.__module__ == "gym.core" for base in type(env).__mro__):
        raise ZooError(
            f"'{name}' returned an env of the old Gym API. Derive it from gymnasium.Env, or wrap "
            "it in shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0."
        )
    raise ZooError(
        f"'{name}' returned a {type(env).__name__}. It must return a gymnasium.Env, or a "
        "PettingZoo ParallelEnv with two players."
    )
