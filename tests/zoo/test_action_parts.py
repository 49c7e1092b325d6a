"""Dict and Tuple actions, from the maths to each command."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import zoo
from action_parts import Aim, Duel, Orders, batch_of_orders
from runs import logged, mean, quick, resumes_exactly
from zoo import rl
from zoo.nn import Bounds
from zoo.protocols import masks
from zoo.protocols.policy import RandomPolicy
from zoo.testing import check

MIXED = spaces.Dict(amount=spaces.Box(0, 10, (1,)), kind=spaces.Discrete(2, start=5))
ORDERS = "action_parts:Orders"
NARROW = {"agent.log_std_init": -1}
PLAIN = {"env.masks": "info", "env.has_extras": False}
SET_PLAIN = [f"--set={key}={value}" for key, value in PLAIN.items()]
SMALL = {"agent.n_steps": 4, "agent.hidden": [8]}


def test_a_joint_distribution_sums_its_parts():
    joint = rl.distribution_for(MIXED)
    outputs = torch.tensor([[0, math.log(3), 0.5]])  # the logits, and then the mean
    log_prob, entropy = joint.log_prob_and_entropy(outputs, torch.tensor([[1, 1.5]]))
    assert log_prob.item() == pytest.approx(math.log(0.75) - 0.5 - 0.918939)
    assert entropy.item() == pytest.approx(0.562335 + 1.418939)
    action = joint.for_env(joint.mode(outputs.numpy()))
    assert (action["kind"].tolist(), action["amount"].tolist()) == ([6], [[7.5]])
    assert joint.from_env(action).tolist() == [[1, 0.5]]


def test_masks_leave_the_means_alone():
    outputs = rl.masked(torch.tensor([[1.0, 2, 3]]), torch.tensor([[True, False]]))
    assert outputs[0].tolist() == pytest.approx([1, rl.ILLEGAL, 3])


def test_bounds_scale_each_box():
    bounds = Bounds(Aim.action_space)
    action = bounds.for_env(np.array([[0.5, -1, 3]]))
    assert (action["angle"].tolist(), action["push"][0].tolist()) == ([45], [[[0], [2]]])
    assert bounds.from_env(action).tolist() == [[0.5, -1, 1]]


def test_nested_masks_are_laid_out_in_the_order_of_the_space():
    given = {"product": [0, 1, 1], "extras": {"lanes": ([1, 0], [0, 0, 1])}, "amount": None}
    flat = masks.flattened(Orders().action_space, given)
    assert flat.astype(int).tolist() == [[1, 1, 1, 1, 1, 0, 0, 0, 1, 0, 1, 1]]
    with pytest.raises(ValueError, match="has the key 'produce'"):
        masks.flattened(Orders().action_space, {"produce": [0, 1, 1]})


def test_random_play_is_legal_and_knows_its_density():
    policy = RandomPolicy(spaces.Discrete(1), MIXED).conditioned(np.array([[False, True]] * 9))
    actions = policy.act(np.zeros(9, int), False)
    assert actions["kind"].tolist() == [6] * 9
    assert policy.log_probabilities(np.zeros(9, int), actions) == pytest.approx(-math.log(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [("ppo", {}), ("a2c", {"env.masks": "flat", "env.as_tuple": True}), ("sil", {})],
)
def test_actor_critics_learn_a_choice_with_an_amount(agent, settings):
    result = zoo.train(agent, Orders, steps="40k", settings=NARROW | settings, progress=False)
    assert result["best"]["metrics"]["return"] > 7.3  # of 8, where random play has 3.2


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sac", "td3", "ddpg"])
def test_off_policy_agents_learn_a_dict_of_boxes(agent):
    settings = {"agent.hidden": [32, 32], "agent.learning_starts": 200}
    result = zoo.train(agent, Aim, steps=6000, settings=settings, progress=False)
    assert result["best"]["metrics"]["return"] > -0.15  # standing still has -0.4


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    out, settings = tmp_path_factory.mktemp("parts") / "run", NARROW | PLAIN
    return zoo.train("ppo", ORDERS, steps="30k", out=out, settings=settings, progress=False)["run"]


@pytest.mark.slow
def test_gail_learns_from_collected_episodes(expert, command):
    words = ORDERS, *SET_PLAIN
    command("collect", *words, "--weights", expert, "--episodes=200", "--out=data")
    run = command("train", "gail", *words, "--data=data", "--steps=160k", "--json")["run"]
    assert mean(command("eval", *words, "--weights", run, "--json")) > 5  # random play has 3.9


@pytest.mark.slow
def test_the_commands_take_the_weights(expert, command):
    assert mean(command("eval", ORDERS, "--weights", expert, "--json")) > 7.3
    assert mean(command("eval", ORDERS, "--weights=random", *SET_PLAIN, "--json")) > 3.5
    command("play", ORDERS, "--weights", expert, "--record=play.gif", "--episodes=1")
    assert Path("play.gif").exists()
    policy = zoo.load(expert)
    legal = {"product": [1, 1, 0]}
    action, _ = policy.predict(np.float32([0, 1, 0, 0]), action_masks=legal)
    assert action in Orders(has_extras=False).action_space
    assert (action["product"], action["amount"][0]) == (2, pytest.approx(50, abs=10))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["onnx", "pt2"])
@pytest.mark.parametrize("where", ["method", "observation"])
def test_an_export_has_an_output_for_each_part(suffix, where):
    settings = SMALL | {"env.masks": where, "agent.recurrent": "gru" if where == "method" else None}
    run = quick("a2c", Orders, 64, settings=settings)["run"]
    result = zoo.export(run, f"policy.{suffix}", env=Orders, episodes=4)
    assert [tuple(port.values()) for port in result["outputs"][:4]] == [
        ("action.amount", (1,), "float32"),
        ("action.extras.gifts", (2,), "int8"),
        ("action.extras.lanes", (2,), "int64"),
        ("action.product", (), "int64"),
    ]


@pytest.mark.slow
def test_a_dict_of_boxes_exports():
    run = quick("sac", Aim, 16, settings={"agent.hidden": [8]})["run"]
    result = zoo.export(run, "policy.onnx", env=Aim, episodes=4)
    assert [port["name"] for port in result["outputs"]] == ["action.angle", "action.push.0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env", "more"),
    [
        ("ppo", Orders, {"env.masks": "method"}),
        ("sil", Orders, {"env.masks": "info", "env.as_tuple": True, "run.workers": True}),
        ("a2c", Orders, {"env.masks": "observation", "env.frame_stack": 2}),
        ("a2c", Duel, {}),
        ("td3", Aim, {"agent.learning_starts": 20, "agent.batch_size": 8}),
    ],
)
def test_runs_resume_exactly(stop_at, agent, env, more):
    assert resumes_exactly(stop_at, agent, env, 300, SMALL | {"agent.n_steps": 3} | more)


@pytest.mark.slow
def test_the_compiled_backend_agrees_with_torch():
    def losses(backend):
        settings = SMALL | {"env.masks": "info", "run.backend": backend}
        result = quick("ppo", Orders, 160, settings=settings)
        assert result["backend"] == backend
        return [row["metrics"]["entropy"] for row in logged(result["run"], "update")]

    assert losses("compiled") == pytest.approx(losses("torch"), rel=1e-4)


@pytest.mark.slow
def test_self_play_and_vector_envs_take_parts():
    duel = zoo.train("ppo", Duel, steps="20k", settings=NARROW, progress=False)
    assert duel["best"]["metrics"]["win"] > 0.9
    batch = quick("ppo", batch_of_orders, "20k", settings=NARROW | {"env.masks": "info"})
    assert batch["best"]["metrics"]["return"] > 7


@pytest.mark.slow
@pytest.mark.parametrize("where", ["", "info"])
def test_the_conformance_kit_passes_them(where):
    check(ORDERS, settings={"env.masks": where})
    check("ppo", env=ORDERS, settings={"env.masks": where})


@pytest.mark.parametrize("agent", ["sac", "dqn", "sb3-ppo"])
def test_an_agent_that_cannot_take_them_names_those_that_can(command, agent):
    output = command("train", agent, ORDERS, code=2)
    assert "These can: a2c, " in " ".join(output.split())
    assert not Path("runs").exists()
