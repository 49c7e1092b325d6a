"""Settings that cannot fit in memory are refused before anything large is built."""

import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import zoo
from zoo.nn import memory_limits, require_memory, training_bytes


@pytest.fixture(autouse=True)
def _laptop(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=8e9, available=8e9))
    monkeypatch.setattr(memory_limits, "PROCESS", Path("proc"))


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


V1, V2 = "cgroup cgroup rw,cpu,memory", "cgroup2 cgroup2 rw"
JOB, DOCKER = "/slurm/job_7/step_0", "/docker/abc"


def in_cgroup(membership, root, kind, files):
    """Put the process in a cgroup, with the part of the tree under `root` mounted."""
    for name, text in files.items():
        Path("c groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("c groups", name).write_text(f"{text}\n")
    Path("proc").mkdir()
    Path("proc/cgroup").write_text(f"5:pids:/elsewhere\n{membership}\n")
    mount = f"40 36 0:36 {root} c\\040groups rw shared:9 - {kind}"
    Path("proc/mountinfo").write_text(f"1 0 8:1 / / rw - ext4 /dev/sda rw\n{mount}\n")


@pytest.mark.parametrize(
    ("membership", "root", "kind", "files"),
    [
        ("0::/", "/", V2, {"memory.max": 3 * 10**9}),
        ("0::/", "/", V2, {"memory.max": "max", "memory.high": 3 * 10**9}),
        (
            f"0::{JOB}",
            "/",
            V2,
            {
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/memory.max": 3 * 10**9,
                "slurm/memory.max": 7 * 10**9,
                "slurm/job_8/memory.max": 1,
            },
        ),
        (f"4:cpu,memory:{JOB}", "/", V1, {"slurm/job_7/memory.limit_in_bytes": 3 * 10**9}),
        (f"4:memory:{DOCKER}", DOCKER, V1, {"memory.limit_in_bytes": 3 * 10**9}),
        (f"4:memory:{DOCKER}/task", DOCKER, V1, {"task/memory.limit_in_bytes": 3 * 10**9}),
        (
            f"4:memory:{DOCKER}",
            DOCKER,
            V1,
            {
                "memory.limit_in_bytes": 2**63 - 4096,
                "memory.stat": "rss 5\nhierarchical_memory_limit 3000000000",
            },
        ),
    ],
)
def test_the_limit_of_a_container_or_a_job_counts(membership, root, kind, files):
    in_cgroup(membership, root, kind, files)
    require_memory(1.9e9, "This")
    with pytest.raises(zoo.ZooError, match=r"this container or job can spare 2\.0 GB"):
        require_memory(2.1e9, "This")


def test_a_cgroup_with_no_limit_leaves_that_of_the_machine():
    in_cgroup("0::/user", "/", V2, {"user/memory.max": "max"})
    with pytest.raises(zoo.ZooError, match=r"this machine can spare 6\.0 GB"):
        require_memory(7e9, "This")


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "sil", "sb3-dqn"])
def test_each_kind_of_buffer_is_refused_in_a_small_container(agent):
    in_cgroup("0::/", "/", V2, {"memory.max": 2 * 10**9})
    with pytest.raises(zoo.ZooError, match=r"buffer.* this container or job"):
        zoo.train(agent, "CartPole-v1", settings={"agent.buffer_size": "60M"})
    assert not Path("runs").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce these")
@pytest.mark.parametrize(("name", "use"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_what_is_left_under_a_ulimit_counts(name, use):
    process, kind = psutil.Process(), getattr(psutil, name)
    earlier = process.rlimit(kind)
    process.rlimit(kind, (getattr(process.memory_info(), use) + 2 * 10**9, earlier[1]))
    try:
        require_memory(1.8e9, "This")
        require_memory(2.8e9, "This", allocated=1e9)
        with pytest.raises(zoo.ZooError, match=r"ulimit, can spare 2\.0 GB"):
            require_memory(2.2e9, "This")
    finally:
        process.rlimit(kind, earlier)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["dqn", "sb3-dqn"])
def test_a_buffer_that_fits_under_a_ulimit_is_not_counted_twice(monkeypatch, agent):
    def room():
        return 3.2e9 - (psutil.Process().memory_info().vms - start)

    settings = {"run.evaluations": 0, "run.envs": 1}
    zoo.train(agent, "CartPole-v1", steps=8, settings=settings)  # for its imports
    start = psutil.Process().memory_info().vms
    monkeypatch.setattr("zoo.nn.memory.room_under_rlimits", room)
    settings["agent.buffer_size"] = "50M"  # of about 50 bytes each
    assert zoo.train(agent, "CartPole-v1", steps=8, settings=settings)["status"] == "finished"


def test_on_a_gpu_what_is_free_counts_and_what_torch_has_cached(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (2e9, 80e9))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 4e9)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: 3e9)
    require_memory(3e9, "This", "cuda")
    with pytest.raises(zoo.ZooError, match=r"the GPU can spare 3\.0 GB"):
        require_memory(3.1e9, "This", "cuda")
