"""From an env's name and settings to single and vector envs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import gymnasium
from gymnasium import Space, wrappers
from gymnasium.vector import AutoresetMode, VectorEnv

from zoo.envs import recorded_wrappers
from zoo.envs.building import WrapperSettings, build_env, refuse_opponent
from zoo.envs.capabilities import VectorSnapshots
from zoo.envs.checked import CheckedVector
from zoo.envs.mirror import Mirror, stacked
from zoo.envs.snapshots import Env
from zoo.envs.vectors import vectorised
from zoo.errors import ZooError
from zoo.games.joint import is_two_player
from zoo.games.versus import VectorVersus
from zoo.plugins.registry import DISTRIBUTION, Entry, registry
from zoo.settings.model import Settings, extended, settings_class, validate

if TYPE_CHECKING:
    from zoo.policies.base import Policy

EnvLike = str | Callable[..., Any]
FACTORY = "<factory>"  # stands for the name of an env that Python code supplied


@dataclass(frozen=True)
class Recipe:
    """All that it takes to build an env. Nothing is looked up until it is used."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    factory: Callable[..., Env] | None = None
    from_file: bool = False
    alias: str = ""
    """The name that the user gave, if that stands for `name` with settings."""

    @classmethod
    def of(cls, env: EnvLike, settings: Mapping[str, Any] | None = None) -> Self:
        """The recipe for what a user gave, under the env's registered spelling."""
        if isinstance(env, str):
            entry = _find_entry(env)
            if entry.alias is not None:
                recipe = cls.of(entry.target, {**entry.alias, **(settings or {})})
                return replace(recipe, alias=env)
            return cls(entry.name, settings or {})
        if not callable(env):
            raise ZooError(
                "An env is given by name or as a function that makes a new one, such as "
                f"`lambda: MyEnv()`, not as a {type(env).__name__}."
            )
        return cls(FACTORY, settings or {}, env)

    def updated(self, settings: Mapping[str, Any]) -> Self:
        return replace(self, settings={**self.settings, **settings})

    def entry(self) -> Entry:
        if self.name == FACTORY:
            raise ZooError(
                "This was trained on an env from a Python factory. Pass that factory as `env` to "
                "zoo.resume, zoo.evaluate or zoo.load."
            )
        if self.from_file and ":" in self.name:
            raise ZooError(
                f"The env '{self.name}' names a module, and zoo imports nothing that a file names. "
                "If you trust it, give that name yourself: --env for `zoo resume`, or `env=`."
            )
        entry = _find_entry(self.name)
        if entry.alias is not None and self.name in gymnasium.registry:
            # `of` resolves the aliases that users type. This one was recorded by another library.
            return registry().get("env", f"gymnasium:{self.name}")
        return entry

    def target(self) -> Callable[..., Env]:
        return self.factory or self.entry().load()

    def model(self) -> type[Settings]:
        """The env's own settings, and the wrappers' where it has none of that name."""
        own = settings_class(self.target())
        added: dict[str, Any] = {
            name: (info.annotation, info)
            for name, info in WrapperSettings.model_fields.items()
            if name not in own.model_fields
        }
        return extended(own, added)

    def resolved(self) -> Self:
        """With checked settings, and with the defaults spelled out where the env declares them."""
        given, wrappers = dict(self.settings), self._recorded_wrappers()
        if wrappers is not None:
            del given[recorded_wrappers.SETTING]
        checked = validate(self.model(), given, "env.")
        declared = hasattr(self.target(), "Settings")
        settings = checked.model_dump(exclude_unset=not declared)
        if settings.get("opponent", "") is None and "opponent" in self._ours():
            del settings["opponent"]  # most envs have no use for it
        if wrappers is not None:
            settings[recorded_wrappers.SETTING] = wrappers
        return replace(self, settings=settings)

    def _recorded_wrappers(self) -> Any:
        """Return the wrappers that a dataset recorded, unless the env takes that setting itself."""
        wrappers = self.settings.get(recorded_wrappers.SETTING)
        if wrappers is None or recorded_wrappers.SETTING in self.model().model_fields:
            return None
        return wrappers

    def _wrapped_target(self) -> Callable[..., Env]:
        if wrappers := self._recorded_wrappers():
            return recorded_wrappers.Wrapped(self.name, self.target(), wrappers)
        return self.target()

    def _ours(self) -> set[str]:
        return set(WrapperSettings.model_fields) - set(settings_class(self.target()).model_fields)

    def _split(self) -> tuple[dict[str, Any], WrapperSettings]:
        own = dict(self.resolved().settings)
        if self._recorded_wrappers() is not None:
            del own[recorded_wrappers.SETTING]
        wrapping = WrapperSettings(**{name: own.pop(name) for name in self._ours() & set(own)})
        return own, wrapping

    def seats(self, setting: str) -> bool:
        """Whether `setting` is the one by which zoo fills the second seat."""
        return setting == "opponent" and setting in self._ours()

    def own_settings(self) -> dict[str, Any]:
        """What weights record, which leaves out whom they played against."""
        return {key: value for key, value in self.settings.items() if not self.seats(key)}

    def opponent(self) -> Any:
        """Who has the second seat, if there is one. By default that is the last scripted player."""
        scripted = () if self.factory else self.entry().scripted
        return self._split()[1].opponent or ["random", *scripted][-1]

    def _seat(self, observations: Space[Any], actions: Space[Any]) -> "Policy":
        from zoo.policies.loading import opponent  # policies build envs, and so import this module

        return opponent(self.opponent(), self, observations, actions)

    def make(self, render_mode: str | None = None) -> Env:
        if render_mode == "human":
            return wrappers.HumanRendering(self.make("rgb_array"))
        return build_env(self.name, self._wrapped_target(), *self._split(), render_mode, self._seat)

    def mirror(self) -> Mirror | None:
        """The env's symmetry, for observations as a policy sees them."""
        frames = self._split()[1].frame_stack
        with self.make() as env:
            mirror, shape = getattr(env.unwrapped, "mirror", None), env.observation_space.shape
        if not isinstance(mirror, Mirror) or shape is None or len(shape) != 1:
            return None
        return stacked(mirror, frames, shape[0] // frames) if frames > 1 else mirror

    def is_batched(self) -> bool:
        """Whether the env's own vector form can serve: zoo's wrappers need single envs."""
        wrapping = self._split()[1]
        plain = (
            not wrapping.time_limit and wrapping.frame_stack == 1 and not self._recorded_wrappers()
        )
        return bool(plain and not self.factory and self.entry().vector)

    def make_vec(
        self, n: int, workers: bool = False, render_mode: str | None = None, snapshots: bool = False
    ) -> VectorEnv:
        """With `snapshots`, single envs stand in for a vector form that has none."""
        if n < 1:
            raise ZooError(f"A vector env needs at least one env, not {n}.")
        wrapping = self._split()[1]
        vector = self._batched(n, render_mode) if self.is_batched() and not workers else None
        if vector is not None and snapshots and not isinstance(vector, VectorSnapshots):
            vector.close()
            vector = None
        if vector is None:
            vector = self._vectorised(n, workers, render_mode)
        if snapshots and not isinstance(vector, VectorSnapshots):
            vector.close()
            raise ZooError(f"{self.name} has no snapshots. Drop the setting that asks for them.")
        if not is_two_player(vector):
            refuse_opponent(self.name, wrapping)
        elif wrapping.frame_stack == 1:
            pairs: Any = vector.single_observation_space, vector.single_action_space
            vector = VectorVersus(vector, self._seat(pairs[0][0], pairs[1][0]))
        return vector

    def _batched(self, n: int, render_mode: str | None) -> VectorEnv:
        entry, settings = self.entry(), self._split()[0]
        if render_mode:  # an env that never draws need not take the argument
            settings["render_mode"] = render_mode
        batched: VectorEnv = entry.load(entry.vector)(n, **settings)
        if batched.metadata.get("autoreset_mode") != AutoresetMode.SAME_STEP:
            raise ZooError(
                f"The vector form of '{self.name}' must reset in the step that ends an episode, "
                "and declare it: metadata['autoreset_mode'] = AutoresetMode.SAME_STEP."
            )
        # zoo's own are held to the contract by their tests, and are too fast to copy for nothing.
        is_built_in = entry.plugin.package == DISTRIBUTION
        return batched if is_built_in else CheckedVector(self.name, batched)

    def _vectorised(self, n: int, workers: bool, render_mode: str | None) -> VectorEnv:
        own, wrapping = self._split()
        # Opponents act on the whole batch, but a frame stack needs each env to have its own.
        seat = self._seat if wrapping.frame_stack > 1 else None
        build = partial(
            build_env, self.name, self._wrapped_target(), own, wrapping, render_mode, seat
        )
        return vectorised(build, n, workers)


def registered_entry(gymnasium_id: str) -> Entry | None:
    """Return the registered env that a Gymnasium id such as zoo/Snake-v0 leads to, if any."""
    spec = gymnasium.registry.get(gymnasium_id)
    if spec and spec.entry_point == "zoo:make" and set(spec.kwargs) == {"env"}:
        return registry().get("env", spec.kwargs["env"])
    if spec and not (spec.kwargs or spec.max_episode_steps):
        for entry in registry().entries("env"):
            if entry.target == spec.entry_point:
                return entry
    return None


def _find_entry(name: str) -> Entry:
    """A registered env comes first, as it has presets and a batched form."""
    return registered_entry(name) or registry().get("env", name, also=gymnasium.registry)


def make(env: EnvLike, *, render_mode: str | None = None, **settings: Any) -> Env:
    """A Gymnasium env, from a registered name, a Gymnasium id or a factory."""
    return Recipe.of(env, settings).make(render_mode)


def make_vec(
    env: EnvLike,
    n: int,
    *,
    workers: bool = False,
    snapshots: bool = False,
    render_mode: str | None = None,
    **settings: Any,
) -> VectorEnv:
    """`n` envs with same-step autoreset, each in a process of its own if `workers`.

    With `snapshots` it is a `zoo.VectorSnapshots`, even where that rules out the fastest form.
    """
    return Recipe.of(env, settings).make_vec(n, workers, render_mode, snapshots)
