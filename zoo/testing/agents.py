"""Checks of an agent and its policy, on a few iterations of real runs."""

from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from gymnasium import Space

from zoo.envs.config import EnvConfig, EnvLike
from zoo.envs.wrappers.monitor import Monitor
from zoo.errors import ZooError
from zoo.plugins.registry import Entry
from zoo.policies.weights import Weights
from zoo.protocols.agent import Agent
from zoo.protocols.dataset import Dataset
from zoo.protocols.masks import are_legal
from zoo.protocols.policy import Policy
from zoo.settings.sections import Sections, merge, sections
from zoo.show.collecting import rollouts
from zoo.spaces import leaves, select, stack
from zoo.testing.findings import (
    Fault,
    Finding,
    Skip,
    attempt,
    attempts,
    difference,
    require,
    stored,
)
from zoo.testing.probe import Probe
from zoo.training.agents import agent_class
from zoo.training.config import Config
from zoo.training.eval_env import Envs
from zoo.training.machine import tuned_for
from zoo.training.planning import plan
from zoo.training.run import Run

MAX_WARMUP_STEPS = 25_000  # steps that an agent may take before its first update
SMALL_RUN = sections({"run": {"envs": 2, "device": "cpu"}})


def agent_findings(entry: Entry, env: EnvLike | None, settings: Sections) -> Iterator[Finding]:
    yield (finding := attempt("class", lambda: agent_class(entry) and None))
    if finding["status"] == "failed":
        return
    cls = agent_class(entry)
    probes = {" (discrete)": partial(Probe, False), " (continuous)": partial(Probe, True)}
    envs: dict[str, Any] = {label: p for label, p in probes.items() if not cls.objection(p())}
    if env is None and not envs:
        raise ZooError(f"{entry.name} trains on neither built-in env. Name one with --env.")
    for label, each in (envs if env is None else {"": env}).items():
        data = None
        if cls.needs_data:
            data = rollouts(each, "random", episodes=8, settings={"env": settings["env"]})
        config, planned = plan(
            entry, EnvConfig.of(each), None, merge([SMALL_RUN, settings]), None, data
        )
        assert planned
        suite = AgentChecks(config, entry, planned, data)
        checks = (suite.trains, suite.acts, suite.saves, suite.repeats, suite.resumes)
        with tuned_for(config.run):
            yield from attempts({check.__name__ + label: check for check in checks})


class AgentChecks:
    """The checks of an agent on one env.

    `trains` records an uninterrupted run, and the other checks compare with it.
    """

    def __init__(self, config: Config, agent: Entry, envs: Envs, data: Dataset | None) -> None:
        self.config, self.agent, self.envs, self.data = config, agent, envs, data
        self.env = envs.training

    def _run(self) -> closing[Run]:
        return closing(Run(self.config, self.agent, self.envs, self.data))

    @staticmethod
    def _iterate(run: Run, until: int) -> None:
        while (before := run.steps) < until:
            metrics = run.iterate(min(before / (2 * MAX_WARMUP_STEPS), 0.9))
            require(run.steps > before, "iterate took no step in `setup.env`.")
            for name, value in metrics.items():
                require(np.isfinite(float(value)), f"iterate reported {value} for '{name}'.")

    def trains(self) -> None:
        with self._run() as run:
            initial = stored(run.agent.policy.state_dict())
            while not difference(initial, run.agent.policy.state_dict()):
                require(
                    run.steps < MAX_WARMUP_STEPS,
                    f"The policy's state is unchanged after {MAX_WARMUP_STEPS:,} steps. Its "
                    "state_dict has to hold what it learns. If it starts later, change that "
                    "with --set.",
                )
                self._iterate(run, run.steps + 50)
            self._iterate(run, run.steps + 50)
            self.checkpoint, self.attributes = stored(run.state_dict()), _attributes(run.agent)
            self._iterate(run, run.steps + 50)
            self._iterate(run, run.steps + 50)
            self.steps, self.final = run.steps, stored(run.agent.state_dict())
            self.policy, self.weights = run.agent.policy, run.weights()
        with closing(self.env.make_vec(16)) as vector:
            starts = Monitor(vector, 0)
            self.observations = [select(starts.observation, i) for i in range(starts.num_envs)]
            self.masks = starts.action_masks

    def _actions(self, policy: Policy) -> list[Any]:
        policy.rng = np.random.default_rng(0)
        batch = stack(policy.observation_space, self.observations)
        return [
            policy.predict(batch, deterministic=mode, action_masks=self.masks)[0]
            for mode in (True, False)
        ]

    def acts(self) -> None:
        policy, space = self.policy, self.policy.action_space
        for batch in (actions := self._actions(policy)):
            require(
                _holds(space, batch, len(self.observations)),
                f"act has to return an action of {space} for each observation, but returned "
                f"{batch!r:.200}.",
            )
        if self.masks is not None:
            require(
                all(are_legal(space, batch, self.masks).all() for batch in actions),
                "The policy takes illegal actions. Respect `self.masks_for(observations)`.",
            )
        mask = None if self.masks is None else self.masks[0]
        single, _ = policy.predict(self.observations[0], deterministic=True, action_masks=mask)
        require(
            _are_close(space, single, select(actions[0], 0)),
            "The policy acts differently on one observation than on the same one in a batch.",
        )
        require(
            not difference(actions, self._actions(policy)),
            "The policy's actions do not repeat. Sample with self.rng alone.",
        )
        if found := difference(self.weights.state, policy.state_dict()):
            raise Fault(f"Acting changed the policy's '{found}', so evaluating would train it.")

    def saves(self) -> None:
        with TemporaryDirectory() as folder:
            self.weights.write(Path(folder, "weights"))
            loaded = Weights.read(Path(folder, "weights")).build()
        pairs = zip(self._actions(self.policy), self._actions(loaded), strict=True)
        require(  # a backend may lay the weights out otherwise, which changes the rounding
            all(_are_close(self.policy.action_space, *pair) for pair in pairs),
            "Saved and loaded, the policy acts differently. Pass each setting that it needs to "
            "Policy.__init__, and keep all that it learns in its state_dict.",
        )

    def repeats(self) -> None:
        with self._run() as run:
            self._iterate(run, self.steps)
            if found := difference(self.final, run.agent.state_dict()):
                self.final = None
                raise Fault(
                    f"Two runs with one seed differ in '{found}'. Draw from setup.rng, and make "
                    "no unseeded generator."
                )

    def resumes(self) -> None:
        if self.final is None:
            raise Skip("Its runs have to be reproducible first.")
        with self._run() as run:
            run.load_state_dict(stored(self.checkpoint))
            if any(env.has_restarted for env in run.monitors):
                raise Skip(f"{self.env.name} restarts its episodes, so no run resumes exactly.")
            restored = _attributes(run.agent)
            self._iterate(run, self.steps)
            if found := difference(self.final, run.agent.state_dict()):
                lost = [k for k, v in self.attributes.items() if difference(v, restored.get(k))]
                missing = ", ".join(f"self.{name}" for name in lost) or "all that changes"
                raise Fault(
                    f"A resumed run differs from an uninterrupted one in '{found}'. Extend "
                    f"state_dict and load_state_dict to cover {missing}."
                )


def _attributes(agent: Agent) -> dict[str, Any]:
    """Return copies of the agent's plain attributes, which its state leaves out by default."""
    copies = {}
    for name, value in vars(agent).items():
        with suppress(ZooError):
            copies[name] = stored(value)
    return copies


def _holds(space: Space[Any], batch: Any, count: int) -> bool:
    try:
        parts = list(leaves(space, batch))
    except (LookupError, TypeError):
        return False
    return all(len(part) == count and all(each in leaf for each in part) for leaf, part in parts)


def _are_close(space: Space[Any], first: Any, second: Any) -> bool:
    pairs = zip(leaves(space, first), leaves(space, second), strict=True)
    return all(np.allclose(one, other, rtol=1e-4, atol=1e-4) for (_, one), (_, other) in pairs)
