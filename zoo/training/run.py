"""A run in memory: its agents, their envs and the best weights, which a checkpoint stores."""

import logging
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.envs.checks.layers import layers
from zoo.envs.description import EnvDescription
from zoo.envs.games.seats import Fixed, OpponentSeat
from zoo.envs.independence import for_playing
from zoo.envs.sources.copies import Borrowed, Copies
from zoo.envs.wrappers.monitor import Episodes, Monitor
from zoo.errors import ZooError
from zoo.nn.features import takes_parts
from zoo.plugins.registry import Entry
from zoo.policies.evaluation import metrics_of
from zoo.policies.locating import WeightsLike
from zoo.policies.opponents import load_opponent, stored_opponent, with_opponent
from zoo.policies.roles import ROLE_RETURN, Roles
from zoo.policies.weights import Weights
from zoo.protocols.agent import Agent
from zoo.protocols.capabilities import UNCHECKED_SNAPSHOTS
from zoo.protocols.dataset import Dataset
from zoo.protocols.modes import eval_mode, networks_of
from zoo.protocols.policy import Policy
from zoo.spaces import marked_like, tables_as_grids
from zoo.state import State
from zoo.storage.archive import FORMAT
from zoo.training.agents import agent_class
from zoo.training.backends import TORCH, suits_a_gpu
from zoo.training.config import NO_POOL, Config
from zoo.training.curve import Curve
from zoo.training.env_changes import EnvChanges, has_calls
from zoo.training.env_workers import EnvWorkers, Onlookers, choose_workers
from zoo.training.eval_env import Envs
from zoo.training.generators import Generators
from zoo.training.rated_selection import RatedSelection
from zoo.training.selection import Selection, episode_limit
from zoo.training.self_play import SelfPlay
from zoo.training.trainee import Offline, Trainee

# Converts the observation space of a role, or of the env for "", to that of its network.
SpaceForNetwork = Callable[[str, Space[Any]], Space[Any]]

log = logging.getLogger("zoo")


class Run:
    """`envs`, and so `description`, is None for an offline run that has no env.

    In a game with several roles, each has an agent and a share of the games, in which the other
    roles' current policies play the rest. `trainees` and `envs` are by role, or have the key "".
    """

    def __init__(
        self,
        config: Config,
        agent: Entry,
        envs: Envs | None,
        data: Dataset | None = None,
        opponent: Weights | None = None,
        memory_limit: Callable[[], AbstractContextManager[None]] = nullcontext,
        space: SpaceForNetwork | None = None,
        onlookers: Onlookers | None = None,
    ) -> None:
        """Build the envs, and then each agent within `memory_limit`.

        `opponent` is the checkpoint's copy of env.opponent, whose file may have changed. `space` is
        for a stored network that will be loaded.
        """
        self.config, self.settings, self.agent_class = config, config.run, agent_class(agent)
        description = envs.training if envs else None
        self.env_config = envs.config if envs else None
        self.eval_config = envs.eval_config if envs else None
        self._stored_opponent = opponent or (stored_opponent(description) if description else None)
        self._opponent: WeightsLike = description.opponent if description else None
        if description and self._stored_opponent:
            self._opponent = self._stored_opponent.build()
            description = with_opponent(description, self._opponent)
        if description:
            description = self._for_evaluations(description)
        self.description = self.eval_description = description
        if envs and envs.are_apart:
            self.eval_description = self._apart(envs.evaluation)
        self.seconds, self.callback_state = 0.0, dict[str, Any]()
        is_auto = config.run.device == "auto"
        self._use_device("cpu" if is_auto else config.run.device)
        self.self_play: SelfPlay | None = None
        self.unlogged: dict[str, float] = {}  # each metric's latest value since the last log row
        self.on_step: list[Callable[[], None]] = []
        self.workers, self._closing = EnvWorkers(), ExitStack()
        self._copies: Copies | None = None
        self._changes: EnvChanges | None = None
        self.envs: dict[str, Monitor | Offline] = {}
        try:
            self._open_envs(space or self._space_for_network, data, onlookers or Onlookers())
            self.data = None if data is None else self._training_data(data)
            unused = self.generators.state_dict()
            self._start_agents(memory_limit)
            if is_auto and (self.backend == TORCH or suits_a_gpu(self.agent)):
                self._use_device("cuda")
                self.generators.load_state_dict(unused)  # so that it equals a run that asks for it
                self._start_agents(nullcontext)
            evaluated = [self.eval_description] if self.eval_description else []
            if description and self.monitors and self.settings.pool not in (None, NO_POOL):
                evaluated = self._start_self_play(description)
        except BaseException:
            self.close()
            raise
        names = metrics_of(description if self.monitors else None)
        self.curve = Curve(names, self.settings.episodes_per_point, self.settings.steps)
        seed, ignore_rewards = self.generators.evaluation_seed, self.agent_class.needs_data
        has_rivals = self.settings.eval_rivals and not self.settings.has_eval_opponent
        kind = RatedSelection if self.self_play and has_rivals and not ignore_rewards else Selection
        self.selection = kind(self.settings, seed, evaluated, ignore_rewards)
        self.selection.workers, self._lenders = self.workers.evaluation, list[Monitor]()
        if self.settings.eval_env_name and not self.settings.workers:  # they were for another env
            self.selection.workers = False
        if self.settings.eval_envs == 0 and self._copies:
            self._lenders, self.selection.workers = self.monitors, Borrowed(self._copies)

    def _for_evaluations(self, env: EnvDescription) -> EnvDescription:
        run = self.settings
        env = replace(env, max_copies=run.max_copies)
        if self.agent_class.offline and run.evaluations and not run.workers:
            return for_playing(env, run.eval_episodes)
        return env

    def _apart(self, env: EnvDescription) -> EnvDescription:
        """Return an evaluation env that is not the training env, and so was not tested with it."""
        run = self.settings
        if self._stored_opponent and not run.has_eval_opponent:
            env = with_opponent(env, self._opponent)
        env = replace(env, max_copies=run.max_copies)
        is_untested = run.eval_env_name or self.agent_class.offline
        return for_playing(env, run.eval_episodes) if is_untested and not run.workers else env

    def _use_device(self, device: str) -> None:
        self.settings = self.config.run = self.config.run.model_copy(update={"device": device})
        self.generators = Generators(self.settings.seed, device)

    def _open_envs(self, space: SpaceForNetwork, data: Dataset | None, others: Onlookers) -> None:
        if data is not None and self.agent_class.offline:
            self.workers = EnvWorkers(evaluation=bool(self.settings.workers))
            self.envs[""] = Offline(space("", data.observation_space), data.action_space)
            return
        assert self.description
        run, env = self.settings, self.description
        self.workers = choose_workers(env, self.config, others)
        env = replace(env, refuses_merging=self.config.about.format >= 3)
        if roles := env.roles:
            copies = self._copies = env.copies(run.envs, self.workers.training, replays=True)
            self._closing.callback(copies.close)
            self._changes = EnvChanges(copies, self.generators.env_seed)
            shares = (Borrowed(copies, range(i, run.envs, len(roles))) for i in range(len(roles)))
            batches = {
                role: env.for_role(role).make_vec(share.num_envs, share, None, run.snapshots)
                for role, share in zip(roles, shares, strict=True)
            }
        else:
            batch = env.make_vec(run.envs, self.workers.training, None, run.snapshots, replays=True)
            self._closing.callback(batch.close)
            self._copies = batch.unwrapped if isinstance(batch.unwrapped, Copies) else None
            batches = {"": batch}
            inner = next((each for each in layers(batch) if isinstance(each, Copies)), batch)
            self._changes = EnvChanges(inner, self.generators.env_seed)
        for number, (role, batch) in enumerate(batches.items()):
            seed = self.generators.env_seed + number * run.envs
            self.envs[role] = Monitor(batch, seed, space(role, batch.single_observation_space))

    def _space_for_network(self, role: str, space: Space[Any]) -> Space[Any]:
        """Keep tables in their own shape for a network that is chosen by name, such as cnn."""
        name = str(self.config.agent.get("network", "auto"))
        flat = name.casefold() in ("auto", "mlp") or takes_parts(name)
        return space if flat else tables_as_grids(space)

    def _training_data(self, data: Dataset) -> Dataset:
        """Return the episodes that are not held out, with their space as the network reads it."""
        if self.config.env.get("action_masks") is False or self.config.about.format == 1:
            data = replace(data, action_masks=None)
        if self.settings.holdout:
            data = data.select(~data.held_out(self.settings.holdout))
        space = marked_like(self.envs[""].single_observation_space, data.observation_space)
        return data if space is data.observation_space else replace(data, observation_space=space)

    def _start_agents(self, memory_limit: Callable[[], AbstractContextManager[None]]) -> None:
        mirror = self.description.mirror if self.description else None
        self.trainees: dict[str, Trainee] = {}
        for role, env in self.envs.items():
            given = self.config, self.agent_class, env, self.generators, mirror, self.data
            self.trainees[role] = trainee = Trainee(*given, memory_limit())
            if isinstance(env, Monitor):
                env.on_step = lambda learner=trainee.learner: self._stepped(learner.watch)  # type: ignore[misc]
        for env in self.monitors if len(self.trainees) > 1 else ():
            for role, seat in env.env.seats.items():
                seat.opponents = Fixed(self.trainees[role].agent.policy, is_learning=True)
                seat.always_samples = True

    def _start_self_play(self, env: EnvDescription) -> list[EnvDescription]:
        """Start the pool, and return an env for each scripted player and for env.opponent."""
        default = str(env.opponent)
        names = {name.casefold(): name for name in [*env.training_opponents, default]}.values()
        spaces = env.observation_space, env.action_space
        opponents = {name: self._opponent if name == default else name for name in names}
        fixed = {name: load_opponent(each, env, *spaces) for name, each in opponents.items()}
        if "random" not in map(str.casefold, fixed):  # it leads to states that no script does
            fixed["random"] = load_opponent("random", env, *spaces)
        self.self_play = SelfPlay(fixed, self.settings, self.generators.agent)
        seats = (getattr(layer, "seat", None) for layer in layers(self.monitors[0]))
        next(each for each in seats if isinstance(each, OpponentSeat)).opponents = self.self_play
        assert self.eval_description
        if self.settings.has_eval_opponent:
            return [self.eval_description]
        return [with_opponent(self.eval_description, each) for each in opponents.values()]

    @property
    def needs_seal(self) -> bool:
        """True if a forged checkpoint could run code."""
        has_unchecked = any(env.metadata.get(UNCHECKED_SNAPSHOTS) for env in self.monitors)
        return has_unchecked or has_calls(self._changes.made if self._changes else ())

    @property
    def monitors(self) -> list[Monitor]:
        return [env for env in self.envs.values() if isinstance(env, Monitor)]

    @property
    def steps(self) -> int:
        return sum(env.steps for env in self.envs.values())

    @property
    def agent(self) -> Agent:
        """The only agent, or that of the first role."""
        return next(iter(self.trainees.values())).agent

    @property
    def why_torch(self) -> str | None:
        return next(filter(None, (each.why_torch for each in self.trainees.values())), None)

    @property
    def backend(self) -> str:
        return TORCH if self.why_torch else next(iter(self.trainees.values())).backend

    @property
    def policy(self) -> Policy:
        return self._joined({role: each.agent.policy for role, each in self.trainees.items()})

    def player(self) -> Policy:
        """Return the policy to evaluate, which may act through the backend."""
        return self._joined({role: each.player() for role, each in self.trainees.items()})

    def _joined(self, policies: Mapping[str, Policy]) -> Policy:
        if "" in policies:
            return policies[""]
        assert self.description
        return Roles(policies, self.description.players)

    def curve_rows(self, role: str, rows: Episodes) -> Episodes:
        """Return a role's episodes with the curve's columns, where "return" is the first role's."""
        names = self.curve.names
        if (own := ROLE_RETURN.format(role)) not in names:
            return rows
        wide = np.full((len(rows), len(names)), np.nan)
        kept = slice(rows.shape[1]) if role == next(iter(self.envs)) else slice(1, 2)
        wide[:, kept], wide[:, names.index(own)] = rows[:, kept], rows[:, 0]
        return wide

    def iterate(self, progress: float) -> Mapping[str, float]:
        metrics: dict[str, float] = {}
        self._take_envs_back()
        for role, trainee in self.trainees.items():
            own = trainee.iterate(progress)
            metrics |= {f"{name}/{role}": value for name, value in own.items()} if role else own
            if isinstance(trainee.env, Offline):
                trainee.env.steps += 1
                self._stepped(trainee.learner.watch)
        return metrics

    def _take_envs_back(self) -> None:
        for role, trainee in self.trainees.items():
            if isinstance(env := trainee.env, Monitor) and env.is_lent:
                with self.keeping_rng():
                    is_exact = env.take_back(self._restart_seed(role))
                if not is_exact:
                    trainee.forget_open_episodes()

    def env_changes(self) -> EnvChanges:
        """Return the way into the training envs."""
        if not (self._changes and (env := self.description)):
            raise ZooError(f"{self.config.about.agent} learns from data, and has no training envs.")
        if env.is_built_in and not isinstance(self._changes.envs, Copies):
            raise ZooError(
                f"{env.name} trains in a compiled form, which has no attributes to reach. Add the "
                "setting env.vectorized=false."
            )
        if self._changes.envs.closed:  # by `end_lending`, and a callback still gets the last row
            self._changes.envs = copies = env.copies(1, workers=False)
            self._closing.callback(copies.close)
            self._changes.expect(self._changes.made)
        elif self._lenders:
            self._take_envs_back()
        return self._changes

    def _stepped(self, first: Callable[[], None]) -> None:
        first()
        for callback in self.on_step:
            callback()

    @property
    def can_evaluate(self) -> bool:
        """False while an evaluation would cost training its first episodes."""
        return all(env.can_lend for env in self._lenders)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        for env in self._lenders:
            env.lend()
        policies = (trainee.agent.policy for trainee in self.trainees.values())
        with self.keeping_rng(), eval_mode(*(n for each in policies for n in networks_of(each))):
            yield

    def end_lending(self) -> None:
        """Close the borrowed envs, so that what is played from now on gets new ones.

        A used copy may carry state over, such as its place in a table or a curriculum's level.
        """
        if self._lenders:
            self._closing.close()
            self.selection.workers, self._lenders = self.workers.training, []

    def _restart_seed(self, role: str) -> int:
        offset = list(self.envs).index(role) * self.settings.envs
        return (self.generators.env_seed + self.steps + offset) % 2**31

    def start_from(self, weights: Weights) -> None:
        chosen = self.description.wrapping.role if self.description else None
        for role, trainee in self.trainees.items():
            trainee.start_from(weights.of_role(role or chosen))

    @contextmanager
    def keeping_rng(self) -> Iterator[None]:
        """Restore the random state of training on exit."""
        before = self.generators.state_dict()
        try:
            yield
        finally:
            self.generators.load_state_dict(before)
            for trainee in self.trainees.values():
                trainee.agent.policy.rng = self.generators.policy

    def weights(self) -> Weights:
        about, longest = self.config.about, self.curve.longest()
        if self.data is not None:
            longest = max(longest, self.data.lengths[self.data.terminated].max(initial=0))
        for trainee in self.trainees.values():
            trainee.agent.policy._episode_limit = episode_limit(longest)
            trainee.agent.policy._max_copies = self.settings.max_copies
        settings = self.description.recorded_settings() if self.description else self.config.env
        origin = about.agent, self.steps, self.settings.seed
        return Weights.of(self.policy, about.env, settings, *origin, env_format=about.format)

    def playable_weights(self) -> Weights:
        """Return the weights in the mode, greedy or sampled, that the latest evaluation chose."""
        return self.selection.with_mode(self.weights())

    def state_dict(self) -> State:
        (_, first), *others = self.trainees.items()
        return {
            "format": FORMAT,
            "config": self.config.model_dump(),
            **first.state_dict(),
            "other_roles": {role: trainee.state_dict() for role, trainee in others},
            "generators": self.generators.state_dict(),
            "self_play": self.self_play.state_dict() if self.self_play else None,
            "opponent": dict(self._stored_opponent) if self._stored_opponent else None,
            "curve": self.curve.state_dict(),
            "seconds": self.seconds,
            "unlogged": self.unlogged,
            "env_changes": self._changes.state_dict() if self._changes else [],
            "callback_state": self.callback_state,
            **self.selection.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        parts = {role: state.get("other_roles", {}).get(role, state) for role in self.envs}
        for role, env in self.envs.items():
            env.steps = parts[role]["env"]["steps"]
        changes = self._changes
        are_pending = changes and changes.expect(state.get("env_changes", ()))
        for role, env in self.envs.items():
            saved, seed = parts[role]["env"], self._restart_seed(role)
            if isinstance(env, Monitor) and (reason := env.load(saved, seed)):
                if changes and are_pending:
                    changes.catch_up()
                    env.reset(seed=seed)
                if not saved.get("restarts_anyway"):
                    log.warning(
                        "The open episodes of %s restart, as %s. This run will differ from an "
                        "unbroken one.",
                        *(self.config.about.env, reason),
                    )
            self.trainees[role].load_state_dict(parts[role], state["format"])
        if self.self_play:
            self.self_play.load_state_dict(state["self_play"])
        self.generators.load_state_dict(state["generators"])
        self.curve.load_state_dict(state["curve"])
        self.seconds, self.unlogged = state["seconds"], state.get("unlogged", {})
        self.selection.load_state_dict(state)
        self.callback_state = dict(state.get("callback_state", {}))

    def close(self) -> None:
        # The signal that stops a run may have ended the env's own simulator too.
        is_stopped = isinstance(sys.exception(), KeyboardInterrupt)
        with closing(self.workers), suppress(Exception) if is_stopped else nullcontext():
            self._closing.close()
