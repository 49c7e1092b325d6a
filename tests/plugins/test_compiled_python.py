"""Each way in which Python can hold state, replayed against plain calls.

A case takes an object, and returns the method to record and what to do after call number `t`.
"""

import functools
from collections import OrderedDict
from dataclasses import dataclass
from enum import Enum
from math import exp
from types import ModuleType

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from zoo.recording import computed
from zoo_compiled.recorder import MOST_DEBT, Recorder


class Owner:
    step = 0


@dataclass(slots=True)
class Slots:
    last: float = 0


def counting(method):
    """Return a case whose owner's `step` goes up between the calls."""
    return lambda owner: (method, lambda t: setattr(owner, "step", t + 1))


def at_third(change):
    return lambda t: change() if t == 2 else None


def parameter_attribute(owner):
    owner.p = nn.Parameter(torch.ones(1))
    return lambda o, x: x * getattr(o.p, "decay", 1.0), at_third(
        lambda: setattr(owner.p, "decay", 0)
    )


def parameter_average(owner):
    def method(owner, x):
        if not hasattr(owner.p, "average"):
            owner.p.average = torch.zeros(4)
        return owner.p.average.lerp_(x[0], 0.5) + 0

    owner.p = nn.Parameter(torch.ones(1))
    return method, None


def module_attribute(owner):
    owner.config = ModuleType("config")
    return lambda o, x: x * getattr(o.config, "W", 1), at_third(
        lambda: setattr(owner.config, "W", 3)
    )


def function_attribute(owner):
    def method(owner, x):
        method.calls = getattr(method, "calls", 0) + 1
        return x * method.calls

    return method, None


def keyword_default(owner):
    config = {"weight": 1.0}

    def weighted(x, *, config=config):
        return x * config["weight"]

    return lambda _, x: weighted(x), at_third(lambda: config.update(weight=-2.0))


def closure(owner):
    weight = 1.0

    def change():
        nonlocal weight
        weight = -2.0

    return lambda _, x: x * weight, at_third(change)


def late_gradient(owner):
    owner.scale = torch.ones(())
    return lambda o, x: x * (2 if o.scale.requires_grad else 1), at_third(
        owner.scale.requires_grad_
    )


def alias(owner):
    owner.p = torch.zeros(4)
    return lambda o, x: setattr(o, "view", o.p.detach()), lambda t: owner.p.add_(1) * owner.view


def set_by_name(owner):
    owner.is_fresh = True

    def use(t):
        was_fresh, owner.is_fresh = owner.is_fresh, False
        return was_fresh

    return lambda o, x: setattr(o, "IS_FRESH".lower(), True), use


def reordered(kind):
    def case(owner):
        owner.weights = kind(a=1.0, b=2.0)
        move = at_third(lambda: owner.weights.update(a=owner.weights.pop("a")))
        return lambda o, x: x * next(iter(o.weights.values())), move

    return case


def enum_with_state(owner):
    owner.mode = Enum("Mode", {"PLAIN": {"weight": 1.0}}).PLAIN
    return lambda o, x: x * o.mode.value["weight"], at_third(
        lambda: owner.mode.value.update(weight=5.0)
    )


def replaced_tensor(owner):
    def method(owner, x):
        owner.mean = 0.5 * owner.mean + x.mean(0)
        return x - owner.mean

    owner.mean = torch.zeros(4)
    return method, None


def kept_loss(owner):
    def method(owner, x):
        owner.layer.zero_grad()
        owner.loss = owner.layer(x).square().mean()
        owner.loss.backward()
        nn.utils.clip_grad_norm_(owner.layer.parameters(), 0.1)
        return owner.layer.weight.grad.clone()

    owner.layer = nn.Linear(4, 2)
    return method, lambda t: owner.loss


def divides_by_the_step(owner, x):
    try:
        return x / (1 / owner.step)
    except ZeroDivisionError:
        return 0 * x


REPLAYED = [
    *(
        parameter_attribute,
        parameter_average,
        module_attribute,
        function_attribute,
        keyword_default,
    ),
    *(closure, late_gradient, alias, set_by_name, reordered(dict), reordered(OrderedDict)),
    *(enum_with_state, replaced_tensor, kept_loss, counting(divides_by_the_step)),
    counting(lambda o, x: x * 2 ** -(o.step // 3)),
    counting(lambda o, x: x * computed(lambda step: max(0, (step - 2) / 30), o.step)),
    counting(lambda o, x: x * (float(o.step) / 9 + exp(-o.step) + np.clip(o.step / 9, 0, 1))),
    counting(lambda o, x: torch.tensor(o.step / 2) + torch.full_like(x, o.step) * (o.step & 1)),
    counting(lambda o, x: x * (2 if type(o.step / 2) is float else 1)),
    counting(lambda o, x: (x * float(x.mean()), (x > 0).sum().item() ** 2)),
    counting(lambda o, x: F.one_hot(x.argmax(1), 5)),
    counting(lambda o, x: torch.distributions.Normal(x, 1, validate_args=False).rsample()),
    counting(lambda o, x: torch.distributions.Categorical(logits=x, validate_args=False).sample()),
]


def cached(owner):
    config = functools.cache(Slots)
    return lambda _, x: x + config().last, at_third(lambda: setattr(config(), "last", 3))


def stored_in_a_slot(owner):
    owner.stats = Slots()

    def method(owner, x):
        owner.stats.last = x.mean().item()

    return method, lambda t: owner.stats.last > 0


def through_an_array(owner):
    owner.array = np.zeros(4, np.float32)
    return lambda o, x: torch.from_numpy(o.array).add_(x[0]) + 0, None


def lazy_parameter(owner):
    def method(owner, x):
        if not hasattr(owner, "scale"):
            owner.scale = nn.Parameter(torch.ones(()))
        return torch.autograd.grad((owner.scale * x).sum(), owner.scale)

    return method, None


def kept_graph(owner):
    owner.layer = nn.Linear(4, 1)
    return (
        lambda o, x: setattr(o, "loss", o.layer(x).sum()),
        lambda t: torch.autograd.grad(owner.loss, owner.layer.weight),
    )


def inverts_if_it_can(owner, x):
    try:
        return torch.linalg.cholesky(x[:1, :1].abs() * (x[0, 1] > 0))
    except RuntimeError:
        return x[:1, :1]


REFUSED = {
    "whose state a recording cannot follow": cached,
    "it changes last": stored_in_a_slot,
    "as one from an array": through_an_array,
    "it keeps 'scale'": lazy_parameter,
    "it keeps 'loss'": kept_graph,
    "it catches an error": counting(inverts_if_it_can),
    "it changes one of its arguments": counting(lambda _, x: x.mul_(2) + 0),
}


def results_of(case, call):
    torch.manual_seed(0)
    owner, results = Owner(), []
    method, after = case(owner)
    for t in range(MOST_DEBT + 5):
        results.append(call(method, (owner, torch.randn(8, 4))))
        results.append(after and after(t))
    return results


def refusal_of(case):
    """Return why the method was left to torch, once its results have been found to be torch's."""
    recorder = Recorder()
    expected = results_of(case, lambda method, arguments: method(*arguments))
    torch.testing.assert_close(results_of(case, recorder.call), expected)
    return recorder.refusal()


@pytest.mark.parametrize("case", REPLAYED)
def test_it_is_replayed(case):
    assert refusal_of(case) is None


@pytest.mark.parametrize("reason", REFUSED)
def test_it_is_left_to_torch(reason):
    assert reason in refusal_of(REFUSED[reason])
