"""Optional capabilities of an environment. Code checks for these, never for an env's name.

An env may declare a `Mirror`. If its rewards are shaped or clipped, it may put the true return into
an episode's last `info` as "raw_return", which zoo then reports. If it has several lives, it may
set "life_lost" in a step's `info`: agents then see a termination, while the game goes on and is
reported as one episode. These capabilities are keys of `env.metadata`:

- "episode_metrics": names of numbers in an episode's last `info`. The first is its headline.
- "action_names": a label for each discrete action.
- "human_fps": the pace for a person at the keyboard, where "render_fps" is too quick.
- "episodes_end": true if every episode ends by itself, so that evaluation needs no step limit.
- "frame_stack": k, if an observation is the last k frames along its first axis, newest last.
  Buffers then store each frame once, and leave out the "frames" of a dict snapshot.
- "unchecked_snapshots": true if `restore` passes a snapshot to native code unvalidated. Only
  the user's own runs, and those that the user trusts, are then resumed.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol, runtime_checkable

RAW_RETURN, LIFE_LOST = "raw_return", "life_lost"
# zoo's own key: the sum so far of the rewards beneath env.wrappers, in a step whose reward they
# may have changed.
UNWRAPPED_RETURN = "unwrapped_return"
SUCCESS = "is_success"  # reported wherever an episode's last info has it, as SB3 does
UNCHECKED_SNAPSHOTS = "unchecked_snapshots"

# Keys that zoo adds to the metadata of a batch.
TURNS = "turns"  # true if its players take turns
TEAM = "team_size"  # how many of its rows are the players of one game
IDLE_ROWS = "idle_rows"  # true if some rows take steps that are no transitions
WAITING_ROWS = "waiting_rows"  # true if a row's transition may take several steps
REPLAYS = "replays"  # true if its snapshots are episodes to play again, which may fail
# Keys of such a batch's info.
ACTIVE = "active"  # the rows that act in the next step
GAME_OVER = "game_over"  # true for a team's first row when its game has ended
GAME_STEPS = "game_steps"  # in a team's last info: the length of its game


def metric_names(metadata: Mapping[str, Any]) -> Sequence[str]:
    """Return the names of the metrics that zoo reports for each episode of an env."""
    declared = metadata.get("episode_metrics", ())
    return (
        ("return", "steps", *declared)
        if SUCCESS in declared
        else ("return", "steps", *declared, SUCCESS)
    )


@runtime_checkable
class Snapshots(Protocol):
    """An env that can save and restore its state, which makes resuming exact."""

    def snapshot(self) -> Any:
        """Return a copy of the whole state, including the RNG, as arrays and JSON values."""

    def restore(self, snapshot: Any) -> Any:
        """Restore `snapshot` without changing it, and return the observation in that state."""


@runtime_checkable
class VectorSnapshots(Protocol):
    """A `VectorEnv` that can save and restore the state of each of its envs."""

    def snapshot(self) -> Any:
        """Return a list, or an array, with one snapshot for each env."""

    def restore(self, snapshots: Any, indices: Sequence[int] | None = None) -> Any:
        """Restore the envs at `indices`, or all of them, and return every env's observation."""


@runtime_checkable
class CompiledSteps(Protocol):
    """A `VectorEnv` that compiled code can step. It has float32 vectors, and nothing in `info`."""

    def has_own_step(self) -> bool:
        """Return False if `step` has been replaced, so that the compiled one would differ."""

    def compiled_step(self, envs: slice) -> partial[Any]:
        """Return a numba function that allocates nothing, bound to the arrays of these envs.

        It then takes their actions, [env, entry], and the arrays to write: observations, the final
        ones where episodes end, float64 rewards, terminations and truncations.
        """


@runtime_checkable
class Keyboard(Protocol):
    """An env that a person can play."""

    controls: str  # a few words for the window, such as "arrows steer"

    def action_for_keys(self, keys: Sequence[str]) -> Any:
        """Return the action for the pressed keys, which are pygame names with the newest first."""
