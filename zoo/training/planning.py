"""Settles and checks everything about a new run, before any file is written."""

import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from gymnasium.spaces import flatdim

from zoo.dataset import Dataset
from zoo.envs.absent import is_absent
from zoo.envs.capabilities import Snapshots
from zoo.envs.recipe import Recipe
from zoo.envs.snapshots import Env
from zoo.envs.spaces import family, has_unscaled_grid, is_convolved, leaves, random_actions
from zoo.errors import ZooError, one_line
from zoo.games.joint import is_two_player
from zoo.nn.memory import BYTES_PER_PARAMETER, require_memory
from zoo.nn.networks import Layers
from zoo.plugins.catalog import Preset, catalog
from zoo.plugins.registry import Entry, registry
from zoo.policies.loading import inherit
from zoo.policies.weights import Weights, versions
from zoo.protocols import Agent
from zoo.settings.model import Settings, validate
from zoo.settings.sections import SECTIONS, Sections, sections
from zoo.storage.spaces import space_to_data
from zoo.training.config import DEFAULT_POOL, NO_POOL, About, Config, RunSettings
from zoo.training.machine import settle_hardware

NORMALIZERS = "normalize_observations", "normalize_pictures"


class Mismatch(ZooError):
    """An agent that cannot train on an env, with no setting to blame."""


def plan(
    agent: Entry,
    recipe: Recipe,
    preset_name: str | None,
    given: Sections,
    start: Weights | None,
    data: Dataset | None = None,
) -> tuple[Config, Recipe]:
    """Layer the settings, weakest first: defaults, preset, the data's, the weights', the user's."""
    model = agent_class(agent).Settings
    inherited = sections({"run.evaluations": 0} if is_absent(recipe) else {})
    if data is not None:
        inherited["env"] = dict(inherit(recipe, Recipe(data.env, data.env_settings)).settings)
    if start:
        inherited["env"] |= inherit(recipe, start.recipe()).settings
        inherited["agent"] = {k: v for k, v in start.config.items() if k in model.model_fields}

    # A fallback preset depends on the spaces, and so on the user's settings for the env. A named
    # or tuned preset may in turn hold settings that the env cannot be built without.
    presets = catalog()
    tuned = presets.preset(agent.name, recipe.name, None, preset_name)
    layers = [_settings_of(tuned), inherited, given]
    with _blaming(tuned, given), recipe.updated(merge(layers)["env"]).make() as env:
        spaces = family(env.observation_space, env.action_space)
        suited = sections({})
        if issubclass(model, Layers) and has_unscaled_grid(env.observation_space):
            suited["agent"]["normalize_observations"] = True
    preset = presets.preset(agent.name, recipe.name, spaces, preset_name)
    merged = merge([suited, _settings_of(preset), inherited, given])

    with _blaming(preset, given):
        recipe = replace(recipe, settings=merged["env"]).resolved()
        with recipe.make() as env:
            check_pairing(agent, recipe.name, env)
            if data is not None:
                data.require_spaces(env.observation_space, env.action_space, recipe.name)
            run = _settle_pool(validate(RunSettings, merged["run"], "run."), recipe, env)
            if run.holdout and data is None:
                raise ZooError("run.holdout holds out episodes of --data. Drop that setting.")
            if not is_absent(recipe):
                _try_a_step(recipe.name, env, given["env"])
            elif run.evaluations:
                raise ZooError("run.evaluations needs an env to play. Name one, or drop that.")
            settings = validate(model, merged["agent"], "agent.")
            if isinstance(settings, Layers) and not start:
                settings = _raw_if_needed(settings, given["agent"])
            _require_room(settings, env)
    run = run.model_copy(update={"snapshots": run.snapshots or agent_class(agent).needs_snapshots})
    typed = Path(sys.argv[0]).stem == "zoo" or Path(sys.argv[0]).parent.name == "zoo"
    config = Config(
        about=About(
            agent=agent.name,
            env=recipe.name,
            preset=preset.name if preset else "none",
            data=[] if data is None else list(data.sources),
            data_sha256="" if data is None else data.digest,
            command=shlex.join(["zoo", *sys.argv[1:]]) if typed else "",
            versions=versions(),
        ),
        agent=settings.model_dump(),
        env=dict(recipe.settings),
        run=settle_hardware(run),
    )
    config.tables()  # refuses what config.toml could not hold
    return config, recipe


def agent_class(agent: Entry) -> type[Agent]:
    target = agent.load()
    if not (isinstance(target, type) and issubclass(target, Agent)):
        raise ZooError(f"'{agent.name}' from the {agent.plugin} has to be a subclass of zoo.Agent.")
    return target


@contextmanager
def _blaming(preset: Preset | None, given: Sections) -> Iterator[None]:
    """An error about a setting that the user never typed says where that came from."""
    try:
        yield
    except ZooError as error:
        own = _settings_of(preset)
        keys = {f"{name}.{key}" for name in SECTIONS for key in own[name].keys() - given[name]}
        named = re.search(r"\b(agent|env|run)\.\w+", str(error))
        if not (preset and named and named[0] in keys):
            raise
        raise ZooError(
            f"{error} That setting is from the preset '{preset.name}' of {preset.plugin}, which "
            "`--preset none` leaves out."
        ) from error


def _try_a_step(name: str, env: Env, given: Mapping[str, Any]) -> None:
    """Many envs take any value for a setting, and only fail on it once they play."""
    try:
        env.reset(seed=0)
        env.step(random_actions(env.action_space, 1)[0])
    except ZooError:
        raise
    except Exception as error:
        typed = ", ".join(f"env.{key}={value!r}" for key, value in given.items())
        fix = f"Check {typed}." if typed else "`zoo check` tells more about an env's faults."
        raise ZooError(f"{name} failed in its first step ({one_line(error)}). {fix}") from error


def _raw_if_needed(settings: Layers, given: Mapping[str, Any]) -> Layers:
    """Keep normalisation away from a network that reads the observations' own units."""
    entry = registry().find("network", settings.network)
    if not (entry and getattr(entry.load(), "needs_raw_observations", False)):
        return settings
    off = {key: False for key in NORMALIZERS if getattr(settings, key, False)}
    if asked := [key for key in off if key in given]:
        raise ZooError(
            f"The network '{entry.name}' scales its inputs itself, and needs them as the env gives "
            f"them. Drop the setting {asked[0]}, or add --set agent.network=auto."
        )
    return settings.model_copy(update=off)


def _require_room(settings: Settings, env: Env) -> None:
    """Refuse dense layers that cannot fit before they are built, which alone can take minutes."""
    hidden = getattr(settings, "hidden", None)
    if isinstance(hidden, list) and all(isinstance(width, int) for width in hidden):
        flat = [leaf for leaf, _ in leaves(env.observation_space) if not is_convolved(leaf)]
        widths = [sum(map(flatdim, flat)), *hidden]
        weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        require_memory(weights * BYTES_PER_PARAMETER, "Training a network with this agent.hidden")


def _settle_pool(run: RunSettings, recipe: Recipe, env: Env) -> RunSettings:
    """Name the pool of a two-player game, or "none"."""
    two, name = is_two_player(env), (run.pool or "").casefold()
    if not name:
        name = DEFAULT_POOL if two and "opponent" not in recipe.settings else NO_POOL
    if name != NO_POOL:
        name = registry().get("pool", name, also=[NO_POOL]).name
        if not two:
            raise ZooError(f"run.pool is for two-player games, and {recipe.name} has one player.")
        if recipe.settings.get("frame_stack", 1) > 1:
            raise ZooError(
                "Opponents see single frames, so a learner with env.frame_stack cannot play its "
                "own copies. Drop that, or add --set run.pool=none."
            )
    return run.model_copy(update={"pool": name if two else None})


def _settings_of(preset: Preset | None) -> Sections:
    return sections(preset.model_dump()["settings"] if preset else {})


def merge(layers: Sequence[Sections]) -> Sections:
    return {name: {k: v for layer in layers for k, v in layer[name].items()} for name in SECTIONS}


def _objection(agent: type[Agent], env: Env) -> str | None:
    if agent.needs_snapshots and not isinstance(env, Snapshots):
        return "it goes back to earlier states, and this env has no snapshot() and restore()"
    return agent.objection(env)


def check_pairing(agent: Entry, env_name: str, env: Env) -> None:
    space_to_data(env.observation_space)  # refuses spaces that no weights file could describe
    space_to_data(env.action_space)
    if objection := _objection(agent_class(agent), env):
        willing = []
        for other in registry().entries("agent"):
            with suppress(Exception):  # a broken one is no alternative
                kind = agent_class(other)
                asked = agent_class(agent)
                alike = (kind.needs_data, kind.offline) == (asked.needs_data, asked.offline)
                willing += [other.name] if alike and not _objection(kind, env) else []
        fix = f"These can: {', '.join(willing)}." if willing else "No installed agent can."
        raise Mismatch(f"{agent.name} cannot train on {env_name}: {objection}. {fix}")
