"""Games whose players differ: what zoo takes them for, and a policy and a score for each role."""

from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from pettingzoo import ParallelEnv

import zoo
import zoo.testing
from role_games import Bids
from runs import logged, mean, quick, resumes_exactly
from zoo.envs.config import EnvConfig
from zoo.envs.games.roles import Evidence, game_of

HUNT = "role_games:Hunt"
FAST = {"agent.n_steps": 8, "agent.learning_rate": 0.01, "agent.hidden": [16], "agent.gamma": 0}
BITS = spaces.Discrete(2), spaces.Discrete(2)


def evidence(names, rewards=(), returns=(), wins=(), sizes=None, has_terminated=False):
    sized = [(spaces.Discrete(size), BITS[1]) for size in sizes or [2] * len(names)]
    found = Evidence(names, sized, False, False, has_terminated=has_terminated)
    found.rewards, found.returns, found.wins = (
        list(np.array(each, float)) for each in (rewards, returns, wins)
    )
    return found


@pytest.mark.parametrize(
    ("shown", "kind"),
    [
        ({"rewards": [[0, 0], [1, 1], [0, 0]]}, "team"),
        ({"rewards": [[-5, -5.1], [-2, -2], [-9, -9]]}, "team"),  # and small costs of their own
        ({"rewards": [[-1, -1], [-1, -1]], "has_terminated": True}, "team"),
        ({"rewards": [[1, 0], [0, 1], [0, 0]]}, "team"),  # each has its own, as two archers do
        ({"rewards": [[0.1, 0.1], [-100, 0.1]], "has_terminated": True}, "team"),  # one falls
        ({"rewards": [[-1, -1], [-1, -1]]}, "question"),
        ({"rewards": [[0, 0], [0, 0]], "has_terminated": True}, "question"),
        ({"rewards": [[-0.01, -0.01], [1, -1]]}, "contest"),
        ({"rewards": [[1, 0], [0, 1]], "returns": [[1, 0], [0, 1]] * 4}, "contest"),
        ({"rewards": [[1, 1], [0, 0]], "wins": [[1, np.nan]]}, "contest"),
        ({"rewards": [[1, 1], [0, 0]], "wins": [[1, 1]]}, "team"),
        ({"rewards": [[0, 0]], "wins": [[0, 0]]}, "contest"),
    ],
)
def test_two_players_are_a_contest_only_on_evidence(shown, kind):
    found = evidence(["p0", "p1"], **shown)
    if kind == "question":
        with pytest.raises(zoo.ZooError, match=r"env\.cooperative=true"):
            game_of("it", found, None, None)
    else:
        game = game_of("it", found, None, None)
        assert (game.is_contest, game.is_cooperative) == (kind == "contest", kind == "team")
        assert kind in str(game)


@pytest.mark.parametrize(
    ("names", "sizes", "setting", "expected"),
    [
        (["red_0", "red_1", "blue_0"], None, None, {"red": (0, 1), "blue": (2,)}),
        (["0", "1", "2"], None, None, {"player": (0, 1, 2)}),
        (["a_0", "a_1", "a_2"], [2, 3, 3], None, {"a": (0,), "a_1": (1, 2)}),
        (["alto", "bass", "tenor"], None, "shared", {"player": (0, 1, 2)}),
        (["x1", "x2", "y", "z"], None, {"all": ["x", "z"]}, {"all": (0, 1, 3), "y": (2,)}),
        (["x1", "x2", "x3"], None, {"boss": "x2"}, {"x": (0, 2), "boss": (1,)}),
    ],
)
def role_games_go_by_names_and_spaces_unless_a_setting_says_otherwise(
    names, sizes, setting, expected
):
    game = game_of("it", evidence(names, sizes=sizes), None, setting)
    assert {name: role.players for name, role in game.roles.items()} == expected


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("mpe2.simple_spread_v4", {}, "a team of 3"),
        ("mpe2.simple_tag_v4", {}, "adversary (3), agent (1). Each is scored by itself"),
        ("mpe2.simple_speaker_listener_v4", {}, "They have one score"),
        ("pettingzoo.classic.rps_v2", {}, "a contest"),
        ("pettingzoo.classic.chess_v6", {}, "a contest"),
        ("pettingzoo.classic.texas_holdem_v4", {"num_players": 4}, "4 rivals"),
        ("pettingzoo.sisl.multiwalker_v10", {"n_walkers": 2, "shared_reward": False}, "a team"),
        ("pettingzoo.butterfly.knights_archers_zombies_v11", {"num_knights": 0}, "a team of 2"),
    ],
)
def test_published_games_are_taken_for_what_they_are(name, settings, words):
    build = getattr(module := pytest.importorskip(name), "parallel_env", module.env)
    assert words in str(EnvConfig.of(lambda: build(**settings)).resolve().describe().game)


@pytest.fixture(scope="module")
def hunt(tmp_path_factory):
    return quick("ppo", HUNT, 5000, tmp_path_factory.mktemp("hunt") / "run", settings=FAST)


def test_each_role_is_scored_against_random_others(hunt):
    """A random prey is right in a fifth of the steps, and a random hunter in a third."""
    score, random = hunt["score"], zoo.evaluate(HUNT, "random", episodes=400)
    assert (score["opponent"], mean(score, "return/prey")) == ("random", 4)
    assert mean(score) == mean(score, "return/hunter") == pytest.approx(4 - 4 / 5, abs=0.3)
    assert mean(random, "return/hunter") == pytest.approx(4 / 3 - 4 / 5, abs=0.15)
    assert mean(random, "return/prey") == pytest.approx(4 / 5, abs=0.15)
    assert "hunter (2), prey (1)" in hunt["game"]


def test_the_roles_train_against_each_other_and_are_logged_apart(hunt):
    points = [row["metrics"] for row in logged(hunt["run"], "episodes")]
    hunters = [point["return/hunter"] for point in points if "return/hunter" in point]
    assert np.mean(hunters[-3:]) == pytest.approx(0, abs=0.3)  # as the prey is right too
    assert {"entropy/hunter", "entropy/prey"} <= set(logged(hunt["run"], "update")[-1]["metrics"])


def test_a_role_can_be_chosen_and_given_trained_opponents(hunt):
    run, hunters = hunt["run"], {"env.role": "hunter"}
    result = zoo.evaluate(HUNT, run, opponent=run, settings=hunters, episodes=10)
    assert (list(result["metrics"]), mean(result)) == (["return", "steps"], 0)
    assert mean(zoo.play(HUNT, run, record="a.gif")) == 0
    data = zoo.rollouts(HUNT, run, episodes=3, settings={"env.role": "prey_0"})
    assert (data.observation_space.n, data.rewards.tolist()) == (5, [1] * 12)


def test_predict_and_export_take_the_role(hunt, command):
    policy = zoo.load(hunt["run"], imports="role_games")
    assert policy.predict(np.arange(5), role="prey")[0].tolist() == [0, 1, 2, 3, 4]
    assert policy.predict(2, role="hunter_1")[0] == 2
    assert policy.role("prey").make_env().action_space.n == 5
    with pytest.raises(zoo.ZooError, match="roles hunter, prey"):
        policy.predict(0)
    words = "export", hunt["run"], "--out=prey.pt2", "--import=role_games"
    assert "choose it with --role" in command(*words, code=2)
    command(*words, "--role=prey")
    assert torch.export.load("prey.pt2").module()(torch.arange(5)).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_a_run_of_roles_is_shared_reported_and_continued(hunt):
    run, imports = hunt["run"], "role_games"
    shared = zoo.export(run, "hub", episodes=4, imports=imports)
    assert mean(shared["score"], "return/prey") == 4
    assert zoo.save(zoo.load("hub"), "copy.safetensors").is_file()
    report = zoo.report(run, metric="return/prey", episodes=4, out="a.html", imports=imports)
    assert report["runs"][0]["metrics"]["return/prey"] == 4
    again = quick(
        "ppo", HUNT, 8, weights="copy.safetensors", settings={"agent.learning_rate": 1e-9}
    )
    assert mean(again["score"], "return/prey") == 4


@pytest.mark.slow
def role_games_that_share_their_rewards_have_their_common_return():
    score = quick("a2c", HUNT, 8000, settings=FAST | {"env.shared": True})["score"]
    assert (list(score["metrics"]), mean(score), score["opponent"]) == (
        ["return", "steps"],
        4,
        None,
    )


@pytest.mark.slow
@pytest.mark.parametrize("role", [None, "prey"])
def test_an_off_policy_agent_trains_all_roles_or_one(role):
    settings = FAST | {"agent.n_steps": 1, "agent.learning_starts": 100, "env.role": role}
    score = quick("dqn", HUNT, 2500, settings=settings)["score"]
    assert mean(score, "return" if role else "return/prey") == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{}, {"agent.recurrent": "lstm", "env.frame_stack": 2, "run.workers": True}]
)
def role_games_resume_exactly(stop_at, more):
    settings = {"agent.n_steps": 3, "agent.hidden": [8], "run.eval_envs": 4} | more
    assert resumes_exactly(stop_at, "ppo", HUNT, 300, settings)


@pytest.mark.slow
def test_rivals_in_one_role_are_scored_one_against_fixed_others():
    """The highest bid is 2, and a random one 1 on average."""
    result = quick("ppo", Bids, 3000, settings=FAST)
    assert mean(result["score"]) == pytest.approx(2 - (2 + 3) / 4, abs=0.1)
    assert "4 rivals" in result["game"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train ppo {} --set env.role=hunters", "Did you mean 'hunter'"),
        ("train ppo {} --set env.roles=shared", "hunter_0 has (Discrete(3), Discrete(3))"),
        ("train ppo {} --set env.roles.boss=king", "has no player 'king'"),
        ("train ppo {} --set run.envs=1", "Raise run.envs to 2"),
        ("train sac {}", "continuous actions"),
        ("collect {} --weights random --episodes 1 --out data", "env.role=hunter"),
        ("train ppo CartPole-v1 --set env.role=prey", "has one player"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(command, words, cause):
    assert cause in command(*words.format(HUNT).split(), code=2)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_a_game_of_roles_passes_the_check():
    zoo.testing.check(HUNT)


class Race(ParallelEnv):
    """Whoever presses 1 most often wins 1, at the very end."""

    metadata = {}  # noqa: RUF012

    def __init__(self, players=4, length=50):
        self.possible_agents, self.length = [f"player_{i}" for i in range(players)], length

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.steps = self.possible_agents[:], 0
        self.places = np.zeros(len(self.agents))
        return dict.fromkeys(self.agents, 0), {name: {} for name in self.agents}

    def step(self, actions):
        names, self.steps = self.agents, self.steps + 1
        self.places += [actions[name] for name in names]
        is_over = self.steps == self.length
        self.agents = [] if is_over else names
        rewards = {name: float(is_over and name == names[self.places.argmax()]) for name in names}
        observations, ended, cut = (dict.fromkeys(names, each) for each in (0, is_over, False))
        return observations, rewards, ended, cut, {name: {} for name in names}


@pytest.mark.parametrize(("players", "length"), [(4, 32), (4, 300), (2, 500)])
def test_long_games_with_one_winner_are_not_taken_for_a_teams(players, length):
    settings = {"env.players": players, "env.length": length}
    assert (
        zoo.evaluate(Race, "random", episodes=24, settings=settings)["metrics"]["return"]["std"]
        > 0.2
    )


def test_rivals_are_collected_one_at_a_time():
    data = zoo.rollouts(Race, "random", episodes=6, settings={"env.length": 5})
    assert len(data.lengths) == 6


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        (Race, {"env.length": 4000}),
        (
            "mpe2.simple_tag_v4:parallel_env",
            {"env.roles": "shared", "env.wrappers": "supersuit:pad_observations_v0"},
        ),
    ],
)
def test_zoo_asks_before_it_averages_players_who_may_be_rivals(game, settings):
    with pytest.raises(zoo.ZooError, match=r"env\.cooperative=true"):
        zoo.evaluate(game, "random", episodes=1, settings=settings)
