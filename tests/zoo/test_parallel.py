"""The threads of a run, and the convolutions that use them."""

import threading

import pytest
import torch
from torch import nn

import zoo
from zoo import parallel


def fraction_on(threads, count, seconds_with, iterations=3000):
    """Return the fraction of iterations that use `count` threads, given their time on each."""
    used = []
    for _ in range(iterations):
        used.append(threads.count)
        threads.record(seconds_with(threads.count))
    return used.count(count) / iterations


def test_a_run_keeps_to_the_fastest_number_of_threads_as_the_load_changes():
    threads = parallel.Threads(8, prepare=print)
    assert fraction_on(threads, 8, lambda count: 0.08 / count) > 0.95
    assert fraction_on(threads, 2, lambda count: 0.08 / count if count <= 2 else 0.1 * count) > 0.9
    assert fraction_on(threads, 8, lambda count: 0.08 / count) > 0.85


def test_each_uses_the_threads_and_keeps_the_order():
    both_started = threading.Barrier(2, timeout=60)

    def doubled(item):
        if item < 2:
            both_started.wait()
        return 2 * item

    with parallel.using(2):
        assert parallel.each(doubled, range(5)) == [0, 2, 4, 6, 8]
        with pytest.raises(ZeroDivisionError):
            parallel.each(lambda item: 1 / item, [1, 0])
    assert parallel.threads() == 1


@pytest.mark.parametrize("order", [1, 2])
def test_convolutions_in_shards_give_the_gradients_of_a_plain_network(order):
    network = zoo.lookup("network", "cnn-small")((4, 42, 42), [8], nn.Tanh)
    images, parameters = torch.rand(33, 4, 42, 42), list(network.parameters())

    def gradients(module):
        loss = module(images).square().mean()
        for _ in range(order):
            result = torch.autograd.grad(loss, parameters, create_graph=order > 1)
            loss = sum(each.square().sum() for each in result)
        return result

    with parallel.using(2):
        torch.testing.assert_close(
            gradients(network), gradients(nn.Sequential(*network)), rtol=1e-4, atol=1e-4
        )
