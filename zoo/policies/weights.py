"""The weights file, which holds a policy's arrays and everything needed to rebuild it."""

from copy import deepcopy
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from gymnasium import Space, spaces
from pydantic import BaseModel, Field, ValidationError

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError, one_line
from zoo.plugins.registry import DISTRIBUTION, lookup, registry
from zoo.policies.heads import Head, rebuild_head
from zoo.protocols.policy import ENDLESS_LIMIT, Policy
from zoo.spaces import layout
from zoo.storage import archive
from zoo.storage.files import StrPath, user_path
from zoo.storage.spaces import space_from_data, space_to_data


@cache
def versions() -> dict[str, str]:
    return {name: version(name) for name in (DISTRIBUTION, "torch", "gymnasium", "numpy")}


class Weights(BaseModel):
    """The content of a weights file. It has no time or path, so equal runs write equal files."""

    policy: str
    config: dict[str, Any]
    deterministic: bool
    episode_limit: int = Field(default=ENDLESS_LIMIT, ge=1)  # format 1 has none
    max_copies: int | None = Field(default=None, ge=1)  # formats 1 and 2 have none
    needs_masks: bool | None = None  # None is from format 1, which has no masks
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    env: str
    env_settings: dict[str, Any]
    agent: str
    steps: int
    seed: int
    versions: dict[str, str]
    state: dict[str, Any]

    @classmethod
    def of(
        cls,
        policy: Policy,
        env: str,
        env_settings: dict[str, Any],
        agent: str,
        steps: int,
        seed: int,
    ) -> Self:
        """Return a copy of the policy's current state."""
        return cls(
            policy=policy.kind,
            config=policy.config,
            deterministic=policy.deterministic,
            episode_limit=policy._episode_limit,
            max_copies=policy._max_copies,
            needs_masks=None if policy._is_format_1 else policy.needs_masks,
            observation_space=space_to_data(policy.observation_space),
            action_space=space_to_data(policy.action_space),
            env=env,
            env_settings=env_settings,
            agent=agent,
            steps=steps,
            seed=seed,
            versions=versions(),
            state=deepcopy(policy.state_dict()),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        if registry().find("importer", path.suffix):
            raise ZooError(
                f"{path} is not one of zoo's weights files. Those of other libraries work in `zoo "
                "play`, `zoo eval`, and `zoo export` to a .onnx or .pt2 file."
            )
        try:
            return cls.model_validate(archive.read(path, "weights"))
        except ValidationError as error:
            raise ZooError(
                f"{path} is damaged: its '{error.errors()[0]['loc'][0]}' is missing or wrong. "
                "Get a fresh copy."
            ) from error

    def write(self, path: Path) -> None:
        archive.write(path, "weights", dict(self))

    def env_config(self) -> EnvConfig:
        return EnvConfig.from_file(self.env, self.env_settings)

    def build(self) -> Policy:
        from zoo.nn.memory import no_larger_than  # scripted policies play without torch

        factory: Any = rebuild_head if self.policy == Head.kind else lookup("policy", self.policy)
        try:
            observations, actions = map(
                space_from_data, (self.observation_space, self.action_space)
            )
            with no_larger_than(self.state):
                policy: Policy = factory(observations, actions, **self.config)
            policy.load_state_dict(self.state)
        except ZooError:
            raise
        except Exception as error:
            raise ZooError(
                f"These weights do not make a '{self.policy}' policy ({one_line(error)}). Get a "
                "fresh copy, or the version of the plugin that wrote them."
            ) from error
        policy.deterministic, policy._episode_limit = self.deterministic, self.episode_limit
        for each in (policy, policy.policy) if isinstance(policy, Head) else (policy,):
            each.needs_masks, each._is_format_1 = bool(self.needs_masks), self.needs_masks is None
            each._rest_in_eval_mode()
        if ":" in self.policy:  # its class is not registered, and may have inherited another `kind`
            vars(policy)["kind"] = self.policy
        policy._max_copies = self.max_copies
        policy._origin = self.agent, self.steps, self.seed
        return policy


def save(policy: Policy, path: StrPath) -> Path:
    """Write a policy from `zoo.load`, including any head added since, as a weights file."""
    inner = policy.policy if isinstance(policy, Head) else policy
    config: EnvConfig | None = policy._env_config
    if not (config and (":" in inner.kind or registry().find("policy", inner.kind))):
        raise ZooError("Only a policy from one of zoo's weights files can be saved as one.")
    settings = dict(config.settings)
    if "opponent" in settings:
        settings = config.resolve().recorded_settings()
    Weights.of(policy, config.name, settings, *policy._origin).write(user_path(path))
    return user_path(path)


def require_fit(
    policy: Policy,
    env: str,
    observations: Space[Any],
    actions: Space[Any],
    subject: str = "These weights",
) -> None:
    for role, expected, actual in (
        ("observations", layout(policy.observation_space), layout(observations)),
        ("actions", _action_layout(policy.action_space), _action_layout(actions)),
    ):
        if expected != actual:
            raise ZooError(
                f"{subject} do not fit {env}: their {role} are {expected}, and the env's are "
                f"{actual}. Use the env and settings that they were trained with. For zoo's own "
                "weights, `zoo info` shows those."
            )


def _action_layout(actions: Space[Any]) -> str:
    """Describe an action space. A Discrete's dtype is left out, because datasets do not keep it."""
    return layout(actions) if isinstance(actions, spaces.Discrete) else str(actions)
