"""An env whose name and settings are resolved: it builds single envs and vector envs."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

from gymnasium import Space, Wrapper, wrappers
from gymnasium.vector import AutoresetMode, VectorEnv

from zoo.envs.building import Seat, build_env, refuse_opponent
from zoo.envs.checked import CheckedVector
from zoo.envs.global_rng import seeded_globals
from zoo.envs.joint import is_two_player, player_spaces
from zoo.envs.recorded_wrappers import Wrapped
from zoo.envs.snapshots import Env
from zoo.envs.vectors import vectorised
from zoo.envs.versus import VectorVersus, Versus
from zoo.errors import ZooError
from zoo.plugins.registry import DISTRIBUTION, Entry
from zoo.protocols.capabilities import Keyboard, Snapshots, VectorSnapshots
from zoo.protocols.mirror import Mirror, stacked
from zoo.protocols.policy import Policy, RandomPolicy
from zoo.settings.env import WrapperSettings


def _no_opponent(observations: Space[Any], actions: Space[Any]) -> Policy:
    raise RuntimeError("a two-player env was built with no opponent")


@dataclass(frozen=True)
class EnvBuilder:
    name: str
    settings: Mapping[str, Any]
    entry: Entry | None
    target: Callable[..., Env]
    arguments: Mapping[str, Any]
    """The settings that `target` takes."""
    wrapping: WrapperSettings
    applied_by_zoo: Collection[str]
    """The names of the settings that are in `wrapping`, and not in `arguments`."""
    seat: Seat = field(default=_no_opponent, kw_only=True)
    """Loads the opponent in a two-player game. `zoo.policies.opponents` passes it in."""

    @property
    def scripted(self) -> Mapping[str, Any]:
        return self.entry.scripted if self.entry else {}

    @property
    def opponent(self) -> Any:
        """The opponent to load. The default is the last scripted policy."""
        return self.wrapping.opponent or ["random", *self.scripted][-1]

    def recorded_settings(self) -> dict[str, Any]:
        """Return the settings that a weights file records, which leave out the opponent."""
        settings = dict(self.settings)
        if "opponent" in self.applied_by_zoo:
            settings.pop("opponent", None)
        return settings

    def with_time_limit(self, steps: int) -> Self:
        if "time_limit" in self.applied_by_zoo:
            return replace(self, wrapping=self.wrapping.model_copy(update={"time_limit": steps}))
        return replace(self, arguments={**self.arguments, "time_limit": steps})

    def make(self, render_mode: str | None = None) -> Env:
        if render_mode == "human":
            return wrappers.HumanRendering(self.make("rgb_array"))
        return self._build(render_mode, self.seat)()

    def _build(self, render_mode: str | None, seat: Seat | None) -> Callable[[], Env]:
        resolved = self.name, self.target, self.arguments, self.wrapping
        return partial(build_env, *resolved, render_mode, seat)

    @contextmanager
    def probe(self) -> Iterator[tuple["EnvDescription", Env]]:
        """Build the env once, and yield its description and the env itself."""
        with seeded_globals(), self._build(None, RandomPolicy)() as env:
            inner = env.unwrapped
            resolved = {each.name: getattr(self, each.name) for each in fields(EnvBuilder)}
            description = EnvDescription(
                **resolved,
                observation_space=env.observation_space,
                action_space=env.action_space,
                metadata=env.metadata,
                time_limit=self.settings.get("time_limit") or _time_limit(env),
                has_snapshots=isinstance(env, Snapshots),
                has_keyboard=isinstance(env.unwrapped, Keyboard),
                module=type(inner.game if isinstance(inner, Versus) else inner).__module__,
                mirror=_mirror(env, self.wrapping.frame_stack),
            )
            yield description, env

    def describe(self) -> "EnvDescription":
        with self.probe() as (description, _):
            return description

    @property
    def is_batched(self) -> bool:
        """True if the env's native vector form can be used. zoo's wrappers need single envs."""
        is_wrapped = self.wrapping.time_limit or self.wrapping.frame_stack > 1
        is_wrapped = is_wrapped or isinstance(self.target, Wrapped)
        return bool(self.entry and self.entry.vector and not is_wrapped)

    def make_vec(
        self, n: int, workers: bool = False, render_mode: str | None = None, snapshots: bool = False
    ) -> VectorEnv:
        """Build `n` envs. With `snapshots`, a vector form that has none is not used."""
        if n < 1:
            raise ZooError(f"A vector env needs at least one env, not {n}.")
        vector = self._batched(n, render_mode) if self.is_batched and not workers else None
        if vector is not None and snapshots and not isinstance(vector, VectorSnapshots):
            vector.close()
            vector = None
        # Opponents act on the whole batch, but a frame stack needs each env to have its own.
        stacks_frames = self.wrapping.frame_stack > 1
        if vector is None:
            build = self._build(render_mode, self.seat if stacks_frames else None)
            vector = vectorised(build, n, workers)
        if snapshots and not isinstance(vector, VectorSnapshots):
            vector.close()
            raise ZooError(f"{self.name} has no snapshots. Drop the setting that asks for them.")
        if not is_two_player(vector):
            refuse_opponent(self.name, self.wrapping)
        elif not stacks_frames:
            spaces = player_spaces(vector.single_observation_space, vector.single_action_space)
            return VectorVersus(vector, self.seat(*spaces))
        return vector

    def _batched(self, n: int, render_mode: str | None) -> VectorEnv:
        entry, arguments = self.entry, dict(self.arguments)
        assert entry
        if render_mode:  # an env that never draws need not take the argument
            arguments["render_mode"] = render_mode
        batched: VectorEnv = entry.load(entry.vector)(n, **arguments)
        if batched.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            raise ZooError(
                f"The vector form of '{self.name}' must reset in the step that ends an episode, "
                "and declare it: metadata['autoreset_mode'] = AutoresetMode.SAME_STEP."
            )
        # Built-in envs skip the check: their tests cover the contract, and its copies are slow.
        is_built_in = entry.plugin.package == DISTRIBUTION
        return batched if is_built_in else CheckedVector(self.name, batched)


@dataclass(frozen=True)
class EnvDescription(EnvBuilder):
    """A builder that also knows the env's spaces and capabilities, as one player sees them."""

    observation_space: Space[Any]
    action_space: Space[Any]
    metadata: Mapping[str, Any]
    time_limit: int | None
    has_snapshots: bool
    has_keyboard: bool
    mirror: Mirror | None
    module: str
    """Where the env's class is defined."""
    one_at_a_time: bool = False
    """True if its copies are known to share state."""

    @property
    def two_player(self) -> bool:
        return is_two_player(self)

    @property
    def can_draw(self) -> bool:
        return "rgb_array" in (self.metadata.get("render_modes") or ())


def _time_limit(env: Env) -> int | None:
    limits = [env.spec.max_episode_steps] if env.spec else []
    while isinstance(env, Wrapper):
        if isinstance(env, wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min((limit for limit in limits if limit), default=None)


def _mirror(env: Env, frames: int) -> Mirror | None:
    """Return the env's symmetry, for observations as a policy sees them."""
    mirror, shape = getattr(env.unwrapped, "mirror", None), env.observation_space.shape
    if not isinstance(mirror, Mirror) or shape is None or len(shape) != 1:
        return None
    return stacked(mirror, frames, shape[0] // frames) if frames > 1 else mirror
