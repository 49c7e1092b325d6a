"""Which device `--device auto` chooses where there is a GPU."""

import pytest

import toys
import zoo
from device_cases import brief_case
from runs import outcome
from simulated_gpu import simulated_gpu
from variants import Frozen

TORCH = {"run.backend": "torch"}


def chosen(agent, env, settings=None):
    with simulated_gpu():
        return zoo.train(agent, env, settings=settings, dry_run=True)["run"]["device"]


def test_a_small_dense_network_stays_on_the_cpu_with_the_compiled_backend():
    assert chosen("ppo", "CartPole-v1") == chosen(Frozen, "CartPole-v1") == "cpu"
    for settings in TORCH, {"agent.hidden": [1024, 1024]}, {"agent.recurrent": "gru"}:
        assert chosen("ppo", "CartPole-v1", settings) == "cuda"
    assert chosen("ppo", toys.cue("small image", "Box")) == "cuda"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "device"),
    [("masks, dqn", "cpu"), ("gail", "cpu"), ("bcq", "cpu"), ("lstm", "cuda"), ("sb3-sac", "cuda")],
)
def test_a_run_is_the_same_as_one_that_names_the_chosen_device(case, device):
    for asked_for in "auto", device:
        agent, env, options = brief_case(case, asked_for)
        with simulated_gpu():
            zoo.train(agent, env, out=asked_for, **options | {"steps": 32})
    assert outcome("auto") == outcome(device)


def test_choosing_opens_no_more_envs():
    def opened(device):
        envs = []

        def env():
            envs.append(toys.Clock(3))
            return envs[-1]

        assert chosen("ppo", env, TORCH | {"run.device": device}) == "cuda"
        return len(envs)

    assert opened("auto") == opened("cuda")
