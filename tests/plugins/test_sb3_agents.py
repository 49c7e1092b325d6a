from functools import partial
from pathlib import Path

import pytest
from gymnasium.spaces import Box

import toys
import zoo
from runs import outcome
from zoo.storage.metrics_log import read_metrics
from zoo.testing.probe import Probe

TINY = {"agent.hidden": [16], "run.evaluations": 0, "run.threads": 1, "agent.learning_rate": 1e-2}
REPLAY = {"agent.batch_size": 32, "agent.learning_starts": 50, "agent.buffer_size": 150}
AGENT_SETTINGS = {
    "sb3-a2c": {},
    "sb3-ppo": {"agent.n_steps": 8, "agent.batch_size": 16},
    "sb3-dqn": REPLAY | {"agent.train_freq": 1, "agent.target_update_interval": 20},
    "sb3-ddpg": REPLAY | {"agent.noise_std": 0.4},
    "sb3-td3": REPLAY | {"agent.noise_std": 0.4},
    "sb3-sac": REPLAY,
}
CONTINUOUS = ("sb3-ddpg", "sb3-td3", "sb3-sac")


def train(agent, env, steps, settings=None, **arguments):
    settings = TINY | AGENT_SETTINGS[agent] | (settings or {})
    return zoo.train(agent, env, steps=steps, settings=settings, progress=False, **arguments)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENT_SETTINGS)
def test_each_learns_and_its_stored_weights_show_it(agent):
    """The best single action, whatever the cue, pays 0.5."""
    env = toys.cue(actions="Box" if agent in CONTINUOUS else "Discrete")
    run = train(agent, env, 600, {"agent.normalize_observations": True, "run.envs": 2})["run"]
    assert zoo.evaluate(env, run)["metrics"]["return"]["mean"] > 0.75


@pytest.mark.slow
@pytest.mark.parametrize("observations", ["channels last", "channels first", "small image", "Dict"])
def test_it_learns_from_images(observations):
    env = toys.cue(observations)
    settings = {"agent.learning_rate": 1e-3, "agent.normalize_observations": True}
    run = train("sb3-ppo", env, 320, settings | {"agent.n_epochs": 4})["run"]
    assert zoo.evaluate(env, run)["metrics"]["return"]["mean"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENT_SETTINGS)
def test_resuming_is_exact_with_normalisers_a_schedule_and_a_wrapped_replay(agent, stop_at):
    env = partial(Probe, agent in CONTINUOUS)
    settings = {"agent.normalize_observations": True, "agent.normalize_rewards": True}
    settings |= {"agent.schedule": "linear", "run.evaluations": 2, "run.envs": 2}
    train(agent, env, 320, settings, out="whole")
    with stop_at(200):
        assert train(agent, env, 320, settings, out="broken", time="1h")["steps"] < 320
    zoo.resume("broken", env=env)
    assert outcome("broken") == outcome("whole")


@pytest.mark.slow
def test_a_replay_of_dicts_resumes(stop_at):
    env = toys.cue("Dict")
    with stop_at(60):
        train("sb3-dqn", env, 72, out="run", time="1h")
    assert zoo.resume("run", env=env)["steps"] == 72


def test_schedules_follow_the_whole_run():
    settings = {"agent.schedule": "linear", "agent.exploration_fraction": 1.0, "run.envs": 1}
    run = train("sb3-dqn", "CartPole-v1", 200, settings | {"agent.exploration_final_eps": 0})["run"]
    rows = {r["steps"]: r["metrics"] for r in read_metrics(Path(run)) if r["kind"] == "update"}
    assert rows[151]["learning_rate"] == pytest.approx(0.0025)
    assert rows[151]["exploration_rate"] == pytest.approx(0.25)


def test_a_new_run_starts_from_its_weights_and_another_algorithms_are_refused():
    first = train("sb3-a2c", "CartPole-v1", 200)["run"]
    second = train("sb3-ppo", "CartPole-v1", 1, {"agent.learning_rate": 1e-12}, weights=first)
    observations = [[0.1, 0.2, -0.1, 0.3]]
    before, after = (zoo.load(run).probabilities(observations) for run in (first, second["run"]))
    assert after == pytest.approx(before, abs=1e-6)
    with pytest.raises(zoo.ZooError, match="Continue them with sb3-a2c"):
        train("sb3-dqn", "CartPole-v1", 1, weights=first)


@pytest.mark.parametrize(
    ("agent", "env", "message"),
    [
        (
            "sb3-dqn",
            "Pendulum-v1",
            "needs Discrete actions. These can: a2c, ppo, ddpg, td3, .*sb3-sac",
        ),
        ("sb3-sac", "snake", "needs Box actions. These can: .*sb3-dqn"),
        ("sb3-ppo", "Blackjack-v1", "no Tuple spaces.* These can: a2c, ppo"),
        ("sb3-a2c", toys.cue(actions="Discrete from -3"), "start at 0. These can: a2c, ppo"),
        ("sb3-ppo", toys.cue("scalar Box"), "one axis. These can: a2c, ppo"),
        ("sb3-ppo", toys.cue("odd keys"), "no dot.* These can: a2c, ppo"),
        ("sb3-sac", lambda: toys.Cue(*toys.OBSERVATIONS["Box"], Box(1, 1), []), "bounds to differ"),
    ],
)
def test_a_pairing_that_cannot_work_names_the_agents_that_would(agent, env, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train(agent, env)
    assert not list(Path().iterdir())
