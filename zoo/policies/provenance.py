"""Works out the checksums that tell apart two envs, or two agents, of one name."""

import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from zoo.envs.checks.layers import INNER, wrapper_layers
from zoo.envs.checks.masks import legal_action
from zoo.envs.description import EnvDescription
from zoo.global_rng import restorer, seed_generator, seeded_globals
from zoo.plugins.checksums import PLAIN, Snapshot, checksum, is_installed, is_zoos
from zoo.plugins.imports import attribute, code_names
from zoo.policies.opponents import stored_opponent
from zoo.protocols.dataset import Dataset
from zoo.protocols.policy import Policy
from zoo.protocols.provenance import AGENT, BUILT, ENV, OPPONENT
from zoo.spaces import random_actions

NUMBERS = int, float, np.ndarray, np.generic


class _Look(NamedTuple):
    """What a new copy of an env shows."""

    code: Snapshot
    wrappers: Snapshot
    attributes: set[tuple[int, str, str]]
    """For each attribute that the user controls: the layer's depth, its name and its checksum."""
    has_users_code: bool


def run_checksums(
    agent: type, settings: Mapping[str, Any], env: EnvDescription | None, data: Dataset | None
) -> dict[str, str]:
    """Return what a run records. With no `env`, its env is that of its `data`."""
    of_data = {} if data is None else data.env_checksums
    parts = {name: checksum(attribute(name)) for name in code_names({}, settings)}
    of_env = env_checksums(env) if env else of_data
    return {AGENT: checksum((agent, _patches(agent))), **parts, **of_env}


def eval_env_checksum(env: EnvDescription) -> str:
    return checksum(env_checksums(env))


def env_checksums(env: EnvDescription) -> dict[str, str]:
    """Return the env's checksums. This opens it up to three times, one copy at a time.

    What differs between two copies, such as a counter or a clock's reading, defines nothing.
    """
    first = second = _look_at_a_copy(env)
    if generators := first.code.generators:  # two draws might agree by chance
        with _reseeded(generators):
            first = _look_at_a_copy(env)
    if first.has_users_code:
        with _reseeded(generators):
            second = _look_at_a_copy(env)
    built = (
        first.wrappers.shared_with(second.wrappers),
        sorted(first.attributes & second.attributes),
    )
    checksums = {ENV: first.code.shared_with(second.code), BUILT: checksum(built)}
    opponent = env.wrapping.opponent
    if isinstance(opponent, Policy):
        is_storable = bool(opponent.kind)  # then its state is all that there is to it
        stored = opponent.config, opponent.state_dict()
        checksums[OPPONENT] = checksum(stored if is_storable else opponent)
    elif weights := stored_opponent(env):
        checksums[OPPONENT] = checksum((weights.config, weights.state))
    return checksums


def _look_at_a_copy(env: EnvDescription) -> _Look:
    # The user's function may give a package's env any value, such as one from a file.
    target = env.target
    is_factory = isinstance(target, FunctionType) and not is_installed(target.__module__)
    with seeded_globals(0), env.against_random()() as built:
        built.reset(seed=0)
        *wrappers, base = wrapper_layers(built)
        own = [each for each in (*wrappers, base) if not is_installed(type(each).__module__)]
        foreign = [each for each in (*wrappers, base) if not is_zoos(type(each).__module__)]
        attributes = {
            (depth, name, checksum({name: value}, skips_handles=True))
            for depth, layer in enumerate(foreign if is_factory else own)
            for name, value in getattr(layer, "__dict__", {}).items()
            if layer is base or name not in INNER
            if not is_installed(type(layer).__module__) or isinstance(value, NUMBERS)
        }
        if own:
            with suppress(Exception):  # the step is only there to show what counts steps
                built.step(legal_action(built, random_actions(built.action_space, 1)[0]))
        changes = _patches(type(base)), _module_constants(type(base))
        spec = getattr(base, "spec", None)
        parts = list(map(type, own)), spec if isinstance(spec, EnvSpec) else None, changes
        code, others = Snapshot((_maker(target), type(base))), Snapshot(parts, skips_handles=True)
    return _Look(code, others, attributes, has_users_code=bool(own) or is_factory)


@contextmanager
def _reseeded(generators: Sequence[Any]) -> Iterator[None]:
    """Seed generators that the user's code keeps outside the env, and put them back afterwards."""
    with ExitStack() as stack:
        for each in generators:
            if not isinstance(each, random.SystemRandom):
                stack.callback(restorer(each))
                seed_generator(each, 0)
        yield


def _maker(target: object) -> object:
    """Return what makes the env: `target`, or what is registered for a Gymnasium id."""
    if not isinstance(spec := getattr(target, "spec", None), EnvSpec):
        return target
    entry_point = spec.entry_point
    return spec, load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point


def _patches(cls: type) -> list[tuple[str, object]]:
    """Return what a user may have changed on a class: its constants, and methods of their own."""

    def is_users(member: object) -> bool:
        if not isinstance(member, FunctionType):
            return False
        return not is_installed(str(member.__globals__.get("__name__")))

    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [(name, member) for name, member in members if name.isupper() or is_users(member)]


def _module_constants(cls: type) -> list[tuple[str, object]]:
    """Return the constants beside another package's class, which a script may have changed."""
    if not is_installed(cls.__module__) or is_zoos(cls.__module__):
        return []
    scope = getattr(sys.modules.get(cls.__module__), "__dict__", {})
    return [(name, each) for name, each in scope.items() if name.isupper() and type(each) in PLAIN]
