"""The policy interface. A policy holds all its preprocessing, and loads without an agent."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from typing import TYPE_CHECKING, Any, ClassVar, Self

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.protocols import masks
from zoo.protocols.masks import Masks
from zoo.protocols.modes import acting, networks_of
from zoo.spaces import (
    batch_size,
    channels_last,
    has_parts,
    layout,
    leaves,
    map_leaves,
    nested,
    stack,
)
from zoo.state import Stateful

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module

ENDLESS_LIMIT = 10_000  # steps, for an env that might never end an episode
ACTING_METHODS = (
    *("act", "probabilities", "scores", "log_probabilities"),
    *("update_recurrent_state", "predict_in_torch"),
)


class Policy(Stateful, ABC):
    """Maps observations to actions. Subclasses implement `act`.

    To be stored, one also sets `kind` to its registered name. It is then rebuilt as
    `cls(observation_space, action_space, **config)`, followed by `load_state_dict`.

    The torch modules among its attributes are in eval mode while any of `ACTING_METHODS` runs.
    """

    plugin_kind: ClassVar[str] = "policy"
    kind: ClassVar[str] = ""
    env_settings: ClassVar[Mapping[str, Any]] = {}  # what a scripted policy needs of its env
    deterministic = True  # how it acts unless told otherwise

    takes_masks = False
    """True if its methods respect the legal actions in `self.masks_for(observations)`."""
    needs_masks = False
    """True if it was trained with masks, so that its outputs for illegal actions mean nothing."""
    recurrent_size = 0
    """How many numbers it remembers in an episode. Then see `update_recurrent_state`."""

    _action_masks: Masks | None = None
    _recurrent_state: NDArray[Any] | None = None
    _resting: "list[Module] | None" = None  # its networks, if it was loaded to play
    _env_config: Any = None  # of the env that it was trained on, which `_make_env` builds
    _make_env: Callable[..., gymnasium.Env[Any, Any]] | None = None
    _origin: tuple[str, int, int] = ("", 0, 0)  # the agent, steps and seed of its weights
    _episode_limit = ENDLESS_LIMIT  # or more, if its training saw long episodes
    _max_copies: int | None = None  # of its env that its run allowed to be open at once

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ACTING_METHODS:
            owner = next(base for base in cls.__mro__ if name in vars(base))
            is_new = owner is cls or not issubclass(owner, Policy)  # the latter is a mixin
            if is_new and inspect.isfunction(method := vars(owner)[name]):
                setattr(cls, name, acting(method))

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **config: Any
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.config = config
        self.rng = np.random.default_rng()

    def _networks(self) -> "list[Module]":
        """Return the networks that have to be put in eval mode before it acts."""
        if self._resting is None:
            return networks_of(self)
        return [network for network in self._resting if network.training]

    def _rest_in_eval_mode(self) -> None:
        """Leave its networks in eval mode, so that acting switches nothing, in any thread."""
        self._resting = [network.eval() for network in networks_of(self)]

    @abstractmethod
    def act(self, observations: Any, deterministic: bool) -> Any:
        """Return a batch of actions for a batch of observations. Any sampling uses `self.rng`.

        That is an array, or a dict or a tuple of arrays if the actions have parts.
        """

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        """Return the probabilities of Discrete actions as (batch, actions), or None."""
        return None

    def scores(self, observations: Any) -> NDArray[Any] | None:
        """Return the logits or Q values of Discrete actions as (batch, actions), or None."""
        probabilities = self.probabilities(observations)
        with np.errstate(divide="ignore"):
            return None if probabilities is None else np.log(probabilities, dtype=float)

    def log_probabilities(self, observations: Any, actions: NDArray[Any]) -> NDArray[Any] | None:
        """Return the log-probability of sampling each action, as (batch,), or None."""
        probabilities = self.probabilities(observations)
        if probabilities is None or not isinstance(self.action_space, spaces.Discrete):
            return None
        chosen = probabilities[np.arange(len(probabilities)), actions - self.action_space.start]
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(chosen, dtype=float))

    def update_recurrent_state(self, observations: Any, state: NDArray[Any]) -> NDArray[Any]:
        """Return the state once it has seen `observations`. Both are (batch, recurrent_size).

        An episode starts with zeros. `act` then finds the result in `self.recurrent_state`.
        """
        raise NotImplementedError("a policy with a recurrent_size defines update_recurrent_state")

    def predict_in_torch(
        self, observations: Any, state: "Tensor | None", action_masks: "Tensor | None"
    ) -> "tuple[Any, Tensor | None]":
        """Return a batch's deterministic actions and next state, by torch's operations alone.

        `zoo export` traces this. The observations are tensors, laid out and typed as the env gives
        them. `state` is None without a `recurrent_size`, and `action_masks` without masks.
        """
        raise NotImplementedError("it has no method predict_in_torch")

    def conditioned(
        self, action_masks: Masks | None = None, recurrent_state: NDArray[Any] | None = None
    ) -> Self:
        """Return the policy for one batch, with that batch's masks and its updated state."""
        if action_masks is None and recurrent_state is None:
            return self
        policy = copy(self)
        policy._action_masks, policy._recurrent_state = action_masks, recurrent_state
        return policy

    @property
    def recurrent_state(self) -> NDArray[Any]:
        if self._recurrent_state is None:
            raise ZooError("This policy is recurrent. Call `predict`, which carries its state.")
        return self._recurrent_state

    def masks_for(self, observations: Any) -> Masks | None:
        """Return which actions are legal, as (batch, size), or None if all are."""
        if self._action_masks is not None or not self.needs_masks:
            return self._action_masks
        if masks.in_observation(self.observation_space):
            return self._as_masks(observations[masks.ACTION_MASK], observations)
        raise ZooError(
            "This policy was trained with action masks, so its outputs for illegal actions are "
            "untrained. Pass the env's mask to `predict` as `action_masks`."
        )

    def _as_masks(self, value: Any, observations: Any) -> Masks:
        counts = masks.option_counts(self.action_space)
        rows = batch_size(self.observation_space, observations)
        try:
            result = masks.flattened(self.action_space, value, rows)
        except ValueError as error:
            raise ZooError(f"Each mask in `action_masks` {error}.") from error
        if not masks.has_legal_action(result, counts):
            raise ZooError("A mask in `action_masks` leaves no legal action.")
        return result

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
        action_masks: Any = None,
    ) -> tuple[Any, Any]:
        """Return (action, state) for one observation or a batch, as Stable-Baselines3 does.

        A recurrent policy needs the `state` from the call before, which it clears where
        `episode_start` is true. `action_masks` is as in sb3-contrib.
        """
        try:
            batch = _batched(self.observation_space, observation)
            leaf, first = next(leaves(self.observation_space, observation))
        except (LookupError, TypeError, ValueError) as error:
            raise ZooError(
                f"This policy takes {layout(self.observation_space)} observations, one or a batch "
                f"({error}). `policy.make_env()` gives the env that it was trained on."
            ) from error
        if action_masks is not None and not self.takes_masks:
            raise ZooError("This policy cannot respect `action_masks`. Leave them out.")
        legal = (
            self.masks_for(batch) if action_masks is None else self._as_masks(action_masks, batch)
        )
        if self.recurrent_size:
            state = self.update_recurrent_state(batch, self._as_state(state, episode_start, batch))
        policy = self.conditioned(legal, state if self.recurrent_size else None)
        actions = policy.act(batch, self.deterministic if deterministic is None else deterministic)
        if np.ndim(first) > len(leaf.shape or ()):
            return actions, state
        return map_leaves(lambda _, batch: batch[0], self.action_space, actions), state

    def _as_state(self, state: Any, episode_start: Any, observations: Any) -> NDArray[Any]:
        shape = batch_size(self.observation_space, observations), self.recurrent_size
        result = np.zeros(shape, np.float32) if state is None else np.array(state, np.float32)
        if result.shape != shape:
            raise ZooError(
                f"`state` has the shape {result.shape}, and these observations need {shape}. Pass "
                "what the last call returned, or None."
            )
        if episode_start is not None:
            result[np.broadcast_to(np.asarray(episode_start, bool), shape[:1])] = 0
        return result

    def make_env(self, render_mode: str | None = None, **settings: Any) -> gymnasium.Env[Any, Any]:
        """Build the env that this policy was trained on, with any changes in `settings`."""
        if self._make_env is None:
            raise ZooError("This policy records no env. Load it with zoo.load, or use zoo.make.")
        return self._make_env(render_mode=render_mode, **settings)


def _batched(space: Space[Any], value: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _batched(part, value[key]) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_batched(*pair) for pair in zip(space.spaces, value, strict=True))
    array, shape = np.asarray(value), space.shape or ()
    if array.ndim == len(shape):
        array = array[None]
    if len(shape) == 3 and channels_last(shape) and array.shape[1:] == (shape[2], *shape[:2]):
        array = array.transpose(0, 2, 3, 1)  # as SB3's VecTransposeImage passes images
    if array.shape[1:] != shape:
        raise ValueError(f"got the shape {np.shape(value)}")
    return np.asarray(array, space.dtype)


class RandomPolicy(Policy):
    """Uniformly random legal actions."""

    deterministic = False
    takes_masks = True

    def _parts(self, observations: Any) -> "Iterator[RandomPolicy]":
        by_part = masks.by_part(self.action_space, self.masks_for(observations))
        for (leaf, _), legal in zip(leaves(self.action_space), by_part, strict=True):
            part = RandomPolicy(self.observation_space, leaf)
            part.rng = self.rng
            yield part.conditioned(legal)

    def act(self, observations: Any, deterministic: bool) -> Any:
        count, space = batch_size(self.observation_space, observations), self.action_space
        if has_parts(space):
            parts = self._parts(observations)
            return nested(space, (part.act(observations, deterministic) for part in parts))
        if (legal := self.masks_for(observations)) is not None:
            return masks.uniform_legal(space, legal, self.rng)
        if isinstance(space, spaces.Discrete):
            return np.asarray(space.start + self.rng.integers(space.n, size=count), space.dtype)
        if isinstance(space, spaces.Box) and _is_uniform(space):
            drawn = self.rng.uniform(space.low, space.high, (count, *space.shape))
            return np.asarray(drawn, space.dtype)
        space = deepcopy(space)
        space.seed(int(self.rng.integers(2**31)))
        actions: NDArray[Any] = stack(space, [space.sample() for _ in range(count)])
        return actions

    def probabilities(self, observations: Any) -> NDArray[Any] | None:
        if not isinstance(self.action_space, spaces.Discrete):
            return None
        if (legal := self.masks_for(observations)) is not None:
            return np.asarray(legal / legal.sum(1, keepdims=True))
        count, n = batch_size(self.observation_space, observations), int(self.action_space.n)
        return np.full((count, n), 1 / n)

    def log_probabilities(self, observations: Any, actions: NDArray[Any]) -> NDArray[Any] | None:
        if has_parts(self.action_space):
            pairs = zip(self._parts(observations), leaves(self.action_space, actions), strict=True)
            logs: Any = [part.log_probabilities(observations, each) for part, (_, each) in pairs]
            return None if any(each is None for each in logs) else np.sum(logs, 0)
        if (legal := self.masks_for(observations)) is not None:
            entries = masks.by_entry(legal, masks.option_counts(self.action_space))
            log_count = np.log([entry.sum(1) for entry in entries]).sum(0)
            return np.where(masks.are_legal(self.action_space, actions, legal), -log_count, -np.inf)
        match self.action_space:
            case spaces.Box() as box if _is_uniform(box):
                sizes = box.high.astype(float) - box.low
            case spaces.MultiBinary(shape=shape):
                sizes = np.full(shape, 2)
            case spaces.MultiDiscrete(nvec=nvec):
                sizes = nvec
            case _:
                return super().log_probabilities(observations, actions)
        return np.full(len(actions), -np.log(sizes).sum())


def _is_uniform(box: spaces.Box) -> bool:
    return box.is_bounded() and "float" in str(box.dtype)


class Player:
    """A policy that plays in `count` envs, with its recurrent state in each."""

    def __init__(self, policy: Policy, count: int) -> None:
        self.policy = policy
        self._state = np.zeros((count, policy.recurrent_size), np.float32)

    def observe(
        self, observations: Any, action_masks: Masks | None, active: Masks | None = None
    ) -> Policy:
        """Take in the `active` rows' observations, or all, and return the policy that acts."""
        policy, state = self.policy, None
        if policy.recurrent_size:
            state = policy.update_recurrent_state(observations, self._state)
            self._state = state if active is None else np.where(active[:, None], state, self._state)
        return policy.conditioned(action_masks if policy.takes_masks else None, state)

    def forget(self, ended: Masks) -> None:
        """Clear the state of the envs whose episodes have ended."""
        if self.policy.recurrent_size:
            self._state = np.where(np.reshape(ended, (-1, 1)), np.float32(0), self._state)
