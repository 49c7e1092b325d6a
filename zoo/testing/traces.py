"""Traces of random play, which the checks compare."""

from copy import deepcopy
from typing import Any

from zoo.envs.checks.contract import Env
from zoo.envs.checks.masks import legal_action
from zoo.envs.description import EnvBuilder
from zoo.global_rng import seed_globals, seeded_step
from zoo.spaces import random_actions

STEPS = 300


def play(env: Env, steps: int = STEPS) -> list[dict[str, Any]]:
    """Return a trace of random steps from the current state, with the same actions each time."""
    trace = []
    for action in random_actions(env.action_space, steps):
        with seeded_step:
            observation, reward, terminated, truncated, info = env.step(legal_action(env, action))
        step = {"observation": observation, "reward": reward, "ending": (terminated, truncated)}
        if terminated or truncated:
            names = env.metadata.get("episode_metrics", ())
            step["metrics"] = {name: info[name] for name in names if name in info}
        trace.append(deepcopy(step))
        if terminated or truncated:
            trace[-1]["next start"] = env.reset()[0]
    return trace


def start(env: Env, seed: int) -> Any:
    """Reset an env as training does, with the global RNGs seeded too."""
    seed_globals(seed)
    return env.reset(seed=seed)[0]


def episodes(builder: EnvBuilder, seed: int = 0) -> list[dict[str, Any]]:
    """Return a trace of random play in a new env, starting with its first observation."""
    seed_globals(seed)  # an env may use the global RNGs in its constructor
    with builder.make() as env:
        trace = [{"observation": start(env, seed), "reward": 0}]
        trace += play(env)
    return trace


def where(path: str) -> str:
    """Describe a path into a trace, such as "3.reward", in words."""
    step, field, *_ = [*path.split("."), "ending"]
    return f"the {field} at step {step}"
