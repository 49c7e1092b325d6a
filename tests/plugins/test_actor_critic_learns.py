import pytest

import toys
import zoo


def learned(agent, env, steps, settings=None, episodes=32):
    settings = {"run.evaluations": 0, **(settings or {})}
    run = zoo.train(agent, env, steps=steps, settings=settings, progress=False)["run"]
    metrics = zoo.evaluate(env, run, episodes=episodes)["metrics"]
    return {name: summary["mean"] for name, summary in metrics.items()}


@pytest.mark.slow
def test_a2c_learns_snake():
    """Random play ends at a length of about 3.3."""
    settings = {"env.size": 6, "env.radius": 2, "run.envs": 64, "agent.gamma": 0.95}
    settings |= {"agent.gae_lambda": 0.8, "agent.loss_aversion": 1, "agent.loss_aversion_growth": 1}
    assert learned("a2c", "snake", "300k", settings)["length"] > 12


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_it_learns_cartpole(agent):
    """Random play lasts about 22 steps."""
    assert learned(agent, "CartPole-v1", None)["return"] > 120


@pytest.mark.slow
def test_ppo_learns_pendulum():
    """Random play scores about -1,200."""
    assert learned("ppo", "Pendulum-v1", "120k")["return"] > -600


SHORT = {"run.envs": 8, "agent.n_steps": 4, "agent.hidden": [16], "run.threads": 1}


@pytest.mark.slow
@pytest.mark.parametrize("observations", toys.OBSERVATIONS)
def test_it_learns_from_each_kind_of_observation(observations):
    settings = SHORT | {"agent.learning_rate": 2e-3}
    assert learned("a2c", toys.cue(observations), 1200, settings)["return"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("actions", toys.ACTIONS)
@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_it_learns_each_kind_of_action(agent, actions):
    """The best single action, whatever the cue, pays 0.5."""
    settings = SHORT | {"agent.learning_rate": 1e-2, "agent.log_std_init": -1}
    assert learned(agent, toys.cue(actions=actions), 3200, settings)["return"] > 0.85


@pytest.mark.parametrize(
    ("env", "preset"),
    [
        ("FrozenLake-v1", "discrete"),
        ("Pendulum-v1", "continuous"),
        (toys.cue("channels first", "Box"), "image"),
        (toys.cue("Dict"), "image"),
    ],
)
@pytest.mark.parametrize("agent", ["a2c", "ppo"])
def test_the_spaces_choose_the_fallback_preset(command, agent, env, preset):
    settings = {"run.evaluations": 0, "run.envs": 1, "agent.n_steps": 2}
    run = zoo.train(agent, env, steps=1, settings=settings, progress=False)["run"]
    assert command("info", run, "--json")["preset"] == preset


@pytest.mark.parametrize(("agent", "preset"), [("ppo", "board"), ("a2c", "discrete")])
def test_a_small_grid_gets_the_fallback_for_boards_if_the_agent_has_one(command, agent, preset):
    settings = {"run.evaluations": 0, "run.envs": 1, "agent.n_steps": 2}
    run = zoo.train(agent, toys.cue("small image"), steps=1, settings=settings, progress=False)
    assert command("info", run["run"], "--json")["preset"] == preset
