"""Networks, buffers and the like from a user's own file, with no plugin."""

import shlex
from pathlib import Path

import pytest
import torch
from gymnasium import spaces

import own_parts
import zoo
from runs import logged, mean, outcome, quick
from zoo.nn import Features, Inputs
from zoo.plugins.imports import importing

SMALL = "--set=run.evaluations=1", "--set=run.eval_episodes=2", "--steps=64", "--out=run"


def printed(output, command):
    [line] = [line for line in output.splitlines() if line.startswith(f"  zoo {command}")]
    return shlex.split(line)[1:]


@pytest.mark.parametrize("network", [own_parts.Residual, own_parts.shallow])
def test_passing_a_network_is_the_same_as_naming_it(network):
    name = f"own_parts:{network.__name__}"
    quick("a2c", "CartPole-v1", 64, "passed", settings={"agent": {"network": network}})
    quick("a2c", "CartPole-v1", 64, "named", settings={"agent.network": name})
    assert outcome("passed") == outcome("named")
    assert zoo.load("passed", imports=network).config["network"] == name


@pytest.mark.parametrize(("name", "flag"), [("Residual", "own_parts"), ("shallow", None)])
def test_a_file_that_names_a_network_needs_the_import_that_zoo_prints(command, name, flag):
    flag = flag or f"own_parts:{name}"
    output = command("train", "ppo", "CartPole-v1", f"--set=agent.network=own_parts:{name}", *SMALL)
    words = printed(output, "play")
    assert words[-2:] == ["--import", flag]
    command("eval", *words[1:], "--episodes=1")
    for refused in ("eval", *words[1:-2]), ("resume", "run"):
        assert f"--import {flag}" in command(*refused, code=2)
    assert "--import" in command("train", "ppo", "CartPole-v1", "--config=run/config.toml", code=2)


def test_naming_a_module_lets_no_file_call_its_functions(command):
    command("train", "ppo", "CartPole-v1", "--set=agent.network=own_parts:shallow", *SMALL)
    assert "--import own_parts:shallow" in command("resume", "run", "--import=own_parts", code=2)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ({"agent.network": "own_parts:Missing"}, "has no torch module"),
        ({"agent.network": "own_parts:not_flat"}, r"it gave \(2, 2, 2\)"),
        ({"agent.network": torch.nn.Tanh}, r"built as `network\(shape, hidden, activation\)`"),
        ({"agent.network": lambda *_: None}, "a lambda has none"),
        ({"agent.buffer": own_parts.Residual}, "has no subclass of zoo.Buffer"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(setting, cause):
    with pytest.raises(zoo.ZooError, match=cause):
        quick("dqn", "CartPole-v1", 64, settings=setting)
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "steps"), [("ppo", 8000), ("dqn", 4000), ("sac", 6000)])
def test_a_network_takes_a_dicts_parts_by_name_and_exports(agent, steps):
    settings = {"agent.network": own_parts.LastPrice, "env.continuous": agent == "sac"}
    settings |= {"agent.hidden": [32], "agent.learning_rate": 0.01, "run.evaluations": 1}
    if agent != "ppo":
        settings |= {"agent.learning_starts": 200, "agent.buffer_size": steps}
    result = zoo.train(agent, own_parts.Market, steps=steps, out="run", settings=settings)
    assert mean(result["score"]) > 0.95
    assert zoo.export("run", "policy.pt2", imports="own_parts")["checked"] >= 200


def test_a_table_comes_in_its_own_shape():
    inputs = Inputs(spaces.Box(-9, 9, (30, 5)))
    with importing("own_parts"):
        features = Features(inputs.shapes, "own_parts:AsItIs")
    assert (features.parts["whole"].network.shape, features.size) == ((30, 5), 150)


def test_a_buffer_and_a_backend_of_ones_own_train_and_resume():
    settings = {"agent.buffer": own_parts.Newest, "run.backend": "own_parts:Idle"}
    settings |= {"agent.learning_starts": 8, "agent.batch_size": 8}
    result = quick("dqn", "CartPole-v1", 64, "own", settings=settings)
    assert (result["backend"], result["imports"]) == ("own_parts:Idle", ["own_parts"])
    assert result["weights_imports"] == []
    quick("dqn", "CartPole-v1", 64, "usual", settings=settings | {"agent.buffer": "replay"})
    assert outcome("own") != outcome("usual")
    assert zoo.resume("own", steps=96, imports="own_parts")["steps"] == 96


def test_a_pool_of_ones_own_takes_its_settings():
    settings = {"run.pool": own_parts.Nth, "run.pool_index": 1, "run.pool_size": 0}
    quick("a2c", "soccer", 4000, "run", settings=settings | {"run.evaluations": 0})
    shares = [row["metrics"] for row in logged("run", "opponents") if row["episodes"]]
    assert {list(each.values())[1] for each in shares} == {1}


def test_a_head_of_ones_own_plays_and_is_stored():
    data = zoo.rollouts("CartPole-v1", "ppo-cartpole", head="own_parts:Fixed:1", episodes=2)
    assert set(data.actions) == {1}
    with importing("own_parts"):
        zoo.save(zoo.Head.on(zoo.load("ppo-cartpole"), "own_parts:Fixed:1"), "head.safetensors")
    assert zoo.load("head.safetensors", imports="own_parts").name == "own_parts:Fixed:1"
    with pytest.raises(zoo.ZooError, match="--import own_parts"):
        zoo.load("head.safetensors")


@pytest.mark.slow
def test_a_sweep_compares_networks_and_its_report_finds_them(command):
    words = "sweep", "--agent=a2c", "--env=CartPole-v1", "--seeds=1", "--steps=64", "--out=out"
    output = command(*words, "--grid=agent.network=own_parts:shallow,own_parts:Residual")
    report = command(*printed(output, "report"), "--episodes=2", "--no-clips", "--json")
    assert len(report["groups"]) == 2


def test_a_sweep_refuses_a_network_that_its_workers_cannot_import():
    class Local(own_parts.Residual):
        pass

    with pytest.raises(zoo.ZooError, match="cannot import Local"):
        zoo.sweep("a2c", "CartPole-v1", out="out", settings={"agent.network": Local})


def test_a_hub_folder_names_the_networks_module():
    run = quick("a2c", "toys:Clock", 16, settings={"agent.network": own_parts.Residual})["run"]
    zoo.export(run, "shared", episodes=2, imports=["toys", "own_parts"])
    assert "--import own_parts" in Path("shared/README.md").read_text()
    assert zoo.load("shared", imports="own_parts").config["network"] == "own_parts:Residual"
