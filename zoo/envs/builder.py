"""An env whose name and settings are resolved: it builds single envs and vector envs."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from gymnasium import ActionWrapper, RewardWrapper, Space, Wrapper, wrappers
from gymnasium.vector import AutoresetMode, VectorEnv

from zoo.envs.batch_wrappers import BatchFrameStack, BatchTimeLimit, can_truncate
from zoo.envs.building import Build, Seat, refuse_opponent
from zoo.envs.checked import CheckedVector
from zoo.envs.contest import is_two_player
from zoo.envs.contract import refusing_merged_readings
from zoo.envs.games import IS_GUESS
from zoo.envs.global_rng import seeded_globals
from zoo.envs.layers import held_functions, layers
from zoo.envs.masking import BatchWithMasks
from zoo.envs.snapshots import Env
from zoo.envs.team import TEAM, OnePlayer, Team, VectorTeam
from zoo.envs.turns import TURNS
from zoo.envs.vectors import Borrowed, WorkersLike, vectorised
from zoo.envs.versus import player_spaces, vector_versus
from zoo.envs.wrappers import WrapperSpec
from zoo.errors import ZooError
from zoo.plugins.imports import package
from zoo.plugins.registry import DISTRIBUTION, Entry
from zoo.protocols.capabilities import Keyboard, Snapshots, VectorSnapshots
from zoo.protocols.masks import MASKED, option_counts
from zoo.protocols.mirror import Mirror, stacked
from zoo.protocols.policy import Policy, RandomPolicy
from zoo.settings.env import WrapperSettings

KNOWN_PACKAGES = {"ale_py", "gymnasium", "pettingzoo"}
NEUTRAL = {"zoo", *sys.stdlib_module_names}  # their classes say nothing about an env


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
    wrappers: Sequence[WrapperSpec]
    contest_is_guess: bool = field(default=False, kw_only=True)
    reset_had_no_mask: bool = field(default=False, kw_only=True)
    """True if masks were looked for and not found, so that one in a step would be ignored."""
    batches_wrappers: bool = field(default=True, kw_only=True)
    """False if a time limit or a frame stack has to wrap single envs, as their snapshots differ."""
    refuses_merging: bool = field(default=False, kw_only=True)
    """True to refuse readings that their space's dtype merges. Only training needs them apart."""
    added_limit: int = field(default=0, kw_only=True)
    """The time limit that `with_time_limit` added."""
    seat: Seat = field(default=_no_opponent, kw_only=True)
    """Loads the opponent in a two-player game. `zoo.policies.opponents` passes it in."""

    @property
    def scripted(self) -> Mapping[str, Any]:
        """The env's scripted policies, unless wrappers change what they would see or do."""
        return self.entry.scripted if self.entry and not self.changes_spaces else {}

    @property
    def training_opponents(self) -> list[str]:
        """The scripted players that are not held out for final scores."""
        return [name for name in self.scripted if self.entry and name not in self.entry.held_out]

    @property
    def changes_spaces(self) -> bool:
        """True if a wrapper may change what a player sees or does."""
        return not all(spec.is_a(RewardWrapper | wrappers.TimeLimit) for spec in self.wrappers)

    @property
    def _is_built_in(self) -> bool:
        """True for zoo's own batched envs, whose tests cover what is checked for the others."""
        return bool(self.entry and self.entry.vector and self.entry.plugin.package == DISTRIBUTION)

    @property
    def opponent(self) -> Any:
        """The opponent to load. The default is the last of the training opponents."""
        return self.wrapping.opponent or ["random", *self.training_opponents][-1]

    def recorded_settings(self) -> dict[str, Any]:
        """Return the settings that a weights file records, which leave out the opponent."""
        settings = dict(self.settings)
        if "opponent" in self.applied_by_zoo:
            settings.pop("opponent", None)
        return settings

    def with_time_limit(self, steps: int) -> Self:
        if "time_limit" in self.applied_by_zoo:
            return replace(self._wrapping(time_limit=steps), added_limit=steps)
        return replace(self, arguments={**self.arguments, "time_limit": steps}, added_limit=steps)

    def as_in_format_1(self) -> Self:
        """Return the env for a run from before masks, teams and batched wrappers."""
        builder = self._wrapping(action_masks=False, cooperative=False)
        return replace(builder, batches_wrappers=False)

    def _wrapping(self, **changes: Any) -> Self:
        return replace(self, wrapping=self.wrapping.model_copy(update=changes))

    def make(self, render_mode: str | None = None) -> Env:
        if render_mode == "human":
            return wrappers.HumanRendering(self.make("rgb_array"))
        return self._build(render_mode, self.seat)()

    def _build(self, render_mode: str | None, seat: Seat | None) -> Build:
        wrapping, entry = self.wrapping, self.entry
        # These need no trial: zoo's own envs have no masks, and such games are written as contests.
        if wrapping.action_masks is None and self._is_built_in and not self.wrappers:
            wrapping = wrapping.model_copy(update={"action_masks": False})
        if wrapping.cooperative is None and entry and (entry.vector or entry.scripted):
            wrapping = wrapping.model_copy(update={"cooperative": False})
        resolved = self.name, self.target, self.arguments, wrapping, self.wrappers
        found = self.contest_is_guess, self.reset_had_no_mask
        return Build(*resolved, render_mode, seat, *found, refuses_merging=self.refuses_merging)

    def against_random(self) -> Build:
        """Return a function that builds the env, with a random opponent if it needs one."""
        return self._build(None, RandomPolicy)

    @contextmanager
    def probe(self) -> Iterator[tuple["EnvDescription", Env]]:
        """Build the env once, and yield its description and the env, with one player's spaces."""
        build = replace(self.against_random(), may_reset=True)
        with seeded_globals(), build() as env:
            inner, metadata = env.unwrapped, env.metadata
            player = OnePlayer(env) if isinstance(inner, Team) else env
            if isinstance(inner, Team) and self.settings.get("cooperative") is False:
                raise ZooError(
                    f"A contest has two players, and {self.name} has {metadata[TEAM]}, who share "
                    "one policy. Drop env.cooperative."
                )
            found = self._wrapping(
                action_masks=bool(metadata.get(MASKED)), cooperative=isinstance(inner, Team)
            )
            found = replace(found, contest_is_guess=bool(metadata.get(IS_GUESS)))
            if self.wrapping.action_masks is None and option_counts(player.action_space):
                found = replace(found, reset_had_no_mask=not metadata.get(MASKED))
            keeps_symmetry = all(spec.is_a(RewardWrapper) for spec in self.wrappers)
            description = EnvDescription(
                **{each.name: getattr(found, each.name) for each in fields(EnvBuilder)},
                observation_space=player.observation_space,
                action_space=player.action_space,
                metadata=metadata,
                time_limit=self.settings.get("time_limit") or _time_limit(env),
                has_snapshots=isinstance(env, Snapshots),
                has_keyboard=isinstance(inner, Keyboard)
                and not any(spec.is_a(ActionWrapper) for spec in self.wrappers),
                modules=self._modules(env),
                mirror=_mirror(env, self.wrapping.frame_stack) if keeps_symmetry else None,
            )
            yield description, player

    def _modules(self, env: Env) -> tuple[str, ...]:
        classes = [base for layer in layers(env) for base in type(layer).__mro__]
        code = *classes, *(spec.target for spec in self.wrappers), *held_functions(env)
        names = [each.__module__ for each in code if each.__module__]
        return tuple(name for name in dict.fromkeys(names) if package(name) not in NEUTRAL)

    def describe(self) -> "EnvDescription":
        with self.probe() as (description, _):
            return description

    @property
    def is_batched(self) -> bool:
        """True if the env has a native vector form, and no wrapper that needs single envs."""
        is_wrapped = self.wrapping.time_limit or self.wrapping.frame_stack > 1
        needs_singles = self.wrappers or (is_wrapped and not self.batches_wrappers)
        return bool(self.entry and self.entry.vector and not needs_singles)

    def make_vec(
        self,
        n: int,
        workers: WorkersLike = False,
        render_mode: str | None = None,
        snapshots: bool = False,
    ) -> VectorEnv:
        """Build `n` envs, or `n` games. With `snapshots`, a vector form without is not used."""
        if n < 1:
            raise ZooError(f"A vector env needs at least one env, not {n}.")
        if self.is_batched and not workers:
            vector = self._batched(n, render_mode)
            if self._can_use(vector, snapshots):
                return self._wrap_batched(vector)
            vector.close()
        # Opponents act on the whole batch, but a frame stack needs each env to have its own.
        has_own_opponent = self.wrapping.frame_stack > 1
        build = self._build(render_mode, self.seat if has_own_opponent else None)
        if isinstance(workers, Borrowed):
            workers.env.limit_steps(self.added_limit)
        vector = workers if isinstance(workers, Borrowed) else vectorised(build, n, workers)
        if snapshots and not isinstance(vector, VectorSnapshots):
            vector.close()
            raise ZooError(f"{self.name} has no snapshots. Drop the setting that asks for them.")
        if TEAM in vector.metadata:
            return VectorTeam(vector)
        return vector if has_own_opponent else self._with_opponent(vector)

    def _with_opponent(self, vector: VectorEnv) -> VectorEnv:
        if is_two_player(vector):
            return vector_versus(vector, self.seat(*player_spaces(vector)))
        refuse_opponent(self.name, self.wrapping)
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
        if not self._is_built_in:  # the check's copies are slow
            with refusing_merged_readings(self.refuses_merging):
                batched = CheckedVector(self.name, batched)
        is_masked = self.wrapping.action_masks and not is_two_player(batched)
        return BatchWithMasks(self.name, batched) if is_masked else batched

    def _can_use(self, batched: VectorEnv, snapshots: bool) -> bool:
        """Return True if the native vector form can do all that is asked of the single envs."""
        wrapping = self.wrapping
        if snapshots and not isinstance(batched, VectorSnapshots):
            return False
        if wrapping.cooperative or (
            is_two_player(batched) and (wrapping.action_masks or wrapping.time_limit)
        ):
            return False
        return not wrapping.time_limit or self._is_built_in or can_truncate(batched)

    def _wrap_batched(self, vector: VectorEnv) -> VectorEnv:
        limit, frames = self.wrapping.time_limit, self.wrapping.frame_stack
        vector = self._with_opponent(BatchTimeLimit(vector, limit) if limit else vector)
        return BatchFrameStack(vector, frames) if frames > 1 else vector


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
    modules: Sequence[str]
    """Where the classes and functions of the env and of its wrappers are defined."""
    max_copies: int | None = None
    """The most copies that an evaluation may open at once."""

    @property
    def is_well_known(self) -> bool:
        """True if its copies are independent and cheap, being batched or from a known package."""
        own = [package(str(self.entry.vector))] if self.entry and self._is_built_in else []
        return self.is_batched or {*map(package, self.modules)} <= {*KNOWN_PACKAGES, *own}

    @property
    def two_player(self) -> bool:
        return is_two_player(self)

    @property
    def team_size(self) -> int:
        """The number of players that share one policy, or 0 if the env is not a team's."""
        return int(self.metadata.get(TEAM, 0))

    @property
    def takes_turns(self) -> bool:
        return self.two_player and bool(self.metadata.get(TURNS))

    @property
    def has_masks(self) -> bool:
        return bool(self.wrapping.action_masks)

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
