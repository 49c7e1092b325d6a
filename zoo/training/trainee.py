"""One agent and the env that it steps. A run has one for each role of a game, and otherwise one."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, cast

from gymnasium import Space

from zoo.envs.wrappers.monitor import Monitor
from zoo.errors import ZooError
from zoo.plugins import imports
from zoo.plugins.registry import registry
from zoo.policies.weights import Weights
from zoo.protocols.agent import Agent, Setup, TrainingEnv
from zoo.protocols.dataset import Dataset
from zoo.protocols.mirror import Mirror
from zoo.protocols.policy import Policy
from zoo.protocols.schedules import with_schedules
from zoo.rl.learner import Learner
from zoo.state import State
from zoo.storage.archive import FORMAT
from zoo.storage.spaces import space_to_data
from zoo.training.backends import TORCH, attach_backend
from zoo.training.config import Config
from zoo.training.generators import Generators


@dataclass
class Offline:
    """The `setup.env` of an offline agent. Each iteration counts as one step."""

    single_observation_space: Space[Any]
    single_action_space: Space[Any]
    steps: int = 0


class Trainee:
    def __init__(
        self,
        config: Config,
        agent_class: type[Agent],
        env: Monitor | Offline,
        generators: Generators,
        mirror: Mirror | None,
        data: Dataset | None,
        memory_limit: AbstractContextManager[None],
    ) -> None:
        """Build the agent within `memory_limit`."""
        self.env, self._name, run = env, config.about.agent, config.run
        setup = Setup(cast(TrainingEnv, env), generators.agent, run.device, mirror, data)
        settings, schedules = with_schedules(agent_class.Settings, config.agent, run.steps)
        with memory_limit:
            self.learner = Learner(
                agent_class, setup, settings, schedules, config.about.format >= 3
            )
        self.agent = self.learner.agent
        policy, source = self.agent.policy, env if isinstance(env, Monitor) else data
        # Self-play copies act in this mode, whichever mode the evaluations choose.
        policy.deterministic, policy.rng = run.deterministic is not False, generators.policy
        policy.needs_masks = source is not None and source.action_masks is not None
        self._check(policy)
        chosen = attach_backend(self.agent, self._name, run.backend)
        self._backend_name, self._attached, self._objection = chosen

    def _check(self, policy: Policy) -> None:
        name = self._name
        if ":" in name and not registry().entry_of("policy", type(policy)):
            vars(policy)["kind"] = imports.note(type(policy))  # its own class, from the same file
        if not registry().find("policy", policy.kind):
            raise ZooError(
                f"The weights of {name} could not be loaded again: set `kind` on "
                f"{type(policy).__name__} to its name in zoo_register_policies."
            )
        if policy.needs_masks and not policy.takes_masks:
            raise ZooError(
                f"{name} learns with action masks, and its policy would play without. Set "
                f"`takes_masks` on {type(policy).__name__}, and respect `self.masks_for`."
            )

    @property
    def why_torch(self) -> str | None:
        return self._attached.why_torch() if self._attached else self._objection

    @property
    def backend(self) -> str:
        return TORCH if self.why_torch else self._backend_name

    def iterate(self, progress: float) -> Mapping[str, float]:
        return self.learner.iterate(progress)

    def player(self) -> Policy:
        """Return the policy to evaluate, which may act through the backend."""
        return self._attached.player(self.agent) if self._attached else self.agent.policy

    def forget_open_episodes(self) -> None:
        """An agent drops their steps as it loads, if its env `has_restarted`."""
        self.agent.load_state_dict(deepcopy(self.agent.state_dict()))

    def start_from(self, weights: Weights) -> None:
        policy = self.agent.policy
        if weights.policy != policy.kind:
            raise ZooError(
                f"These weights hold a '{weights.policy}' policy, and {self._name} trains a "
                f"'{policy.kind}' one. Continue them with {weights.agent}."
            )
        for key, value in weights.build().config.items():
            if policy.config.get(key) != value:
                raise ZooError(f"These weights need agent.{key}={value}. Drop that setting.")
        policy.load_state_dict(weights.state)
        self.learner.keep_centres()

    def state_dict(self) -> State:
        return {
            "agent": self.agent.state_dict(),
            "observed": self.learner.state_dict(),
            "changed_settings": self.learner.changed_settings(),
            "backends": {self._backend_name: self._attached.state_dict()} if self._attached else {},
            "env": self.env.save() if isinstance(self.env, Monitor) else {"steps": self.env.steps},
            "observation_space": space_to_data(self.env.single_observation_space),
        }

    def load_state_dict(self, state: State, version: int) -> None:
        """Load all but the env's part. `version` is the format of the agent's."""
        agent = state["agent"]
        if version < FORMAT:
            agent = self.agent.upgrade_state(agent, version)
        self.learner.change_settings(state.get("changed_settings", {}))
        self.agent.load_state_dict(agent)
        if self._attached and (saved := state.get("backends", {}).get(self._backend_name)):
            self._attached.load_state_dict(saved)
        self.learner.load_state_dict(state.get("observed"))
