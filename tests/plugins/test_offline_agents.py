import json
import math
import shutil
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import toys
import zoo
import zoo_offline
from runs import outcome
from zoo import rl
from zoo.envs.wrappers.monitor import Monitor
from zoo.storage import archive
from zoo_offline.agents.td3bc import actor_loss

QUICK = {"agent.hidden": [16], "agent.batch_size": 32, "agent.learning_rate": 1e-2}


def agent_with(name, q, **settings):
    """Its Q values are `q` and its target's [10, 20, 30], whatever it sees."""
    env = partial(toys.Cue, *toys.OBSERVATIONS["Box"], spaces.Discrete(3), [0, 1])
    data, kind = zoo.rollouts(env, "random", episodes=4), zoo.lookup("agent", name)
    setup = zoo.Setup(Monitor(zoo.make_vec(env, 1), 0), np.random.default_rng(0), "cpu", data=data)
    agent = kind(setup, kind.Settings(gamma=0.5, **settings))
    logits = [math.log(p) for p in (0.65, 0.2, 0.15)]
    for network, row in (
        (agent.policy.q, q),
        (agent.target.network, [10, 20, 30]),
        (agent.policy.clone, logits),
    ):
        if network:
            network.head.weight.data.zero_()
            network.head.bias.data = torch.tensor(row, dtype=torch.float32)
    observations = {"vector": torch.zeros(2, 2)}
    return agent, rl.Transitions(
        observations, torch.tensor([0, 2]), torch.ones(2), torch.tensor([0.5, 0]), observations
    )


@pytest.mark.parametrize(("name", "action", "target"), [("cql", 2, 16), ("bcq", 1, 11)])
def test_the_target_takes_the_best_allowed_action_and_stops_at_a_termination(name, action, target):
    agent, batch = agent_with(name, [1, 2, 3])
    assert agent.policy.predict(np.zeros(2))[0] == action  # 0.2 / 0.65 > 0.3 > 0.15 / 0.65
    assert agent.q_target(batch).tolist() == [target, 1]


def test_cqls_term_is_logsumexp_minus_the_logged_value():
    agent, batch = agent_with("cql", [0, math.log(2), math.log(5)], alpha=2)
    term = agent.regularizer(batch, agent.policy.q(batch.observations)).item()
    assert term == pytest.approx(2 * (math.log(8) - math.log(5) / 2))


def test_td3bc_weighs_the_value_by_its_mean_size():
    values = torch.tensor([-6.0, 2.0], requires_grad=True)
    loss = actor_loss(values, torch.tensor([0.5, 0]), torch.tensor([-0.5, 0]), alpha=2.5)
    loss.backward()
    assert (loss.item(), values.grad.tolist()) == (0.5 + 1.25, [-0.3125, -0.3125])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "observations", "actions", "least"),
    [
        ("bcq", "Box", "Discrete from -3", 1),
        ("cql", "nested", "Discrete from -3", 1),
        ("cql", "small image", "Discrete", 1),
        ("td3bc", "Discrete", "lopsided Box", 0.75),
    ],
)
def test_it_learns_a_good_policy_from_random_play(agent, observations, actions, least):
    env = toys.cue(observations, actions)
    data = zoo.rollouts(env, "random", episodes=600)
    run = zoo.train(agent, env, data=data, steps=500, settings=QUICK)
    assert run["monitored"]["metrics"]["return"] >= least > 1.5 * data.rewards.mean() - 0.1


@pytest.mark.parametrize(("actions", "start"), [("Discrete from -3", 0), ("lopsided Box", 0.01)])
def test_bc_learns_the_logged_actions_whatever_they_paid(actions, start):
    env, (space, right) = toys.cue(actions=actions), toys.ACTIONS[actions]
    data = zoo.rollouts(env, "random", episodes=50)
    expert_actions = np.asarray(right, space.dtype)[data.observed(data.rows).argmax(1)]
    run = zoo.train(
        "bc", env, data=replace(data, actions=expert_actions), steps=400, settings=QUICK
    )
    assert run["monitored"]["metrics"]["return"] >= 1 - start


@pytest.mark.slow
def test_cql_finds_a_delayed_reward_and_the_data_brings_its_env_settings():
    settings = {"env.map": "K.S.DT\n", "env.horizon": 12, "env.key_reward": 0}
    data = zoo.rollouts("keydoor", "random", episodes=5000, settings=settings)
    options = QUICK | {
        "agent.gamma": 0.9,
        "agent.alpha": 0.01,
        "agent.tau": 0.1,
        "agent.batch_size": 256,
    }
    run = zoo.train("cql", "keydoor", data=data, steps=1500, settings=options)
    assert (run["monitored"]["metrics"]["return"], data.rewards.sum() < 1000) == (6, True)


@pytest.fixture
def logged():
    def collect(env="CartPole-v1", out="data", seed=0):
        zoo_offline.collect(env, "random", episodes=3, out=out, seed=seed)
        return out

    return collect


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "env"), [("bcq", "CartPole-v1"), ("td3bc", "Pendulum-v1")])
def test_it_resumes_exactly_and_its_best_weights_are_its_last(agent, env, logged, stop_at):
    settings = QUICK | {"run.eval_episodes": 2}
    train = partial(zoo.train, agent, env, data=logged(env), steps=40, settings=settings)
    assert train(out="whole")["best"] is None
    with stop_at(15):
        train(out="broken", time="1h")
    shutil.move("data", "moved")
    with pytest.raises(zoo.ZooError, match="give it with --data"):
        zoo.resume("broken")
    with pytest.raises(zoo.ZooError, match="not what this run learned from"):
        zoo.resume("broken", data=logged(env, "other", seed=1))
    zoo.resume("broken", data="moved")
    log, best, last = outcome("broken")
    assert (log, best, last) == outcome("whole")
    assert best == last
    zoo.train(agent, env, config="broken/config.toml", out="again")
    assert outcome("again")[2] == last


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("cql CartPole-v1", "Give --data"),
        ("a2c CartPole-v1 --data=data", "Drop --data"),
        ("a2c", "Name the env"),
        ("gail --data=data", "Name the env"),
        ("bc Acrobot-v1 --data=data", "does not fit Acrobot-v1"),
        ("td3bc CartPole-v1 --data=data", "These can: bc, bcq, cql."),
        ("bc --data=data --set=run.evaluations=2", "needs an env"),
        ("bc CartPole-v1 --data=nowhere", "no folder and no dataset's id"),
    ],
)
def test_what_cannot_work_is_refused(command, logged, monkeypatch, words, message):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "store")
    logged()
    assert message in command("train", *words.split(), "--out=run", code=2)
    assert not Path("run").exists()


GRID = "--agent=bc", "--agent=strict=cql", "--head=greedy", "--head=epsilon:0.10", "--steps=3"


@pytest.fixture
def two_by_two():
    options = {"heads": ["epsilon:0.5", "epsilon:1"], "settings": {"env.size": 6}}
    zoo_offline.collect("snake", "greedy", episodes=2, datasets=2, out="data", **options)


@pytest.mark.slow
def test_candidates_are_algorithm_major_under_each_dataset_and_are_weights(command, two_by_two):
    words = "candidates", "data", *GRID, "--set=strict.alpha=5", "--set=agent.hidden=4", "--out=c"
    one = command(*words, "--behavior=GREEDY_epsilon:1", "--dataset-id=1", "--json")
    names = ["bc_greedy", "bc_epsilon:0.1", "strict_greedy", "strict_epsilon:0.1"]
    assert [row["name"] for row in one["candidates"]] == names
    assert command("info", one["fits"][1]["run"], "--json")["settings"]["agent.alpha"] == 5

    every = command(*words, "--json")
    assert [fit["skipped"] for fit in every["fits"]] == [False] * 6 + [True] * 2
    assert every["candidates"][-4:] == one["candidates"]
    assert (
        len(
            {command("info", fit["run"], "--json")["settings"]["run.seed"] for fit in every["fits"]}
        )
        == 8
    )
    shutil.move("c", "moved")
    weights = one["candidates"][1]["weights"].replace("c", "moved", 1)
    result = command(
        "eval", "snake", "--weights", weights, "--episodes=2", "--max-steps=9", "--json"
    )
    assert result["head"] == "epsilon:0.1"
    assert zoo.load(weights).make_env().unwrapped.snapshot() is not None


@pytest.mark.slow
def test_a_stopped_fit_resumes_and_a_changed_one_is_refused(logged, monkeypatch):
    fit = partial(zoo_offline.fit, logged(), "bc", steps=20, settings={"run.checkpoint_every": 0})
    whole, kind = fit(out="whole")["fits"][0]["run"], zoo.lookup("agent", "bc")
    with monkeypatch.context() as patch:
        iterate = kind.iterate
        patch.setattr(
            kind, "iterate", lambda self, done: iterate(self, done) if done < 0.5 else 1 / 0
        )
        with pytest.raises(ZeroDivisionError):
            fit(out="broken")
    path = next(Path("broken").rglob("checkpoint.safetensors"))
    state = archive.read(path, "checkpoint")
    state["config"]["run"]["device"] = "cuda:99"  # it goes on with the device that there is now
    archive.write(path, "checkpoint", state)
    with pytest.raises(zoo.ZooError, match="no finished fit"):
        zoo_offline.apply_heads("broken", "greedy")
    assert outcome(fit(out="broken")["fits"][0]["run"]) == outcome(whole)
    assert zoo_offline.apply_heads("broken", "softmax:2")["candidates"][0]["name"] == "bc_softmax:2"
    with pytest.raises(zoo.ZooError, match=r"other run\.steps"):
        fit(out="whole", steps=30)


def test_a_folder_that_cannot_be_locked_is_named(logged):
    Path("out/.lock").mkdir(parents=True)
    with pytest.raises(zoo.ZooError, match="Cannot write in out"):
        zoo_offline.fit(logged(), "bc", steps=1, out="out")


def test_ctrl_c_says_how_to_carry_on(command, logged, monkeypatch):
    kind = zoo.lookup("agent", "bc")
    monkeypatch.setattr(kind, "iterate", lambda *_: signal.raise_signal(signal.SIGINT))
    assert "same command" in command("candidates", logged(), "--agent=bc", "--out=c", code=130)


@pytest.mark.slow
def test_fitting_and_estimating_need_no_env(command, logged):
    file = Path(logged(), "random-v0/data/metadata.json")
    metadata = json.loads(file.read_text())
    metadata["zoo"] |= {"env": "Elsewhere-v3", "env_settings": {"frame_stack": 2, "wind": 1}}
    file.write_text(json.dumps(metadata))
    command("candidates", "data", *GRID, "--out=c")
    assert len(command("ope", "data", "--candidates=c", "--steps=2", "--json")["candidates"]) == 4
    assert "Unknown env" in command("ope", "data", "--candidates=c", "--truth", code=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--agent=cql --agent=CQL", "comes up twice"),
        ("--head=epsilon:0.1 --head=epsilon:.10", "comes up twice"),
        ("--head=gaussian:1", "needs continuous actions"),
        ("--agent=td3bc", "needs continuous actions"),
        ("--agent=ppo", "Use an offline agent"),
        ("--agent=run=cql", "cannot be a label"),
        ("--agent=cql --set=cql.alfa=1", "Did you mean 'agent.alpha'"),
        ("--agent=cql --set=cql.network=nope", "Unknown network"),
        ("--set=bcq.threshold=1", "or with one of: bc."),
        ("--behavior=expert", "Choose from: random"),
        ("--dataset-id=7", "No dataset has the id '7'"),
        ("copy", "comes up twice"),
    ],
)
def test_every_argument_is_checked_before_the_first_fit(command, logged, words, message):
    shutil.copytree(logged(), "copy")
    assert message in command("candidates", "data", "--agent=bc", *words.split(), "--out=c", code=2)
    assert not Path("c").exists()
