"""What an agent and a buffer have to be."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.protocols.dataset import Dataset
from zoo.protocols.mirror import Mirror
from zoo.protocols.policy import Policy
from zoo.settings import model
from zoo.state import State, Stateful

Rows = dict[str, Any]  # columns by name: tensors with equally many rows


class TrainingEnv(Protocol):
    """The envs that an agent steps: a `VectorEnv` with same-step autoreset, already reset."""

    num_envs: int
    single_observation_space: gymnasium.Space[Any]
    single_action_space: gymnasium.Space[Any]
    metadata: dict[str, Any]
    observation: Any
    """The latest observations. Where an episode just ended, that is the start of the next."""
    steps: int
    has_snapshots: bool
    """If false, open episodes restart when a run resumes."""
    must_stop: Callable[[], bool]
    """Returns True once a slow rollout should end early."""

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]: ...

    def final_observations(self, which: NDArray[np.bool_]) -> Any: ...

    def snapshots(self) -> list[bytes]: ...

    def branch(
        self, index: int, snapshot: bytes, frames: Any = None, seed: int | None = None
    ) -> None: ...


@dataclass(frozen=True)
class Setup:
    """What the core hands an agent. It seeds and saves all of this, and the global generators."""

    env: TrainingEnv
    """For an `offline` agent it has only the two spaces, and `steps`, which counts updates."""
    rng: np.random.Generator
    device: str
    mirror: Mirror | None = None
    """The symmetry that the env declares, if any."""
    data: Dataset | None = None
    """The logged play behind --data, for an agent that `needs_data`."""

    def mirroring(self, mode: str) -> dict[str, Any]:
        """Settle an agent's `mirror` setting: auto, canonical, augment or off.

        Gives what its policy has to record: the mode as "mirror", and as "symmetry" the mirror's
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
    """Whether it calls `env.snapshots` and `env.branch`. It is refused an env without them."""
    needs_data: ClassVar[bool] = False
    """Whether it learns from `setup.data`. Its result is then its last weights, as picking the
    best would tell it the true reward."""
    offline: ClassVar[bool] = False
    """Whether it learns from that alone. Its env then has only spaces, and an update is a step."""
    ranges: ClassVar[Mapping[str, str]] = {}
    """What `zoo tune` searches, by setting: "0..0.1", "1e-4..1e-2:log" or "8,16,32"."""
    policy: Policy

    @abstractmethod
    def __init__(self, setup: Setup, settings: Any) -> None:
        """Build `self.policy` and all else. `settings` is an instance of `Settings`."""

    @abstractmethod
    def iterate(self, progress: float) -> Mapping[str, float]:
        """Step the env, update the policy, and give figures to log.

        `progress` is the share of the step budget used so far. Schedules follow it alone.
        """

    def upgrade_state(self, state: State, version: int) -> State:
        """Convert the agent's state in a checkpoint of an older format, before it is loaded."""
        return state

    @classmethod
    def objection(cls, env: gymnasium.Env[Any, Any]) -> str | None:
        """Why this agent cannot train on `env`, such as "it needs discrete actions", if so."""
        return None


class Buffer(ABC):
    """Stores rows and samples them. `rng` belongs to the run, which saves it."""

    def __init__(self, capacity: int, rng: np.random.Generator) -> None:
        self.capacity = capacity
        self.rng = rng

    @abstractmethod
    def add(self, rows: Rows) -> None:
        """Store these rows, dropping old ones beyond the capacity."""

    @abstractmethod
    def sample(self, size: int) -> Rows:
        """`size` of the stored rows, where `size` is at most `len(self)`."""

    def prioritize(self, priorities: Any) -> None:  # noqa: B027
        """Take a tensor of positive priorities for the rows of the last sample, or ignore it.

        A buffer that heeds them adds the column "chances" to its samples: that of drawing each row.
        """

    def least_chance(self) -> float | None:
        """The smallest chance of any stored row, if the buffer keeps track of it."""
        return None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def state_dict(self) -> State: ...

    @abstractmethod
    def load_state_dict(self, state: State) -> None:
        """Tensors come back from a checkpoint on the CPU."""
