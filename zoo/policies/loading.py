"""From what a user gives as weights to a policy and the env that it is to play."""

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

# The env's description is there only if finding the policy took building the env.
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
    policy, config, described = _find(weights, env, {}, Importer(trust_pickle, importer_options))
    if env is not None and config is not None:
        check_fit(policy, described or describe(config))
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
    """Return a policy and its env, which has the policy's own settings under `env_settings`."""
    policy, config, described = _find(weights, env, env_settings, importer)
    if config is None:
        raise ZooError("This policy knows no env. Name the one to play it on.")
    check_fit(policy, described := described or describe(config))
    return policy if head is None else Head.on(policy, head), described


def check_fit(policy: Policy, env: EnvDescription) -> None:
    require_fit(policy, env.name, env.observation_space, env.action_space)


def _find(
    weights: WeightsLike, env: EnvLike | None, overrides: Mapping[str, Any], importer: Importer
) -> Found:
    asked = None if env is None else EnvConfig.of(env)
    wanted = asked and asked.updated(overrides)
    if isinstance(weights, Policy):
        policy, trained_on = weights, weights._env_config
    elif wanted and (script := script_class(weights, wanted)):
        importer.refuse_options()
        return _scripted(script, policy_name(weights), wanted)
    elif importer.takes(path := locate(weights, asked)):
        policy, config, described = importer.open(path, wanted)
        return policy, config, described and with_opponent(described)
    else:
        stored = Weights.read(path)
        policy, trained_on = stored.build(), stored.env_config()
    importer.refuse_options()
    config = asked or trained_on
    if asked and trained_on:
        config = inherit(as_recorded(asked, trained_on, policy.observation_space), trained_on)
    return policy, config and config.updated(overrides), None


def _scripted(script: type[Policy], name: str, config: EnvConfig) -> Found:
    for key, needed in script.env_settings.items():
        if key in config.settings and config.resolve().settings[key] != needed:
            raise ZooError(f"The policy '{name}' needs env.{key}={needed}. Drop that setting.")
    env = describe(config := config.updated(script.env_settings))
    return script(env.observation_space, env.action_space), config, env


def inherit(asked: EnvConfig, trained: EnvConfig) -> EnvConfig:
    """Return `asked`, with the settings that a policy was trained with, as far as they apply."""
    same = same_env(asked.name, trained.name)
    kept = {key: v for key, v in trained.settings.items() if same or key == "frame_stack"}
    return asked.updated(kept | dict(asked.settings))


def as_recorded(asked: EnvConfig, recorded: EnvConfig, observations: Space[Any]) -> EnvConfig:
    """Return Gymnasium's env in place of zoo's, if the user's alias is the id that a file records.

    ALE/Pong-v5 usually stands for atari/pong. It still does if only that has these `observations`.
    """
    theirs = EnvConfig(gymnasium_id(asked.alias))
    if theirs.name not in gymnasium.registry or not same_env(theirs.name, recorded.name):
        return asked

    def shows_them(config: EnvConfig) -> bool:
        return layout(describe(config).observation_space) == layout(observations)

    return asked if shows_them(asked) and not shows_them(inherit(theirs, recorded)) else theirs
