"""Resolves and checks the settings of a new run, before any file is written."""

import shlex
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from typing import Any

from gymnasium import Space
from gymnasium.spaces import flatdim

from zoo.envs.checks.boundary import SeeThrough
from zoo.envs.checks.contract import Env
from zoo.envs.checks.masks import legal_action, refuse_unused_mask
from zoo.envs.config import EnvConfig
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError, with_place
from zoo.nn.features import declares
from zoo.nn.memory import BYTES_PER_PARAMETER, require_memory
from zoo.nn.networks import InputSettings, Layers
from zoo.nn.shrinking import IMAGE_SIZE
from zoo.plugins.registry import Entry, registry
from zoo.policies.evaluation import SIDE_BY_SIDE
from zoo.policies.loading import inherit
from zoo.policies.opponents import with_opponent
from zoo.policies.provenance import eval_env_checksum, run_checksums
from zoo.policies.weights import Weights, versions
from zoo.protocols.dataset import Dataset
from zoo.protocols.masks import MASKED, option_counts
from zoo.protocols.provenance import EVAL_ENV
from zoo.protocols.schedules import with_schedules
from zoo.settings.model import Settings, validate
from zoo.settings.sections import Sections, dotted, merge, sections
from zoo.settings.withheld import require_supplied
from zoo.spaces import family, has_unscaled_grid, is_convolved, leaves, random_actions
from zoo.terminal import is_command_line
from zoo.training import eval_env
from zoo.training.agents import agent_class, check_pairing, require_recurrence
from zoo.training.config import NO_POOL, About, Config, RunSettings, run_settings_class
from zoo.training.eval_env import Envs
from zoo.training.machine import resolve_hardware
from zoo.training.presets import PresetLike, find_preset, naming_preset, settings_of
from zoo.training.task import Task

DEFAULT_POOL = "discounted-ucb"
# A new run with a pool gets these. A stored one that lacks them keeps the settings' defaults.
SELF_PLAY = {"eval_rivals": 5, "pool_noise": 0.1, "pool_xi": 1.0}
EVAL_FRACTION = 0.05
EVALUATIONS = {"evaluations", "eval_episodes"}  # if the user sets one, none are thinned out
PREPROCESSING = "normalize_observations", "normalize_pictures", "image_size"


class _OnePlayer(SeeThrough):
    """A game's env with the spaces of one player, for checks of whether an agent fits it."""

    def __init__(self, env: Any, seen: EnvDescription) -> None:
        super().__init__(env)
        self.observation_space, self.action_space = seen.observation_space, seen.action_space
        self.metadata, self.snapshot, self.restore = dict(seen.metadata), env.snapshot, env.restore


def plan(
    agent: Entry,
    env: EnvConfig | None,
    preset_name: PresetLike,
    chosen: Sections,
    start: Weights | None,
    data: Dataset | None = None,
) -> tuple[Config, Envs | None]:
    """Merge the settings. Later ones win: defaults, preset, data, weights, and the user's `chosen`.

    An offline run may have no `env`. It then takes the name and the spaces of its data.
    """
    agent_type = agent_class(agent)
    data_env = None if data is None else EnvConfig(data.env, data.env_settings)
    named = env or data_env
    assert named
    inherited = sections({} if env else {"run.evaluations": 0})
    for source in filter(None, (data_env, start.env_config() if start else None)):
        inherited["env"] |= inherit(named, source).settings
    if start:
        fields = agent_type.Settings.model_fields
        stored = start.build().config  # which has the defaults of settings that are newer than it
        inherited["agent"] = {key: value for key, value in stored.items() if key in fields}

    with ExitStack() as stack:

        def probe(settings: dict[str, Any]) -> tuple[EnvDescription | None, Any]:
            if env is None:
                return None, data
            found, built = stack.enter_context(replace(env, settings=settings).resolve().probe())
            found = found if data is None else found.for_one_policy()
            return found, _OnePlayer(built, found) if found.game else built

        # A fallback preset depends on the spaces, and so on the user's settings for the env. A
        # named or tuned preset may in turn hold settings that the env cannot be built without.
        tuned = find_preset(agent, named.name, None, preset_name)
        first = merge([settings_of(tuned), inherited, chosen])["env"]
        with naming_preset(tuned, chosen):
            description, built = probe(first)
        spaces = family(built.observation_space, built.action_space)
        task, own = Task(description, built, _played(built)), merge([inherited, chosen])
        preset = find_preset(agent, named.name, spaces, preset_name, task.traits(own["agent"]))
        if preset:
            overridden = dotted(own).keys() - dotted(settings_of(preset)).keys()
            if chosen["run"].keys() & EVALUATIONS:
                overridden.add("run.eval_fraction")
            preset = preset.without(overridden).sized(task.size)
        defaults, of_preset = sections({}), settings_of(preset)
        if issubclass(agent_type.Settings, Layers):
            if has_unscaled_grid(built.observation_space):
                defaults["agent"]["normalize_observations"] = True
            is_stored = isinstance(preset_name, dict) and "agent" in preset_name["settings"]
            if spaces == "image" and not is_stored:  # it is recorded as a part of the preset
                of_preset["agent"].setdefault("image_size", IMAGE_SIZE)
        merged = merge([defaults, of_preset, inherited, chosen])

        with naming_preset(preset, chosen):
            if merged["env"] != first:
                stack.close()
                description, built = probe(merged["env"])
            if env is None and data is not None and merged["env"].get("action_masks") is False:
                built = replace(data, action_masks=None)
            check_pairing(agent, named.name, built)
            for role in description.roles[1:] if description else ():
                assert description
                name = f"the role '{role}' of {named.name}"
                check_pairing(agent, name, _OnePlayer(built.env, description.for_role(role)))
            require_recurrence(agent, merged["agent"].get("recurrent"))
            if data is not None:
                data.require_spaces(built.observation_space, built.action_space, named.name)
            of_run, evaluated = eval_env.folded(merged["run"])
            run = _run_settings(of_run, description, has_data=data is not None)
            if description:
                _try_a_step(named.name, built, chosen["env"], "action_masks" not in merged["env"])
            require_supplied(merged["agent"], "agent")
            settings, schedules = with_schedules(agent_type.Settings, merged["agent"], run.steps)
            if isinstance(settings, Layers) and not start:
                settings = _raw_if_needed(settings, chosen["agent"])
            _require_memory_for_layers(settings, built.observation_space)

    envs, checksums = None, {}
    if env and description:
        description = with_opponent(description)
        config_of_env = replace(env, settings=description.settings, typed=frozenset())
        typed_keys = eval_env.folded(chosen["run"])[0][eval_env.KEY] or ()
        envs = Envs.of(config_of_env, description, run, evaluated, typed_keys)
        if envs.are_apart:
            checksums[EVAL_ENV] = eval_env_checksum(envs.evaluation)
        if run.video_every and not envs.evaluation.can_draw:
            raise ZooError(
                f"run.video_every needs pictures, and 'rgb_array' is not among the render_modes in "
                f"the metadata of {envs.evaluation.name}. Add that, or drop the setting."
            )
        has_limit = "envs" in chosen["run"] and "eval_envs" not in merged["run"]
        run = _with_eval_envs(run, description, has_limit, agent_type.offline)
        is_open = not chosen["run"].keys() & EVALUATIONS and "eval_fraction" not in merged["run"]
        if is_open and not (description.is_batched or agent_type.offline):
            run = run.model_copy(update={"eval_fraction": EVAL_FRACTION})
    run = run.model_copy(update={"snapshots": run.snapshots or agent_type.needs_snapshots})
    of_agent = settings.model_dump() | {name: merged["agent"][name] for name in schedules}
    config = Config(
        about=About(
            agent=agent.name,
            env=named.name,
            preset=preset.name if preset else "none",
            preset_settings=of_preset,
            preset_is_named=(
                preset_name["is_named"] if isinstance(preset_name, dict) else bool(preset_name)
            ),
            data=[] if data is None else list(data.sources),
            data_sha256="" if data is None else data.digest,
            checksums=run_checksums(agent_type, of_agent, description, data) | checksums,
            command=shlex.join(["zoo", *sys.argv[1:]]) if is_command_line() else "",
            versions=versions(),
        ),
        agent=of_agent,
        env=dict(description.settings if description else merged["env"]),
        run=resolve_hardware(run),
    )
    config.tables()  # refuses what config.toml could not hold
    return config, envs


def _run_settings(
    chosen: Mapping[str, Any], env: EnvDescription | None, has_data: bool
) -> RunSettings:
    """Check the run.* settings, and name the pool of a two-player game."""
    run = validate(run_settings_class(chosen.get("pool")), chosen, "run.")
    if run.holdout and not has_data:
        raise ZooError("run.holdout holds out episodes of --data. Drop that setting.")
    if run.evaluations and not env:
        raise ZooError("run.evaluations needs an env to play. Name one, or drop that.")
    for name in ("eval_env", "eval_env_name", "video_every"):
        if getattr(run, name) and not env:
            raise ZooError(f"run.{name} needs an env to play. Name one, or drop that.")
    trackers = [registry().get("tracker", name) for name in run.trackers]
    for entry in trackers:
        entry.load().check_installed()
    if env and run.envs < len(env.roles):
        raise ZooError(f"Each role of {env.name} needs a game. Raise run.envs to {len(env.roles)}.")
    two_player, name = bool(env and env.two_player), run.pool or ""
    if not name:
        name = DEFAULT_POOL if env and two_player and "opponent" not in env.settings else NO_POOL
    if name.casefold() == NO_POOL:
        name = NO_POOL
    else:
        name = registry().get("pool", name, also=[NO_POOL]).name
        if not (env and two_player):
            subject = env.name if env else "this run"
            raise ZooError(f"run.pool is for two-player contests, and {subject} is not one.")
        if env.settings.get("frame_stack", 1) > 1:
            raise ZooError(
                "Opponents see single frames, so a learner with env.frame_stack cannot play its "
                "own copies. Drop that, or add --set run.pool=none."
            )
        unset = type(run).model_fields.keys() - chosen.keys()
        run = run.model_copy(update={key: SELF_PLAY[key] for key in unset & SELF_PLAY.keys()})
    names = list(dict.fromkeys(entry.name for entry in trackers))
    return run.model_copy(update={"pool": name if two_player else None, "trackers": names})


def _with_eval_envs(
    run: RunSettings, env: EnvDescription, has_limit: bool, is_offline: bool
) -> RunSettings:
    """Read a small run.envs from the user as a limit, since the env may be a costly simulator."""
    if run.eval_envs == 0 and (is_offline or env.is_batched):
        raise ZooError("This run has no single envs to borrow. Drop run.eval_envs=0.")
    is_apart = bool(run.eval_env or run.eval_env_name)
    if run.eval_envs == 0 and is_apart:
        raise ZooError("run.eval_env cannot borrow the envs of training. Set run.eval_envs to 1.")
    if has_limit and run.envs <= SIDE_BY_SIDE and not env.is_well_known:
        return run.model_copy(update={"eval_envs": run.envs if is_offline or is_apart else 0})
    return run


def _played(env: Env) -> Env:
    return env.env if isinstance(env, _OnePlayer) else env


def _try_a_step(name: str, env: Env, chosen: Mapping[str, Any], looks_for_masks: bool) -> None:
    """Step the env once, because many envs accept a bad setting and only fail when they step."""
    env = _played(env)
    try:
        env.reset(seed=0)
        info = env.step(legal_action(env, random_actions(env.action_space, 1)[0]))[-1]
    except ZooError:
        raise
    except Exception as error:
        typed = ", ".join(f"env.{key}={value!r}" for key, value in chosen.items())
        fix = f"Check {typed}." if typed else "`zoo check` tells more about an env's faults."
        raise ZooError(f"{name} failed in its first step ({with_place(error)}). {fix}") from error
    if looks_for_masks and option_counts(env.action_space) and not env.metadata.get(MASKED):
        refuse_unused_mask(name, info)


def _raw_if_needed(settings: Layers, chosen: Mapping[str, Any]) -> Layers:
    """Turn preprocessing off for a network that needs raw observations."""
    if not declares(settings.network, "needs_raw_observations"):
        return settings
    used = (key for key in PREPROCESSING if getattr(settings, key, False))
    off = {key: InputSettings.model_fields[key].default for key in used}
    if explicit := [key for key in off if key in chosen]:
        name = registry().get("network", settings.network).name
        raise ZooError(
            f"The network '{name}' scales its inputs itself, and needs them as the env gives "
            f"them. Drop the setting {explicit[0]}, or add --set agent.network=auto."
        )
    return settings.model_copy(update=off)


def _require_memory_for_layers(settings: Settings, observations: Space[Any]) -> None:
    """Refuse dense layers that exceed the memory, before minutes are spent on building them."""
    hidden = getattr(settings, "hidden", None)
    if isinstance(hidden, list) and all(isinstance(width, int) for width in hidden):
        flat = [leaf for leaf, _ in leaves(observations) if not is_convolved(leaf)]
        widths = [sum(map(flatdim, flat)), *hidden]
        weights = sum(inputs * outputs for inputs, outputs in pairwise(widths))
        require_memory(weights * BYTES_PER_PARAMETER, "Training a network with this agent.hidden")
