"""The weights file, which holds a policy's arrays and everything needed to rebuild it."""

from copy import deepcopy
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from gymnasium import Space, spaces
from pydantic import BaseModel, Field, ValidationError, model_validator

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError, one_line
from zoo.plugins.registry import DISTRIBUTION, lookup, registry
from zoo.policies.heads import Head, rebuild_head
from zoo.policies.roles import Roles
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
    needs_masks: bool = False
    roles: dict[str, dict[str, Any]] = {}
    """The "players" of each role, and whether it "needs_masks". The spaces and `state` are then by
    role too."""
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    env: str
    env_settings: dict[str, Any]
    env_format: int  # that in which those settings are to be read
    agent: str
    steps: int
    seed: int
    versions: dict[str, str]
    state: dict[str, Any]

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, stored: Any) -> Any:
        """Format 1 has no `needs_masks`, and format 2 has None for it after a run of format 1."""
        if not isinstance(stored, dict) or "env_format" in stored:
            return stored
        needs_masks = stored.get("needs_masks")
        return stored | {
            "env_format": 1 if needs_masks is None else 2,
            "needs_masks": bool(needs_masks),
        }

    @classmethod
    def of(
        cls,
        policy: Policy,
        env: str,
        env_settings: dict[str, Any],
        agent: str,
        steps: int,
        seed: int,
        env_format: int = archive.FORMAT,
    ) -> Self:
        """Return a copy of the policy's current state."""
        roles = (
            {
                name: {"players": list(policy.players[name]), "needs_masks": each.needs_masks}
                for name, each in policy.roles.items()
            }
            if isinstance(policy, Roles)
            else {}
        )
        return cls(
            policy=policy.kind,
            config=policy.config,
            deterministic=policy.deterministic,
            episode_limit=policy._episode_limit,
            max_copies=policy._max_copies,
            needs_masks=policy.needs_masks,
            roles=roles,
            observation_space=space_to_data(policy.observation_space),
            action_space=space_to_data(policy.action_space),
            env=env,
            env_settings=env_settings,
            env_format=env_format,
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
        return EnvConfig.from_file(self.env, self.env_settings, self.env_format)

    def of_role(self, name: str | None) -> Self:
        """Return the weights of a role, or of a player's role. With no roles, return these."""
        if not self.roles:
            return self
        found = (k for k, role in self.roles.items() if name in (k, *role["players"]))
        if (role := next(found, None)) is None:
            raise ZooError(
                f"These weights have the roles {', '.join(self.roles)}. Choose one, as with --set "
                f"env.role={next(iter(self.roles))}."
            )
        observations, actions = (
            space_to_data(space_from_data(each)[role])  # type: ignore[index]
            for each in (self.observation_space, self.action_space)
        )
        own = {
            "observation_space": observations,
            "action_space": actions,
            "state": self.state[role],
        }
        own |= {"roles": {}, "needs_masks": self.roles[role]["needs_masks"]}
        return self.model_copy(update=own | {"env_settings": self.env_settings | {"role": role}})

    def build(self) -> Policy:
        from zoo.nn.memory import no_larger_than  # scripted policies play without torch

        if self.roles:
            with archive.blaming(Path("This weights file")):
                players = {name: role["players"] for name, role in self.roles.items()}
                return Roles({name: self.of_role(name).build() for name in self.roles}, players)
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
            each.needs_masks = self.needs_masks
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
    Weights.of(policy, config.name, settings, *policy._origin, config.format).write(user_path(path))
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
