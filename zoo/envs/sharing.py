"""Finds envs whose copies share state, such as a list on their class or a global simulator.

Many of those in one process give wrong results and no error.
"""

from contextlib import ExitStack
from dataclasses import replace
from time import perf_counter

from gymnasium.utils.env_checker import data_equivalence

from zoo.envs.builder import EnvDescription
from zoo.envs.global_rng import seeded_globals
from zoo.envs.masking import legal_action
from zoo.envs.snapshots import Env
from zoo.errors import ZooError
from zoo.spaces import random_actions

STEPS, OTHER_STEPS = 8, 6  # the other copy takes several for each one
TIMEOUT = 1.0  # seconds that the test may take, after which it gives up
KNOWN_PACKAGES = ("ale_py.", "gymnasium.envs.", "pettingzoo.")


def shares_state(env: EnvDescription) -> bool:
    return _copies_interfere(env) is True


def is_known_unshared(env: EnvDescription) -> bool:
    return _copies_interfere(env) is False


def _copies_interfere(env: EnvDescription) -> bool | None:
    """Return True if a seeded episode repeats, but not while another copy plays beside it.

    Return None if that cannot be told.
    """
    has_vector_form = env.entry and env.entry.vector
    if has_vector_form or env.module.startswith(KNOWN_PACKAGES):
        return False
    with seeded_globals(0), env.make() as first, ExitStack() as stack:
        deadline = perf_counter() + TIMEOUT
        try:
            second = stack.enter_context(env.make())
            alone, again, beside = (_trace(first, each, deadline) for each in (None, None, second))
        except Exception:  # it is too slow, or has a fault that the real run will report
            return None
    return not data_equivalence(alone, beside) if data_equivalence(alone, again) else None


def require_unshared(env: EnvDescription) -> None:
    if shares_state(env):
        raise ZooError(
            f"Copies of {env.name} disturb each other, so they share state, such as an attribute "
            "of the class or a global. Create that in __init__, or add --set run.workers=true."
        )


def one_at_a_time_if_shared(env: EnvDescription, episodes: int) -> EnvDescription:
    return replace(env, one_at_a_time=True) if episodes > 1 and shares_state(env) else env


def _trace(env: Env, other: Env | None, deadline: float) -> list[object]:
    """Play a few seeded steps. `other` is reset and stepped in between."""
    trace: list[object] = []
    is_over = other_is_over = True
    with seeded_globals(0):
        for action in random_actions(env.action_space, STEPS):
            if is_over:
                env.reset(seed=len(trace))
            if other is not None:
                with seeded_globals(1):
                    for _ in range(OTHER_STEPS):
                        if other_is_over:
                            other.reset(seed=STEPS)
                        other_is_over = any(other.step(legal_action(other, action))[2:4])
            if perf_counter() > deadline:
                raise TimeoutError
            trace.append(result := env.step(legal_action(env, action))[:4])
            is_over = result[2] or result[3]
    return trace
