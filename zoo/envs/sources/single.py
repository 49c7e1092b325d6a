"""Builds one env or one game, inside the wrappers that its settings ask for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import gymnasium
from gymnasium import Space, wrappers
from gymnasium.vector import VectorEnv

from zoo.envs.checks.boundary import Checked, prepared
from zoo.envs.checks.contract import BuildError, Env, refusing_merged_readings, takes
from zoo.envs.checks.masks import shows_masks
from zoo.envs.games.driver import Driver
from zoo.envs.sources.mujoco_warnings import log_mujoco_warnings
from zoo.envs.sources.opengl import allow_headless_mujoco
from zoo.envs.wrappers.named import Wrapped, WrapperSpec
from zoo.errors import ZooError, with_place
from zoo.global_rng import seeded_start
from zoo.protocols.masks import option_counts
from zoo.settings.env import WrapperSettings
from zoo.settings.nested import copied

_builds = count()


@dataclass(frozen=True)
class Build:
    """A function that builds a `Checked` env or a game's `Driver`. A worker can be sent one."""

    name: str
    target: Callable[..., Any]
    arguments: Mapping[str, Any]
    wrapping: WrapperSettings
    wrappers: Sequence[WrapperSpec]
    render_mode: str | None
    refuses_masks: bool
    refuses_merging: bool

    def __call__(self) -> Env:
        with refusing_merged_readings(self.refuses_merging):
            env = construct(self.name, self.target, self.arguments, self.render_mode)
            _require_env(self.name, env)
            if isinstance(env, gymnasium.Env):
                return self._checked(env)
            return Driver(self.name, env, self.wrappers, self.wrapping.action_masks is not False)

    def _checked(self, env: Env) -> Checked:
        name, limit, masks = self.name, self.wrapping.time_limit, self.wrapping.action_masks
        for space in ("observation_space", "action_space"):
            if not isinstance(getattr(env, space, None), Space):
                raise ZooError(f"'{name}' has to set self.{space} to one of gymnasium.spaces.")
        # Gymnasium's own limit, as a user's wrapper may look for it or repeat steps.
        env = prepared(name, wrappers.TimeLimit(env, limit) if limit else env)
        checked = Checked(name, env, self.refuses_masks and not self.wrappers)
        if self.wrappers:
            checked = Wrapped(name, checked, self.wrappers, masks is not False)
        if masks is None and option_counts(checked.action_space):
            # A wrapper may have dropped the observation's key, whose mask is then in the info.
            masks = shows_masks(checked) or shows_masks(checked.unwrapped)
        if masks:
            checked.use_masks()
        return checked


def construct(
    name: str, target: Callable[..., Any], settings: Mapping[str, Any], render_mode: str | None
) -> Any:
    """Return what `target` builds, with its `render_mode` set."""
    build = next(_builds)
    try:
        if render_mode and takes(target, "render_mode"):
            settings = {**settings, "render_mode": render_mode}
        allow_headless_mujoco()  # an env may draw while it is built
        log_mujoco_warnings()
        with seeded_start:
            env: Any = target(**copied(dict(settings)))
        allow_headless_mujoco()  # or only then import MuJoCo
        log_mujoco_warnings()
        inner = getattr(env, "unwrapped", env)
        if not hasattr(inner, "step"):
            _require_env(name, env)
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
    if isinstance(env, VectorEnv):
        raise ZooError(
            f"'{name}' returned a vector env, and zoo has to choose its size. Give the function or "
            "the class an argument called num_envs."
        )
    if isinstance(env, gymnasium.Env) or hasattr(env, "possible_agents"):
        return
    if any(base.__module__.startswith("pettingzoo.") for base in type(env).__mro__):
        raise ZooError(f"'{name}' has to list all its players in self.possible_agents.")
    if any(base.__module__ == "gym.core" for base in type(env).__mro__):
        raise ZooError(
            f"'{name}' returned an env of the old Gym API. Derive it from gymnasium.Env, or wrap "
            "it in shimmy's GymV21CompatibilityV0 or GymV26CompatibilityV0."
        )
    raise ZooError(
        f"'{name}' returned a {type(env).__name__}. It must return a gymnasium.Env or a "
        "VectorEnv, or a PettingZoo ParallelEnv or AECEnv."
    )
