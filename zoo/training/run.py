"""A run in memory: the agent, its env and its best weights, which a checkpoint stores."""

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
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, cast

from gymnasium import Space

from zoo.envs.builder import EnvDescription
from zoo.envs.independence import for_playing
from zoo.envs.monitor import Monitor
from zoo.envs.vectors import Borrowed
from zoo.envs.versus import VectorVersus
from zoo.errors import ZooError
from zoo.nn.features import takes_parts
from zoo.plugins import imports
from zoo.plugins.registry import Entry, registry
from zoo.policies.locating import WeightsLike
from zoo.policies.opponents import load_opponent, stored_opponent, with_opponent
from zoo.policies.weights import Weights
from zoo.protocols.agent import Agent, Setup, TrainingEnv
from zoo.protocols.capabilities import UNCHECKED_SNAPSHOTS, metric_names
from zoo.protocols.dataset import Dataset
from zoo.protocols.modes import eval_mode, networks_of
from zoo.protocols.policy import Policy
from zoo.rl.learner import Learner
from zoo.settings.model import validate
from zoo.spaces import marked_like, tables_as_grids
from zoo.state import State
from zoo.storage.archive import FORMAT
from zoo.storage.spaces import space_to_data
from zoo.training.agents import agent_class
from zoo.training.backends import TORCH, attach_backend, suits_a_gpu
from zoo.training.config import NO_POOL, Config
from zoo.training.curve import Curve
from zoo.training.env_workers import EnvWorkers, Onlookers, choose_workers
from zoo.training.generators import Generators
from zoo.training.selection import Selection, episode_limit
from zoo.training.self_play import SelfPlay

SpaceForNetwork = Callable[[Space[Any]], Space[Any]]

log = logging.getLogger("zoo")


@dataclass
class Offline:
    """The `setup.env` of an offline agent. Each iteration counts as one step."""

    single_observation_space: Space[Any]
    single_action_space: Space[Any]
    steps: int = 0


class Run:
    """An agent and its env. `description` is None for an offline run that has no env."""

    def __init__(
        self,
        config: Config,
        agent: Entry,
        description: EnvDescription | None,
        data: Dataset | None = None,
        opponent: Weights | None = None,
        memory_limit: AbstractContextManager[None] | None = None,
        space: SpaceForNetwork | None = None,
        onlookers: Onlookers | None = None,
    ) -> None:
        """Build the env, and then the agent within `memory_limit`.

        `opponent` is the checkpoint's copy of env.opponent, whose file may have changed. If a
        stored network will be loaded, `space` converts the env's observation space to that
        network's.
        """
        self.config, self.settings, self.agent_class = config, config.run, agent_class(agent)
        is_auto = config.run.device == "auto"
        masks_are_off = config.about.format == 1 or config.env.get("action_masks") is False
        if data is not None and data.action_masks is not None and masks_are_off:
            data = replace(data, action_masks=None)
        self._stored_opponent = opponent or (stored_opponent(description) if description else None)
        self._opponent: WeightsLike = description.opponent if description else None
        if description and self._stored_opponent:
            self._opponent = self._stored_opponent.build()
            description = with_opponent(description, self._opponent)
        if description:
            description = self._for_evaluations(description)
        self.description, self.seconds = description, 0.0
        self._use_device("cpu" if is_auto else config.run.device)
        self.self_play: SelfPlay | None = None
        self.unlogged: dict[str, float] = {}  # each metric's latest value since the last log row
        self.on_step: list[Callable[[], None]] = []
        self.workers, self._onlookers = EnvWorkers(), onlookers or Onlookers()
        self.env = self._open_env(space or self._space_for_network, data)
        try:
            self.data = None if data is None else self._training_data(data)
            unused = self.generators.state_dict()
            self._start_agent(memory_limit or nullcontext())
            if is_auto and (self.backend == TORCH or suits_a_gpu(self.agent)):
                self._use_device("cuda")
                self.generators.load_state_dict(unused)  # so that it equals a run that asks for it
                self._start_agent(nullcontext())
            self.on_step.append(self.learner.watch)
            evaluated = [description] if description else []
            vector = self.env.env if isinstance(self.env, Monitor) else None
            if description and isinstance(vector, VectorVersus) and self.settings.pool != NO_POOL:
                evaluated = self._start_self_play(description, vector)
        except BaseException:
            self.close()
            raise
        metadata = self.env.metadata if isinstance(self.env, Monitor) else {}
        self.needs_seal = bool(metadata.get(UNCHECKED_SNAPSHOTS))
        self.curve = Curve(
            metric_names(metadata), self.settings.episodes_per_point, self.settings.steps
        )
        seed, ignore_rewards = self.generators.evaluation_seed, self.agent_class.needs_data
        self.selection = Selection(self.settings, seed, evaluated, ignore_rewards)
        self.selection.workers = self.workers.evaluation
        self._lender = None
        if self.settings.eval_envs == 0 and isinstance(self.env, Monitor):
            self._lender, self.selection.workers = self.env, Borrowed(self.env.unwrapped)

    def _for_evaluations(self, env: EnvDescription) -> EnvDescription:
        run = self.settings
        env = replace(env, max_copies=run.max_copies)
        if self.agent_class.offline and run.evaluations and not run.workers:
            return for_playing(env, run.eval_episodes)
        return env

    def _use_device(self, device: str) -> None:
        self.settings = self.config.run = self.config.run.model_copy(update={"device": device})
        self.generators = Generators(self.settings.seed, device)

    def _start_agent(self, memory_limit: AbstractContextManager[None]) -> None:
        with memory_limit:
            self.agent = self._build_agent()
        chosen = attach_backend(self.agent, self.config.about.agent, self.settings.backend)
        self._backend_name, self._attached, self._objection = chosen

    @property
    def why_torch(self) -> str | None:
        return self._attached.why_torch() if self._attached else self._objection

    @property
    def backend(self) -> str:
        return TORCH if self.why_torch else self._backend_name

    def _open_env(self, for_network: SpaceForNetwork, data: Dataset | None) -> Monitor | Offline:
        if data is not None and self.agent_class.offline:
            self.workers = EnvWorkers(evaluation=bool(self.settings.workers))
            return Offline(for_network(data.observation_space), data.action_space)
        assert self.description
        run = self.settings
        with ExitStack() as on_error:
            self.workers = choose_workers(self.description, self.config, self._onlookers)
            on_error.callback(self.workers.close)
            env = replace(self.description, refuses_merging=self.config.about.format >= 3)
            vector = env.make_vec(run.envs, self.workers.training, None, run.snapshots)
            on_error.callback(vector.close)
            space = for_network(vector.single_observation_space)
            monitor = Monitor(vector, self.generators.env_seed, space)
            monitor.on_step = self._stepped
            on_error.pop_all()
        return monitor

    def _space_for_network(self, space: Space[Any]) -> Space[Any]:
        """Keep tables in their own shape for a network that is chosen by name, such as cnn."""
        name = str(self.config.agent.get("network", "auto"))
        flat = name.casefold() in ("auto", "mlp") or takes_parts(name)
        return space if flat else tables_as_grids(space)

    def _training_data(self, data: Dataset) -> Dataset:
        """Return the episodes that are not held out, with their space as the network reads it."""
        if self.settings.holdout:
            data = data.select(~data.held_out(self.settings.holdout))
        space = marked_like(self.env.single_observation_space, data.observation_space)
        return data if space is data.observation_space else replace(data, observation_space=space)

    def _build_agent(self) -> Agent:
        name = self.config.about.agent
        mirror = self.description.mirror if self.description else None
        env = cast(TrainingEnv, self.env)
        setup = Setup(env, self.generators.agent, self.settings.device, mirror, self.data)
        settings = validate(self.agent_class.Settings, self.config.agent, "agent.")
        self.learner = Learner(self.agent_class, setup, settings, self.config.about.format >= 3)
        agent = self.learner.agent
        policy = agent.policy
        if ":" in name and not registry().entry_of("policy", type(policy)):
            vars(policy)["kind"] = imports.note(type(policy))  # its own class, from the same file
        if not registry().find("policy", policy.kind):
            raise ZooError(
                f"The weights of {name} could not be loaded again: set `kind` on "
                f"{type(policy).__name__} to its name in zoo_register_policies."
            )
        # Self-play copies act in this mode, whichever mode the evaluations choose.
        policy.deterministic = self.settings.deterministic is not False
        policy.rng, policy._is_format_1 = self.generators.policy, self.config.about.format == 1
        source = self.env if isinstance(self.env, Monitor) else self.data
        policy.needs_masks = source is not None and source.action_masks is not None
        if policy.needs_masks and not policy.takes_masks:
            raise ZooError(
                f"{name} learns with action masks, and its policy would play without. Set "
                f"`takes_masks` on {type(policy).__name__}, and respect `self.masks_for`."
            )
        return agent

    def _start_self_play(self, env: EnvDescription, vector: VectorVersus) -> list[EnvDescription]:
        """Start the pool, and return an env for each scripted player and for env.opponent."""
        default = str(env.opponent)
        names = {name.casefold(): name for name in [*env.training_opponents, default]}.values()
        spaces = vector.single_observation_space, vector.single_action_space
        opponents = {name: self._opponent if name == default else name for name in names}
        fixed = {name: load_opponent(each, env, *spaces) for name, each in opponents.items()}
        if "random" not in map(str.casefold, fixed):  # it leads to states that no script does
            fixed["random"] = load_opponent("random", env, *spaces)
        self.self_play = SelfPlay(fixed, self.settings, self.generators.agent)
        vector.seat.opponents = self.self_play
        return [with_opponent(env, each) for each in opponents.values()]

    def iterate(self, progress: float) -> Mapping[str, float]:
        if self._lender and self._lender.is_lent:
            self._take_envs_back(self._lender)
        metrics = self.learner.iterate(progress) or {}
        if isinstance(self.env, Offline):
            self.env.steps += 1
            self._stepped()
        return metrics

    @property
    def can_evaluate(self) -> bool:
        """False while an evaluation would cost training its first episodes."""
        return not self._lender or self._lender.can_lend

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        if self._lender:
            self._lender.lend()
        with self.keeping_rng(), eval_mode(*networks_of(self.agent.policy)):
            yield

    def end_lending(self) -> None:
        """Close the borrowed envs, so that what is played from now on gets new ones.

        A used copy may carry state over, such as its place in a table or a curriculum's level.
        """
        if self._lender:
            self._lender.close()
            self.selection.workers = self.workers.training

    def _take_envs_back(self, env: Monitor) -> None:
        with self.keeping_rng():
            is_exact = env.take_back(self._restart_seed())
        if not is_exact:  # an agent drops the steps of its open episodes as it loads
            self.agent.load_state_dict(deepcopy(self.agent.state_dict()))

    def _restart_seed(self) -> int:
        return (self.generators.env_seed + self.env.steps) % 2**31

    def player(self) -> Policy:
        """Return the policy to evaluate, which may act through the backend."""
        return self._attached.player(self.agent) if self._attached else self.agent.policy

    def _stepped(self) -> None:
        for callback in self.on_step:
            callback()

    def start_from(self, weights: Weights) -> None:
        policy = self.agent.policy
        if weights.policy != policy.kind:
            raise ZooError(
                f"These weights hold a '{weights.policy}' policy, and {self.config.about.agent} "
                f"trains a '{policy.kind}' one. Continue them with {weights.agent}."
            )
        for key, value in weights.build().config.items():
            if policy.config.get(key) != value:
                raise ZooError(f"These weights need agent.{key}={value}. Drop that setting.")
        policy.load_state_dict(weights.state)
        self.learner.keep_centres()

    @contextmanager
    def keeping_rng(self) -> Iterator[None]:
        """Restore the random state of training on exit."""
        before = self.generators.state_dict()
        try:
            yield
        finally:
            self.generators.load_state_dict(before)
            self.agent.policy.rng = self.generators.policy

    def weights(self) -> Weights:
        about, policy, longest = self.config.about, self.agent.policy, self.curve.longest()
        if self.data is not None:
            longest = max(longest, self.data.lengths[self.data.terminated].max(initial=0))
        policy._episode_limit = episode_limit(longest)
        policy._max_copies = self.settings.max_copies
        settings = self.description.recorded_settings() if self.description else self.config.env
        steps, seed = self.env.steps, self.settings.seed
        return Weights.of(policy, about.env, settings, about.agent, steps, seed)

    def state_dict(self) -> State:
        return {
            "format": FORMAT,
            "config": self.config.model_dump(),
            "agent": self.agent.state_dict(),
            "observed": self.learner.state_dict(),
            "changed_settings": self.learner.changed_settings(),
            "backends": {self._backend_name: self._attached.state_dict()} if self._attached else {},
            "env": self.env.save() if isinstance(self.env, Monitor) else {"steps": self.env.steps},
            "observation_space": space_to_data(self.env.single_observation_space),
            "generators": self.generators.state_dict(),
            "self_play": self.self_play.state_dict() if self.self_play else None,
            "opponent": dict(self._stored_opponent) if self._stored_opponent else None,
            "curve": self.curve.state_dict(),
            "seconds": self.seconds,
            "unlogged": self.unlogged,
            **self.selection.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        self.env.steps = state["env"]["steps"]
        if isinstance(self.env, Monitor) and not self.env.load(state["env"], self._restart_seed()):
            log.warning(
                "%s has no snapshots, so its open episodes restart: this run will differ "
                "from an unbroken one.",
                self.config.about.env,
            )
        agent = state["agent"]
        if state["format"] < FORMAT:
            agent = self.agent.upgrade_state(agent, state["format"])
        self.learner.change_settings(state.get("changed_settings", {}))
        self.agent.load_state_dict(agent)
        if self._attached and (saved := state.get("backends", {}).get(self._backend_name)):
            self._attached.load_state_dict(saved)
        self.learner.load_state_dict(state.get("observed"))
        if self.self_play:
            self.self_play.load_state_dict(state["self_play"])
        self.generators.load_state_dict(state["generators"])
        self.curve.load_state_dict(state["curve"])
        self.seconds, self.unlogged = state["seconds"], state.get("unlogged", {})
        self.selection.load_state_dict(state)

    def close(self) -> None:
        # The signal that stops a run may have ended the env's own simulator too.
        is_stopped = isinstance(sys.exception(), KeyboardInterrupt)
        with closing(self.workers), suppress(Exception) if is_stopped else nullcontext():
            if isinstance(self.env, Monitor):
                self.env.close()
