"""Replayed operators against torch's own, with their gradients, also on new inputs."""

import math
import random
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from zoo import parallel
from zoo_compiled.graph import nodes, sharding
from zoo_compiled.recorder import Recorder


def with_gradients(owner, *inputs):
    leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in inputs]
    outputs = owner.function(*leaves)
    outputs = [*outputs] if isinstance(outputs, tuple) else [outputs]
    wanted = [x for x in (*leaves, *owner.parameters) if x.requires_grad]
    terms = [
        (y * torch.arange(1, y.numel() + 1).view(y.shape).cos()).sum()
        for y in outputs
        if y.requires_grad
    ]
    gradients = torch.autograd.grad(sum(terms), wanted, allow_unused=True) if terms else ()
    return [each.detach() for each in (*outputs, *gradients) if each is not None]


def agrees(function, new_inputs, tolerance=2e-5, method=with_gradients):
    """Record on one batch, and compare with torch on that and on another."""
    parameters = [*function.parameters()] if isinstance(function, nn.Module) else []
    owner, recorder = SimpleNamespace(function=function, parameters=parameters), Recorder()
    for seed in range(2):
        torch.manual_seed(seed)
        inputs = new_inputs()
        actual = recorder.call(method, (owner, *inputs))
        torch.manual_seed(seed)
        new_inputs()
        for mine, theirs in zip(actual, method(owner, *inputs), strict=True):
            scale = theirs.nan_to_num(0, 0, 0).abs().max() if theirs.is_floating_point() else 0
            allowed = {"atol": tolerance * float(scale), "rtol": tolerance}
            torch.testing.assert_close(mine, theirs, equal_nan=True, **allowed)
    assert recorder.refusal() is None
    assert (
        recorder.state_dict()["methods"][method.__qualname__]["debt"] < 1
    )  # it was recorded just once


def batch(rows, columns):
    return lambda: (*torch.randn(2, rows, columns), torch.randint(columns, (rows,)))


def assigned(x, y, index):
    result = x.clone()
    result[:, 1:] = y[:, :-1]
    result[::2] += 1
    result[torch.arange(len(x)), index] = 7
    return result


LOWERED = {
    "arithmetic": lambda x, y, _: (2 - x) * y / (y * y + 1) - x.add(y, alpha=3) + 1 / (2 + x.abs()),
    "powers": lambda x, y, _: x**2 + x**3 + x.abs() ** 0.5 + (y.abs() + 1) ** -1.7 + 2**y,
    "exp and log": lambda x, y, _: (x.exp(), x.expm1(), y.abs().log(), y.abs().log1p(), x.erf()),
    "waves": lambda x, y, _: (x.sin() * y.cos(), x.tanh(), y.sigmoid(), (1 + x * x).rsqrt()),
    "rounding": lambda x, y, _: (x.floor(), x.ceil(), (3 * y).round(), x.sign(), (3 * x).long()),
    "limits": lambda x, y, _: (x.clamp(-0.5, 1), x.clamp(y), torch.max(x, y), x.clamp_max(0)),
    "choices": lambda x, y, _: (torch.where((x > y) | ~(y <= 1), x, 2), x.masked_fill(y < 0, -9)),
    "mixed types": lambda x, _, i: (
        x * (x > 0),
        i / 2,
        i > 1.5,
        x.double() + i[:, None],
        i * 2 - 1,
    ),
    "combined": lambda x, y, _: (x.lerp(y, 0.3), x.addcmul(x, y, value=2), x.addcdiv(x, 3 + y * y)),
    "activations": lambda x, *_: tuple(
        each(x)
        for each in (F.relu, F.silu, F.gelu, F.elu, F.mish, F.softplus, F.leaky_relu, F.relu6)
    ),
    "more activations": lambda x, *_: (F.gelu(x, approximate="tanh"), F.logsigmoid(x), F.selu(x)),
    "sums": lambda x, y, _: (
        x.sum(),
        x.sum(0),
        y.mean(1, keepdim=True),
        x.T.mean(),
        (x > 0).sum(1),
    ),
    "extremes": lambda x, y, _: (
        x.amax(0),
        y.amin(1),
        x.max(),
        *y.max(1),
        x.argmin(0),
        (x > 1).any(1),
    ),
    "spreads": lambda x, y, _: (
        x.std(),
        y.var(0),
        x.norm(),
        y.norm(1, dim=1),
        x.var(1, correction=0),
    ),
    "softmax": lambda x, y, _: (x.softmax(1), y.log_softmax(0), x.logsumexp(1), y.T.softmax(0)),
    "layer norm": lambda x, y, _: F.layer_norm(x, x.shape[1:], y[0], y[1], eps=0.1),
    "regression": lambda x, y, _: (
        F.mse_loss(x, y),
        F.huber_loss(x, y, delta=0.5),
        F.l1_loss(x, y),
    ),
    "smooth l1": lambda x, y, _: F.smooth_l1_loss(x, y, reduction="none", beta=0.7),
    "classes": lambda x, y, i: (F.cross_entropy(x, i), F.cross_entropy(x, y.softmax(1))),
    "binary": lambda x, y, _: F.binary_cross_entropy_with_logits(x, y.sigmoid()),
    "joins": lambda x, y, _: (
        torch.cat([x, y[:, :1], x], 1),
        torch.stack([x, y]).amin(0),
        x[1::2, -1],
    ),
    "gather": lambda x, y, i: (x.gather(1, i[:, None]), y.T.index_select(0, i), y.T[i - 1]),
    "scatter": lambda x, y, i: (x.scatter(1, i[:, None], 5), x.T.index_add(0, i, y @ y.T)),
    "assignment": assigned,
    "sort": lambda x, y, _: (*x.sort(1), *y.round().sort(dim=1, descending=True, stable=True)),
    "products": lambda x, y, _: (x @ y.T, x.T @ y, x @ y[0], torch.addmm(x, x, y.T @ y, beta=2)),
    "batched products": lambda x, y, _: torch.stack([x, y]) @ torch.stack([y.T, x.T]),
}
LEFT_TO_TORCH = {
    "others": lambda x, y, _: (x.cumsum(0) * y.atan(), *(x + y).topk(2, 1), x.flip(0).roll(1)),
    "draws": lambda x, y, _: (x * torch.randn_like(x), F.dropout(y), x.softmax(1).multinomial(1)),
    "half precision": lambda x, y, _: (x.bfloat16() * 2).float() + y,
}


@pytest.mark.parametrize("shape", [(5, 3), (300, 37)])
@pytest.mark.parametrize("name", LOWERED)
def test_an_operator_has_a_kernel_that_gives_what_torch_does(monkeypatch, name, shape):
    monkeypatch.delattr(nodes.TorchCall, "__init__")
    agrees(LOWERED[name], batch(*shape))


@pytest.mark.parametrize("name", LEFT_TO_TORCH)
def test_an_operator_with_no_kernel_is_left_to_torch(name):
    agrees(LEFT_TO_TORCH[name], batch(300, 37))


@pytest.mark.parametrize("rows", [1, 7, 260])
@pytest.mark.parametrize("widths", [(1, 1, 1), (5, 17, 2), (300, 260, 129, 3), (600, 512, 6)])
def test_dense_layers_of_any_shape(rows, widths):
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair), nn.ReLU())]
    agrees(nn.Sequential(*layers[:-1]), lambda: [torch.randn(rows, widths[0])])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2, "padding": 1},
        {"stride": (3, 1), "dilation": 2, "bias": False},
        {"groups": 3},
    ],
)
def test_convolutions(layout, options):
    network = nn.Sequential(nn.Conv2d(3, 18, (4, 3), **options), nn.Tanh(), nn.Conv2d(18, 40, 2))
    network.register_forward_pre_hook(lambda _, x: x[0].contiguous(memory_format=layout))
    agrees(network, lambda: [torch.randn(9, 3, 15, 12)])


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True),
        lambda: nn.Sequential(nn.Conv1d(6, 4, 3), nn.MaxPool1d(2), nn.GroupNorm(2, 4)),
        lambda: nn.Sequential(
            nn.Flatten(), nn.utils.parametrizations.weight_norm(nn.Linear(48, 3))
        ),
    ],
)
def test_layers_that_zoo_itself_never_uses(layer):
    agrees(layer(), lambda: [torch.randn(20, 6, 8)], 1e-4)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sigmoid", "relu"])
def test_a_function_is_exact_to_float32_and_keeps_nan_and_infinity(name):
    sizes = np.r_[np.geomspace(1e-30, 80, 20_000), 0, 1, 200, 1e30, np.inf, np.nan]
    x = torch.tensor(np.r_[sizes, -sizes], dtype=torch.float32)
    actual = Recorder().call(lambda _, x: getattr(torch, name)(x), (None, x))
    expected = getattr(torch, name)(x.double()).float()
    torch.testing.assert_close(actual, expected, rtol=1.5e-6, atol=1e-37, equal_nan=True)


def test_nan_wins_each_comparison_as_in_torch():
    def extremes(_, x):
        return [
            x.amax(1),
            x.argmax(1),
            x.clamp(0, 1),
            x.minimum(x.flip(0)),
            *x.sort(dim=1, stable=True),
        ]

    x = torch.tensor([[1, math.nan, -math.inf, math.nan], [-0.0, 0, math.inf, -1]])
    agrees(None, lambda: [x], method=extremes)


@pytest.mark.parametrize("index", [-1, 3, 2**40])
def test_an_index_that_is_out_of_range_is_an_error(index):
    recorder, x = Recorder(), torch.ones(40, 3)

    def pick(_, x, index):
        return x.gather(1, index).sum()

    assert recorder.call(pick, (None, x, torch.full((40, 1), 2))) == 40
    with pytest.raises(IndexError):
        recorder.call(pick, (None, x, torch.full((40, 1), index)))
    assert recorder.call(pick, (None, x, torch.full((40, 1), 0))) == 40


def tangle(seed):
    """Return a random function of square matrices, whose views and writes in place overlap."""
    choices = random.Random(seed)
    plan = [[choices.randrange(100) for _ in range(4)] for _ in range(25)]

    def function(owner, x, y):
        known, half = [x + 0, y * 1, owner.state], len(x) // 2
        for kind, first, second, third in plan:
            a, b = known[first % len(known)], known[second % len(known)]
            b = [b, b.T, b[:1], b[:, 1:2], b.mean(0), b.amax(1, keepdim=True), b.mean()][third % 7]
            if kind < 40:
                known.append((a * b).tanh() + a.T)
            elif kind < 55:
                known.append(a @ b.expand_as(a) / len(a))
            elif kind < 70:
                a.mul_(0.5).sub_(b.sin())
            elif kind < 80:
                a[:, :half] = a[:, half:] - b.expand_as(a)[:, half:]
            elif kind < 90:
                a[half:] += a[:half].relu()
            else:
                known.append(torch.cat([b.expand_as(a)[half:], a[:half].cumsum(1) / half]))
        return [each.clone() for each in known[-3:]] + [sum(known).sum(0)]

    return function


@pytest.mark.parametrize("seed", range(12))
def test_fusing_and_sharding_keep_the_order_of_reads_and_writes(monkeypatch, seed):
    monkeypatch.setattr(sharding, "SHARD_ROWS", 16)
    size, function, recorder = [6, 64, 150][seed % 3], tangle(seed), Recorder()
    torch.manual_seed(seed)
    state = torch.randn(size, size)
    mine, theirs = (SimpleNamespace(state=state.clone()) for _ in range(2))
    with parallel.using(3):
        for _ in range(3):
            inputs = torch.randn(2, size, size)
            actual = recorder.call(function, (mine, *inputs)), mine.state
            expected = function(theirs, *inputs), theirs.state
            torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
    assert recorder.refusal() is None


@pytest.mark.slow
def test_the_results_have_the_same_bits_on_any_number_of_threads():
    network = nn.Sequential(nn.Linear(9, 256), nn.ReLU(), nn.Linear(256, 256), nn.LayerNorm(256))
    owner, x = (
        SimpleNamespace(function=network, parameters=[*network.parameters()]),
        torch.randn(600, 9),
    )
    expected, recorder = Recorder().call(with_gradients, (owner, x)), Recorder()
    with parallel.using(3):
        for _ in range(100):
            torch.testing.assert_close(
                recorder.call(with_gradients, (owner, x)), expected, rtol=0, atol=0
            )
