"""What `ope` has to know of a dataset, and asks the user for where the dataset does not say."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

import zoo
from zoo_offline.evaluation.fitted_q import Array
from zoo_offline.raw_rewards import has_plain_rewards

SAME_ENV, RAW_REWARDS, UNSEEN, CUT, ENDED = "same-env", "raw-rewards", "unseen", "cut", "ended"
INDEPENDENT = "independent-players"
ASSUMPTIONS = SAME_ENV, RAW_REWARDS, INDEPENDENT, UNSEEN, CUT, ENDED


def require_known(assumed: Collection[str]) -> None:
    if unknown := [each for each in assumed if each not in ASSUMPTIONS]:
        raise zoo.ZooError(
            f"--assume cannot be '{unknown[0]}'. It takes: {', '.join(ASSUMPTIONS)}."
        )
    if CUT in assumed and ENDED in assumed:
        raise zoo.ZooError(f"Give --assume {CUT} or --assume {ENDED}, and not both.")


def require_no_team(data: zoo.Dataset, assumed: Collection[str]) -> None:
    """Refuse a team's data, where a player's episode also reflects how its teammates acted."""
    if data.is_team and INDEPENDENT not in assumed:
        raise zoo.ZooError(
            f"{data} is of a team. An estimate would be for one candidate among the logged "
            "teammates, whereas `zoo eval` lets it control every player. Score the candidates with "
            f"`zoo eval`, or add --assume {INDEPENDENT} if the players do not affect each other."
        )


def as_scored(data: zoo.Dataset, horizon: int, assumed: Collection[str] = ()) -> zoo.Dataset:
    """Return the episodes as `zoo eval` counts them.

    Their rewards are the raw ones, and an episode that the env itself truncated has terminated,
    as no more rewards follow.
    """
    terminations = data.terminations.copy()
    terminations[(data.lengths.cumsum() - 1)[~_cut(data, horizon, assumed)]] = True
    return replace(data, rewards=_raw_rewards(data, assumed), terminations=terminations)


def _raw_rewards(data: zoo.Dataset, assumed: Collection[str]) -> Array:
    if data.raw_rewards is not None:
        return data.raw_rewards
    if RAW_REWARDS in assumed or has_plain_rewards(data):
        return data.rewards
    raise zoo.ZooError(
        f"{data} has no raw rewards, and {data.env} or its wrappers may have shaped or clipped "
        "those that it has, so an estimate might not be of the return that `zoo eval` gives. "
        f"Collect it again, or add --assume {RAW_REWARDS} to estimate the sum of its own rewards."
    )


def _cut(data: zoo.Dataset, horizon: int, assumed: Collection[str]) -> Array:
    """Return a mask of the episodes that would have gone on, had the logger not stopped."""
    if data.cut is not None:
        return data.cut
    truncated = ~data.terminated
    early = truncated & (data.lengths < horizon)
    if ENDED in assumed:
        return np.asarray(truncated & ~early)
    if early[:-1].any() and CUT not in assumed:  # the last one is where the logger stopped
        raise zoo.ZooError(
            f"{data} has {early.sum():,} episodes that were truncated before step {horizon:,}, and "
            f"does not say by whom. Add --assume {ENDED} if the env ended them, or --assume {CUT} "
            "if the logger did and they would have earned more."
        )
    return np.asarray(truncated)
