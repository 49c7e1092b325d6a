"""Puts fixed players in a game's other seats."""

from copy import copy
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, TypeVar

from gymnasium import Space

from zoo.envs.config import EnvConfig
from zoo.envs.description import EnvBuilder, EnvDescription
from zoo.errors import ZooError
from zoo.policies.locating import WeightsLike, label, locate, script_class
from zoo.policies.roles import Roles
from zoo.policies.weights import Weights, require_fit
from zoo.process_state import preserved
from zoo.protocols.policy import Policy

Builder = TypeVar("Builder", bound=EnvBuilder)


def describe(config: EnvConfig) -> EnvDescription:
    return with_opponent(config.resolve().describe())


def with_opponent(env: Builder, opponent: WeightsLike = None) -> Builder:
    """Return the env with `opponent` as its second player. The default is env.opponent."""
    return replace(env, seat=partial(load_opponent, opponent or env.opponent, env))


def among_its_own(
    policy: Policy, env: EnvDescription, deterministic: bool
) -> tuple[Policy, EnvDescription]:
    """Return one role's policy, and the env in which the other roles' policies play the rest.

    That is the first role, unless env.role names one. env.opponent takes precedence.
    """
    if not isinstance(policy, Roles):
        return policy, env
    env = env.for_role(env.view.role.name)
    if env.wrapping.opponent is None:
        others = copy(policy)
        others.deterministic = deterministic
        env = with_opponent(env, others)
    return policy.role(env.wrapping.role), env


def load_opponent(
    weights: object,
    env: EnvBuilder,
    observations: Space[Any],
    actions: Space[Any],
    role: str | None = None,
) -> Policy:
    """Return the opponent for these spaces. The env settings in its weights are ignored."""
    if isinstance(weights, Policy):
        policy = copy(weights)  # it is given a generator
    elif not isinstance(weights, str | PathLike):
        raise ZooError(f"An opponent is a name, a path or a zoo.Policy, and not {weights!r}.")
    elif script := script_class(weights, env):
        policy = script(observations, actions)
    else:
        with preserved():  # building a network draws its initial weights
            policy = Weights.read(locate(weights, env)).build()
    if isinstance(policy, Roles):
        mode, policy = policy.deterministic, copy(policy.role(role))
        policy.deterministic = mode
    subject = f"The weights of the opponent '{label(weights)}'"
    require_fit(policy, env.name, observations, actions, subject)
    return policy


def stored_opponent(env: EnvBuilder) -> Weights | None:
    """Return the weights behind env.opponent, if it names a file, a run or shipped weights."""
    opponent = env.wrapping.opponent
    if not isinstance(opponent, str | PathLike) or script_class(opponent, env):
        return None
    return Weights.read(locate(opponent, env))


def opponent_label(env: EnvDescription, opponent: WeightsLike = None) -> str | None:
    """Return the name of whoever plays the others when `env` is scored, if anyone does."""
    game, is_named = env.game, bool(opponent or env.wrapping.opponent)
    has_others = env.two_player or (game and (is_named or not game.is_cooperative))
    return label(opponent or env.opponent) if has_others else None
