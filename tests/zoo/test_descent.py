from copy import deepcopy
from functools import partial

import pytest
import torch
from torch import nn

from zoo.nn import Descent
from zoo_networks.dense import Dense


def test_it_steps_as_torchs_adam_does_and_leaves_unused_and_frozen_parameters():
    torch.manual_seed(0)
    network = nn.ModuleList([nn.Linear(3, 2), nn.Linear(1, 1)])
    network[0].bias.requires_grad_(False)
    reference, rows = deepcopy(network), torch.randn(5, 3)
    descent = Descent((network.parameters(), 0.2), eps=0.01)
    adam = torch.optim.Adam(reference.parameters(), 0.1, eps=0.01)
    for _ in range(4):
        descent.step(network[0](rows).square().sum(), lr_scale=0.5)
        adam.zero_grad()
        reference[0](rows).square().sum().backward()
        adam.step()
    torch.testing.assert_close(network.state_dict(), reference.state_dict())


def test_each_group_has_its_rate_and_the_gradient_norm_is_clipped():
    first, second = (torch.zeros(1, requires_grad=True) for _ in range(2))
    descent = Descent(([first], 1), ([second], 10), max_grad_norm=1, optimizer=torch.optim.SGD)
    assert descent.step(3 * first + 4 * second).item() == 5
    assert (first.item(), second.item()) == pytest.approx((-0.6, -8))


def test_a_rate_follows_its_function_until_a_scheduler_sets_it():
    weight, rate = torch.zeros(1, requires_grad=True), [1.0]
    descent = Descent(([weight], lambda: rate[0]), optimizer=torch.optim.SGD)
    rate[0] = 8.0
    descent.step(weight.sum(), lr_scale=0.5)
    assert weight.item() == -4

    torch.optim.lr_scheduler.LambdaLR(descent.optimizer, lambda _: 0.25)
    descent.step(weight.sum(), lr_scale=0.5)
    assert weight.item() == -5

    resumed = Descent(([weight], 100.0), optimizer=torch.optim.SGD)
    resumed.load_state_dict(descent.state_dict())
    resumed.step(weight.sum())
    assert weight.item() == -6


def test_options_in_a_group_act_as_in_torchs_adam_and_are_saved():
    options = {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.3, "weight_decay": 2.0}
    ours, theirs = (torch.ones(2, requires_grad=True) for _ in range(2))
    descent, adam = Descent(([ours], 1.0)), torch.optim.Adam([theirs], **options)
    descent.optimizer.param_groups[0].update(options)
    for _ in range(3):
        descent.step(ours.square().sum())
        state, descent = descent.state_dict(), Descent(([ours], 1.0))
        descent.load_state_dict(state)
        adam.zero_grad()
        theirs.square().sum().backward()
        adam.step()
    assert ours.tolist() == pytest.approx(theirs.tolist())


def test_it_applies_gradients_that_were_computed_elsewhere():
    weight = torch.ones(1, requires_grad=True)
    weight.grad = torch.tensor([3.0])
    Descent(([weight], 0.2), optimizer=torch.optim.SGD).apply(lr_scale=0.5)
    assert weight.item() == pytest.approx(0.7)


@pytest.mark.parametrize("optimizer", [None, partial(torch.optim.AdamW, fused=True)])
def test_averages_that_would_overrun_a_fused_kernel_are_refused(optimizer):
    descent = Descent(([torch.zeros(9, requires_grad=True)], 0.1), optimizer=optimizer)
    with pytest.raises(ValueError, match=r"exp_avg has the shape \(2,\), not \(9,\)"):
        descent.load_state_dict({0: {"exp_avg": torch.zeros(2)}})


def test_averages_that_were_stored_in_another_memory_order_give_the_same_step():
    torch.manual_seed(0)
    first = nn.Conv2d(3, 2, 2, bias=False).to(memory_format=torch.channels_last)
    images, descent = torch.randn(4, 3, 5, 5), Descent((first.parameters(), 0.1))
    descent.step(first(images).square().sum())
    second = deepcopy(first)
    resumed = Descent((second.parameters(), 0.1))
    averages = descent.state_dict()[0].items()
    resumed.load_state_dict({0: {name: value.contiguous().clone() for name, value in averages}})
    descent.step(first(images).square().sum())
    resumed.step(second(images).square().sum())
    assert torch.equal(first.weight, second.weight)


@pytest.mark.parametrize(("count", "width"), [(256, 256), (16, 512)])
def test_a_large_dense_layer_keeps_float32_precision_both_ways(count, width):
    """bfloat16 would be off by a hundred times as much."""
    layer, rows = Dense(width, width), torch.randn(count, width)
    exact = deepcopy(layer).double()
    outputs = layer(rows), exact(rows.double())
    for output in outputs:
        output.square().mean().backward()
    assert (outputs[0] - outputs[1]).abs().max() < 2e-5
    assert (layer.weight.grad - exact.weight.grad).abs().max() < 1e-7
    assert getattr(torch.backends.mkldnn, "matmul", None) is None or (
        torch.backends.mkldnn.matmul.fp32_precision != "bf16"
    )


@pytest.mark.parametrize("shape", [(16, 25), (25, 16), (16, 1, 5, 5)])
def test_muon_moves_a_wide_layer_about_as_far_in_each_direction(shape):
    """The gradient's singular values run from 1 to 16. A step's are about 0.2 * sqrt(25) * rate."""
    weights, bias = torch.zeros(shape, requires_grad=True), torch.zeros(16, requires_grad=True)
    gradient = torch.zeros(shape)
    gradient.flatten(1).diagonal().copy_(torch.arange(1, 17))
    Descent(([weights, bias], 0.1), muon=True).step((weights * gradient).sum() + bias.sum())
    moved = weights.detach().flatten(1)
    assert ((moved.diagonal() > -0.125) & (moved.diagonal() < -0.065)).all()
    assert moved.count_nonzero() == 16
    assert bias.tolist() == pytest.approx([-0.1] * 16)  # Adam's first step
