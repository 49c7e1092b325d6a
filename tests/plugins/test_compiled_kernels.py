"""Each kernel of the compiled backend against torch's autograd, on random inputs."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from zoo import parallel, rl
from zoo_compiled import layers, losses, programs
from zoo_compiled.kernels import zeros
from zoo_compiled.networks import Dense, Pass, values_of
from zoo_compiled.products import product, weight_gradients
from zoo_compiled.programs import Helpers, Program, run

ROWS = 37
RNG = np.random.default_rng(0)


def random(*shape):
    return RNG.standard_normal(shape, np.float32)


def leaf(array):
    return torch.tensor(array, requires_grad=True)


def close(actual, expected, tolerance=1e-5):
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else expected
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def batch():
    """Return a shuffled choice among twice as many stored rows, and equal weights."""
    return RNG.permutation(2 * ROWS)[:ROWS], np.full(ROWS, 1 / ROWS, np.float32)


@pytest.mark.parametrize("rows", [1, 7, 50])
@pytest.mark.parametrize(("terms", "columns"), [(1, 1), (5, 17), (300, 119), (64, 64)])
def test_a_product_of_any_shape_is_right_and_writes_nothing_else(rows, terms, columns):
    a, b, frame = random(terms, rows).T, random(terms, columns), random(rows + 2, columns + 2)
    expected = frame.copy()
    expected[1:-1, 1:-1] += a.astype(float) @ b
    run(*product(a, b, frame[1:-1, 1:-1], frame[1:-1, 1:-1]))
    close(frame, expected, 1e-4)


@pytest.mark.parametrize(("terms", "columns"), [(64, 128), (65, 300), (200, 129), (20, 256)])
def test_skipping_zeros_changes_no_bit_of_a_product(terms, columns):
    a, b, bias = random(ROWS, terms).clip(0), random(terms, columns), random(columns)
    a[0], a[1], a[2, -1] = 0, 1, np.nan
    dense, sparse = zeros(2, ROWS, columns)
    run(*product(a, b, dense, bias), *product(a, b, sparse, bias, is_sparse=True))
    close(sparse, a.astype(float) @ b + bias, 1e-4)
    np.testing.assert_array_equal(sparse, dense)


@pytest.mark.parametrize("sparse", [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize(("height", "width"), [(150, 131), (131, 3), (5, 128)])
def test_each_way_to_the_weights_gradients_is_right(height, width, sparse):
    inputs, upstream, out = (
        random(70, height).clip(0),
        random(70, width).clip(0),
        zeros(height, width),
    )
    run(*weight_gradients(inputs, upstream, out, *sparse))
    close(out, inputs.T.astype(float) @ upstream, 1e-4)


def test_relu_keeps_nan():
    run(layers.relu(x := np.float32([-2, 0, 3, np.nan, np.inf])))
    np.testing.assert_array_equal(x, [0, 0, 3, np.nan, np.inf])


def test_tanh_is_exact_to_float32_and_keeps_nan():
    x = np.r_[np.linspace(-12, 12, 100_001), 1e-20, np.inf, np.nan].astype(np.float32)
    expected = np.tanh(x.astype(float))
    run(layers.tanh(x))
    np.testing.assert_allclose(x, expected, rtol=4e-7)


def test_a_kernel_refuses_an_array_that_it_would_misread():
    with pytest.raises(TypeError, match="tanh takes"):
        layers.tanh(np.zeros(4))
    with pytest.raises(TypeError, match="tanh takes"):
        layers.tanh(zeros(4)[::2])


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.SiLU])
def test_a_pass_gives_torchs_outputs_and_gradients(activation):
    linears = nn.Linear(5, 70), nn.Linear(70, 9), nn.Linear(9, 3)
    module = nn.Sequential(linears[0], activation(), linears[1], activation(), linears[2])
    inputs, upstream, at_inputs = leaf(random(ROWS, 5)), random(ROWS, 3), zeros(ROWS, 2)
    (outputs := module(inputs)).backward(torch.tensor(upstream))

    network, rows = Dense(module), slice(None)
    passed = Pass(network, inputs.detach().numpy())
    gradients = {p: zeros(*values_of(p).shape) for p in module.parameters()}
    run(*(call for task in network.transposing(first=0) for call in task))
    run(*passed.forward(rows), *passed.backward(rows, upstream, gradients, at_inputs))
    close(passed.outputs, outputs)
    close(at_inputs, inputs.grad[:, -2:])
    for parameter, gradient in gradients.items():
        close(gradient.T, parameter.grad)


def test_the_categorical_kernel_with_masks():
    distribution, (rows, _) = rl.Categorical(spaces.MultiDiscrete([3, 4])), batch()
    actions, masks = RNG.integers([3, 4], size=(2 * ROWS, 2)), RNG.random((2 * ROWS, 7)) < 0.5
    np.put_along_axis(masks, actions + np.array([0, 3]), True, axis=1)
    logits = leaf(3 * random(ROWS, 7))
    legal = rl.masked(logits, torch.tensor(masks[rows]))
    expected = distribution.log_prob_and_entropy(legal, torch.tensor(actions[rows]))

    results, gradients = zeros(2, ROWS), zeros(2, ROWS, 7)
    inputs = logits.detach().numpy(), np.array([3, 4]), rows, masks, actions
    run(losses.categorical(*inputs, *results, *gradients))
    for result, gradient, reference in zip(results, gradients, expected, strict=True):
        close(result, reference)
        close(gradient, torch.autograd.grad(reference.sum(), logits, retain_graph=True)[0])


def test_the_gaussian_kernel():
    distribution, (rows, _) = rl.Gaussian(spaces.Box(-1, 1, (3,))), batch()
    distribution.log_std.data = torch.tensor([-0.5, 0.0, 0.7])
    means, actions = leaf(random(ROWS, 3)), random(2 * ROWS, 3)
    expected = distribution.log_prob_and_entropy(means, torch.tensor(actions[rows]))
    expected[0].sum().backward()

    results, (at_means, at_log_std) = zeros(2, ROWS), zeros(2, ROWS, 3)
    inputs = means.detach().numpy(), values_of(distribution.log_std), rows, actions
    run(losses.gaussian(*inputs, *results, at_means, at_log_std))
    close(results, torch.stack(expected))
    close(at_means, means.grad)
    close(at_log_std.sum(0), distribution.log_std.grad, 1e-4)


def test_the_policy_gradient_kernel():
    log_probs, advantages, (_, weights) = leaf(random(ROWS)), random(ROWS), batch()
    (loss := rl.policy_gradient_loss(log_probs, torch.tensor(advantages))).backward()
    gradients, totals = zeros(ROWS), zeros(5)
    run(losses.policy_gradient(values_of(log_probs), advantages, weights, gradients, totals))
    close(gradients, log_probs.grad)
    close(totals[losses.POLICY_LOSS], loss)


def test_the_clipped_surrogate_kernel():
    log_probs, old, advantages = leaf(random(ROWS) / 4), random(2 * ROWS) / 4, random(ROWS)
    rows, weights = batch()
    log_ratios = log_probs - torch.tensor(old[rows])
    loss = -rl.clipped_surrogate(log_ratios.exp(), torch.tensor(advantages), 0.2).mean()
    loss.backward()
    gradients, totals = zeros(ROWS), zeros(5)
    inputs = values_of(log_probs), rows, old, advantages, weights
    run(losses.clipped_surrogate(*inputs, 0.2, gradients, totals))
    close(gradients, log_probs.grad)
    assert 0 < (gradients == 0).sum() < ROWS
    expected = loss, rl.approx_kl(log_ratios), rl.clip_fraction(log_ratios, 0.2)
    close(
        totals[[losses.POLICY_LOSS, losses.APPROX_KL, losses.CLIP_FRACTION]], torch.stack(expected)
    )


def test_the_value_error_kernel():
    values, returns, (rows, weights) = leaf(random(ROWS)), random(2 * ROWS), batch()
    loss = nn.functional.mse_loss(values, torch.tensor(returns[rows]))
    (0.3 * loss).backward()
    gradients, totals = zeros(ROWS), zeros(5)
    run(losses.value_error(values_of(values), rows, returns, weights, 0.3, gradients, totals))
    close(gradients, values.grad)
    close(totals[losses.VALUE_LOSS], loss)


def test_the_q_error_kernel():
    values, targets, weights = leaf(random(ROWS)), random(ROWS), abs(random(ROWS))
    (loss := rl.q_loss(values, torch.tensor(targets), torch.tensor(weights))).backward()
    gradients, totals = zeros(ROWS), zeros(3)
    run(losses.q_error(values_of(values), targets, weights, 1 / ROWS, gradients, totals))
    close(gradients, values.grad)
    close(totals[[losses.CRITIC_LOSS, losses.MEAN_Q]], torch.stack([loss, values.mean()]))


def test_the_deterministic_policy_gradient_kernel():
    outputs, of_q, totals = leaf(random(ROWS, 2)), random(ROWS, 2), zeros(3)
    values = (outputs.tanh() * torch.tensor(of_q)).sum(1)  # a critic that is linear in the action
    (loss := -values.mean() + 0.1 * outputs.square().mean()).backward()
    inputs = [each.detach().numpy() for each in (outputs, outputs.tanh(), values)]
    run(losses.deterministic_policy_gradient(*inputs, 0.1, 1 / ROWS, of_q, totals))
    close(of_q, outputs.grad)
    close(totals[losses.ACTOR_LOSS], loss)


def test_advantages_are_standardised_over_the_active_rows():
    active, stored = np.float32([1, 0, 1, 1]), np.float32([1, 50, 2, 3])
    weights, advantages = zeros(2, 4)
    run(losses.weigh(np.arange(4), active, stored, True, weights, advantages))
    close(weights, active / 3)
    close(advantages[[0, 2, 3]], [-1, 0, 1])


@pytest.mark.slow
def test_each_stage_waits_for_the_one_before_on_any_number_of_threads():
    rows = zeros(2, 8, 5000)
    # Each task reads what another task wrote in the stage before.
    stages = [
        [[layers.sum_rows(rows[t % 2, i : i + 2], rows[1 - t % 2, i])] for i in range(8)]
        for t in range(10)
    ]
    program = Program(stages, Helpers(), programs.WORTH_WAKING)
    with parallel.using(3):
        for _ in range(200):
            rows[0] = np.arange(8)[:, None] == 7
            program.run()
            # Pascal's triangle: the 1 in the last row reaches row i in C(10, 7 - i) ways.
            assert (rows[0].T == [120, 210, 252, 210, 120, 45, 10, 1]).all()


@pytest.mark.slow
def test_a_started_program_is_complete_before_the_next_one_runs():
    rows, helpers = zeros(3, 8, 5000), Helpers()
    first, second = (
        Program([[[layers.sum_rows(rows[t], out)] for out in rows[t + 1]]], helpers, 10**7)
        for t in range(2)
    )
    with parallel.using(3):
        for value in range(200):
            rows[0] = value
            first.start()
            second.run()
            assert (rows[2] == 64 * value).all()


def test_a_sum_is_rounded_alike_wherever_its_arrays_lie():
    values, sums = np.random.default_rng(1).standard_normal((3, 24), np.float32), set()
    arrays = sorted((zeros(24) for _ in range(400)), key=lambda array: array.ctypes.data)
    for neighbours in *(arrays[first : first + 4] for first in range(0, 400, 4)), arrays[::100]:
        for array, row in zip(neighbours, values, strict=False):
            array[...] = row
        run(losses.policy_gradient(*neighbours, totals := zeros(8)))
        sums.add(totals[0])
    assert len(sums) == 1
