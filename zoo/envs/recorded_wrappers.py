"""Rebuilds the wrappers that a dataset records around its env, without importing what it names."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium
from pydantic import BaseModel, TypeAdapter, ValidationError

from zoo.envs.contract import takes
from zoo.envs.snapshots import Env
from zoo.errors import ZooError

SETTING = "recorded_wrappers"
# Gymnasium's wrappers that their arguments fully describe. Others hold functions or statistics.
REBUILT = {
    "AtariPreprocessing",
    "ClipAction",
    "ClipReward",
    "DelayObservation",
    "DiscretizeAction",
    "DiscretizeObservation",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "GrayscaleObservation",
    "MaxAndSkipObservation",
    "RepeatAction",
    "RescaleAction",
    "RescaleObservation",
    "ReshapeObservation",
    "ResizeObservation",
    "StickyAction",
    "TimeAwareObservation",
}


class Recorded(BaseModel):
    """A wrapper as Gymnasium's `EnvSpec` describes it."""

    entry_point: str
    kwargs: dict[str, Any] | None = None


@dataclass(frozen=True)
class Wrapped:
    """An env's factory, followed by the recorded wrappers, innermost first."""

    name: str
    target: Callable[..., Env]
    wrappers: Sequence[Mapping[str, Any]]

    def __call__(self, render_mode: str | None = None, **settings: Any) -> Env:
        try:
            wrappers = TypeAdapter(list[Recorded]).validate_python(self.wrappers)
        except ValidationError as error:
            raise ZooError(
                f"env.{SETTING} is a list of tables with an entry_point and kwargs. Drop it."
            ) from error
        if render_mode and takes(self.target, "render_mode"):
            settings["render_mode"] = render_mode
        env = self.target(**settings)
        present = [each.entry_point for each in env.spec.additional_wrappers] if env.spec else []
        for wrapper in wrappers:
            if wrapper.entry_point in present:  # the env's id already applies it
                present.remove(wrapper.entry_point)
            else:
                env = self._wrap(env, wrapper)
        return env

    def _wrap(self, env: Env, wrapper: Recorded) -> Env:
        module, _, name = wrapper.entry_point.partition(":")
        known = module.startswith("gymnasium.") and name in REBUILT
        if not (known and hasattr(gymnasium.wrappers, name)) or wrapper.kwargs is None:
            env.close()
            raise ZooError(
                f"The data was logged on {self.name} under the wrapper {wrapper.entry_point}, "
                "which zoo cannot rebuild. Name a function that builds the wrapped env, as "
                f"module:function, or play the bare env with --set 'env.{SETTING}=[]'."
            )
        # JSON has no tuples, and Gymnasium insists on them for shapes.
        arguments = {k: tuple(v) if isinstance(v, list) else v for k, v in wrapper.kwargs.items()}
        wrapped: Env = getattr(gymnasium.wrappers, name)(env, **arguments)
        return wrapped
