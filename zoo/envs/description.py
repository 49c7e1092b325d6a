"""An env whose name and settings are resolved: it builds batches, and single envs."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, Self

from gymnasium import ActionWrapper, RewardWrapper, Space, wrappers
from gymnasium.vector import VectorEnv

from zoo.envs.checks.boundary import Checked
from zoo.envs.checks.contract import Env, refusing_merged_readings
from zoo.envs.checks.layers import held_functions, layers
from zoo.envs.checks.masks import has_masks
from zoo.envs.games.batch import Games
from zoo.envs.games.pairs import Pairs
from zoo.envs.games.roles import Game, game_of, gather_evidence
from zoo.envs.games.seats import Seat
from zoo.envs.games.view import View
from zoo.envs.migrations import implied_for_game
from zoo.envs.sources.copies import Borrowed, Copies
from zoo.envs.sources.in_process import InProcess
from zoo.envs.sources.single import Build
from zoo.envs.sources.vector import checked_vector
from zoo.envs.workers.batch import Workers
from zoo.envs.workers.processes import EnvProcesses
from zoo.envs.wrappers.frame_stack import FrameStack, stacked_space
from zoo.envs.wrappers.masks import Masks
from zoo.envs.wrappers.named import WrapperSpec
from zoo.envs.wrappers.one_env import OneEnv, OneTeam
from zoo.envs.wrappers.time_limit import TimeLimit, can_truncate
from zoo.errors import ZooError
from zoo.global_rng import seeded_globals
from zoo.plugins.imports import package
from zoo.plugins.registry import DISTRIBUTION, Entry
from zoo.protocols.capabilities import TEAM, TURNS, Keyboard, Snapshots, VectorSnapshots
from zoo.protocols.masks import MASKED, option_counts
from zoo.protocols.mirror import Mirror, stacked
from zoo.protocols.policy import Policy, RandomPolicy
from zoo.settings.env import FOR_GAMES, SHARED, WrapperSettings, is_vector_env
from zoo.storage.archive import FORMAT

KNOWN_PACKAGES = {"ale_py", "gymnasium", "pettingzoo"}
NEUTRAL = {"zoo", *sys.stdlib_module_names}  # their classes say nothing about an env

WorkersLike = bool | EnvProcesses | Borrowed  # True gives each env a process of its own


def _random_player(observations: Space[Any], actions: Space[Any], role: str) -> Policy:
    return RandomPolicy(observations, actions)


@dataclass(frozen=True)
class EnvBuilder:
    name: str
    settings: Mapping[str, Any]
    entry: Entry | None
    target: Callable[..., Any]
    arguments: Mapping[str, Any]
    """The settings that `target` takes."""
    wrapping: WrapperSettings
    applied_by_zoo: Collection[str]
    """The names of the settings that are in `wrapping`, and not in `arguments`."""
    wrappers: Sequence[WrapperSpec]
    format: int = field(default=FORMAT, kw_only=True)
    """That of the file which the settings are from."""
    game: Game | None = field(default=None, kw_only=True)
    """None for an env with one player, and for a game until it has been tried."""
    reset_had_no_mask: bool = field(default=False, kw_only=True)
    """True if masks were looked for and not found, so that one in a step would be ignored."""
    refuses_merging: bool = field(default=False, kw_only=True)
    """True to refuse readings that their space's dtype merges. Only training needs them apart."""
    added_limit: int = field(default=0, kw_only=True)
    """The time limit that `with_time_limit` added."""
    is_scored: bool = field(default=False, kw_only=True)
    """True if one of a game's rivals plays fixed others, where training would have it play all."""
    seat: Seat = field(default=_random_player, kw_only=True)
    """Loads a game's fixed players. `zoo.policies.opponents` passes it in."""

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

    def _wrapping(self, **changes: Any) -> Self:
        return replace(self, wrapping=self.wrapping.model_copy(update=changes))

    def _setting(self, **changes: Any) -> Self:
        """Like `_wrapping`, for changes that a run records too."""
        return replace(self._wrapping(**changes), settings={**self.settings, **changes})

    @property
    def _has_twin(self) -> bool:
        """True if the env registers a vector form beside its single one."""
        return bool(self.entry and self.entry.vector)

    @property
    def is_built_in(self) -> bool:
        """True for zoo's own batched envs, whose tests cover what is checked for the others."""
        entry = self.entry
        is_zoos = entry and entry.vector and entry.plugin.package == DISTRIBUTION
        return bool(entry and is_zoos and not getattr(entry.vector, "is_foreign", False))

    @property
    def is_batched(self) -> bool:
        """True if the env has a vector form, and nothing that needs single envs."""
        needs_singles = self.wrappers or self.wrapping.vectorized is False
        return is_vector_env(self.target) or (self._has_twin and not needs_singles)

    def make_vec(
        self,
        n: int,
        workers: WorkersLike = False,
        render_mode: str | None = None,
        snapshots: bool = False,
        replays: bool = False,
    ) -> VectorEnv:
        """Build `n` envs, or `n` games. With `snapshots`, a vector form without is not used.

        With `replays`, single envs that have no snapshots keep the way to their states instead.
        """
        if n < 1:
            raise ZooError(f"A vector env needs at least one env, not {n}.")
        with ExitStack() as on_error:
            batch = None
            if is_vector_env(self.target) or (self.is_batched and not workers):
                batch = self._native(n, render_mode, snapshots, on_error)
            if batch is None:
                copies = self.copies(n, workers, render_mode, replays and not snapshots)
                batch = self._around(on_error.enter_context(closing(copies)))
            if snapshots and not isinstance(batch, VectorSnapshots):
                raise ZooError(
                    f"{self.name} has no snapshots. Drop the setting that asks for them."
                )
            on_error.pop_all()
        return batch

    def copies(
        self, n: int, workers: WorkersLike, render_mode: str | None = None, replays: bool = False
    ) -> Copies:
        if isinstance(workers, Borrowed):
            return workers
        with seeded_globals():  # or an env that seeds them when it is built would override the run
            if workers:
                pool = None if workers is True else workers
                return Workers(self._build(render_mode), n, pool, replays)
            return InProcess(self._build(render_mode), n, replays)

    def _build(self, render_mode: str | None) -> Build:
        wrapping = self.wrapping
        if wrapping.action_masks is None and self.is_built_in and not self.wrappers:
            wrapping = wrapping.model_copy(update={"action_masks": False})
        resolved = self.name, self.target, self.arguments, wrapping, self.wrappers, render_mode
        return Build(*resolved, self.reset_had_no_mask, self.refuses_merging)

    def _native(
        self, n: int, render_mode: str | None, snapshots: bool, on_error: ExitStack
    ) -> VectorEnv | None:
        """Return the env's vector form, or None if single envs can do more of what is asked."""
        wrapping, limit = self.wrapping, self.wrapping.time_limit
        target = (
            self.entry.load(self.entry.vector) if self.entry and self._has_twin else self.target
        )
        if self.wrappers:
            raise ZooError(
                f"{self.name} is a vector env, and env.wrappers are for single envs. Wrap it in a "
                "function of your own that takes num_envs."
            )
        if self.is_built_in:  # the check's copies are slow
            batch = target(
                n, **self.arguments, **{"render_mode": render_mode} if render_mode else {}
            )
        else:
            with refusing_merged_readings(self.refuses_merging), seeded_globals():
                batch = checked_vector(self.name, target, n, self.arguments, render_mode)
        on_error.callback(batch.close)
        is_contest = batch.metadata.get("players") == 2
        masks = wrapping.action_masks
        if masks or (masks is None and not self._has_twin and has_masks(batch)):
            batch = batch if is_contest else Masks(self.name, batch)
        resets_some = not limit or self.is_built_in or (not is_contest and can_truncate(batch))
        falls_short = not resets_some or (snapshots and not isinstance(batch, VectorSnapshots))
        if is_contest:
            falls_short |= bool(masks or limit or wrapping.cooperative or wrapping.roles)
        if falls_short and self._has_twin:
            on_error.close()
            return None
        if is_contest:
            batch = Pairs(batch, self.seat)
        else:
            self._refuse_game_settings()
        return self._stacked(TimeLimit(batch, limit, resets_some) if limit else batch)

    def _around(self, copies: Copies, autoresets: bool = True) -> VectorEnv:
        """Return the batch that agents step."""
        if not copies.form.is_game:
            self._refuse_game_settings()
            limit = self.added_limit if isinstance(copies, Borrowed) else 0  # the others have it
            return self._stacked(TimeLimit(copies, limit) if limit else copies)
        env = self if self.game else self._with_game(copies).for_one_policy()
        view, limit = env.view, self.added_limit or self.wrapping.time_limit
        games = Games(self.name, copies, view, self.seat, limit, autoresets)
        return self._stacked(games) if view.game.is_contest else games

    def _stacked(self, batch: VectorEnv) -> VectorEnv:
        frames = self.wrapping.frame_stack
        return FrameStack(batch, frames) if frames > 1 else batch

    def _refuse_game_settings(self) -> None:
        for key in FOR_GAMES:
            if getattr(self.wrapping, key):
                raise ZooError(f"{self.name} has one player, so it takes no {key}. Drop env.{key}.")

    def _with_game(self, copies: Copies) -> Self:
        """Find out what kind of game these are copies of. Scripted players are for contests."""
        env = self
        if env.wrapping.cooperative is None and (self._has_twin or self.scripted):
            env = env._wrapping(cooperative=False)
        given = env.wrapping
        [evidence] = copies.apply(partial(gather_evidence, cooperative=given.cooperative), [0])
        env = env._setting(**implied_for_game(self.format, given, evidence))
        given = env.wrapping
        is_open = given.cooperative is None and not (given.role or given.roles)
        if given.opponent is not None and is_open and evidence.is_pair and not evidence.is_enough:
            given = (env := env._setting(cooperative=False)).wrapping  # as an opponent is a rival
        return replace(env, game=game_of(self.name, evidence, given.cooperative, given.roles))

    @property
    def view(self) -> View:
        """Whom the learner plays in a game. With no env.role, that is the first role."""
        game, wrapping = self.game, self.wrapping
        assert game
        role = game.role(wrapping.role, self.name)
        if wrapping.opponent is not None and len(game.roles) == 1 and not role.are_rivals:
            raise ZooError(f"{self.name} has one team, so it takes no opponent. Leave that out.")
        meets_others = game.is_contest or self.is_scored or wrapping.opponent is not None
        is_alone = len(role.players) == 1 or (role.are_rivals and meets_others)
        return View(game, role, is_alone, 1 if game.is_contest else wrapping.frame_stack)

    @property
    def roles(self) -> list[str]:
        """The names of a game's roles, if it has several and env.role has not chosen one."""
        names = list(self.game.roles) if self.game and self.wrapping.role is None else []
        return names if len(names) > 1 else []

    @property
    def players(self) -> dict[str, list[str]]:
        """The names of each role's players."""
        game = self.game
        return {name: game.names_in(role) for name, role in game.roles.items()} if game else {}

    def for_one_policy(self) -> Self:
        """Return the env for a use that has one policy, which may play all of a team."""
        if not (self.game and self.roles):
            return self
        evidence = self.game.evidence
        if not (self.game.is_cooperative and evidence.are_alike):
            raise ZooError(
                f"{self.name} has the roles {', '.join(self.roles)}. Choose one, as with --set "
                f"env.role={self.roles[0]}."
            )
        game = game_of(self.name, evidence, self.wrapping.cooperative, SHARED)
        return replace(self._setting(roles=SHARED), game=game).viewed()

    def for_role(self, name: str) -> Self:
        return self._setting(role=name).viewed()

    def viewed(self) -> Self:
        """Return the env once its `view` has changed."""
        return self

    def make(self, render_mode: str | None = None) -> Env:
        if render_mode == "human":
            return wrappers.HumanRendering(self.make("rgb_array"))
        return self._make(render_mode, is_probe=False)[1]

    def _make(self, render_mode: str | None, is_probe: bool) -> tuple[Self, Env]:
        """Return the env, and this builder with what building it has shown."""
        if is_vector_env(self.target):
            batch = self.make_vec(1, render_mode=render_mode)
            return self, OneEnv(batch, batch)
        with ExitStack() as on_error:
            env, found = on_error.enter_context(self._build(render_mode)()), self
            copies = InProcess(lambda: env, 1, autoresets=False)
            if copies.form.is_game and not self.game:
                found = self._with_game(copies)
                found = found if is_probe else found.for_one_policy()
            elif isinstance(env, Checked) and is_probe and self.wrapping.action_masks is None:
                is_open = self._build(None).wrapping.action_masks is None
                if is_open and not env.metadata.get(MASKED) and has_masks(env):
                    env.use_masks()
                    copies = InProcess(lambda: env, 1, autoresets=False)
                is_masked = bool(env.metadata.get(MASKED))
                lacks = bool(option_counts(env.action_space)) and not is_masked
                found = replace(self._wrapping(action_masks=is_masked), reset_had_no_mask=lacks)
            batch = found._around(copies, autoresets=False)
            on_error.pop_all()
        if batch is copies:
            return found, env
        return found, (OneTeam if TEAM in batch.metadata else OneEnv)(batch, env)

    def against_random(self) -> Callable[[], Env]:
        """Return a function that builds the env, with random others. A worker can be sent it."""
        own = {each.name: getattr(self, each.name) for each in fields(EnvBuilder)}
        wrapping = self._build(None).wrapping
        own |= {"entry": None, "settings": {}, "wrapping": wrapping, "seat": _random_player}
        return EnvBuilder(**own).make

    @contextmanager
    def probe(self) -> Iterator[tuple["EnvDescription", Env]]:
        """Build the env once, with random others, and yield its description and the env."""
        with seeded_globals():
            found, env = replace(self, seat=_random_player)._make(None, is_probe=True)
            with env:
                yield replace(found, seat=self.seat)._described(env), env

    def _described(self, env: Env) -> "EnvDescription":
        inner, found = env.unwrapped, self
        if getattr(self.entry and self.entry.vector, "is_foreign", False) and self.is_batched:
            found = self._wrapping(vectorized=self._twin_fits(env))
        if not self.game:
            found = found._wrapping(action_masks=bool(env.metadata.get(MASKED)))
        keeps_symmetry = all(spec.is_a(RewardWrapper) for spec in self.wrappers)
        classes = [base for layer in layers(env) for base in type(layer).__mro__]
        code = *classes, *(spec.target for spec in self.wrappers), *held_functions(env)
        modules = dict.fromkeys(each.__module__ for each in code if each.__module__)
        return EnvDescription(
            **{each.name: getattr(found, each.name) for each in fields(EnvBuilder)},
            observation_space=env.observation_space,
            action_space=env.action_space,
            metadata=env.metadata,
            time_limit=self.settings.get("time_limit") or _time_limit(env),
            has_snapshots=isinstance(env, Snapshots),
            has_keyboard=isinstance(inner, Keyboard)
            and not any(spec.is_a(ActionWrapper) for spec in self.wrappers),
            modules=tuple(name for name in modules if package(name) not in NEUTRAL),
            mirror=_mirror(env, self.wrapping.frame_stack) if keeps_symmetry else None,
        ).viewed()

    def _twin_fits(self, env: Env) -> bool:
        """A Gymnasium id's vector form may need other packages, or have other spaces."""
        with suppress(ZooError), closing(self.make_vec(1)) as batch:
            spaces = batch.single_observation_space, batch.single_action_space
            return spaces == (env.observation_space, env.action_space)
        return False

    def describe(self) -> "EnvDescription":
        with self.probe() as (description, _):
            return description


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

    def viewed(self) -> Self:
        if not self.game:
            return self
        role, frames = self.view.role, self.wrapping.frame_stack
        return replace(
            self,
            observation_space=stacked_space(role.observation_space, frames),
            action_space=role.action_space,
            metadata=self.view.metadata(self.metadata),
        )

    @property
    def is_well_known(self) -> bool:
        """True if its copies are independent and cheap, being batched or from a known package."""
        own = [package(str(self.entry.vector))] if self.entry and self.is_built_in else []
        return self.is_batched or {*map(package, self.modules)} <= {*KNOWN_PACKAGES, *own}

    @property
    def two_player(self) -> bool:
        """True for a contest between two players who share a role."""
        return self.metadata.get("players") == 2

    @property
    def team_size(self) -> int:
        """The number of rows that each game has, or 0 if there is one."""
        return int(self.metadata.get(TEAM, 0))

    @property
    def takes_turns(self) -> bool:
        return bool(self.metadata.get(TURNS))

    @property
    def has_masks(self) -> bool:
        return bool(self.metadata.get(MASKED))

    @property
    def can_draw(self) -> bool:
        return "rgb_array" in (self.metadata.get("render_modes") or ())


def _time_limit(env: Env) -> int | None:
    limits = [getattr(env.spec, "max_episode_steps", None)]
    limits += (each._max_episode_steps for each in layers(env) if type(each) is wrappers.TimeLimit)
    return min((limit for limit in limits if limit), default=None)


def _mirror(env: Env, frames: int) -> Mirror | None:
    """Return the env's symmetry, for observations as a policy sees them."""
    mirror, shape = getattr(env.unwrapped, "mirror", None), env.observation_space.shape
    if not isinstance(mirror, Mirror) or shape is None or len(shape) != 1:
        return None
    return stacked(mirror, frames, shape[0] // frames) if frames > 1 else mirror
