"""Returns, advantages and TD targets, as pure functions."""

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from zoo.rl.distributions import masked
from zoo.rl.off_policy import Transitions

Array = NDArray[Any]
EPS = 0.01  # of the transformed Bellman operator


def gae(
    rewards: Array, values: Array, next_values: Array, ended: Array, gamma: float, lam: float
) -> Array:
    """Return generalised advantage estimates (Schulman et al., 2016). All are [time, env].

        A[t] = r[t] + gamma * V'[t] - V[t] + gamma * lam * A[t + 1] * (1 - ended[t])

    V' is `next_values`: the value of where step t led. That is 0 after a termination, and the
    value of the true final observation after a truncation. With lam = 1, A + V is the plain return.
    """
    errors = rewards + gamma * next_values - values
    return np.asarray(decayed_sums(errors, ended, gamma * lam, is_backward=True), np.float32)


def decayed_sums(terms: Array, ended: Array, decay: float, is_backward: bool = False) -> Array:
    """Return S[t] = terms[t] + decay * S[t - 1] within each episode, or that with S[t + 1].

    Both arrays are [time, env].
    """
    sums = np.array(terms, np.result_type(terms, np.float32), order="C")
    ends = np.ascontiguousarray(ended, bool).reshape(sums.shape)
    _compiled_sums()(sums.reshape(len(sums), -1), ends.reshape(len(sums), -1), decay, is_backward)
    return sums


@cache
def _compiled_sums() -> Callable[[Array, Array, float, bool], None]:
    from zoo.compiling import compiled  # playing a policy need not wait for numba

    return compiled()(_add_up)


def _add_up(sums: Array, ended: Array, decay: float, is_backward: bool) -> None:
    for step in range(1, len(sums)):
        t, source = (len(sums) - 1 - step, len(sums) - step) if is_backward else (step, step - 1)
        for env in range(sums.shape[1]):
            if not ended[min(t, source), env]:
                sums[t, env] += decay * sums[source, env]


def discounted_returns(rewards: Array, final_value: float, gamma: float) -> Array:
    """Return G[t] = r[t] + gamma * G[t + 1] for one episode, [time], ending on `final_value`."""
    returns = np.empty(len(rewards))
    for t, reward in reversed(list(enumerate(rewards.tolist()))):
        returns[t] = final_value = reward + gamma * final_value
    return returns


def td_target(rewards: Tensor, discounts: Tensor, *next_values: Tensor) -> Tensor:
    """Return r + discount * V', without gradients. All are [row].

    With the values of several critics it takes the lowest, as in TD3 (Fujimoto et al., 2018).
    """
    lowest = torch.stack(next_values).amin(0) if len(next_values) > 1 else next_values[0]
    return rewards.addcmul(discounts, lowest.detach())


def smoothed_actions(actions: Tensor, std: float, noise_clip: float) -> Tensor:
    """Add TD3's clipped Gaussian noise to target actions, [row, action], within -1 and 1."""
    if not std:
        return actions
    noise = std * torch.randn_like(actions)
    return (actions + noise.clamp(-noise_clip, noise_clip)).clamp(-1, 1)


def td3_target(
    batch: Transitions,
    q_values: Callable[[Mapping[str, Tensor], Tensor], Iterable[Tensor]],
    next_actions: Tensor,
    std: float = 0,
    noise_clip: float = 0,
) -> Tensor:
    """Return r + discount * min Q'(s', a'), [row], where a' is `next_actions`, smoothed.

    `q_values(observations, actions)` gives each target critic's values, [critic, row].
    """
    actions = smoothed_actions(next_actions, std, noise_clip)
    return td_target(batch.rewards, batch.discounts, *q_values(batch.next_observations, actions))


def double_q_target(batch: Transitions, next_q: Tensor, ranking: Tensor) -> Tensor:
    """Return r + discount * next_q[a'], [row], where a' is the best legal action in `ranking`.

    Both are [row, action]. In double DQN, the target network gives `next_q` and the online network
    `ranking` (van Hasselt et al., 2016). In plain DQN they are the same.
    """
    best = masked(ranking, batch.next_action_masks).argmax(1, keepdim=True)
    return td_target(batch.rewards, batch.discounts, next_q.gather(1, best)[:, 0])


def signed_hyperbolic(values: ArrayLike) -> Array:
    """Return h(z) = sign(z) * (sqrt(|z| + 1) - 1) + eps * z, which squashes large returns.

    Pohlen et al. (2018) have G[t] = h(r[t] + gamma * h_inverse(G[t + 1])). The inner pairs cancel,
    which leaves h of the plain return that starts from h_inverse of the critic's value.
    """
    z = np.asarray(values, np.float64)
    return np.asarray(np.sign(z) * (np.sqrt(abs(z) + 1) - 1) + EPS * z)


def signed_parabolic(values: ArrayLike) -> Array:
    """Return the inverse of `signed_hyperbolic`."""
    x = np.asarray(values, np.float64)  # in float32 the root's difference from 1 loses most digits
    root = (np.sqrt(1 + 4 * EPS * (abs(x) + 1 + EPS)) - 1) / (2 * EPS)
    return np.asarray(np.sign(x) * (root**2 - 1))


def explained_variance(values: Array, returns: Array) -> float | None:
    """Return 1 - Var(returns - values) / Var(returns), or None if all returns are equal.

    It is 1 for a perfect critic, and 0 for one that is no better than a constant.
    """
    spread = _sum_of_squares(returns)
    return 1 - _sum_of_squares(returns - values) / spread if spread else None


def _sum_of_squares(values: Array) -> float:
    deviations = values - values.sum() / values.size  # `var` takes three times as long
    return float((deviations * deviations).sum())
