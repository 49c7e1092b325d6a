"""The running totals that `zoo analyze` plots. docs/self-imitation.md defines them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor

SAMPLES = ("sampled_d", "sampled_r", "used_d", "used_r", "return_d", "return_r")
REFRESHES = ("used_old", "refreshes", "accepted", "new", "old", "new_accepted", "old_accepted")


class Counters:
    def __init__(self, refreshing: bool) -> None:
        self._totals = dict.fromkeys(SAMPLES + REFRESHES if refreshing else SAMPLES, 0.0)

    def count_batch(self, batch: Mapping[str, Tensor], used: Tensor) -> None:
        totals, is_used = self._totals, used.numpy(force=True)
        refresh, returns = (batch[name].numpy(force=True) for name in ("refresh", "returns"))
        for origin, rows in (("d", ~refresh), ("r", refresh)):
            if sampled := int(np.count_nonzero(rows)):
                of_used = returns[rows & is_used]
                totals[f"sampled_{origin}"] += sampled
                totals[f"used_{origin}"] += len(of_used)
                totals[f"return_{origin}"] += float(of_used.sum(dtype=float))
        if "used_old" in totals:
            totals["used_old"] += int((batch["refreshed"] & used).sum())

    def count_refresh(self, new: float, old: float) -> None:
        amounts = {"refreshes": 1, "new": new, "old": old}
        if new > old:
            amounts |= {"accepted": 1, "new_accepted": new, "old_accepted": old}
        for name, amount in amounts.items():
            self._totals[name] += amount

    def metrics(self) -> dict[str, float]:
        return {f"count/{name}": total for name, total in self._totals.items()}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._totals)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._totals = dict(state)
