"""Settings that cannot fit in memory are refused before anything large is built."""

from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import zoo
from zoo.nn import training_bytes


@pytest.fixture(autouse=True)
def _laptop(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9))


def test_activations_and_the_optimisers_state_count():
    network = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    outputs, parameters = 5 + 5 + 1, 20 + 6
    estimate = training_bytes(network, lambda: network(torch.zeros(1, 3)), rows=100)
    assert (estimate, network.training) == (4 * (100 * outputs + 6 * parameters), True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings", "cause"),
    [
        ("a2c", {"run.envs": 8192, "agent.n_steps": 1024}, "agent.n_steps times run.envs"),
        ("ppo", {"run.envs": 8192, "agent.n_steps": 8192}, "agent.n_steps times run.envs"),
        ("ppo", {"agent.hidden": [8192] * 16}, "agent.hidden"),
        ("sil", {"agent.sil_batch_size": "10M", "agent.buffer_size": "10M"}, "sil_batch_size"),
        ("sb3-a2c", {"run.envs": 4096, "agent.n_steps": 2048}, "rollout and batch size"),
        ("td3", {"agent.batch_size": "1M", "agent.hidden": [512, 512]}, "agent.batch_size"),
    ],
)
def test_what_cannot_fit_is_refused_and_names_the_setting(agent, settings, cause):
    with pytest.raises(zoo.ZooError, match=f"{cause}.* GB, and this machine can spare 6.0 GB"):
        zoo.train(agent, "Pendulum-v1", settings=settings)
    assert not Path("runs").exists()


@pytest.mark.slow
def test_ppo_needs_room_for_the_activations_of_a_minibatch_alone():
    settings = {"run.envs": 1024, "agent.n_steps": 512, "agent.shared_trunk": True}
    settings |= {"agent.hidden": [1024, 1024, 64]}
    assert zoo.train("ppo", "Pendulum-v1", settings=settings, dry_run=True)["run"]["envs"] == 1024
    with pytest.raises(zoo.ZooError, match="can spare"):
        zoo.train("a2c", "Pendulum-v1", settings=settings, dry_run=True)


@pytest.mark.parametrize("agent", ["bc", "td3bc"])
def test_an_offline_agents_batch_has_to_fit_too(agent):
    data = zoo.rollouts("Pendulum-v1", "random", episodes=1)
    settings = {"agent.batch_size": "1M", "agent.hidden": [1024, 1024]}
    with pytest.raises(zoo.ZooError, match=r"agent\.batch_size=1000000 takes"):
        zoo.train(agent, data=data, settings=settings)
