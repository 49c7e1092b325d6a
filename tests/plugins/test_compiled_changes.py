"""Whatever a variant does, the compiled backend learns what torch would, or leaves it to torch."""

import functools
import itertools
import math
import random
import sys
from collections import deque
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import zoo
from runs import quick, resumes_exactly
from zoo import rl
from zoo.nn import Descent
from zoo.storage import archive
from zoo_actor_critic import A2C, PPO
from zoo_sac import SAC

WEIGHT, TABLE = 1.0, {"weight": 1.0}
SETTINGS = {"agent.hidden": [16], "agent.learning_starts": 0, "agent.batch_size": 8}
SETTINGS |= {"agent.gradient_steps": 1, "agent.n_steps": 1, "run.evaluations": 0}
SETTINGS |= {"agent.activation": "relu"}


def variant(loss=None, each_step=None, once=None, at_start=None):
    """Return a SAC whose critics learn `loss(agent, q, targets)`, and that makes these changes."""

    class Variant(SAC):
        weight: ClassVar = 1.0

        def __init__(self, setup, settings):
            super().__init__(setup, settings)
            self.count, self.history, self.array = 0, [], np.ones(2, np.float32)
            if at_start:
                at_start(self)

        def iterate(self, progress):
            if each_step:
                each_step(self, progress)
            if once and self.updates == 6:
                once(self)
            return super().iterate(progress)

        if loss:

            def critic_loss(self, q_values, targets, weights):
                return loss(self, q_values, targets)

    return Variant


def scaled(factor):
    """A factor on the targets shows in the weights, which one on Adam's loss would not."""
    return lambda agent, q, targets: rl.q_loss(q, factor(agent) * targets)


def counted(agent):
    agent.count += 1
    return -agent.count if agent.count % 3 else 1


def counted_in_a_global(agent):
    global WEIGHT
    WEIGHT *= -0.9
    return WEIGHT


def counted_in_a_tensor(agent):
    return agent.tensor.mul_(-0.9)


def remembered(agent, q, targets):
    agent.last_errors, agent.is_fresh = (q - targets).detach(), True
    return rl.q_loss(q, targets)


def use_remembered(agent, progress):
    if getattr(agent, "is_fresh", False):
        agent.policy.networks.actor[1].bias.data += agent.last_errors.mean() / 100
    agent.is_fresh = False


def averaged(agent, q, targets):
    agent.average = 0.5 * getattr(agent, "average", 0) + 0.5 * targets.mean()
    return rl.q_loss(q, targets - agent.average)


def averaged_item(agent, q, targets):
    agent.count = 0.5 * agent.count + 0.5 * targets.mean().item()
    return rl.q_loss(q, targets - agent.count)


def appended(agent):
    agent.history.append(0)
    return (-1) ** len(agent.history)


def anneal(name, formula=lambda progress: 1 - 3 * progress):
    return lambda agent, progress: setattr(agent, name, formula(progress))


def change_settings(agent, **changes):
    agent.settings = agent.settings.model_copy(update=changes)


def set_in_groups(descent, **options):
    for group in descent.optimizer.param_groups:
        group.update(options)


def with_optimizer(kind, **options):
    def build(agent):
        parameters = agent.policy.networks.critics.parameters(), 0.01
        agent.critic_optimizer = Descent(parameters, optimizer=functools.partial(kind, **options))
        agent.schedulers = [
            torch.optim.lr_scheduler.ExponentialLR(agent.critic_optimizer.optimizer, 0.8)
        ]

    return {
        "at_start": build,
        "each_step": lambda agent, _: agent.updates and agent.schedulers[0].step(),
    }


def new_memory(agent):
    for parameter in agent.policy.networks.parameters():
        parameter.data = 0.5 * parameter.data


def flat_round_trip(agent, progress):
    flat = nn.utils.parameters_to_vector(agent.policy.networks.parameters())
    nn.utils.vector_to_parameters(flat.detach() * 0.9, agent.policy.networks.parameters())


def use_gradients(agent, progress):
    for parameter in agent.policy.networks.critics.parameters():
        if parameter.grad is not None:
            parameter.data -= 0.01 * parameter.grad


def negate_gradient(parameter):
    parameter.grad.neg_()


def head(agent):
    return agent.policy.networks.critics[0].head


class Flip(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return WEIGHT * gradient


def set_global(agent, progress=0.9):
    globals()["WEIGHT"] = 1 - 3 * progress


STAY_COMPILED = {
    "an annealed attribute": {"loss": scaled(lambda a: a.weight), "each_step": anneal("weight")},
    "an annealed class attribute": {
        "loss": scaled(lambda a: a.weight),
        "each_step": lambda agent, progress: setattr(type(agent), "weight", 1 - 3 * progress),
    },
    "an annealed global": {"loss": scaled(lambda _: WEIGHT), "each_step": set_global},
    "an annealed entry": {
        "loss": scaled(lambda _: TABLE["weight"]),
        "each_step": lambda _, progress: TABLE.update(weight=1 - 3 * progress),
    },
    "annealed settings": {
        "each_step": lambda a, p: change_settings(
            a, target_entropy=-9 * p, tau=p / 2, learning_rate=p / 99
        )
    },
    "formulas of the env's steps": {
        "loss": scaled(
            lambda a: math.cos(a.setup.env.steps) + np.exp(-a.updates) - min(a.updates, 9)
        )
    },
    "annealed bounds": {
        "loss": lambda a, q, t: rl.q_loss(q, t.clamp(-5, a.weight - 3).add(t, alpha=a.weight)),
        "each_step": anneal("weight"),
    },
    "a computed name": {
        "loss": scaled(lambda a: getattr(a, "WEIGHT".lower())),
        "each_step": anneal("weight"),
    },
    "a counter": {"loss": scaled(counted)},
    "a counter in a global": {"loss": scaled(counted_in_a_global)},
    "a counter in a tensor": {
        "loss": scaled(counted_in_a_tensor),
        "at_start": lambda agent: setattr(agent, "tensor", torch.ones(())),
    },
    "a branch on a counter": {
        "loss": scaled(lambda a: 1 if a.updates < 9 or a.updates % 2 else -1)
    },
    "a result that is kept": {"loss": remembered, "each_step": use_remembered},
    "an array that changes once": {
        "loss": scaled(lambda a: float(a.array.sum())),
        "once": lambda agent: agent.array.fill(-3),
    },
    "a new attribute": {
        "loss": scaled(lambda a: -1 if hasattr(a, "flag") else 1),
        "once": lambda agent: setattr(agent, "flag", None),
    },
    "an item": {"loss": lambda _, q, t: rl.q_loss(q, t - math.sqrt(1 + t.mean().item() ** 2) / 2)},
    "an average of tensors": {"loss": averaged},
    "an average of items": {"loss": averaged_item},
    "torch's generator": {"loss": scaled(lambda _: 3 * torch.randn(()))},
    "torch's distributions": {
        "loss": lambda _, q, t: (
            -torch.distributions.Normal(q, 2, validate_args=False).log_prob(t).mean()
        )
    },
    "a function with its own backward": {
        "loss": lambda _, q, targets: rl.q_loss(Flip.apply(q), targets),
        "once": set_global,
    },
    "a forward hook": {"once": lambda a: head(a).register_forward_hook(lambda _, x, y: y - 99)},
    "a forward pre-hook": {"once": lambda a: head(a).register_forward_pre_hook(lambda _, x: -x[0])},
    "a backward pre-hook": {
        "once": lambda a: head(a).register_full_backward_pre_hook(lambda _, g: (-g[0],))
    },
    "a hook on a result": {
        "loss": lambda _, q, targets: q.register_hook(torch.neg) and rl.q_loss(q, targets)
    },
    "a parameter's hook": {"once": lambda a: head(a).weight.register_hook(torch.neg)},
    "a hook after accumulating": {
        "once": lambda a: head(a).weight.register_post_accumulate_grad_hook(negate_gradient)
    },
    "a frozen parameter": {"once": lambda agent: head(agent).requires_grad_(False)},
    "a layer that is added": {"once": lambda agent: agent.policy.networks.actor.append(nn.Tanh())},
    "a method on the object": {
        "once": lambda a: setattr(a, "q_target", lambda batch: -batch.rewards)
    },
    "a method of a part": {"once": lambda a: setattr(a.targets, "follow", lambda tau: None)},
    "another class": {
        "once": lambda a: setattr(a.policy.networks.actor[0].parts.vector[1], "__class__", nn.Tanh)
    },
    "new targets": {
        "once": lambda a: setattr(a, "targets", zoo.nn.Target(a.policy.networks.critics))
    },
    "a policy's constant": {"once": lambda a: setattr(a.policy, "log_std_range", (-3, -2))},
    "new memory": {"once": new_memory},
    "gradients that are read": {"each_step": use_gradients},
    "a rate in param_groups": {
        "each_step": lambda a, p: set_in_groups(a.actor_optimizer, lr=p / 9)
    },
    "options in param_groups": {
        "once": lambda a: set_in_groups(a.critic_optimizer, betas=(0.1, 0.5), weight_decay=9)
    },
    "new averages": {
        "once": lambda agent: [
            state.update(exp_avg_sq=torch.ones(parameter.shape))
            for parameter, state in agent.critic_optimizer.optimizer.state.items()
        ]
    },
    "a scheduler on SGD": with_optimizer(torch.optim.SGD, momentum=0.9),
    "a scheduler on RMSprop": with_optimizer(torch.optim.RMSprop),
    "a scheduler on AdamW": with_optimizer(torch.optim.AdamW),
}
GO_TO_TORCH = {
    "Generator": {"loss": scaled(lambda agent: 3 * agent.setup.rng.normal())},
    "RandomState": {"loss": scaled(lambda _: 3 * np.random.normal())},  # noqa: NPY002
    "Random": {"loss": scaled(lambda _: random.uniform(-3, 3))},
    "a count": {
        "loss": scaled(lambda agent: (-1) ** next(agent.counter)),
        "at_start": lambda agent: setattr(agent, "counter", itertools.count()),
    },
    "changes a list": {"loss": scaled(appended)},
    "changes a deque": {
        "loss": scaled(lambda agent: agent.recent.rotate() or agent.recent[0]),
        "at_start": lambda agent: setattr(agent, "recent", deque([1, -2, 3])),
    },
    "changes a ndarray": {"loss": scaled(lambda a: np.negative(a.array, out=a.array).item(0))},
    "with bool": {"loss": lambda _, q, t: rl.q_loss(q, t if t[0] > t[1] else -t)},
    "its Python depends": {"loss": lambda _, q, t: rl.q_loss(q, t if t.sum().item() > -3 else -t)},
    "with numpy": {"loss": lambda _, q, t: rl.q_loss(q, t - np.median(t))},
    "with float": {"loss": lambda _, q, t: rl.q_loss(q, -torch.tensor([*t]))},
    "depends on a tensor's values": {
        "loss": lambda _, q, t: rl.q_loss(q[:, t >= t.mean()], t[t >= t.mean()])
    },
    "calls print": {"loss": lambda _, q, targets: print("loss") or rl.q_loss(q, -targets)},
    "'data' keeps changing": {"each_step": flat_round_trip},
    "keeps changing": {
        "loss": lambda a, q, t: F.huber_loss(q, t.expand_as(q), delta=a.weight),
        "each_step": anneal("weight", lambda progress: 0.1 + 9 * progress),
    },
    "which it also changes": {
        "loss": scaled(lambda a: a.metrics.add({"x": 1}) or -len(a.metrics._updates))
    },
}


def weights_of(run):
    archive.pack(zoo.load(run, imports=noisy).state_dict(), arrays := {})
    return np.concatenate([array.ravel() for array in arrays.values()])


def trained(agent, backend, steps=100, **more):
    globals().update(WEIGHT=1.0, TABLE={"weight": 1.0})
    settings = SETTINGS | {"run.backend": backend}
    result = quick(agent, "Pendulum-v1", steps, settings=settings, **more)
    return result, weights_of(result["run"])


@functools.cache
def unchanged_weights():
    return trained(SAC, "torch")[1]


def compared(new_agent, **more):
    """Return the compiled run's result, once its weights have been found to be torch's."""
    (_, expected), (result, actual) = (
        trained(new_agent(), each, **more) for each in ("torch", "auto")
    )
    difference = np.abs(actual - expected).max()
    assert difference < 1e-4
    assert np.abs(expected - unchanged_weights()).max() > 10 * difference  # so the change shows
    return result


@pytest.mark.parametrize("case", STAY_COMPILED)
def test_a_change_is_followed_by_the_compiled_backend(case, monkeypatch):
    monkeypatch.setattr("zoo_compiled.recorder.MOST_DEBT", 8)  # or each update could be recorded
    result = compared(lambda: variant(**STAY_COMPILED[case]))
    assert (result["why_torch"], result["backend"]) == (None, "compiled")


@pytest.mark.parametrize("hook", ["register_forward_hook", "register_hook"])
def test_a_hook_that_each_update_adds_is_followed(hook):
    def loss(agent, q, targets):
        owner = head(agent).weight if hook == "register_hook" else head(agent)
        getattr(owner, hook)(lambda *given: -given[-1])
        return rl.q_loss(q, targets)

    assert compared(lambda: variant(loss=loss))["backend"] == "torch"


@pytest.mark.parametrize("reason", GO_TO_TORCH)
def test_what_cannot_be_replayed_is_left_to_torch_with_the_reason(reason, caplog):
    result = compared(lambda: variant(**GO_TO_TORCH[reason]))
    assert result["backend"] == "torch"
    assert reason in result["why_torch"]
    assert reason in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "patched"),
    [
        (rl.off_policy_agent, "q_loss", lambda old: lambda q, targets, weights: old(q, -targets)),
        (F, "linear", lambda old: lambda *given: -old(*given)),
        (F, "relu", lambda _: lambda x, inplace: x.sin()),
        (torch, "mean", lambda old: lambda x: -old(x)),
        (torch.Tensor, "square", lambda _: lambda x: x.abs()),
        (torch.Tensor, "__neg__", lambda _: lambda x: 9 * x),
        (torch.autograd, "backward", lambda old: lambda loss, *a, **k: old(-loss, *a, **k)),
        (nn.ReLU, "forward", lambda _: nn.Tanh.forward),
        (
            nn.Module,
            "__call__",
            lambda old: lambda m, *x: -old(m, *x) if isinstance(m, nn.ReLU) else old(m, *x),
        ),
        (zoo.nn.Target, "follow", lambda old: lambda self, tau: old(self, 1)),
        (
            Descent,
            "apply",
            lambda old: functools.wraps(old)(lambda self, scale: old(self, 9 * scale)),
        ),
        (SAC, "learn_from", lambda old: lambda self, batch, progress: old(self, batch, -9.0)),
        (rl.td_target, "__code__", lambda _: (lambda rewards, *_: -rewards).__code__),
        (
            nn.modules.module,
            "_global_forward_hooks",
            lambda _: {0: lambda m, x, y: -y if isinstance(m, nn.ReLU) else y},
        ),
    ],
)
def test_a_patch_in_mid_run_is_followed(monkeypatch, owner, name, patched):
    def new_agent():
        monkeypatch.undo()
        return variant(
            once=lambda _: monkeypatch.setattr(owner, name, patched(getattr(owner, name)))
        )

    with pytest.MonkeyPatch.context() as monkeypatch:
        unchanged_weights()
        results = []
        for backend in "torch", "compiled":
            results.append(
                quick(new_agent(), "Pendulum-v1", 100, settings=SETTINGS | {"run.backend": backend})
            )
    expected, actual = (weights_of(result["run"]) for result in results)
    assert (
        np.abs(expected - unchanged_weights()).max() > 1e-3 > 10 * np.abs(actual - expected).max()
    )
    assert results[1]["backend"] == "compiled"


def test_an_error_in_a_loss_is_raised_from_the_users_own_line():
    def failing(agent, q, targets):
        agent.count += 1
        raise ValueError(f"call {agent.count}")

    with pytest.raises(ValueError, match="call 1") as raised:
        trained(variant(loss=failing), "compiled")
    assert raised.traceback[-1].name == "failing"


def test_a_recording_leaves_python_as_it_found_it():
    before = dict(vars(torch.Tensor)), getattr, math.exp, sys.getprofile()
    trained(variant(loss=scaled(lambda _: random.random())), "compiled", steps=16)
    assert (dict(vars(torch.Tensor)), getattr, math.exp, sys.getprofile()) == before


class AnnealsEntropy(A2C):
    def advantages(self, *arrays):
        change_settings(self, ent_coef=self.setup.env.steps / 100)
        return super().advantages(*arrays)


class SlowsDown(PPO):
    def advantages(self, *arrays):
        if self.setup.env.steps == 32:
            set_in_groups(self.optimizer, lr=0.01)
        return super().advantages(*arrays)


class DrawsLater(PPO):
    def value_loss(self, batch, values):
        return super().value_loss(
            batch, values + self.noise() if self.setup.env.steps == 64 else values
        )

    def noise(self):
        return self.setup.rng.normal()


@pytest.mark.parametrize(
    ("agent", "backend"),
    [(AnnealsEntropy, "compiled"), (SlowsDown, "compiled"), (DrawsLater, "torch")],
)
def test_a_variant_that_changes_resumes_exactly_and_names_its_backend(stop_at, agent, backend):
    assert resumes_exactly(stop_at, agent, "CartPole-v1", 256, {"agent.n_steps": 8}, agent)
    assert zoo.resume("broken", imports=agent)["backend"] == backend


class CountsBatches(PPO):
    batches = 0

    def value_loss(self, batch, values):
        self.batches += 1
        return F.mse_loss(values, (-1) ** self.batches * batch["returns"])


def noisy(shape, hidden, activation):
    layer = nn.Linear(shape[0], 4)
    layer.register_forward_hook(lambda _, x, y: y + torch.randn(y.shape))
    return layer


def test_a2cs_update_has_the_noise_that_chose_its_actions():
    settings = {"agent.network": noisy, "agent.n_steps": 8, "run.evaluations": 0}
    runs = [
        quick("a2c", "CartPole-v1", 128, settings=settings | {"run.backend": b})
        for b in ("torch", "auto")
    ]
    assert weights_of(runs[1]["run"]) == pytest.approx(weights_of(runs[0]["run"]), abs=1e-5)
    assert "it draws noise" in runs[1]["why_torch"]


class OtherObservations(A2C):
    def rows(self, rollout, progress):
        return super().rows(rollout, progress) | {"vector": -rollout.observations["vector"]}

    def learn(self, rollout, progress):
        super().learn(
            replace(rollout, outputs=rollout.outputs.detach(), values=rollout.values.detach()),
            progress,
        )


@pytest.mark.parametrize(
    ("agent", "more"), [(CountsBatches, {"agent.batch_size": 8}), (OtherObservations, {})]
)
def test_a_shortcut_is_not_taken_where_it_would_skip_something(agent, more):
    settings = more | {"agent.n_steps": 8, "run.evaluations": 0}
    runs = [
        quick(agent, "CartPole-v1", 128, settings=settings | {"run.backend": b})
        for b in ("torch", "auto")
    ]
    assert weights_of(runs[1]["run"]) == pytest.approx(weights_of(runs[0]["run"]), abs=1e-4)
    assert runs[1]["backend"] == "compiled"
