"""Helpers that train short runs, read their files, and build agents outside a run."""

from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import torch

import zoo
from zoo.envs.wrappers.monitor import Monitor
from zoo.storage.metrics_log import read_metrics
from zoo.testing.probe import Probe

TAXI = "Taxi-v4" if "Taxi-v4" in gymnasium.registry else "Taxi-v3"
SMALL = {"hidden": [8], "n_steps": 4, "batch_size": 8, "sil_batch_size": 8, "sil_updates": 1}
SMALL |= {"learning_starts": 16, "buffer_size": 100, "critic_hidden": [8], "n_epochs": 2}


def brief_run(agent, device):
    """Return an env that this agent supports, and the arguments for 96 steps on it."""
    kind = zoo.lookup("agent", agent)
    env = partial(Probe, continuous=bool(kind.objection(Probe(continuous=False))))
    settings = {f"agent.{k}": v for k, v in SMALL.items() if k in kind.Settings.model_fields}
    settings |= {"run.envs": 2, "run.evaluations": 2, "run.eval_episodes": 1}
    settings |= {"run.episodes_per_point": 2, "run.device": device}
    data = zoo.rollouts(env, "random", episodes=8) if kind.needs_data else None
    return env, {"steps": 96, "settings": settings, "data": data, "progress": False}


def outcome(run):
    """Return a run's log, without times, and its weights files."""
    rows = [{**row, "seconds": None} for row in read_metrics(Path(run))]
    return rows, *(Path(run, f"{name}.safetensors").read_bytes() for name in ("best", "last"))


def logged(run, kind):
    return [row for row in read_metrics(Path(run)) if row["kind"] == kind]


def agent_on(name, env, envs=1, env_settings=None, **settings):
    torch.manual_seed(0)
    kind, vector = zoo.lookup("agent", name), zoo.make_vec(env, envs, **(env_settings or {}))
    mirror = getattr(zoo.make(env, **(env_settings or {})).unwrapped, "mirror", None)
    setup = zoo.Setup(Monitor(vector, 0), np.random.default_rng(0), "cpu", mirror)
    agent = kind(setup, kind.Settings(**settings))
    agent.policy.rng = np.random.default_rng(0)
    return agent


def best_return(agent, env, goal, stage=25_000, max_steps=300_000, imports=()):
    """Train in stages until the return reaches `goal`. The time depends on seed and rounding."""
    settings = {"run.evaluations": max_steps // stage, "run.eval_episodes": 1}
    run = zoo.train(agent, env, steps=stage, settings=settings, progress=False)
    while run["best"]["metrics"]["return"] < goal and run["steps"] < max_steps:
        run = zoo.resume(run["run"], steps=run["steps"] + stage, imports=imports, progress=False)
    return run["best"]["metrics"]["return"]


def quick(agent, env, steps, out=None, **arguments):
    """Train with few envs and few evaluation episodes. `settings` adds to those."""
    settings = {"run.envs": 4, "run.evaluations": 2, "run.eval_episodes": 4}
    settings |= arguments.pop("settings", {})
    return zoo.train(
        agent, env, steps=steps, out=out, settings=settings, progress=False, **arguments
    )


def resumes_exactly(stop_at, agent, env, steps, settings, imports=()):
    """Return True if a run that stops half way and resumes ends as an unbroken one does."""
    quick(agent, env, steps, "whole", settings=settings)
    with stop_at(steps // 2):
        stopped = quick(agent, env, steps, "broken", settings=settings, time="1h")
    assert stopped["status"] == "out of time"
    zoo.resume("broken", env=env, imports=imports, progress=False)
    return outcome("broken") == outcome("whole")


def mean(result, metric="return"):
    return result["metrics"][metric]["mean"]
