"""Each agent on a simulated GPU. test_cuda.py has the tests that need a real one."""

from pathlib import Path

import pytest
import torch

import zoo
from device_cases import brief_case, each_case
from simulated_gpu import simulated_gpu
from zoo.training.config import read_config
from zoo_actor_critic import A2C


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:You are trying to run")  # SB3's advice against a GPU
@each_case
def test_each_agent_trains_and_resumes_with_its_tensors_on_the_device(case):
    agent, env, options = brief_case(case, "cuda")
    with simulated_gpu():
        zoo.train(agent, env, out="run", **options | {"steps": 32})
        assert zoo.resume("run", steps=64, env=env, data=options["data"])["steps"] >= 64
    assert read_config(Path("run/config.toml"))[1]["run"]["device"] == "cuda"


@pytest.mark.parametrize(
    "mistake",
    [
        lambda here, there: here + there,
        lambda here, there: torch.cat([there[:1], here]),
        lambda here, there: here[there.long()],
        lambda here, there: there.index_select(0, here.long()),
        lambda here, there: torch.nn.Linear(2, 2)(there),
        lambda here, there: (2 * there).numpy(),
    ],
)
def test_the_simulation_refuses_what_cuda_does(mistake):
    with simulated_gpu(), pytest.raises((RuntimeError, TypeError), match="GPU"):
        mistake(torch.ones(2), torch.ones(2).to("cuda"))


class Forgetful(A2C):
    def value_loss(self, batch, values):
        return (values - torch.zeros(len(values))).square().mean()


def test_an_agent_that_leaves_a_tensor_on_the_host_fails():
    _, env, options = brief_case("a2c", "cuda")
    with simulated_gpu(), pytest.raises(RuntimeError, match="both the GPU and the host"):
        zoo.train(Forgetful, env, **options)
