"""A symmetry that an env declares, and the masks that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import ArrayLike

from zoo.errors import ZooError


@dataclass(frozen=True, kw_only=True)
class Mirror:
    """A symmetry of an env with flat observations, declared as its `mirror` attribute.

    A mirrored vector is `signs * vector[order]`. Discrete action `a` mirrors to `action_order[a]`.
    Of a mirrored pair, the canonical one is the larger where they first differ. The entries in
    `deciding` are compared first, and then all in their order.

    The methods take arrays, or tensors on any device, with any leading axes. With `where`, a flag
    for each vector, they mirror only the flagged ones.
    """

    observation_signs: ArrayLike = 1
    observation_order: ArrayLike | None = None
    action_signs: ArrayLike = 1
    action_order: ArrayLike | None = None
    deciding: ArrayLike = ()
    snapshot: Callable[[Any], Any] | None = None  # mirrors a snapshot, for `zoo check`

    def observations(self, observations: Any, where: Any = None) -> Any:
        return _reflect(observations, self.observation_signs, self.observation_order, where)

    def actions(self, actions: Any, where: Any = None) -> Any:
        actions = _array(actions)
        if "float" in str(actions.dtype):
            return _reflect(actions, self.action_signs, self.action_order, where)
        if self.action_order is None:
            return actions
        return _either(where, _like(actions, self.action_order)[actions], actions)

    def by_index(self, space: Space[Any]) -> Self:
        """Return the mirror for masks and for actions' indices, which count from 0 in any space."""
        if isinstance(space, spaces.Dict | spaces.Tuple):
            raise ZooError(
                "The env's mirror cannot reflect actions with parts. Remove it, or set "
                "agent.mirror=off."
            )
        if self.action_order is None or not isinstance(space, spaces.Discrete):
            return self
        actions, order = space.start + np.arange(space.n), np.ravel(self.action_order)
        fits = -len(order) <= actions[0] and actions[-1] < len(order)
        if not (fits and np.array_equal(np.sort(order[actions]), actions)):
            raise ZooError(
                f"The env's mirror has action_order={order.tolist()}, which does not fit {space}. "
                "For each action a, action_order[a] has to be the mirrored action."
            )
        return replace(self, action_order=order[actions] - space.start)

    def action_masks(self, masks: Any, where: Any = None) -> Any:
        """Mirror the masks of Discrete actions, on a mirror from `by_index`. None stays None."""
        if masks is None or self.action_order is None:
            return masks
        flags = None if where is None else _array(where)[..., None]
        return _either(flags, masks[..., np.asarray(self.action_order)], masks)

    def flips(self, observations: Any) -> Any:
        """Return a mask of the observations that have to be mirrored to be canonical."""
        observations = _array(observations)
        first = np.ravel(self.deciding).tolist()
        has_shortcut = first and isinstance(observations, np.ndarray)  # an export cannot branch
        if has_shortcut and (lead := self._lead(observations, first[0])).all():
            return lead < 0
        leads = observations - self.observations(observations)
        if first:
            leads = leads[..., [*first, *range(leads.shape[-1])]]
        return ((leads < 0) & ((leads != 0).cumsum(-1) == 1)).any(-1)

    def _lead(self, observations: Any, entry: int) -> Any:
        """Return by how much one entry exceeds the same entry of the mirrored vector."""
        order, signs = self.observation_order, np.ravel(self.observation_signs)
        partner = entry if order is None else np.ravel(order)[entry]
        sign = signs[entry % len(signs)].item()
        return observations[..., entry] - sign * observations[..., partner]

    def as_data(self) -> dict[str, Any]:
        """Return the mirror as lists, which a weights file can hold and `Mirror(**data)` takes."""
        names = [field.name for field in fields(self) if field.name != "snapshot"]
        return {name: np.asarray(getattr(self, name)).tolist() for name in names}


def stacked(mirror: Mirror, frames: int, width: int) -> Mirror:
    """Return the mirror of `frames` concatenated observations, with the newest deciding."""
    order = np.arange(width) if mirror.observation_order is None else mirror.observation_order
    newest_first = np.array([*np.ravel(mirror.deciding), *range(width)]) + (frames - 1) * width
    return Mirror(
        observation_signs=np.tile(np.broadcast_to(mirror.observation_signs, width), frames),
        observation_order=np.add.outer(width * np.arange(frames), order).ravel(),
        action_signs=mirror.action_signs,
        action_order=mirror.action_order,
        deciding=newest_first,
    )


def _array(values: Any) -> Any:
    return values if hasattr(values, "new_tensor") else np.asarray(values)


def _like(array: Any, values: ArrayLike) -> Any:
    make = getattr(array, "new_tensor", None)
    return make(values) if make else np.asarray(values, array.dtype)


def _either(where: Any, mirrored: Any, plain: Any) -> Any:
    if where is None:
        return mirrored
    if hasattr(plain, "new_tensor"):
        if "bool" in str(plain.dtype):  # onnxruntime has no `where` for them
            return (where & mirrored) | (~where & plain)
        return mirrored.where(where, plain)
    return np.where(where, mirrored, plain)


def _reflect(vectors: Any, signs: ArrayLike, order: ArrayLike | None, where: Any) -> Any:
    vectors = _array(vectors)
    if isinstance(vectors, np.ndarray) and vectors.ndim == 2 and np.ndim(where) == 1:
        result, rows = vectors.copy(), np.flatnonzero(where)  # half of the work, for a batch
        chosen = vectors.take(rows, 0)
        chosen = chosen if order is None else chosen.take(np.asarray(order), 1)
        result[rows] = chosen * _like(vectors, signs)
        return result
    ordered = vectors if order is None else vectors[..., np.asarray(order)]
    flags = None if where is None else _array(where)[..., None]
    return _either(flags, ordered * _like(vectors, signs), vectors)
