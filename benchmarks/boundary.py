"""What zoo adds to the steps of an env that it did not write. Use an idle machine."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

import side_by_side as bench
import speed
import zoo
from zoo.envs.config import EnvConfig
from zoo.envs.workers.processes import EnvProcesses
from zoo.envs.wrappers.monitor import Monitor

TURNS = 21  # the sides take turns, as a machine's speed drifts


def seconds(work) -> float:
    started = perf_counter()
    work()
    return perf_counter() - started


def ratios(ours, theirs) -> str:
    return bench.spread([seconds(ours) / seconds(theirs) for _ in range(TURNS)], "{:.2f}")


def step_batch(batch, actions) -> None:
    batch.reset(seed=0)
    go_on(batch, actions)


def go_on(batch, actions) -> None:
    for row in actions:
        batch.step(row)


def step_each(envs, actions) -> None:
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    for row in actions:
        for env, action in zip(envs, row, strict=True):
            if any(env.step(action)[2:4]):
                env.reset()


def random_actions(batch, steps: int) -> list:
    batch.action_space.seed(0)
    return [batch.action_space.sample() for _ in range(steps)]


def checks(out: Path) -> None:
    bench.header("Env", "Copies", "Time of `zoo.make_vec` over that of a bare loop")
    for name, steps in ("CartPole-v1", 8000), ("HalfCheetah-v5", 2000):
        make = partial(gymnasium.make, name)  # a factory, so zoo has no compiled batch
        for count in 1, 32:
            batch, envs = zoo.make_vec(make, count), [make() for _ in range(count)]
            actions = random_actions(batch, steps // count)
            ours, bare = partial(step_batch, batch, actions), partial(step_each, envs, actions)
            bench.row(name, count, ratios(ours, bare))


class Drift(gymnasium.Env):
    """A plain class whose step costs next to nothing."""

    def __init__(self):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4,))
        self.action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.steps = self.np_random.normal(size=4).astype(np.float32), 0
        return self.state, {}

    def step(self, action):
        self.state, self.steps = self.state + np.float32(action - 0.5), self.steps + 1
        return self.state, -abs(float(self.state[0])), False, self.steps == 100, {}


def replays(out: Path) -> None:
    """Whole runs vary by more than replays cost, so this times the envs alone: an upper bound."""
    bench.header("Env", "Workers", "Time of 32 copies with replays, over that without")
    pictures = {"wrappers": "minigrid.wrappers:ImgObsWrapper"}
    doors = "minigrid:MiniGrid-DoorKey-5x5-v0"
    for name, settings, steps in ("Hopper-v5", {}, 60), (doors, pictures, 60), (Drift, {}, 600):
        env = EnvConfig.of(name, settings).resolve().describe()
        for has_workers in False, True:
            with ExitStack() as stack:
                sides = []
                for keeps in True, False:
                    workers = has_workers and stack.enter_context(closing(EnvProcesses(1)))
                    batch = stack.enter_context(closing(env.make_vec(32, workers, replays=keeps)))
                    step_batch(batch, actions := random_actions(batch, 600))
                    sides.append(partial(go_on, batch, actions[:steps]))
                bench.row(getattr(name, "__name__", name), has_workers, ratios(*sides))


def vector(out: Path) -> None:
    """The env's own time is that of its `step`, and the agent's all outside zoo's `Monitor`."""
    spent = {"env": 0.0, "monitor": 0.0}

    def timed(name, method):
        def call(*arguments):
            started = perf_counter()
            result = method(*arguments)
            spent[name] += perf_counter() - started
            return result

        return call

    def allowed_share(advance) -> float:
        spent.update(env=0, monitor=0)
        total = seconds(partial(speed.rate, advance))
        return 1 - (spent["monitor"] - spent["env"]) / total

    def numpy_env(num_envs):
        return CartPoleVectorEnv(num_envs)

    bench.header("Agent", "Share of the rate that the env and the agent allow, on 1,024 copies")
    with (
        patch.object(CartPoleVectorEnv, "step", timed("env", CartPoleVectorEnv.step)),
        patch.object(Monitor, "step", timed("monitor", Monitor.step)),
    ):
        for agent in "ppo", "a2c":
            settings = {"run.envs": 1024, "run.steps": "10B"}
            shares = [speed.in_a_run(agent, numpy_env, settings, allowed_share) for _ in range(3)]
            bench.row(agent, bench.spread(shares, "{:.0%}"))


if __name__ == "__main__":
    bench.main(__doc__, checks, replays, vector)
