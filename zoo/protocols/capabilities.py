"""What an environment may also offer. Code asks for these, never for an env's name.

A `Mirror` is one more. An env whose rewards are shaped or clipped may put the true return into an
episode's last `info` as "raw_return", which zoo then reports. One with several lives may set
"life_lost" in a step's `info`: agents then see a termination, while the game goes on and is
reported whole. Six are keys of `env.metadata`:

- "episode_metrics": names of numbers in an episode's last `info`. The first is its headline.
- "action_names": a label for each discrete action.
- "human_fps": the pace for a person at the keyboard, where "render_fps" is too quick.
- "episodes_end": true if every episode ends by itself, so that evaluation needs no step limit.
- "frame_stack": k, if an observation is the last k frames along its first axis, newest last.
  Buffers then store each frame once, and leave out the "frames" of a dict snapshot.
- "unchecked_snapshots": true if `restore` hands a snapshot to native code that believes it. Only
  the user's own runs, and those that the user trusts, are then resumed.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

RAW_RETURN, LIFE_LOST = "raw_return", "life_lost"
UNCHECKED_SNAPSHOTS = "unchecked_snapshots"


def metric_names(metadata: Mapping[str, Any]) -> Sequence[str]:
    """What zoo reports of each episode of an env."""
    return "return", "steps", *metadata.get("episode_metrics", ())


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
