"""A run in memory: the agent, its env and its best weights so far, which a checkpoint holds."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

from gymnasium import Space
from gymnasium.vector import VectorEnv

from zoo.dataset import Dataset
from zoo.envs.absent import StandIn
from zoo.envs.capabilities import UNCHECKED_SNAPSHOTS, can_draw
from zoo.envs.monitor import Monitor
from zoo.envs.recipe import Recipe
from zoo.envs.spaces import marked_like, tables_as_grids
from zoo.errors import ZooError
from zoo.games.joint import is_two_player
from zoo.games.versus import VectorVersus
from zoo.plugins.registry import lookup, registry
from zoo.policies.loading import opponent, stored_opponent
from zoo.policies.weights import Weights
from zoo.protocols import Agent, Setup
from zoo.settings.model import validate
from zoo.state import State
from zoo.storage.spaces import space_to_data
from zoo.training.config import NO_POOL, Config
from zoo.training.curve import Curve
from zoo.training.generators import Generators
from zoo.training.selection import Selection, episode_limit
from zoo.training.self_play import SelfPlay

SpaceForNetwork = Callable[[Space[Any]], Space[Any]]

log = logging.getLogger("zoo")


class Run:
    def __init__(
        self,
        config: Config,
        recipe: Recipe,
        rival: Weights | None = None,
        data: Dataset | None = None,
        limit: AbstractContextManager[None] | None = None,
        space: SpaceForNetwork | None = None,
    ) -> None:
        """Checkpoints hold `rival`, the network behind env.opponent, whose file may change.

        The agent is built within `limit`. If it is to take on a stored network, `space` turns the
        env's observation space into that network's.
        """
        self._rival, self._rival_name = rival or stored_opponent(recipe), str(recipe.opponent())
        if self._rival:
            recipe = recipe.updated({"opponent": self._rival.build()})
        self.config, self.recipe, self.settings = config, recipe, config.run
        self.generators = Generators(self.settings.seed, self.settings.device)
        run, self.kind = self.settings, lookup("agent", config.about.agent)
        if data is not None and self.kind.offline:
            vector = Recipe.of(StandIn(data.observation_space, data.action_space)).make_vec(1)
        else:
            vector = recipe.make_vec(run.envs, run.workers, snapshots=run.snapshots)
        try:
            seen = (space or self._space_for_network)(vector.single_observation_space)
            self.env = Monitor(vector, self.generators.env_seed, seen)
            if (
                data is not None
                and (read := marked_like(seen, data.observation_space))
                is not data.observation_space
            ):
                data = replace(data, observation_space=read)
            self.data = data
            with limit or nullcontext():
                self.agent = self._build_agent()
            self.self_play = self._seat_pool(vector)
        except BaseException:
            vector.close()
            raise
        self.needs_seal = bool(vector.metadata.get(UNCHECKED_SNAPSHOTS))
        self.curve = Curve(self.env.metrics, self.settings.episodes_per_point)
        self.seconds = 0.0
        recipes = [recipe]
        if self.self_play:
            recipes = [recipe.updated({"opponent": o}) for o in self._fixed_opponents().values()]
        seed, game = self.generators.evaluation_seed, is_two_player(self.env)
        self.selection = Selection(run, seed, recipes, game, blind=self.kind.needs_data)

    def _space_for_network(self, space: Space[Any]) -> Space[Any]:
        """A network that is asked for by name, such as cnn, gets tables in their own shape."""
        flat = str(self.config.agent.get("network", "auto")).casefold() in ("auto", "mlp")
        return space if flat else tables_as_grids(space)

    def iterate(self, progress: float) -> Mapping[str, float]:
        figures = self.agent.iterate(progress) or {}
        if self.kind.offline:
            self.env.steps += 1
            self.env.on_step()
        return figures

    def _build_agent(self) -> Agent:
        kind, device = self.kind, self.settings.device
        setup = Setup(self.env, self.generators.agent, device, self.recipe.mirror(), self.data)
        agent: Agent = kind(setup, validate(kind.Settings, self.config.agent, "agent."))
        if not registry().find("policy", agent.policy.kind):
            raise ZooError(
                f"The weights of {self.config.about.agent} could not be loaded again: set `kind` "
                f"on {type(agent.policy).__name__} to its name in zoo_register_policies."
            )
        # Its copies in self-play act like this, whichever way the evaluations choose.
        agent.policy.deterministic = self.settings.deterministic is not False
        agent.policy.rng = self.generators.policy
        return agent

    def _seat_pool(self, vector: VectorEnv) -> SelfPlay | None:
        if not isinstance(vector, VectorVersus) or self.settings.pool == NO_POOL:
            return None
        spaces = vector.single_observation_space, vector.single_action_space
        fixed = {
            n: opponent(who, self.recipe, *spaces) for n, who in self._fixed_opponents().items()
        }
        vector.opponents = self_play = SelfPlay(fixed, self.settings, self.generators.agent)
        return self_play

    def _fixed_opponents(self) -> dict[str, Any]:
        """The scripted players, or else random, and env.opponent if that is given."""
        scripted = () if self.recipe.factory else self.recipe.entry().scripted
        names = {name.casefold(): name for name in [*scripted, self._rival_name]}.values()
        return {name: name for name in names} | {self._rival_name: self.recipe.opponent()}

    def start_from(self, weights: Weights) -> None:
        policy = self.agent.policy
        if weights.policy != policy.kind:
            raise ZooError(
                f"These weights hold a '{weights.policy}' policy, and {self.config.about.agent} "
                f"trains a '{policy.kind}' one. Continue them with {weights.agent}."
            )
        for key, value in weights.config.items():
            if policy.config.get(key) != value:
                raise ZooError(f"These weights need agent.{key}={value}. Drop that setting.")
        policy.load_state_dict(weights.state)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Whatever happens in here leaves the random streams of training as they were."""
        before = self.generators.state_dict()
        try:
            yield
        finally:
            self.generators.load_state_dict(before)
            self.agent.policy.rng = self.generators.policy

    def weights(self) -> Weights:
        about, steps, seed = self.config.about, self.env.steps, self.settings.seed
        self._update_episode_limit()
        return Weights.of(self.agent.policy, self.recipe, about.agent, steps, seed)

    def _update_episode_limit(self) -> None:
        longest = self.curve.longest()
        if self.data is not None:
            ended = self.data.terminations[self.data.lengths.cumsum() - 1].astype(bool)
            longest = max(longest, self.data.lengths[ended].max(initial=0))
        self.agent.policy._episode_limit = episode_limit(longest)

    def evaluate(self, guard: AbstractContextManager[None]) -> dict[str, Any]:
        """Evaluate the policy on seeds of its own, within `guard`, and keep it if it is best."""
        weights = self.weights()
        with self.aside(), guard:
            evaluation, to_beat = self.selection.play(self.agent.policy)
        self.selection.consider(weights, evaluation, to_beat)
        return evaluation.as_row()

    def score(self, steps: int, guard: AbstractContextManager[None]) -> dict[str, Any]:
        """Score the weights that the run ends with, on episodes that did not pick them."""
        weights = self.selection.best or self.selection.labelled(self.weights())
        with self.aside(), guard:
            score = self.selection.score(weights, self.recipe, steps)
        return score | {"opponent": self._rival_name if is_two_player(self.env) else None}

    @cached_property
    def can_draw(self) -> bool:
        with self.aside(), self.recipe.make() as env:
            metadata = env.metadata
        return can_draw(metadata)

    def state_dict(self) -> State:
        return {
            "config": self.config.model_dump(),
            "agent": self.agent.state_dict(),
            "env": self.env.save(),
            "observation_space": space_to_data(self.env.single_observation_space),
            "generators": self.generators.state_dict(),
            "self_play": self.self_play and self.self_play.state_dict(),
            "rival": self._rival and dict(self._rival),
            "curve": self.curve.state_dict(),
            "seconds": self.seconds,
            **self.selection.state_dict(),
        }

    def load_state_dict(self, state: State) -> None:
        fresh_seed = (self.generators.env_seed + state["env"]["steps"]) % 2**31
        if not self.env.load(state["env"], fresh_seed):
            log.warning(
                "%s has no snapshots, so its open episodes restart: this run will differ "
                "from an unbroken one.",
                self.recipe.name,
            )
        self.agent.load_state_dict(state["agent"])
        if self.self_play:
            self.self_play.load_state_dict(state["self_play"])
        self.generators.load_state_dict(state["generators"])
        self.curve.load_state_dict(state["curve"])
        self.seconds = state["seconds"]
        self.selection.load_state_dict(state)

    def close(self) -> None:
        self.env.close()
