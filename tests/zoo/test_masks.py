"""Action masks. `tasks.Gate` raises on an illegal action, so most tests pass by not raising."""

import json
import math
import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium import spaces

import habits
import tasks
import zoo
import zoo.testing
import zoo_offline
from runs import TAXI, mean, quick, resumes_exactly
from zoo import rl
from zoo.envs.config import EnvConfig
from zoo.envs.wrappers.monitor import Monitor
from zoo.nn import Inputs
from zoo.policies.opponents import describe
from zoo.protocols.policy import RandomPolicy
from zoo.show.game import Game
from zoo.show.panel import Panel

GATE = "tasks:Gate"
SMALL = {"agent.n_steps": 4, "agent.hidden": [8]}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    out = tmp_path_factory.mktemp("gate") / "run"
    return quick("ppo", GATE, 6000, out, settings={"agent.n_steps": 32, "agent.batch_size": 32})[
        "run"
    ]


def test_an_illegal_action_has_no_probability_entropy_or_gradient():
    logits = torch.tensor([[0.0, 5.0, math.log(3)]], requires_grad=True)
    outputs = rl.masked(logits, torch.tensor([[True, False, True]]))
    distribution = rl.Categorical(spaces.Discrete(3))
    log_prob, entropy = distribution.log_prob_and_entropy(outputs, torch.tensor([[2]]))
    assert log_prob.exp().item() == pytest.approx(0.75)
    assert entropy.item() == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))
    log_prob.backward()
    assert logits.grad[0].tolist() == pytest.approx([-0.25, 0, 0.25])


def test_random_play_is_uniform_over_the_legal_actions():
    policy = RandomPolicy(spaces.Discrete(1), spaces.MultiDiscrete([2, 3], start=[0, 5]))
    policy.rng, observations = np.random.default_rng(0), np.zeros(400, int)
    policy = policy.conditioned(np.tile([False, True, True, False, True], (400, 1)))
    actions, counts = np.unique(policy.act(observations, False), axis=0, return_counts=True)
    assert (actions.tolist(), counts.min() > 170) == ([[1, 5], [1, 7]], True)
    tried = np.tile([[1, 7], [1, 6]], (200, 1))
    assert np.exp(policy.log_probabilities(observations, tried))[:2].tolist() == [0.5, 0]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["method", "info", "observation"])
@pytest.mark.parametrize("more", [{"env.start": -1}, {"env.entries": 2, "env.frame_stack": 2}])
def test_each_convention_is_found_in_train_eval_play_and_collect(by, more):
    run = quick("ppo", GATE, 64, settings=SMALL | {"env.by": by} | more)["run"]
    for head in (None, "epsilon:0.5"):
        assert zoo.evaluate(GATE, run, head=head, episodes=8, deterministic=False)["episodes"] == 8
    assert zoo.play(GATE, run, record="a.gif", deterministic=False)["episodes"] == 1
    data = zoo.rollouts(GATE, run, head="epsilon:1", episodes=3)
    entries = more.get("env.entries", 1)
    assert data.action_masks.sum(1).tolist() == [2 * entries] * 18
    np.testing.assert_allclose(data.log_probabilities, entries * np.log(0.5))


@pytest.mark.parametrize("wrapper", ["FlattenObservation", "tasks:Bonus"])
@pytest.mark.parametrize("by", ["method", "info", "observation"])
def test_masks_pass_through_wrappers(by, wrapper):
    result = zoo.evaluate(GATE, "random", settings={"env.by": by, "env.wrappers": wrapper})
    assert mean(result) == pytest.approx(7.5, abs=0.8)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["a2c", "ppo", "sil", "lider"])
def test_each_agent_keeps_to_masks_and_resumes_exactly(stop_at, agent):
    assert resumes_exactly(stop_at, agent, GATE, 256, SMALL | {"env.by": "info"})


@pytest.mark.slow
def test_masks_reach_the_agent_from_workers():
    settings = SMALL | {"env.by": "info", "run.workers": True, "run.envs": 2, "run.evaluations": 0}
    assert quick("a2c", GATE, 64, settings=settings)["steps"] == 64


@pytest.mark.slow
def test_a_batched_env_gives_masks_for_all_its_envs(plug):
    plug(
        zoo_register_envs=lambda register: register(
            "gate", lambda: tasks.Gate(), vector=tasks.GateBatch
        )
    )
    assert quick("ppo", "gate", 64, settings=SMALL)["steps"] == 64
    zoo.testing.check("gate")


@pytest.mark.slow
def test_ppo_learns_the_best_legal_action(trained):
    assert mean(zoo.evaluate(GATE, trained, episodes=300)) == pytest.approx(35 / 3, abs=0.3)


def test_predict_takes_masks_as_sb3_contrib_does_and_needs_them(trained):
    policy, observation = zoo.load(trained), np.zeros(1, np.float32)
    assert policy.predict(observation, action_masks=[1, 1, 0, 0])[0] == 1
    masks = np.array([[1, 0, 0, 0], [0, 1, 0, 1]], bool)
    assert policy.predict(np.zeros((2, 1)), action_masks=masks)[0].tolist() == [0, 3]
    for wrong, cause in (
        (None, "`action_masks`"),
        ([1, 1], "has 2 entries"),
        ([0] * 4, "no legal"),
    ):
        with pytest.raises(zoo.ZooError, match=cause):
            policy.predict(observation, action_masks=wrong)
    with pytest.raises(zoo.ZooError, match="`action_masks`"):
        policy.act(observation[None], True)


def test_a_softmax_head_spreads_over_the_legal_actions(trained):
    head = zoo.Head.on(zoo.load(trained), "softmax:1e9").conditioned(np.array([[1, 0, 1, 0]], bool))
    np.testing.assert_allclose(head.probabilities(np.zeros((1, 1))), [[0.5, 0, 0.5, 0]], atol=1e-6)


def test_a_mirrored_observation_gets_a_mirrored_mask():
    class Sided(tasks.Gate):
        mirror = zoo.Mirror(observation_signs=[-1], action_order=[3, 2, 1, 0])

        def shown(self):
            return np.array([(-1) ** self.steps], np.float32)

    for mode in ("canonical", "augment"):
        result = quick("a2c", lambda: Sided(), 160, settings=SMALL | {"agent.mirror": mode})
        assert result["score"]["episodes"] >= 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ppo", GATE, "--set=env.size=3"], "tasks:Gate has 3 entries, and the actions need 4"),
        (["ppo", GATE, "--set=env.size=5", "--set=env.by=info"], "has 5 entries"),
        (["ppo", GATE, "--set=env.stuck=true"], "tasks:Gate has no legal action"),
        (["ppo", "FrozenLake-v1", "--set=env.action_masks=true"], "gave no action mask"),
        (
            ["sb3-dqn", GATE],
            "masks, which --set env.action_masks=false turns off. These can: a2c, ppo, ddpg, td3",
        ),
    ],
)
def test_a_fault_exits_2_before_anything_is_written(command, words, cause):
    assert cause in command("train", *words, code=2)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_masks_can_be_turned_off():
    run = quick("a2c", TAXI, 32, settings=SMALL | {"env.action_masks": False})["run"]
    assert zoo.load(run).predict(0)[0] in range(6)
    with_masks, without = (
        zoo.rollouts(TAXI, "random", episodes=2, settings={"env.action_masks": value})
        for value in (None, False)
    )
    assert (with_masks.rewards.min(), without.rewards.min(), without.action_masks) == (
        -1,
        -10,
        None,
    )


@pytest.mark.slow
@pytest.mark.skipif(TAXI != "Taxi-v4", reason="the fixture needs Taxi-v4")
def test_weights_and_runs_of_format_1_go_on_without_masks():
    fixture = Path(__file__).parents[1] / "fixtures/masks-1"
    shutil.copytree(fixture, "run")
    expected = json.loads(Path("run/expected.json").read_text())
    assert mean(zoo.evaluate(weights="run", episodes=4, deterministic=False)) == expected["return"]
    masked = zoo.evaluate(
        weights="run", episodes=4, deterministic=False, settings={"env.action_masks": True}
    )
    assert mean(masked) >= -200 > expected["return"]
    zoo.resume("run", steps=128, progress=False)
    assert zoo.load("run/last.safetensors").predict(0)[0] in range(6)
    assert (
        mean(zoo.evaluate(weights="run/last.safetensors", episodes=4, deterministic=False)) < -200
    )


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["bc", "bcq", "cql"])
def test_offline_agents_learn_from_a_datasets_masks(trained, agent):
    zoo_offline.collect(GATE, trained, heads="epsilon:0.3", episodes=60, out="data", seed=0)
    [data] = zoo.Dataset.read("data")
    assert data.action_masks.shape == (360, 4)
    settings = {"agent.hidden": [16], "agent.learning_rate": 0.01, "agent.batch_size": 64}
    run = quick(agent, GATE, 300, data="data", settings=settings)["run"]
    assert mean(zoo.evaluate(GATE, run, episodes=200)) > 11


def test_a_q_target_takes_the_best_legal_action():
    data = zoo.rollouts(GATE, "random", episodes=1)
    env = SimpleNamespace(
        single_observation_space=data.observation_space, single_action_space=data.action_space
    )
    cql = zoo.lookup("agent", "cql")
    agent = cql(zoo.Setup(env, np.random.default_rng(0), "cpu", data=data), cql.Settings())
    agent.policy.q.head.weight.data.zero_()
    agent.policy.q.head.bias.data = torch.tensor([1.0, 2, 4, 8])
    agent.target.catch_up()
    inputs, masks = {"vector": torch.zeros(2, 1)}, torch.tensor([[1, 1, 0, 0], [1, 0, 1, 0]]).bool()
    batch = rl.Transitions(inputs, None, torch.ones(2), torch.full((2,), 0.5), inputs, None, masks)
    assert agent.q_target(batch).tolist() == [2, 3]


@pytest.mark.slow
def test_candidates_are_fitted_and_ranked_with_masks(trained):
    zoo_offline.collect(GATE, "random", episodes=200, out="data", seed=0)
    zoo_offline.candidates("data", "cql", out="fits", heads="epsilon:0.1", steps=300)
    [row] = zoo_offline.ope("data", "fits", steps=200, gamma=1, truth=True, env=GATE)["candidates"]
    assert row["estimates"]["DM"]["value"] == pytest.approx(row["truth"]["value"], abs=1.5)


def test_the_off_policy_collector_stores_the_masks_of_both_ends():
    env = Monitor(zoo.make_vec(partial(tasks.Gate, "observation"), 2), 0)
    inputs = Inputs(env.single_observation_space)
    setup = zoo.Setup(env, np.random.default_rng(0), "cpu")
    collector = rl.TransitionCollector(setup, inputs, np.asarray, gamma=1)
    for _ in range(6):
        rows = collector.collect(lambda parts: parts["action_masks"].int().argmax(1).numpy())
        batch = rl.Transitions.from_rows(rows, inputs)
        assert batch.action_masks.equal(batch.observations["vector"][:, 1:].bool())
        assert batch.next_action_masks.equal(batch.next_observations["vector"][:, 1:].bool())


def test_the_panel_greys_out_illegal_actions(trained):
    game = Game(describe(EnvConfig.of(GATE)), zoo.load(trained), False, 0)
    _, bars = Panel(game, "policy")._action_bars()
    assert [bar.legal for bar in bars] == game.env.unwrapped.action_masks()
    assert all(bar.end == 0 and not bar.value for bar in bars if not bar.legal)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["method", "info", "observation"])
def test_the_check_plays_legal_actions(by):
    zoo.testing.check(GATE, settings={"env.by": by})


@pytest.mark.parametrize("by", ["method", "info", "observation"])
def test_a_wrapper_that_would_play_illegal_actions_is_an_error(by):
    sticky = {"name": "StickyAction", "repeat_action_probability": 0.5}
    with pytest.raises(zoo.ZooError, match="do not fit the actions"):
        zoo.evaluate(tasks.Gate, "random", settings={"env.by": by, "env.wrappers": [sticky]})


def test_a_mask_may_be_a_property():
    class WithProperty(tasks.Gate):
        action_masks = property(tasks.Gate.mask)

    assert mean(zoo.evaluate(lambda: WithProperty(by="none"), "random")) > 6


class MaskAfterReset(habits.Walk):
    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.ones(self.action_space.n, np.int8)}


def test_a_mask_that_reset_lacks_is_refused_by_every_command(command):
    env, cause = f"{__name__}:MaskAfterReset", "in the info of step, and not in that of reset"
    assert cause in command("train", "ppo", env, code=2)
    assert cause in command("eval", env, "--weights=random", code=2)
    assert cause in command("check", env, code=1)
    command("eval", env, "--weights=random", "--set=env.action_masks=false")
