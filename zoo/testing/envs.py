"""Checks of an env, and of each capability that it declares."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import VectorEnv

from zoo.envs.capabilities import Keyboard, Snapshots, VectorSnapshots
from zoo.envs.recipe import Recipe
from zoo.envs.snapshots import Env
from zoo.envs.spaces import leaves
from zoo.policies.base import RandomPolicy
from zoo.policies.loading import Foreign, pair
from zoo.storage.spaces import space_to_data
from zoo.testing.findings import Fault, Finding, Skip, attempts, difference, require, stored
from zoo.testing.mirrors import check_mirror

STEPS = 300


def env_findings(recipe: Recipe) -> Iterator[Finding]:
    checks = {
        "runs": _runs,
        "Gymnasium's checker": _gymnasium,
        "spaces": _spaces,
        "seeding": _seeding,
        "metrics": _metrics,
        "snapshots": _snapshots,
        "mirror": check_mirror,
        "batch": _batch,
        "pictures": _pictures,
        "players": _players,
    }
    return attempts({name: partial(check, recipe) for name, check in checks.items()})


def _random_actions(space: Space[Any], count: int) -> list[Any]:
    space = deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(count)]


def _play(env: Env, steps: int = STEPS) -> list[dict[str, Any]]:
    """The same random actions each time, from where the env stands and through its resets."""
    trace = []
    for action in _random_actions(env.action_space, steps):
        observation, reward, terminated, truncated, info = env.step(action)
        step = {"observation": observation, "reward": reward, "ending": (terminated, truncated)}
        if terminated or truncated:
            names = env.metadata.get("episode_metrics", ())
            step["metrics"] = {name: info[name] for name in names if name in info}
        trace.append(deepcopy(step))
        if terminated or truncated:
            trace[-1]["next start"] = deepcopy(env.reset()[0])
    return trace


def _episodes(recipe: Recipe, seed: int = 0) -> list[dict[str, Any]]:
    with recipe.make() as env:
        start = env.reset(seed=seed)
        require(
            isinstance(start, tuple) and len(start) == 2 and isinstance(start[1], dict),
            "reset has to give (observation, info).",
        )
        played = [{"observation": deepcopy(start[0]), "reward": 0}]
        played += _play(env)
    return played


def _where(path: str) -> str:
    step, what, *_ = [*path.split("."), "ending"]
    return f"the {what} at step {step}"


def _runs(recipe: Recipe) -> None:
    _episodes(recipe)


def _gymnasium(recipe: Recipe) -> str:
    with recipe.make() as env, warnings.catch_warnings(record=True) as remarks:
        warnings.simplefilter("always")
        try:
            check_env(env.unwrapped, skip_render_check=True)
        except AssertionError as error:
            raise Fault(" ".join(str(error).split())) from error
    uncoloured = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(remark.message)) for remark in remarks)
    return " ".join(dict.fromkeys(text.partition(". ")[0].rstrip(".") + "." for text in uncoloured))


def _spaces(recipe: Recipe) -> None:
    with recipe.make() as env:
        space = env.observation_space
        space_to_data(space)
        space_to_data(env.action_space)
        first, _ = env.reset(seed=0)
        kept = deepcopy(first)
        _play(env, 20)
        require(
            not difference(first, kept),
            "A step changed an observation that was already handed out. Return a copy.",
        )
    for number, step in enumerate(_episodes(recipe)):
        require(np.isfinite(step["reward"]), f"The reward at step {number} is {step['reward']}.")
        for leaf, value in leaves(space, step["observation"]):
            require(
                leaf.contains(value),
                f"The observation at step {number} lies outside {leaf}: {np.asarray(value)!r:.200}."
                " Widen the space, or match its dtype.",
            )


def _seeding(recipe: Recipe) -> None:
    if found := difference(_episodes(recipe), _episodes(recipe)):
        raise Fault(
            f"Two envs with one seed and the same actions differ in {_where(found)}. Call "
            "super().reset(seed=seed), and draw from self.np_random alone."
        )
    with recipe.make() as env:
        env.reset(seed=1)
        _play(env, 37)
        again = [{"observation": deepcopy(env.reset(seed=0)[0]), "reward": 0}, *_play(env)]
    if found := difference(_episodes(recipe), again):
        raise Fault(
            f"With one seed, a used env and a new one differ in {_where(found)}. Have reset "
            "clear all that an episode changes."
        )


def _metrics(recipe: Recipe) -> None:
    with recipe.make() as env:
        names = env.metadata.get("episode_metrics")
    if not names:
        raise Skip("It declares no episode_metrics.")
    require(not isinstance(names, str), f"episode_metrics has to be a list, such as ['{names}'].")
    endings = [step["metrics"] for step in _episodes(recipe) if "metrics" in step]
    if not endings:
        raise Skip(f"No episode ended in {STEPS} random steps.")
    require(any(endings), f"An episode's last info holds none of {', '.join(names)}.")
    for name, value in (item for ending in endings for item in ending.items()):
        require(isinstance(value, Real | np.bool_), f"The metric '{name}' is no number: {value!r}.")


def _snapshots(recipe: Recipe) -> None:
    with recipe.make() as env, recipe.make() as other:
        if not (isinstance(env, Snapshots) and isinstance(other, Snapshots)):
            halves = [name for name in ("snapshot", "restore") if hasattr(env.unwrapped, name)]
            require(len(halves) != 1, "It needs both snapshot and restore, and has only one.")
            raise Skip("It has none, so a resumed run restarts its open episodes.")
        for lead in (1, 7, 40):
            env.reset(seed=lead)
            last = _play(env, lead)[-1]
            snapshot = env.snapshot()
            saved, future = stored(snapshot), _play(env, 100)
            require(
                not difference(snapshot, saved),
                "Playing on changed a snapshot that was already taken. Put copies in it.",
            )
            other.reset(seed=99)
            for _ in range(2):
                require(
                    not difference(
                        other.restore(saved), last.get("next start", last["observation"])
                    ),
                    "restore has to give the observation at the time of the snapshot.",
                )
                if found := difference(future, _play(other, 100)):
                    raise Fault(
                        f"After a restore, {_where(found)} differs. A snapshot has to hold all "
                        "that changes, also self.np_random.bit_generator.state."
                    )
                require(
                    not difference(snapshot, saved),
                    "Playing on changed the snapshot that was restored. Have restore copy it.",
                )


def _play_batch(vector: VectorEnv, steps: int) -> list[Any]:
    trace = []
    for actions in _random_actions(vector.action_space, steps):
        *results, info = vector.step(actions)
        ended = results[2] | results[3]
        finals = info.get("final_obs", [None] * vector.num_envs)
        require(
            all(finals[index] is not None for index in np.flatnonzero(ended)),
            "When an episode ends, info['final_obs'] has to hold its last observation.",
        )
        require(results[0] in vector.observation_space, "An observation lies outside its space.")
        trace.append(deepcopy(results))
    return trace


def _batch(recipe: Recipe) -> None:
    if not recipe.is_batched():
        raise Skip("It has no vector form of its own.")
    with recipe.make() as env, closing(recipe.make_vec(4)) as a, closing(recipe.make_vec(4)) as b:
        require(
            (a.single_observation_space, a.single_action_space)
            == (env.observation_space, env.action_space),
            "The vector form has other spaces than the single env.",
        )
        one, other = ((deepcopy(v.reset(seed=0)[0]), _play_batch(v, STEPS)) for v in (a, b))
        require(not difference(one, other), "Two vector envs with one seed play different games.")
        if isinstance(a, VectorSnapshots) and isinstance(b, VectorSnapshots):
            b.reset(seed=99)
            b.restore(stored(a.snapshot()))
            require(
                not difference(_play_batch(a, 100), _play_batch(b, 100)),
                "A restored vector env plays another future than the one that was saved.",
            )
        else:
            require(
                not isinstance(env, Snapshots),
                "The single env has snapshots and the vector form, which training uses, has none.",
            )


def _pictures(recipe: Recipe) -> None:
    from zoo.show.game import Game  # loads pygame

    with recipe.make() as env:
        if "rgb_array" not in (env.metadata.get("render_modes") or ()):
            raise Skip("It has no 'rgb_array' render mode, so `zoo play` cannot show it.")
        policy = RandomPolicy(env.observation_space, env.action_space)
    with closing(Game(recipe, policy, False, 0)) as game:
        size = game.picture().shape
        game.advance()
        require(game.picture().shape == size, "Its pictures change size within an episode.")


def _players(recipe: Recipe) -> None:
    with recipe.make() as env:
        keyboard = env.unwrapped if isinstance(env.unwrapped, Keyboard) else None
        if not (keyboard or recipe.entry().scripted):
            raise Skip("It has no keyboard controls and no scripted policies.")
        env.reset(seed=0)
        for keys in ([], ["left"], ["up", "space"], ["f13"]) if keyboard else ():
            require(
                keyboard and keyboard.action_for_keys(keys) in env.action_space,
                f"action_for_keys({keys}) gives no action of {env.action_space}.",
            )
    for name in recipe.entry().scripted:
        policy, own = pair(name, recipe.name, {}, Foreign())
        with own.make() as env:
            observation, _ = env.reset(seed=0)
            for _ in range(50):
                action, _ = policy.predict(observation)
                require(action in env.action_space, f"'{name}' acts outside {env.action_space}.")
                observation, _, terminated, truncated, _ = env.step(action)
                observation = env.reset()[0] if terminated or truncated else observation
