"""Resolves the weights that a user names to a policy and its env."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Space

from zoo.envs.checks.contract import Env
from zoo.envs.config import EnvConfig, EnvLike
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError
from zoo.plugins.env_names import gymnasium_id, same_env
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.heads import Head
from zoo.policies.importing import Importer
from zoo.policies.locating import WeightsLike, policy_name, script_class
from zoo.policies.opponents import among_its_own, describe, with_opponent
from zoo.policies.roles import Roles
from zoo.policies.weights import Weights, require_fit
from zoo.protocols.policy import Policy, RandomPolicy
from zoo.settings.model import Seed, Settings, validate
from zoo.spaces import layout
from zoo.storage.files import StrPath

# The description is None unless the env had to be built to find the policy.
Found = tuple[Policy, EnvConfig | None, EnvDescription | None]


class Sampling(Settings):
    seed: Seed | None


@takes_imports
def load(
    weights: StrPath | None = None,
    env: EnvLike | None = None,
    *,
    seed: int | None = None,
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> Policy:
    """Return the policy in a weights file or a run folder, or a shipped or scripted one by name.

    `env` picks among shipped and scripted policies, and `None` is the best shipped for it.
    `seed` makes its sampled actions repeat.
    `trust_pickle` and the importers' options, such as `vec_normalize`, are for the files of other
    libraries.
    """
    rng = np.random.default_rng(validate(Sampling, {"seed": seed}).seed)
    policy, config, description = _find(weights, env, {}, Importer(trust_pickle, importer_options))
    policy.rng = rng
    if env is not None and config is not None:
        check_fit(policy, description or describe(config))
    if config:
        record_env(policy, config)
    return policy


def record_env(policy: Policy, config: EnvConfig) -> None:
    policy._env_config, policy._make_env = config, partial(_make_env, config)
    for role, each in policy.roles.items() if isinstance(policy, Roles) else ():
        record_env(each, config.updated({"role": role}))


def _make_env(config: EnvConfig, render_mode: str | None = None, **settings: Any) -> Env:
    return with_opponent(EnvConfig.of(config, settings).resolve()).make(render_mode)


def policy_and_env(
    weights: WeightsLike,
    env: EnvLike | None,
    env_settings: Mapping[str, Any],
    importer: Importer,
    head: str | None = None,
    takes_roles: bool = True,
) -> tuple[Policy, EnvDescription]:
    """Return a policy and its env. `env_settings` override the settings stored with the policy.

    For a game with several roles the policy is `Roles`, if the caller `takes_roles`.
    """
    policy, config, description = _find(weights, env, env_settings, importer)
    if config is None:
        raise ZooError("This policy does not record an env. Name the env to play it on.")
    description = description or describe(config)
    if not description.is_well_known:
        description = replace(description, max_copies=policy._max_copies)
    if not takes_roles and not (isinstance(policy, Roles) and description.roles):
        description = description.for_one_policy()
    elif not takes_roles and isinstance(policy, Roles):
        raise policy.needs_a_role(f"Choose one, as with --set env.role={description.roles[0]}.")
    if not (isinstance(policy, Roles) or description.roles):
        return _fitted(policy, description, head), description
    if not (game := description.game):
        raise ZooError(f"These weights are for the roles of a game, which {config.name} is not.")
    policies = {}
    for role in game.roles:
        seated = description.for_role(role)
        own = policy.role(role) if isinstance(policy, Roles) else policy
        if type(own) is RandomPolicy:
            own = RandomPolicy(seated.observation_space, seated.action_space)
        policies[role] = _fitted(own, seated, head)
    roles = Roles(policies, description.players)
    if takes_roles:
        return roles, description
    if not game.is_cooperative:
        return roles.role(description.wrapping.role), description
    return among_its_own(roles, description, roles.deterministic)


def _fitted(policy: Policy, env: EnvDescription, head: str | None) -> Policy:
    check_fit(policy, env)
    policy = _for_masks(policy, env)
    if head is None:
        return policy
    wrapped = Head.on(policy, head)
    if env.has_masks and policy.takes_masks and not wrapped.takes_masks:
        raise ZooError(f"The head '{head}' does not respect the action masks of {env.name}.")
    return wrapped


def _for_masks(policy: Policy, env: EnvDescription) -> Policy:
    setting = env.settings.get("action_masks") if "action_masks" in env.applied_by_zoo else None
    if setting and not policy.takes_masks:
        raise ZooError("This policy cannot respect action masks. Drop env.action_masks.")
    if policy.needs_masks and not env.has_masks:
        if setting is None:
            raise ZooError(
                f"This policy was trained with action masks, and {env.name} gives none. To let it "
                "take any action, add --set env.action_masks=false."
            )
        return _without_masks(policy)
    return policy


def _without_masks(policy: Policy) -> Policy:
    policy = copy(policy)
    policy.takes_masks = policy.needs_masks = False
    if isinstance(policy, Head):
        policy.policy = _without_masks(policy.policy)
    return policy


def check_fit(policy: Policy, env: EnvDescription) -> None:
    for seated in map(env.for_role, env.roles) if env.roles else [env]:
        role = seated.wrapping.role
        if isinstance(policy, Roles) and role is None:
            raise policy.needs_a_role(f"With these settings, {env.name} has no such roles.")
        own = policy.role(role) if isinstance(policy, Roles) else policy
        require_fit(own, env.name, seated.observation_space, seated.action_space)


def _find(
    weights: WeightsLike, env: EnvLike | None, overrides: Mapping[str, Any], importer: Importer
) -> Found:
    requested = None if env is None else EnvConfig.of(env)
    overridden = requested.updated(overrides).with_typed(overrides) if requested else None
    if isinstance(weights, Policy):
        policy, trained_on = weights, weights._env_config
    elif overridden and (script := script_class(weights, overridden)):
        importer.refuse_options()
        return _scripted(script, policy_name(weights), overridden)
    elif importer.can_open(path := importer.locate(weights, requested)):
        policy, config, description = importer.open(path, overridden)
        return policy, config, with_opponent(description) if description else None
    else:
        stored = Weights.read(path)
        policy, trained_on = stored.build(), stored.env_config()
    importer.refuse_options()
    config = requested or trained_on
    if requested and trained_on:
        config = inherit(as_recorded(requested, trained_on, policy.observation_space), trained_on)
    return policy, config.updated(overrides).with_typed(overrides) if config else None, None


def _scripted(script: type[Policy], name: str, config: EnvConfig) -> Found:
    for key, needed in script.env_settings.items():
        if key in config.settings and config.resolve().settings[key] != needed:
            raise ZooError(f"The policy '{name}' needs env.{key}={needed}. Drop that setting.")
    env = describe(config := config.updated(script.env_settings))
    if env.changes_spaces and script is not RandomPolicy:
        raise ZooError(f"The policy '{name}' is written for the bare env. Drop env.wrappers.")
    return script(env.observation_space, env.action_space), config, env


def inherit(requested: EnvConfig, trained: EnvConfig) -> EnvConfig:
    """Add the training settings to `requested`. Only wrappers carry over to another env."""
    same, portable = requested.is_same_env(trained.name), ("frame_stack", "wrappers")
    kept = {key: v for key, v in trained.settings.items() if same or key in portable}
    inherited = requested.updated(kept | dict(requested.settings))
    return replace(inherited, format=trained.format) if same else inherited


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
