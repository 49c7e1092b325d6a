"""Heads, which give any policy known action probabilities."""

from collections.abc import Callable

import zoo


@zoo.hookimpl
def zoo_register_heads(register: Callable[..., None]) -> None:
    for name, target, summary in (
        ("greedy", "discrete:Greedy", "Always the greedy action"),
        ("epsilon", "discrete:Epsilon", "epsilon:E acts at random with probability E"),
        ("softmax", "discrete:Softmax", "softmax:T samples by exp(logit or Q value / T)"),
        ("gaussian", "continuous:Gaussian", "gaussian:S adds noise of std S, then clips"),
        ("truncated-gaussian", "continuous:Truncated", "Gaussian noise within the bounds"),
    ):
        register(name, f"zoo_heads.{target}", summary=summary)
