from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import toys
import zoo
import zoo_offline
from zoo_offline.evaluation.estimators import NAMES, Estimators, Steps, with_intervals
from zoo_offline.evaluation.ranking import _mean_return, estimate
from zoo_offline.evaluation.scoring import score


def estimates(lengths, gamma, rewards, ratios, q=0.0, v=0.0):
    episodes = np.repeat(np.arange(len(lengths)), lengths)
    times = np.concatenate([np.arange(length) for length in lengths])
    columns = (np.broadcast_to(np.asarray(x, float), times.shape) for x in (rewards, q, v, ratios))
    *columns, ratios = columns
    with np.errstate(divide="ignore"):
        estimators = Estimators(Steps(episodes, times, *columns, np.log(ratios)), gamma)
    found = with_intervals(estimators, len(lengths), 100, np.random.default_rng(0))
    return {name: value for name, (value, _) in found.items()}, estimators


def test_the_seven_match_values_worked_out_by_hand():
    found, estimators = estimates(
        [2, 2], 0.5, [1, 2, 0, 8], [1.6, 1.6, 0.4, 0.4], [2, 2, 1, 1], 1.8
    )
    assert list(found) == list(NAMES)
    assert list(found.values()) == pytest.approx(
        [1.8, 2.88, 2.4, 1.98, 2.117647, 1.976471, 1.905882]
    )
    assert estimators.effective_episodes() == pytest.approx(2.72**2 / (2.56**2 + 0.16**2))


def test_an_episode_that_ended_keeps_its_weight_in_the_mean():
    """The mean weights are (3 + 1) / 2 and then (3 + 2) / 2."""
    found = estimates([1, 2], 1, [1, 1, 5], [3, 1, 2], q=1, v=2)[0]
    assert found["SNPDIS"] == pytest.approx(1 + 2 * 5 / 5)
    assert found["SNDR"] == pytest.approx(2 + 1 * 2 / 4 + 2 * (5 - 1) / 5)


@pytest.mark.parametrize("length", [200, 1100])
@pytest.mark.parametrize("ratio", [0.1, 2.0])
def test_long_episodes_neither_underflow_nor_overflow_when_normalised(length, ratio):
    found = estimates([length] * 3, 1, 1, ratio * np.linspace(0.9, 1.1, 3 * length))[0]
    assert [found[name] for name in ("SNTIS", "SNPDIS", "SNDR")] == pytest.approx([length] * 3)


def test_an_interval_is_that_of_a_mean():
    returns = np.random.default_rng(0).normal(size=400)
    estimators = estimates([1] * 400, 1, returns, 1)[1]
    low, high = with_intervals(estimators, 400, 1000, np.random.default_rng(0))["PDIS"][1]
    assert high - low == pytest.approx(2 * 1.96 / 20, rel=0.15)


def test_the_interval_of_a_mean_return_is_students_as_in_eval():
    """Returns of 1, 2 and 3 have a standard error of 0.577, and t is 4.303 for two degrees."""
    played = [zoo.rollouts(toys.Clock, "random", episodes=1, max_steps=n) for n in (1, 2, 3)]
    interval = _mean_return(zoo.Dataset.join(played), 1)["ci95"]
    assert interval == pytest.approx([2 - 2.484, 2 + 2.484], abs=1e-3)


def test_estimators_are_scored_against_the_truth():
    found = score([3, 2, 1, None], [1, 4, 2, 5])
    assert (found["squared_error"], found["spearman"]) == (3, pytest.approx(-0.5))
    assert found["regret"] == {"1": 4, "3": 1}


class Ladder(gymnasium.Env):
    """Action 1 climbs with chance 0.8 and else stays. 0 falls. A step from rung n pays n."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rung = 0
        return 0, {}

    def step(self, action):
        paid = self.rung
        self.rung = min(self.rung + (self.np_random.random() < 0.8), 2) if action else 0
        return self.rung, float(paid), False, False, {}


class Climber(zoo.Policy):
    def act(self, observations, deterministic):
        return np.ones(len(observations), np.int64)


def climber(head):
    return zoo.Head.on(Climber(Ladder.observation_space, Ladder.action_space), head)


@pytest.mark.slow
def test_all_agree_with_the_exact_value_of_a_small_table():
    moves = 0.9 * np.array([[0.2, 0.8, 0], [0, 0.2, 0.8], [0, 0, 1]]) + [0.1, 0, 0]
    exact = sum(0.9**t * np.linalg.matrix_power(moves, t)[0] @ [0, 1, 2] for t in range(4))
    data = zoo.rollouts(Ladder, climber("epsilon:0.8"), episodes=6000, max_steps=4)
    found = estimate(data, climber("epsilon:0.2"), 0.9, 600, 0)
    assert abs((data.rewards * 0.9**data.times).sum() / 6000 - exact) > 1
    for name, each in found["estimates"].items():
        assert each["value"] == pytest.approx(exact, rel=0.07 if name == "TIS" else 0.04), name
    assert found["warnings"] == []


def test_a_behaviour_policy_without_support_and_a_small_sample_are_warned_of():
    data = zoo.rollouts(Ladder, climber("greedy"), episodes=5, max_steps=4)
    found = estimate(data, climber("epsilon:0.2"), 1, 1, 0)
    few, support = found["warnings"]
    defined = [name for name, each in found["estimates"].items() if each["value"] is not None]
    assert defined == ["DM", "DR", "SNDR"]
    assert "effective sample" in few
    assert "never does" in support
    assert estimate(data, climber("greedy"), 1, 1, 0)["warnings"] == [few]


@pytest.mark.slow
def test_episodes_that_were_cut_early_are_completed_by_the_fitted_q():
    """Four steps of the clock earn 4. Taken as ended, these episodes would give 2.5."""
    played = [zoo.rollouts(toys.Clock, "random", episodes=200, max_steps=n) for n in (1, 4)]
    policy = zoo.Head.on(Climber(toys.Clock.observation_space, spaces.Discrete(2)), "epsilon:1")
    found = estimate(zoo.Dataset.join(played), policy, 1, 200, 0)["estimates"]
    assert [each["value"] for each in found.values()] == pytest.approx([4] * 7, abs=0.1)


class Ledge(toys.Clock):
    """Truncates an episode itself at action 0, and otherwise after three steps."""

    def step(self, action):
        return *super().step(action)[:3], action == 0 or self.now == 3, {}


@pytest.mark.slow
def test_an_episode_that_the_env_itself_truncated_earns_no_more():
    zoo_offline.collect(Ledge, "random", episodes=1000, seed=0, out="d")
    zoo_offline.candidates("d", "bc", "epsilon:1", steps=1, holdout=0.5, out="c")
    [row] = zoo_offline.ope("d", "c", gamma=1, steps=300)["candidates"]
    values = [each["value"] for each in row["estimates"].values()]
    assert values == pytest.approx([1 + 1 / 2 + 1 / 4] * 7, abs=0.12)


class Steady(zoo.Policy):
    def act(self, observations, deterministic):
        return np.float32(observations[:, 1:] - 0.5)  # which is right


@pytest.mark.slow
def test_continuous_actions_have_densities_unless_they_are_certain():
    env = toys.cue(actions="Box")
    data, policy = (
        zoo.rollouts(env, "random", episodes=3000),
        Steady(env().observation_space, env().action_space),
    )
    noisy = estimate(data, zoo.Head.on(policy, "truncated-gaussian:0.2"), 1, 600, 0)["estimates"]
    assert [each["value"] for each in noisy.values()] == pytest.approx(
        [1 - 0.2 * 0.8] * 7, abs=0.06
    )
    certain = estimate(data, zoo.Head.on(policy, "greedy"), 1, 600, 0)["estimates"]
    assert certain["DM"]["value"] == pytest.approx(1, abs=0.06)
    assert all(certain[n]["value"] is None and "density" in certain[n]["reason"] for n in NAMES[1:])


def test_data_without_probabilities_has_dm_alone():
    data = replace(zoo.rollouts(Ladder, "random", episodes=5, max_steps=2), log_probabilities=None)
    found = estimate(data, climber("greedy"), 1, 1, 0)["estimates"]
    assert [each["reason"] for each in found.values()] == [None] + 6 * [
        "the data has no action probabilities"
    ]


@pytest.mark.slow
def test_the_command_ranks_draws_and_scores(command, plug):
    plug(env={"ladder": Ladder})
    settings = {"env.time_limit": 3}
    zoo_offline.collect("ladder", "random", episodes=600, settings=settings, seed=0, out="d")
    heads, learning = ["epsilon:1", "greedy", "epsilon:0.5"], {"agent.learning_rate": 0.01}
    zoo_offline.candidates("d", "cql", heads, out="c", steps=200, holdout=0.5, settings=learning)
    words = "ope", "d", "--candidates=c", "--truth", "--gamma=1", "--steps=200"
    result = command(*words, "--json")
    assert [row["head"] for row in result["candidates"]] == ["greedy", "epsilon:0.5", "epsilon:1"]
    assert result["candidates"][0]["truth"]["value"] == pytest.approx(0.8 + 1.6, abs=0.15)
    assert (result["ranked_by"], result["estimators"]["DR"]["spearman"]) == ("SNDR", 1)
    assert Image.open(result["plot"]).width > 1000
    assert "regret@3" in command(*words, "--steps=1", "--by=dr")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("pole --candidates=pole", "has no candidates.json"),
        ("arm --candidates=c", "does not fit"),
        ("pole --candidates=c --gamma=2", "gamma cannot be 2"),
        ("pole --candidates=c --by=IS", "Choose from: DM"),
        ("pole --candidates=c --out=a.txt", "ends in .png"),
        ("pole --candidates=c --behavior=me", "No dataset has"),
    ],
)
def test_mistakes_are_refused(command, words, message):
    for env, out in (("CartPole-v1", "pole"), ("Pendulum-v1", "arm")):
        zoo_offline.collect(env, "random", episodes=1, out=out)
    zoo_offline.candidates("pole", "bc", out="c", steps=1)
    assert message in command("ope", *words.split(), code=2)


@pytest.mark.parametrize(("text", "message"), [('{"format": 3}', "newer zoo"), ("{", "damaged")])
def test_a_newer_or_damaged_list_of_candidates_is_named(text, message):
    Path("candidates.json").write_text(text)
    with pytest.raises(zoo.ZooError, match=message):
        zoo_offline.apply_heads(".", "greedy")


@pytest.mark.slow
def test_an_env_and_an_agent_from_a_users_modules_work_with_import(command, monkeypatch):
    Path("my_cloner.py").write_text(
        "from zoo_offline.agents.cloning import BC\n\n\nclass Cloner(BC):\n    pass\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    command("collect", "habits:Walk", "--weights=random", "--episodes=20", "--out=d")
    fit = "candidates", "d", "--agent=mine=my_cloner:Cloner", "--steps=2", "--out=c"
    assert "--import habits" in command(*fit, "--import=habits")
    rank = "ope", "d", "--candidates=c", "--steps=2", "--gamma=1", "--episodes=2"
    assert "--import habits" in command(*rank, "--truth", code=2)
    [row] = command(*rank, "--truth", "--import=habits", "--json")["candidates"]
    assert (row["name"], row["truth"]["value"]) == ("mine_greedy", 4)  # Walk pays 1 for 4 steps
    assert command(*rank, "--json")["candidates"]  # estimates alone need neither module
