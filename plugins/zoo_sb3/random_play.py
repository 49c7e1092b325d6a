"""Detects a VecNormalize in an off-policy model.zip by comparing the zip with random play.

Such a zip keeps two batches of observations. Without a VecNormalize, the last batch is one env step
after the original one, or the start of a new episode. With a VecNormalize, it is the original batch
standardised, which the env usually could not have produced.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import gymnasium
import numpy as np
from numpy.typing import NDArray

from zoo_sb3.saved_model import Arrays
from zoo_sb3.spaces import by_key, from_keys

Floats = NDArray[np.float64]

STEPS, EPISODE_STEPS = 500, 100
RESETS = 32
MAX_FEATURES = 1024  # a larger observation is judged by an evenly spaced subset
CLIP_OBS = 10  # VecNormalize's default, which standardised values stay within
# A trained policy moves faster and farther than a random one, so the limits have wide margins.
STEP_MARGIN = 3.0  # times the largest change in one step
RANGE_MARGIN = 0.25  # of the width of a feature's range


def _features(batch: Arrays) -> Floats:
    """Flatten a batch of observations to [row, feature]."""
    rows = np.hstack([np.reshape(batch[key], (len(batch[key]), -1)) for key in sorted(batch)])
    return rows[:, :: 1 + (rows.shape[1] - 1) // MAX_FEATURES].astype(np.float64)


def _sample(actions: gymnasium.Space[Any], env: gymnasium.Env[Any, Any]) -> Any:
    if env.metadata.get("action_masks") and isinstance(actions, gymnasium.spaces.Discrete):
        return actions.sample(env.get_wrapper_attr("action_masks")().astype(np.int8))
    return actions.sample()


@dataclass(frozen=True)
class RandomPlay:
    """The observations of a short, seeded play with random actions."""

    observations: Floats  # [row, feature]
    is_start: NDArray[np.bool_]  # [row], True for the first observation of an episode

    @classmethod
    def record(cls, env: gymnasium.Env[Any, Any], preprocess: Callable[[Any], Any]) -> Self:
        """Play `env`. `preprocess` turns a batch of its observations into the network's input."""
        rows, is_start = [], []

        def add(observation: object, starts: bool) -> None:
            batch = {key: np.asarray(part)[None] for key, part in by_key(observation).items()}
            rows.append(_features(by_key(preprocess(from_keys(batch)))))
            is_start.append(starts)

        actions = deepcopy(env.action_space)
        actions.seed(0)
        seed = steps = 0
        while steps < STEPS or seed < RESETS:
            add(env.reset(seed=seed)[0], starts=True)
            seed += 1
            for _ in range(min(EPISODE_STEPS, STEPS - steps)):
                observation, _, terminated, truncated, _ = env.step(_sample(actions, env))
                add(observation, starts=False)
                steps += 1
                if terminated or truncated:
                    break
        return cls(np.vstack(rows), np.array(is_start))

    def rules_out(self, original: Arrays, last: Arrays) -> bool:
        """Return True if `last` looks standardised, and follows `original` by no step or reset."""
        before, after = _features(original), _features(last)
        if before.shape != after.shape or np.abs(after).max() > CLIP_OBS:
            return False
        varies = np.ptp(self.observations, axis=0) > 0
        if not varies.any():
            return False
        # Random play says nothing of a feature that it never changed, such as a flag for a goal.
        played, before, after = self.observations[:, varies], before[:, varies], after[:, varies]

        largest_step = np.abs(np.diff(played, axis=0))[~self.is_start[1:]].max(axis=0)
        is_jump = (largest_step > 0) & (np.abs(after - before) > STEP_MARGIN * largest_step)
        # Where random play never went, its limits say less, so the evidence must be stronger.
        low, high = played.min(axis=0), played.max(axis=0)
        is_unexplored = _is_outside(before, low, high, RANGE_MARGIN).any(axis=1)
        margin = np.where(is_unexplored, 2 * RANGE_MARGIN, RANGE_MARGIN)[:, None]
        needed = np.where(is_unexplored, 0.6, 0.25)  # the fraction of the features
        is_far = _is_outside(after, np.minimum(low, before), np.maximum(high, before), margin)
        is_no_step = (is_jump | is_far).mean(axis=1) >= needed

        starts = played[self.is_start]
        is_no_start = _is_outside(after, starts.min(axis=0), starts.max(axis=0), RANGE_MARGIN)
        return bool((is_no_step & is_no_start.any(axis=1)).mean() >= 0.5)  # of the parallel envs


def _is_outside(
    values: Floats, low: Floats, high: Floats, margin: Floats | float
) -> NDArray[np.bool_]:
    """Return which values are outside the range by more than `margin` times its width."""
    slack = margin * (high - low)
    return (values < low - slack) | (values > high + slack)
