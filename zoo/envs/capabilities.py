"""What an environment may also offer. Code asks for these, never for an env's name.

Four more are keys of `env.metadata`:

- "episode_metrics": names of numbers in an episode's last `info`. The first is its headline.
- "action_names": a label for each discrete action.
- "human_fps": the pace for a person at the keyboard, where "render_fps" is too quick.
- "episodes_end": true if every episode ends by itself, so that evaluation needs no step limit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray


@runtime_checkable
class Snapshots(Protocol):
    """An env that can go back in time, which makes resuming exact."""

    def snapshot(self) -> Any:
        """A copy of all that decides the future, generator included, as arrays and JSON values."""

    def restore(self, snapshot: Any) -> Any:
        """Go back to `snapshot`, leaving it unchanged, and give the observation there."""


@runtime_checkable
class VectorSnapshots(Protocol):
    """The same for a `VectorEnv`."""

    def snapshot(self) -> Any:
        """A list, or an array, with one snapshot for each env."""

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """Restore the envs at `indices`, or all. Gives the observations of all."""


@runtime_checkable
class Keyboard(Protocol):
    """An env that a person can play."""

    controls: str  # a few words for the window, such as "arrows steer"

    def action_for_keys(self, keys: Sequence[str]) -> Any:
        """The action for the keys that are down, by their pygame names, the newest first."""


@dataclass(frozen=True, kw_only=True)
class Mirror:
    """A symmetry of an env with flat observations, declared as its `mirror` attribute.

    A mirrored vector is `signs * vector[order]`. Discrete action `a` mirrors to `action_order[a]`.
    """

    observation_signs: ArrayLike = 1
    observation_order: ArrayLike | None = None
    action_signs: ArrayLike = 1
    action_order: ArrayLike | None = None
    snapshot: Callable[[Any], Any] | None = None  # mirrors a snapshot, for `zoo check`

    def observations(self, observations: ArrayLike) -> NDArray[Any]:
        return _reflect(np.asarray(observations), self.observation_signs, self.observation_order)

    def actions(self, actions: ArrayLike) -> NDArray[Any]:
        actions = np.asarray(actions)
        if actions.dtype.kind == "f":
            return _reflect(actions, self.action_signs, self.action_order)
        return actions if self.action_order is None else np.take(self.action_order, actions)


def _reflect(vectors: NDArray[Any], signs: ArrayLike, order: ArrayLike | None) -> NDArray[Any]:
    ordered = vectors if order is None else vectors[..., np.asarray(order)]
    return np.asarray(ordered * np.asarray(signs), vectors.dtype)
