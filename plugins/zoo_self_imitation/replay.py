"""Finished episodes, from which SIL samples steps and LiDER draws states."""

from bisect import bisect_right
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

import zoo
from zoo import rl
from zoo_self_imitation.episodes import FRAMES, SIZES, SNAPSHOTS, STACK, Episode, stack_at

BULKY = (FRAMES, SNAPSHOTS, SIZES)


class EpisodeReplay:
    """Stores steps in a registered buffer, and frames and snapshots with their episodes.

    The rows live on the network's device. Frames, which would fill a GPU, stay on the host.
    Steps are numbered as they arrive, and each row carries that number as "serials".
    """

    def __init__(self, buffer: zoo.Buffer, parts: Collection[str], device: str = "cpu") -> None:
        self._device = device
        self.buffer, self._columns = buffer, (*parts, "action_masks", "actions", "returns")
        self._episodes: list[Episode] = []
        self._first_serials: list[int] = []  # of each episode
        self._added = 0
        self._refreshed = np.zeros(buffer.capacity, bool)  # a ring, by serial

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, episode: Episode, refresh: bool = False) -> None:
        """Store an episode. `refresh` is True if it comes from the refresher."""
        serials = self._added + np.arange(len(episode["returns"]))
        rows = {name: episode[name] for name in self._columns if name in episode}
        rows |= {"serials": serials, "refresh": np.full(len(serials), refresh)}
        self.buffer.add({name: torch.from_numpy(c).to(self._device) for name, c in rows.items()})
        self._refreshed[serials % len(self._refreshed)] = False
        if bulky := {name: episode[name] for name in BULKY if name in episode}:
            self._episodes.append(bulky | {"returns": episode["returns"]})
            self._first_serials.append(self._added)
        self._added += len(serials)
        expired = max(bisect_right(self._first_serials, self._added - self.buffer.capacity) - 1, 0)
        del self._episodes[:expired], self._first_serials[:expired]

    def sample(self, size: int, beta: float) -> dict[str, Tensor]:
        """Return rows with their importance "weights", and whether each was "refreshed" since."""
        rows = dict(self.buffer.sample(size))
        serials = rows.pop("serials").numpy(force=True)
        rows["refreshed"] = torch.from_numpy(self._refreshed[serials % len(self._refreshed)])
        # A resumed buffer is on the CPU until its next episode, so always round on the CPU.
        probabilities = rows.pop("chances").cpu() if "chances" in rows else torch.ones(size)
        rows["weights"] = rl.importance_weights(probabilities, beta, self.buffer.least_chance())
        if self._episodes and FRAMES in self._episodes[0]:
            stacks = [stack_at(*self._find(serial)) for serial in serials.tolist()]
            rows[STACK] = torch.from_numpy(np.stack(stacks))
        return rows if self._device == "cpu" else {k: v.to(self._device) for k, v in rows.items()}

    def draw(self, rng: np.random.Generator) -> tuple[Episode, int]:
        """Pick a stored step uniformly, mark it as refreshed, and return its episode and index."""
        serial = self._added - 1 - int(rng.integers(min(self._added, self.buffer.capacity)))
        self._refreshed[serial % len(self._refreshed)] = True
        return self._find(serial)

    def _find(self, serial: int) -> tuple[Episode, int]:
        index = bisect_right(self._first_serials, serial) - 1
        if index < 0:
            raise zoo.ZooError(
                f"{type(self.buffer).__name__} sampled a row from beyond its capacity. This agent "
                "needs a buffer that drops its oldest rows, such as prioritized."
            )
        return self._episodes[index], serial - self._first_serials[index]

    def state_dict(self) -> dict[str, Any]:
        return {
            "buffer": self.buffer.state_dict(),
            "episodes": list(self._episodes),
            "firsts": list(self._first_serials),
            "added": self._added,
            "refreshed": self._refreshed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.buffer.load_state_dict(state["buffer"])
        self._episodes, self._first_serials = state["episodes"], state["firsts"]
        self._added, self._refreshed = state["added"], state["refreshed"]
