"""The interfaces of agents and buffers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.protocols.dataset import Dataset
from zoo.protocols.mirror import Mirror
from zoo.protocols.policy import Policy
from zoo.settings import model
from zoo.state import State, Stateful

if TYPE_CHECKING:
    from torch import Tensor

Rows = dict[str, Any]  # columns by name: tensors with equally many rows


class TrainingEnv(Protocol):
    """The envs that an agent steps: a `VectorEnv` with same-step autoreset, already reset."""

    num_envs: int
    single_observation_space: gymnasium.Space[Any]
    single_action_space: gymnasium.Space[Any]
    metadata: dict[str, Any]
    observation: Any
    """The latest observations. Where an episode just ended, that is the start of the next."""
    action_masks: NDArray[np.bool_] | None
    """Which actions are legal now, as (env, size), or None if the env has no masks."""
    active: NDArray[np.bool_] | None
    """Which envs act in the next step, or None if all always do. Learn nothing from the others.

    A team's player that is not active and whose step did not end is waiting for its next turn."""
    joins_turns: bool
    """An agent that waits for those turns sets this, as the collectors of `zoo.rl` do."""
    steps: int
    has_snapshots: bool
    """If false, `snapshots` and `branch` do not work."""
    has_restarted: bool
    """True while the agent's state is loaded, if the open episodes could not be kept."""
    must_stop: Callable[[], bool]
    """Returns True once a slow rollout should end early."""

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]: ...

    def begin_step(self, actions: Any) -> None:
        """Let any worker processes start on the `step` that must follow, with the same actions.

        In between the agent may learn. Of the env's methods it may call only `use_method`.
        """

    def final_observations(self, mask: NDArray[np.bool_]) -> Any: ...

    def final_action_masks(self, mask: NDArray[np.bool_]) -> NDArray[np.bool_]: ...

    def use_method(self, name: str, use: Callable[[Any], Any]) -> Any: ...

    def snapshots(self) -> list[bytes]: ...

    def branch(
        self, index: int, snapshot: bytes, frames: Any = None, seed: int | None = None
    ) -> None: ...


@dataclass(frozen=True)
class Setup:
    """What the core passes to an agent. The core seeds and saves it, and the global generators."""

    env: TrainingEnv
    """For an `offline` agent it has only the two spaces, and `steps`, which counts updates."""
    rng: np.random.Generator
    device: str
    mirror: Mirror | None = None
    """The symmetry that the env declares, if any."""
    data: Dataset | None = None
    """The dataset from --data, for an agent that `needs_data`."""

    def mirroring(self, mode: str) -> dict[str, Any]:
        """Resolve an agent's `mirror` setting: auto, canonical, augment or off.

        Return what its policy has to record: the mode as "mirror", and as "symmetry" the mirror's
        data if the policy cannot act without it.
        """
        if mode == "auto":
            mode = "canonical" if self.mirror else "off"
        if mode != "off" and not self.mirror:
            raise ZooError(
                f"agent.mirror={mode} needs an env that declares a mirror, and with these settings "
                "this one does not. Use agent.mirror=off."
            )
        symmetry = self.mirror.as_data() if self.mirror and mode == "canonical" else None
        return {"mirror": mode, "symmetry": symmetry}


class Agent(Stateful, ABC):
    """Learns, one iteration at a time. The core owns the budget, the files and the evaluation."""

    plugin_kind: ClassVar[str] = "agent"
    Settings: ClassVar[type[model.Settings]] = model.Settings
    needs_snapshots: ClassVar[bool] = False
    """True if the agent calls `env.snapshots` and `env.branch`. Envs without them are refused."""
    takes_masks: ClassVar[bool] = False
    """True if it respects `env.action_masks`. Otherwise envs that have masks are refused."""
    needs_data: ClassVar[bool] = False
    """True if the agent learns from `setup.data`. Its result is then its last weights, because
    selecting the best ones would leak the true reward."""
    offline: ClassVar[bool] = False
    """True if it learns only from data. Its env then has only spaces, and each update is a step."""
    ranges: ClassVar[Mapping[str, str]] = {}
    """What `zoo tune` searches, by setting: "0..0.1", "1e-4..1e-2:log" or "8,16,32"."""
    policy: Policy

    @abstractmethod
    def __init__(self, setup: Setup, settings: Any) -> None:
        """Build the agent, including `self.policy`. `settings` is an instance of `Settings`."""

    @abstractmethod
    def iterate(self, progress: float) -> Mapping[str, float]:
        """Step the env, update the policy, and return metrics to log.

        `progress` is the fraction of the step budget used so far. Schedules depend only on it.
        """

    def upgrade_state(self, state: State, version: int) -> State:
        """Convert the agent's state in a checkpoint of an older format, before it is loaded."""
        return state

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        """Return why it cannot train on `env`, such as "it needs discrete actions", or None."""
        return None

    @classmethod
    def unused_settings(cls, settings: Any, action_space: gymnasium.Space[Any]) -> set[str]:
        """Return the settings that have no effect with the others and with these actions.

        `zoo tune` leaves out their default ranges.
        """
        return set()


class Buffer(ABC):
    """Stores rows and samples them. `rng` belongs to the run, which saves it."""

    plugin_kind: ClassVar[str] = "buffer"
    needs_single_steps: ClassVar[bool] = False
    """True if it cannot take the transitions of an agent whose `n_steps` is above 1."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.capacity = capacity
        self.rng = rng

    def connect(self, collector: Any) -> None:  # noqa: B027
        """Meet an off-policy agent's `zoo.rl.TransitionCollector`, before it gives any rows."""

    @abstractmethod
    def add(self, rows: Rows) -> None:
        """Store these rows, dropping old ones beyond the capacity."""

    @abstractmethod
    def sample(self, size: int) -> Rows:
        """Return `size` of the stored rows, where `size` is at most `len(self)`."""

    def indices(self, size: int) -> "Tensor | None":
        """Draw a sample as indices for `rows_at`, if it can. A backend then gathers the rows."""
        return None

    def rows_at(self, indices: "Tensor") -> Rows:
        raise NotImplementedError("a buffer that gives indices defines rows_at")

    def epoch(self, size: int) -> Rows | None:
        """Return what `len(self) // size` samples would, as [batch, row, ...], or None."""
        return None

    def prioritize(self, priorities: "Tensor") -> None:  # noqa: B027
        """Set the positive priorities, of shape (size,), of the last sample's rows, or ignore them.

        A prioritised buffer adds the column "chances" to samples: each row's sampling probability.
        """

    def least_chance(self) -> float | None:
        """Return the smallest sampling probability of any stored row, or None if not tracked."""
        return None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State) -> None:
        """Restore the buffer. Tensors from a checkpoint are on the CPU."""
