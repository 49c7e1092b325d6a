"""Records of random play, for checks to compare."""

from copy import deepcopy
from typing import Any

from zoo.envs.recipe import Recipe
from zoo.envs.snapshots import Env
from zoo.envs.spaces import random_actions
from zoo.testing.findings import require

STEPS = 300


def play(env: Env, steps: int = STEPS) -> list[dict[str, Any]]:
    """The same random actions each time, from where the env stands and through its resets."""
    trace = []
    for action in random_actions(env.action_space, steps):
        results = env.step(action)
        require(
            isinstance(results, tuple) and len(results) == 5,
            "step has to give (observation, reward, terminated, truncated, info).",
        )
        observation, reward, terminated, truncated, info = results
        step = {"observation": observation, "reward": reward, "ending": (terminated, truncated)}
        if terminated or truncated:
            names = env.metadata.get("episode_metrics", ())
            step["metrics"] = {name: info[name] for name in names if name in info}
        trace.append(deepcopy(step))
        if terminated or truncated:
            trace[-1]["next start"] = deepcopy(env.reset()[0])
    return trace


def episodes(recipe: Recipe, seed: int = 0) -> list[dict[str, Any]]:
    with recipe.make() as env:
        start = env.reset(seed=seed)
        require(
            isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict),
            "reset has to give (observation, info).",
        )
        played = [{"observation": deepcopy(start[0]), "reward": 0}]
        played += play(env)
    return played


def where(path: str) -> str:
    step, what, *_ = [*path.split("."), "ending"]
    return f"the {what} at step {step}"
