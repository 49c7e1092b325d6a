"""Checks of an env, and of each capability that it declares."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache, partial
from typing import Any

from gymnasium.utils.env_checker import check_env

from zoo.envs.checks.contract import Env
from zoo.envs.checks.masks import mask_method
from zoo.envs.description import EnvBuilder, EnvDescription
from zoo.envs.independence import doubt
from zoo.envs.wrappers.monitor import Monitor
from zoo.global_rng import global_states, seed_globals, set_global_states
from zoo.policies.importing import Importer
from zoo.policies.loading import policy_and_env
from zoo.protocols.capabilities import Keyboard, Snapshots
from zoo.protocols.masks import legalized_batch
from zoo.protocols.policy import RandomPolicy
from zoo.spaces import is_numeric, leaves, random_actions
from zoo.storage.spaces import space_to_data
from zoo.testing.batches import check_batch
from zoo.testing.findings import Fault, Finding, Skip, attempts, difference, require, stored
from zoo.testing.mirrors import check_mirror
from zoo.testing.traces import STEPS, episodes, play, start, where
from zoo.training.agents import compatible_agents, require_numeric


def env_findings(builder: EnvBuilder) -> Iterator[Finding]:
    checks: dict[str, Callable[[EnvDescription], object]] = {
        "runs": _runs,
        "Gymnasium's checker": _gymnasium,
        "spaces": _spaces,
        "seeding": _seeding,
        "independence": _independence,
        "metrics": _metrics,
        "snapshots": _snapshots,
        "mirror": check_mirror,
        "batch": check_batch,
        "pictures": _rendering,
        "players": _players,
    }
    description = cache(builder.describe)  # the first check reports an error in this

    def run(check: Callable[[EnvDescription], object]) -> object:
        return check(description())

    return attempts({name: partial(run, check) for name, check in checks.items()})


def _runs(builder: EnvDescription) -> None:
    """Step the single env, and then the vector env that training uses."""
    episodes(builder)
    with closing(builder.make_vec(2)) as vector:
        env = Monitor(vector, 0)
        for actions in random_actions(env.action_space, STEPS):
            if (masks := env.action_masks) is not None:
                actions = legalized_batch(env.single_action_space, actions, masks)
            env.step(actions)


def _independence(builder: EnvDescription) -> None:
    if reason := doubt(builder, None):
        raise Fault(
            f"Its copies may disturb each other, as {reason}. So each needs a process of its own. "
            "Create all state in __init__, and draw from self.np_random alone."
        )


def _future(env: Env) -> list[dict[str, Any]]:
    """Return a trace that always includes a reset, as some envs are random only at the start."""
    trace = play(env, 100)
    return [*trace, {"observation": env.reset()[0]}, *play(env, 10)]


def _gymnasium(builder: EnvDescription) -> str:
    """Return the remarks of Gymnasium's checker, which is stricter than zoo. It never fails."""
    if builder.has_masks:
        raise Skip("It would take illegal actions.")
    with builder.make() as env, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            check_env(env.unwrapped, skip_render_check=True)
        except Exception as error:
            warnings.warn(" ".join(str(error).split()), stacklevel=1)
    uncoloured = (re.sub(r"\x1b\[\d+m|WARN: ", "", str(remark.message)) for remark in caught)
    return " ".join(dict.fromkeys(text.partition(". ")[0].rstrip(".") + "." for text in uncoloured))


def _spaces(builder: EnvDescription) -> str:
    with builder.make() as env:
        require_numeric(builder.name, space := env.observation_space)
        space_to_data(space)
        space_to_data(env.action_space)
        require(
            is_numeric(env.action_space) or compatible_agents(env),
            f"No installed agent acts in {env.action_space}.",
        )
    for number, step in enumerate(episodes(builder)):
        for leaf, value in leaves(space, step["observation"]):
            if not leaf.contains(value):
                return f"The observation at step {number} lies outside {leaf}, which zoo allows."
    return ""


def _seeding(builder: EnvDescription) -> None:
    if found := difference(episodes(builder), episodes(builder)):
        raise Fault(
            f"Two envs with one seed and the same actions differ in {where(found)}. Call "
            "super().reset(seed=seed), and draw from self.np_random alone."
        )
    seed_globals(0)
    with builder.make() as env:
        start(env, 1)
        play(env, 37)
        reused = [{"observation": start(env, 0), "reward": 0}, *play(env)]
    if found := difference(episodes(builder), reused):
        advice = "Have reset clear all state that an episode changes."
        if "opponent" in builder.applied_by_zoo:
            advice += f" The cause may also be state that the opponent, {builder.opponent}, keeps."
        raise Fault(f"With one seed, a used env and a new one differ in {where(found)}. {advice}")


def _metrics(builder: EnvDescription) -> None:
    with builder.make() as env:
        names = env.metadata.get("episode_metrics")
    if not names:
        raise Skip("It declares no episode_metrics.")
    final_metrics = [step["metrics"] for step in episodes(builder) if "metrics" in step]
    if not final_metrics:
        raise Skip(f"No episode ended in {STEPS} random steps.")
    require(any(final_metrics), f"An episode's last info holds none of {', '.join(names)}.")


def _snapshots(builder: EnvDescription) -> None:
    with builder.make() as env, builder.make() as other:
        if not (isinstance(env, Snapshots) and isinstance(other, Snapshots)):
            methods = [name for name in ("snapshot", "restore") if hasattr(env.unwrapped, name)]
            require(len(methods) != 1, "It needs both snapshot and restore, and has only one.")
            raise Skip("It has no snapshots, so resuming replays its open episodes if it can.")
        for warmup in (1, 7, 40):
            start(env, warmup)
            last = play(env, warmup)[-1]
            observation = last.get("next start", last["observation"])
            snapshot, rng_states = env.snapshot(), global_states()  # a checkpoint holds both
            saved, future = stored(snapshot), _future(env)
            require(
                not difference(snapshot, saved),
                "Later steps changed a snapshot that was already taken. Put copies in it.",
            )
            other.reset(seed=99)
            for _ in range(2):
                require(
                    not difference(other.restore(saved), observation),
                    "restore has to return the observation at the time of the snapshot.",
                )
                set_global_states(rng_states)
                if found := difference(future, _future(other)):
                    raise Fault(
                        f"After a restore, {where(found)} differs. A snapshot has to hold all "
                        "state that changes, including self.np_random.bit_generator.state."
                    )
                require(
                    not difference(snapshot, saved),
                    "Later steps changed the snapshot that was restored. Have restore copy it.",
                )


def _rendering(builder: EnvDescription) -> None:
    from zoo.show.game import Game  # loads pygame

    env = builder
    if not env.can_draw:
        raise Skip("It has no 'rgb_array' render mode, so `zoo play` cannot show it.")
    policy = RandomPolicy(env.observation_space, env.action_space)
    with closing(Game(env, policy, False, 0)) as game:
        size = game.render().shape
        game.advance()
        require(game.render().shape == size, "Its images change size within an episode.")


def _players(builder: EnvDescription) -> None:
    with builder.make() as env:
        keyboard = env.unwrapped if isinstance(env.unwrapped, Keyboard) else None
        if not (keyboard or builder.scripted):
            raise Skip("It has no keyboard controls and no scripted policies.")
        env.reset(seed=0)
        for keys in ([], ["left"], ["up", "space"], ["f13"]) if keyboard else ():
            require(
                keyboard and keyboard.action_for_keys(keys) in env.action_space,
                f"action_for_keys({keys}) returns no action of {env.action_space}.",
            )
    for name in builder.scripted:
        policy, description = policy_and_env(name, builder.name, {}, Importer())
        with description.make() as env:
            observation, _ = env.reset(seed=0)
            state, is_start = None, True
            for _ in range(50):
                method = mask_method(env) if description.has_masks and policy.takes_masks else None
                action, state = policy.predict(
                    observation, state, is_start, None, method and method()
                )
                require(action in env.action_space, f"'{name}' acts outside {env.action_space}.")
                observation, _, terminated, truncated, _ = env.step(action)
                is_start = terminated or truncated
                observation = env.reset()[0] if is_start else observation
