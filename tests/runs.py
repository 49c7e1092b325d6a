"""Brief runs, what a run left, and agents outside a run."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

import zoo
from zoo.envs.monitor import Monitor
from zoo.storage.metrics_log import read_metrics
from zoo.testing.probe import Probe

SMALL = {"hidden": [8], "n_steps": 4, "batch_size": 8, "sil_batch_size": 8, "sil_updates": 1}
SMALL |= {"learning_starts": 16, "buffer_size": 100, "critic_hidden": [8], "n_epochs": 2}


def brief_run(agent, device):
    """An env that any agent of this name takes, and the arguments of 96 steps on it."""
    kind = zoo.lookup("agent", agent)
    env = partial(Probe, continuous=bool(kind.objection(Probe(continuous=False))))
    settings = {f"agent.{k}": v for k, v in SMALL.items() if k in kind.Settings.model_fields}
    settings |= {"run.envs": 2, "run.evaluations": 2, "run.eval_episodes": 1}
    settings |= {"run.episodes_per_point": 2, "run.device": device}
    data = zoo.rollouts(env, "random", episodes=8) if kind.needs_data else None
    return env, {"steps": 96, "settings": settings, "data": data, "progress": False}


def outcome(run):
    """All that a run leaves, apart from the clock."""
    rows = [{**row, "seconds": None} for row in read_metrics(Path(run))]
    return rows, *(Path(run, f"{name}.safetensors").read_bytes() for name in ("best", "last"))


def agent_on(name, env, envs=1, env_settings=None, **settings):
    torch.manual_seed(0)
    kind, vector = zoo.lookup("agent", name), zoo.make_vec(env, envs, **(env_settings or {}))
    mirror = getattr(zoo.make(env, **(env_settings or {})).unwrapped, "mirror", None)
    setup = zoo.Setup(Monitor(vector, 0), np.random.default_rng(0), "cpu", mirror)
    return kind(setup, kind.Settings(**settings))


def best_return(agent, env, goal, stage=25_000, most=300_000):
    """Trains in stages until it reaches `goal`. How soon that is hangs on luck and on rounding."""
    settings = {"run.evaluations": most // stage, "run.eval_episodes": 1}
    run = zoo.train(agent, env, steps=stage, settings=settings, progress=False)
    while run["best"]["metrics"]["return"] < goal and run["steps"] < most:
        run = zoo.resume(run["run"], steps=run["steps"] + stage, progress=False)
    return run["best"]["metrics"]["return"]
