"""Builds one env, and wraps it as the settings that all envs share ask for."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium import Space, wrappers
from gymnasium.spaces import Box
from pydantic import Field

from zoo.envs.capabilities import Snapshots
from zoo.envs.snapshots import Env, WithSnapshots, can_snapshot
from zoo.envs.spaces import is_grid, leaves
from zoo.errors import ZooError, one_line
from zoo.games.joint import Joint
from zoo.games.versus import Versus
from zoo.settings.model import Count, Settings

if TYPE_CHECKING:
    from zoo.policies.base import Policy

Seat = Callable[[Space[Any], Space[Any]], "Policy"]  # gives the opponent for one player's spaces


class WrapperSettings(Settings):
    """What every env takes. One that has a setting of the same name applies it itself."""

    time_limit: Count = Field(default=0, ge=0)
    """Steps after which an episode is truncated, or 0 for no limit."""
    frame_stack: int = Field(default=1, ge=1, le=64)
    """How many of the latest observations the policy sees at once, with zeros before the first."""
    opponent: Any = None
    """Who plays the other side of a two-player game: anything that --weights takes."""


def refuse_opponent(name: str, wrapping: WrapperSettings) -> None:
    if wrapping.opponent is not None:
        raise ZooError(f"{name} has one player, and so no opponent. Drop that.")


def drawing(render_mode: str | None) -> dict[str, str]:
    """An env that never draws need not take the argument."""
    return {"render_mode": render_mode} if render_mode else {}


def build_env(
    name: str,
    target: Callable[..., Env],
    own: Mapping[str, Any],
    wrapping: WrapperSettings,
    render_mode: str | None,
    seat: Seat | None,
) -> Env:
    """With no `seat`, a two-player game stays a joint env."""
    try:
        env: Any = target(**own, **drawing(render_mode))
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(
            f"The env '{name}' could not be built ({one_line(error)}). Check its settings and that "
            "all it needs is installed."
        ) from error
    if isinstance(env, gymnasium.Env):
        refuse_opponent(name, wrapping)
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), Space):
                raise ZooError(f"'{name}' has to set self.{space} to one of gymnasium.spaces.")
        env = wrappers.TimeLimit(env, wrapping.time_limit) if wrapping.time_limit else env
    elif hasattr(env, "possible_agents"):
        env = Joint(name, env, wrapping.time_limit)
        env = Versus(env, seat(env.observation_space[0], env.action_space[0])) if seat else env
    else:
        raise ZooError(
            f"'{name}' gave a {type(env).__name__}. It must give a gymnasium.Env, or a PettingZoo "
            "ParallelEnv with two players."
        )
    if wrapping.frame_stack > 1:
        has_grids = any(is_grid(leaf) for leaf, _ in leaves(env.observation_space))
        env = wrappers.FrameStackObservation(env, wrapping.frame_stack, padding_type="zero")
        if not has_grids:  # or stacked vectors would pass for a board
            env = wrappers.FlattenObservation(env)
        elif isinstance(env.observation_space, Box):
            env.metadata = {**env.metadata, "frame_stack": wrapping.frame_stack}
    return WithSnapshots(env) if can_snapshot(env) and not isinstance(env, Snapshots) else env
