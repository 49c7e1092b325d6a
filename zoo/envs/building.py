"""Builds one env, and applies the wrappers that its settings ask for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium
from gymnasium import Space, wrappers

from zoo.envs.checked import checked
from zoo.envs.contest import is_two_player
from zoo.envs.contract import BuildError, refusing_merged_readings, takes
from zoo.envs.frames import stack_frames
from zoo.envs.games import game_env
from zoo.envs.global_rng import seeded_entropy
from zoo.envs.masking import WithMasks, shows_masks
from zoo.envs.mujoco_warnings import log_mujoco_warnings
from zoo.envs.opengl import allow_headless_mujoco
from zoo.envs.snapshots import Env, WithSnapshots, can_snapshot
from zoo.envs.versus import player_spaces, versus
from zoo.envs.wrappers import Wrapped, WrapperSpec
from zoo.errors import ZooError, with_place
from zoo.protocols.capabilities import Snapshots
from zoo.protocols.masks import ACTION_MASK, option_counts
from zoo.protocols.policy import Policy
from zoo.settings.env import WrapperSettings
from zoo.settings.nested import copied

Seat = Callable[[Space[Any], Space[Any]], Policy]  # loads the opponent for one player's spaces

_builds = count()


def refuse_opponent(name: str, wrapping: WrapperSettings) -> None:
    if wrapping.opponent is not None:
        raise ZooError(
            f"{name} has one player or one team, so it takes no opponent. Leave the opponent out."
        )


@dataclass(frozen=True)
class Build:
    """A function that builds and wraps one env. It can be sent to a worker process."""

    name: str
    target: Callable[..., Env]
    arguments: Mapping[str, Any]
    wrapping: WrapperSettings
    wrappers: Sequence[WrapperSpec]
    render_mode: str | None
    seat: Seat | None
    """If it is None, a contest keeps both of its players."""
    contest_is_guess: bool = False
    reset_had_no_mask: bool = False
    may_reset: bool = False
    """Whether it may reset the env, to see if its info has masks."""
    refuses_merging: bool = False

    def __call__(self) -> Env:
        with refusing_merged_readings(self.refuses_merging):
            return self._build()

    def _build(self) -> Env:
        env = _construct(self.name, self.target, self.arguments, self.render_mode)
        if isinstance(env, gymnasium.Env):
            env = self._for_one_player(env)
        else:
            env = game_env(self.name, env, self.wrapping, self.wrappers, self.contest_is_guess)
            if not is_two_player(env):  # a team stacks each player's frames itself
                refuse_opponent(self.name, self.wrapping)
                return env
            if self.seat:
                env = versus(env, self.seat(*player_spaces(env)))
        if self.wrapping.frame_stack > 1:
            env = stack_frames(env, self.wrapping.frame_stack)
        return WithSnapshots(env) if can_snapshot(env) and not isinstance(env, Snapshots) else env

    def _for_one_player(self, env: Env) -> Env:
        name, wrapping = self.name, self.wrapping
        refuse_opponent(name, wrapping)
        if wrapping.cooperative:
            raise ZooError(f"{name} has one player. Drop env.cooperative.")
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), Space):
                raise ZooError(f"'{name}' has to set self.{space} to one of gymnasium.spaces.")
        env = checked(name, env, refuses_masks=self.reset_had_no_mask and not self.wrappers)
        env = wrappers.TimeLimit(env, wrapping.time_limit) if wrapping.time_limit else env
        if self.wrappers:
            env = Wrapped(name, env, self.wrappers, wrapping.action_masks is not False)
        return WithMasks(name, env) if self._has_masks(env) else env

    def _has_masks(self, env: Env) -> bool:
        if self.wrapping.action_masks is not None:
            return self.wrapping.action_masks
        if shows_masks(env) or not (self.may_reset and option_counts(env.action_space)):
            # A wrapper may have dropped the observation's key, whose mask is then in the info.
            return shows_masks(env) or bool(
                option_counts(env.action_space) and shows_masks(env.unwrapped)
            )
        try:
            return ACTION_MASK in env.reset(seed=0)[1]
        except ZooError:
            raise
        except Exception:  # the first real reset reports that
            return False


def _construct(
    name: str, target: Callable[..., Env], settings: Mapping[str, Any], render_mode: str | None
) -> Any:
    """Return a new Gymnasium or PettingZoo env, with its `render_mode` set."""
    build = next(_builds)
    try:
        if render_mode and takes(target, "render_mode"):
            settings = {**settings, "render_mode": render_mode}
        allow_headless_mujoco()  # an env may draw while it is built
        log_mujoco_warnings()
        with seeded_entropy:
            env: Any = target(**copied(dict(settings)))
        allow_headless_mujoco()  # or only then import MuJoCo
        log_mujoco_warnings()
        _require_env(name, env)
        inner = getattr(env, "unwrapped", env)
        if render_mode and getattr(inner, "render_mode", None) != render_mode:
            inner.render_mode = render_mode
    except ZooError:
        raise
    except Exception as error:
        raise BuildError(
            f"The env '{name}' could not be built ({with_place(error)}). Check its settings and "
            "that all it needs is installed. --debug shows the traceback."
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
        "PettingZoo ParallelEnv or AECEnv."
    )
