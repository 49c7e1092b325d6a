"""Logged episodes, in memory."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from zoo.errors import ZooError
from zoo.plugins.env_names import differing_settings, same_env
from zoo.plugins.registry import registry
from zoo.protocols.masks import option_counts
from zoo.protocols.provenance import ENV, env_difference, is_anonymous
from zoo.spaces import has_parts, join, layout, leaves, paths, select
from zoo.storage.files import StrPath, user_path

Array = NDArray[Any]
UNKNOWN = "unknown"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Concatenated episodes. The constructor checks them, and raises `ZooError` on a fault."""

    observation_space: Space[Any]
    action_space: Space[Any]
    observations: Any = field(repr=False)
    """A batch with T + 1 rows for an episode of T steps."""
    actions: Any = field(repr=False)
    """The actions as sampled, so continuous ones may lie beyond their bounds."""
    rewards: Array = field(repr=False)
    """The rewards that an agent learns from, which wrappers or the env may have shaped."""
    terminations: Array = field(repr=False)
    """A flag for each step. An episode whose last flag is false was truncated."""
    lengths: Array = field(repr=False)
    log_probabilities: Array | None = field(default=None, repr=False)
    """The log-probability of each action under the behaviour policy, if known."""
    behavior: str = UNKNOWN
    id: int = 0
    env: str = UNKNOWN
    env_settings: Mapping[str, Any] = field(default_factory=dict)
    sources: tuple[str, ...] = ()
    """The folders that it was read from."""
    seed: int | None = None
    """The seed that `zoo collect` had, if these are its episodes."""
    action_masks: Array | None = field(default=None, repr=False)
    """Which actions were legal at each row of `observations`, as booleans, if the env said so."""
    raw_rewards: Array | None = field(default=None, repr=False)
    """Each step's part of the return that `zoo eval` reports, if known."""
    cut: Array | None = field(default=None, repr=False)
    """For each episode, whether the logger stopped it before the env did, if known."""
    env_checksums: Mapping[str, str] = field(default_factory=dict)
    """What tells its env from others of that name, if zoo logged it."""
    is_team: bool = False
    """Whether it is known to hold an episode for each player of a team."""

    def __post_init__(self) -> None:
        if not len(self.lengths) or self.lengths.min() < 1:
            lacking = "an episode with no steps" if len(self.lengths) else "no episodes"
            raise ZooError(f"{self} has {lacking}. Collect it again.")
        steps, number = int(self.lengths.sum()), spaces.Box(-np.inf, np.inf, ())
        columns = [
            ("observations", self.observation_space, self.observations, steps + len(self.lengths)),
            ("actions", self.action_space, self.actions, steps),
            ("rewards", number, self.rewards, steps),
            ("terminations", spaces.Discrete(2), self.terminations, steps),
        ]
        if self.log_probabilities is not None:
            columns.append(("log-probabilities", number, self.log_probabilities, steps))
        if self.raw_rewards is not None:
            columns.append(("raw rewards", number, self.raw_rewards, steps))
        if self.cut is not None:
            columns.append(
                ("flags of cut episodes", spaces.Discrete(2), self.cut, len(self.lengths))
            )
        if self.action_masks is not None:
            masks = spaces.MultiBinary(max(sum(option_counts(self.action_space)), 1))
            columns.append(("action masks", masks, self.action_masks, steps + len(self.lengths)))
        for name, space, batch, rows in columns:
            for leaf, values in leaves(space, batch):
                if isinstance(leaf, spaces.Text):
                    raise ZooError(f"{self} has text in its {name}, and zoo takes numbers alone.")
                if fault := _fault(leaf, values, rows):
                    raise ZooError(f"{self} is damaged: its {name} {fault}. Collect it again.")
        if np.delete(self.terminations, self.lengths.cumsum() - 1).any():
            raise ZooError(f"{self} is damaged: an episode goes on past its end. Collect it again.")

    def __str__(self) -> str:
        return f"The dataset {', '.join(self.sources)}".strip()

    def __len__(self) -> int:
        return len(self.rewards)

    @cached_property
    def episodes(self) -> Array:
        """The episode of each step."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def times(self) -> Array:
        """Each step's index in its episode."""
        return np.asarray(
            np.arange(len(self)) - (self.lengths.cumsum() - self.lengths)[self.episodes]
        )

    @cached_property
    def rows(self) -> Array:
        """The row of each step's observation. The next row is where the step led."""
        return np.asarray(np.arange(len(self)) + self.episodes)

    @property
    def terminated(self) -> Array:
        """For each episode, whether it ended in a termination and was not truncated."""
        return np.asarray(self.terminations[self.lengths.cumsum() - 1], bool)

    def observed(self, rows: Any) -> Any:
        """Return these rows of `observations`, for any space."""
        return select(self.observations, rows)

    def taken(self, steps: Any) -> Any:
        """Return the actions of these steps, for any space."""
        return select(self.actions, steps)

    @cached_property
    def digest(self) -> str:
        """A checksum of the episodes."""
        observations = (values for _, values in leaves(self.observation_space, self.observations))
        actions = (values for _, values in leaves(self.action_space, self.actions))
        total = hashlib.sha256()
        for array in (*observations, *actions, self.rewards, self.terminations, self.lengths):
            total.update(np.ascontiguousarray(array).data)
        return total.hexdigest()

    def held_out(self, fraction: float) -> Array:
        """Return a mask that selects this fraction of the episodes, based only on the digest.

        It has at least one episode if `fraction` is above 0, unless that would leave none.
        """
        total = len(self.lengths)
        count = min(max(round(fraction * total), 1), total - 1) if fraction else 0
        draws = [hashlib.sha256(f"{self.digest} {i}".encode()).digest() for i in range(total)]
        return np.isin(np.arange(total), sorted(range(total), key=draws.__getitem__)[:count])

    def select(self, episodes: Array) -> "Dataset":
        """Return the episodes at which the mask `episodes` is true."""
        if episodes.all():
            return self
        steps, known = episodes[self.episodes], self.log_probabilities
        rows = np.repeat(episodes, self.lengths + 1)
        return replace(
            self,
            observations=self.observed(rows),
            action_masks=None if self.action_masks is None else self.action_masks[rows],
            actions=self.taken(steps),
            rewards=self.rewards[steps],
            terminations=self.terminations[steps],
            lengths=self.lengths[episodes],
            log_probabilities=None if known is None else known[steps],
            raw_rewards=None if self.raw_rewards is None else self.raw_rewards[steps],
            cut=None if self.cut is None else self.cut[episodes],
            sources=(),
        )

    def _masks_or_all_legal(self) -> Array:
        shape = len(self) + len(self.lengths), sum(option_counts(self.action_space))
        return np.ones(shape, bool) if self.action_masks is None else self.action_masks

    def is_from(self, env: str) -> bool:
        """Return True if it was logged on `env`, under any of that env's names."""
        return same_env(self.env, env)

    def env_conflict(self, other: "Dataset", ignored: Collection[str] = ()) -> str | None:
        """Describe how its env's name or settings differ from those of `other`, bar `ignored`."""
        if UNKNOWN in (self.env, other.env):
            return None
        other_name = ", ".join(other.sources) or "the first"
        if not self.is_from(other.env):
            return f"{self} was logged on {self.env}, and {other_name} on {other.env}"
        keys = differing_settings(self.env, self.env_settings, other.env_settings)
        if named := [f"env.{key}" for key in keys if key not in ignored]:
            return f"{self} and {other_name} were logged with different {', '.join(named)}"
        return None

    def env_doubt(self, other: "Dataset") -> str | None:
        """Say why its env is not known to be that of `other`, or return None if it is."""
        if conflict := self.env_conflict(other):
            return conflict
        both = f"{self} and {', '.join(other.sources) or 'another'}"
        mine, theirs = self.env_checksums, other.env_checksums
        if UNKNOWN in (self.env, other.env):
            return f"{both} do not both name their env"
        if is_anonymous(self.env) and not (ENV in mine and ENV in theirs):
            return f"{both} do not both record which {self.env} they were logged on"
        if difference := env_difference(mine, theirs, self.env_settings == other.env_settings):
            return f"{both} were logged on {self.env} with different {difference}"
        return None

    def require_spaces(self, observations: Space[Any], actions: Space[Any], other: str) -> None:
        """Raise `ZooError` unless the dataset has these spaces. `other` names their owner."""
        for what, actual, expected in (
            ("observations", layout(self.observation_space), layout(observations)),
            ("actions", _action_layout(self.action_space), _action_layout(actions)),
        ):
            if actual != expected:
                raise ZooError(
                    f"{self} does not fit {other}: its {what} are {actual}, and not {expected}. It "
                    f"was logged on {self.env}."
                )

    @staticmethod
    def read(*sources: "StrPath | Dataset") -> "list[Dataset]":
        """Return every dataset in these folders, at any depth, or with these ids."""
        found: list[Dataset] = []
        for source in sources:
            found += [source] if isinstance(source, Dataset) else _read(source)
        if not found:
            raise ZooError("Give at least one dataset, such as the --out of `zoo collect`.")
        return list({each.sources or id(each): each for each in found}.values())

    @staticmethod
    def doubt_among(datasets: "Sequence[Dataset]") -> str | None:
        """Say why these are not known to be of one env, or return None if they are."""
        reference = max(datasets, key=lambda each: len(each.env_checksums))
        doubts = (each.env_doubt(reference) for each in datasets if each is not reference)
        return next(filter(None, doubts), None)

    @staticmethod
    def join(datasets: "Sequence[Dataset]", across_envs: bool = False) -> "Dataset":
        """Return all their episodes as one, under the first one's names.

        Datasets that are not known to be of one env and settings are refused, unless `across_envs`.
        """
        first = datasets[0]
        for other in datasets[1:]:
            other.require_spaces(first.observation_space, first.action_space, str(first).lower())
        if not across_envs and (doubt := Dataset.doubt_among(datasets)):
            raise ZooError(f"{doubt}. Give datasets of one env, or pass across_envs=True.")
        if len(datasets) == 1:
            return first
        names = ["observations", "actions", "rewards", "terminations", "lengths"]
        columns: dict[str, Any] = dict.fromkeys(["log_probabilities", "raw_rewards", "cut"])
        names += [n for n in columns if all(getattr(each, n) is not None for each in datasets)]
        columns |= {name: join([getattr(each, name) for each in datasets]) for name in names}
        if any(each.action_masks is not None for each in datasets):
            columns["action_masks"] = join([each._masks_or_all_legal() for each in datasets])
        all_from_files = all(each.sources for each in datasets)
        sources = tuple(source for each in datasets for source in each.sources if all_from_files)
        is_team = any(each.is_team for each in datasets)
        return replace(first, **columns, sources=sources, seed=None, is_team=is_team)


DataLike = StrPath | Dataset | Sequence[StrPath | Dataset]


def _read(source: StrPath) -> list[Dataset]:
    for reader in registry().entries("reader"):
        if found := reader.load()(user_path(source)):
            return list(found)
    cause = "holds no dataset" if user_path(source).exists() else "is no folder and no dataset's id"
    raise ZooError(f"{source} {cause}. Give the --out of `zoo collect`, or a Minari dataset.")


def _action_layout(space: Space[Any]) -> str:
    """Describe an action space without what files lose: integer types and bounds' last digits."""
    if has_parts(space):
        parts = zip(paths(space), leaves(space), strict=True)
        named = (f"{'.'.join(path)}: {_action_layout(leaf)}" for path, (leaf, _) in parts)
        return f"{type(space).__name__}({', '.join(sorted(named))})"
    if isinstance(space, spaces.Box):
        return f"Box{space.shape} from {space.low.astype('f4')} to {space.high.astype('f4')}"
    return layout(space) if isinstance(space, spaces.Discrete) else str(space)


def _fault(space: Space[Any], values: object, rows: int) -> str | None:
    shape = (rows, *(space.shape or ()))
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return "are not numbers"
    if values.shape != shape:
        return f"have the shape {values.shape}, instead of {shape}"
    if not np.isfinite([values.min(), values.max()]).all():
        return "hold NaN or infinity"
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
        if ((values < space.start) | (values >= space.start + sizes) | (values % 1 != 0)).any():
            return f"lie outside {space}"
    return None
