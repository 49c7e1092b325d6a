"""The policy interface. A policy holds all its preprocessing, and loads without an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.spaces import batch_size, channels_last, layout, leaves, stack
from zoo.state import Stateful

ENDLESS_LIMIT = 10_000  # steps, for an env that might never end an episode


class Policy(Stateful, ABC):
    """Maps observations to actions. Subclasses implement `act`.

    To be stored, one also sets `kind` to its registered name. It is then rebuilt as
    `cls(observation_space, action_space, **config)`, followed by `load_state_dict`.
    """

    plugin_kind: ClassVar[str] = "policy"
    kind: ClassVar[str] = ""
    env_settings: ClassVar[Mapping[str, Any]] = {}  # what a scripted policy needs of its env
    deterministic = True  # how it acts unless told otherwise
    _env_config: Any = None  # of the env that it was trained on, which `_make_env` builds
    _make_env: Callable[..., gymnasium.Env[Any, Any]] | None = None
    _origin: tuple[str, int, int] = ("", 0, 0)  # the agent, steps and seed of its weights
    _episode_limit = ENDLESS_LIMIT  # or more, if its training saw long episodes

    def __init__(
        self, observation_space: Space[Any], action_space: Space[Any], **config: Any
    ) -> None:
        self.observation_space = observation_space
        self.action_space = action_space
        self.config = config
        self.rng = np.random.default_rng()

    @abstractmethod
    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        """Return a batch of actions for a batch of observations. Any sampling uses `self.rng`."""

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

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool | None = None,
    ) -> tuple[NDArray[Any], Any]:
        """Return (action, state) for one observation or a batch, as Stable-Baselines3 does."""
        try:
            batch = _batched(self.observation_space, observation)
            leaf, first = next(leaves(self.observation_space, observation))
        except (LookupError, TypeError, ValueError) as error:
            raise ZooError(
                f"This policy takes {layout(self.observation_space)} observations, one or a batch "
                f"({error}). `policy.make_env()` gives the env that it was trained on."
            ) from error
        actions = self.act(batch, self.deterministic if deterministic is None else deterministic)
        return (actions if np.ndim(first) > len(leaf.shape or ()) else actions[0]), state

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
    """Uniformly random actions."""

    deterministic = False

    def act(self, observations: Any, deterministic: bool) -> NDArray[Any]:
        count, space = batch_size(self.observation_space, observations), self.action_space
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
        count, n = batch_size(self.observation_space, observations), int(self.action_space.n)
        return np.full((count, n), 1 / n)

    def log_probabilities(self, observations: Any, actions: NDArray[Any]) -> NDArray[Any] | None:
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
