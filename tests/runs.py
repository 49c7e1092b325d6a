"""Reading what a run left, and agents outside a run."""

from pathlib import Path

import numpy as np
import torch

import zoo
from zoo.envs.monitor import Monitor
from zoo.storage.run_folder import read_metrics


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
