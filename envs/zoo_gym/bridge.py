"""Builds the env behind a Gymnasium id."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator
from pydantic import Field

import zoo

EXTRAS = {"box2d": "Box2D", "mujoco": "mujoco"}  # families of envs, and the modules that they need


@dataclass(frozen=True)
class EnvFactory:
    """Builds a Gymnasium env. It holds the spec, so an id registered here works in a worker too."""

    spec: EnvSpec

    def __call__(self, **settings: Any) -> gymnasium.Env[Any, Any]:
        if "time_limit" in settings and "time_limit" not in self._arguments():
            settings["max_episode_steps"] = settings.pop("time_limit") or -1
        return gymnasium.make(self.spec, disable_env_checker=True, **settings)

    @property
    def __signature__(self) -> Signature:
        """Return the env's arguments, which zoo uses as its settings, plus `time_limit`."""
        steps = Field(
            ge=0, description="Steps after which an episode is truncated, 0 for no limit."
        )
        limit = Parameter(
            "time_limit",
            Parameter.KEYWORD_ONLY,
            default=self.spec.max_episode_steps or 0,
            annotation=Annotated[zoo.Count, steps],
        )
        arguments = {"time_limit": limit} | self._arguments()
        return Signature(sorted(arguments.values(), key=lambda argument: argument.kind))

    @property
    def func(self) -> Callable[..., Any]:
        """What builds the bare env. This and `keywords` are as in `functools.partial`."""
        entry_point = self.spec.entry_point
        for extra, module in EXTRAS.items():
            if str(entry_point).startswith(f"gymnasium.envs.{extra}."):
                zoo.commands.require_extra(module, self.spec.id, extra)
        try:
            creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        except Exception as error:
            raise zoo.ZooError(f"{self.spec.id} cannot be loaded: {error}") from error
        assert creator
        return creator

    @property
    def keywords(self) -> dict[str, Any]:
        return self.spec.kwargs

    def _arguments(self) -> dict[str, Parameter]:
        return {
            name: p.replace(kind=p.KEYWORD_ONLY, default=self.spec.kwargs.get(name, p.default))
            if p.kind is not p.VAR_KEYWORD
            else p
            for name, p in signature(self.func).parameters.items()
            if p.kind is not p.VAR_POSITIONAL
        }


@dataclass(frozen=True)
class BatchFactory:
    """Builds the compiled vector form of a classic-control task. Only then is numba imported."""

    spec: EnvSpec

    def __call__(self, num_envs: int, **settings: Any) -> Any:
        batch = import_module("zoo_gym.batch").BY_CLASS[str(self.spec.entry_point).split(":")[1]]
        return batch(self.spec, num_envs, **settings)


@dataclass(frozen=True)
class VectorFactory(EnvFactory):
    """Builds the env behind an id's `vector_entry_point`."""

    is_foreign = True  # so zoo checks it, as it does any user's env

    def __call__(self, num_envs: int, **settings: Any) -> Any:  # type: ignore[override]
        spec = self.spec
        if "time_limit" in settings and "time_limit" not in self._arguments():
            spec = replace(spec, max_episode_steps=settings.pop("time_limit") or None)
        return gymnasium.make_vec(spec, num_envs, "vector_entry_point", **settings)

    @property
    def __signature__(self) -> Signature:
        """zoo applies any time limit beyond the id's own."""
        size = {"num_envs": Parameter("num_envs", Parameter.KEYWORD_ONLY)}
        arguments = size | self._arguments()
        return Signature(sorted(arguments.values(), key=lambda argument: argument.kind))

    @property
    def func(self) -> Callable[..., Any]:
        return EnvFactory(replace(self.spec, entry_point=self.spec.vector_entry_point)).func  # type: ignore[arg-type]
