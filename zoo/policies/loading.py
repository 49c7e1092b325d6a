"""Resolves the weights that a user names to a policy and its env."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium
from gymnasium import Space

from zoo.envs.builder import EnvDescription
from zoo.envs.config import EnvConfig, EnvLike
from zoo.errors import ZooError
from zoo.plugins.env_names import gymnasium_id, same_env
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.heads import Head
from zoo.policies.importing import Importer
from zoo.policies.locating import WeightsLike, locate, policy_name, script_class
from zoo.policies.opponents import describe, make, with_opponent
from zoo.policies.weights import Weights, require_fit
from zoo.protocols.policy import Policy
from zoo.spaces import layout
from zoo.storage.files import StrPath

# The description is None unless the env had to be built to find the policy.
Found = tuple[Policy, EnvConfig | None, EnvDescription | None]


@takes_imports
def load(
    weights: StrPath | None = None,
    env: EnvLike | None = None,
    *,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> Policy:
    """Return the policy in a weights file or a run folder, or a shipped or scripted one by name.

    `env` picks among shipped and scripted policies, and `None` is the best shipped for it.
    `trust_pickle` and the importers' options, such as `vec_normalize`, are for the files of other
    libraries.
    """
    policy, config, description = _find(weights, env, {}, Importer(trust_pickle, importer_options))
    if env is not None and config is not None:
        check_fit(policy, description or describe(config))
    if config:
        policy._env_config, policy._make_env = config, partial(make, config)
    return policy


def policy_and_env(
    weights: WeightsLike,
    env: EnvLike | None,
    env_settings: Mapping[str, Any],
    importer: Importer,
    head: str | None = None,
) -> tuple[Policy, EnvDescription]:
    """Return a policy and its env. `env_settings` override the settings stored with the policy."""
    policy, config, description = _find(weights, env, env_settings, importer)
    if config is None:
        raise ZooError("This policy does not record an env. Name the env to play it on.")
    check_fit(policy, description := description or describe(config))
    return policy if head is None else Head.on(policy, head), description


def check_fit(policy: Policy, env: EnvDescription) -> None:
    require_fit(policy, env.name, env.observation_space, env.action_space)


def _find(
    weights: WeightsLike, env: EnvLike | None, overrides: Mapping[str, Any], importer: Importer
) -> Found:
    requested = None if env is None else EnvConfig.of(env)
    overridden = requested.updated(overrides) if requested else None
    if isinstance(weights, Policy):
        policy, trained_on = weights, weights._env_config
    elif overridden and (script := script_class(weights, overridden)):
        importer.refuse_options()
        return _scripted(script, policy_name(weights), overridden)
    elif importer.can_open(path := locate(weights, requested)):
        policy, config, description = importer.open(path, overridden)
        return policy, config, with_opponent(description) if description else None
    else:
        stored = Weights.read(path)
        policy, trained_on = stored.build(), stored.env_config()
    importer.refuse_options()
    config = requested or trained_on
    if requested and trained_on:
        config = inherit(as_recorded(requested, trained_on, policy.observation_space), trained_on)
    return policy, config.updated(overrides) if config else None, None


def _scripted(script: type[Policy], name: str, config: EnvConfig) -> Found:
    for key, needed in script.env_settings.items():
        if key in config.settings and config.resolve().settings[key] != needed:
            raise ZooError(f"The policy '{name}' needs env.{key}={needed}. Drop that setting.")
    env = describe(config := config.updated(script.env_settings))
    return script(env.observation_space, env.action_space), config, env


def inherit(requested: EnvConfig, trained: EnvConfig) -> EnvConfig:
    """Add the training settings to `requested`. Only frame_stack carries over to another env."""
    same = same_env(requested.name, trained.name)
    kept = {key: v for key, v in trained.settings.items() if same or key == "frame_stack"}
    return requested.updated(kept | dict(requested.settings))


def as_recorded(requested: EnvConfig, recorded: EnvConfig, observations: Space[Any]) -> EnvConfig:
    """Return Gymnasium's env instead of zoo's, if the user's alias is the id that a file records.

    ALE/Pong-v5 usually means atari/pong. It still does if only atari/pong has these `observations`.
    """
    gymnasium_env = EnvConfig(gymnasium_id(requested.alias))
    if gymnasium_env.name not in gymnasium.registry or not same_env(
        gymnasium_env.name, recorded.name
    ):
        return requested

    def has_layout(config: EnvConfig) -> bool:
        return layout(describe(config).observation_space) == layout(observations)

    if has_layout(requested) and not has_layout(inherit(gymnasium_env, recorded)):
        return requested
    return gymnasium_env
