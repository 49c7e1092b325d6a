"""Two-player games: opponents, self-play and tournaments."""

import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image

import toys
import zoo
from runs import outcome
from zoo.policies.ratings import elo, ratings
from zoo.storage import archive
from zoo.storage.metrics_log import read_metrics
from zoo_sb3 import make_vec_env

TINY = {
    "run.pool_every": 0,
    "run.envs": 8,
    "run.evaluations": 2,
    "run.eval_episodes": 4,
    "agent.hidden": [16],
    "agent.batch_size": 32,
    "agent.learning_starts": 64,
    "agent.gradient_steps": 1,
}
RIVALS = {"env.cooperative": False}  # a bidder's reward does not depend on the other's


def train(env, steps, settings=None, **arguments):
    settings = TINY | (settings or {})
    return zoo.train("ddpg", env, steps=steps, settings=settings, progress=False, **arguments)


def opponents(run):
    return [row for row in read_metrics(Path(run)) if row["kind"] == "opponents"]


def pool(run):
    return archive.read(Path(run, "checkpoint.safetensors"), "checkpoint")["self_play"]


@pytest.fixture(scope="module")
def soccer_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("soccer") / "run"
    return train("soccer", 4000, {"run.pool_size": 3, "env.time_limit": 40}, out=out)["run"]


@pytest.mark.slow
@pytest.mark.parametrize("workers", [False, True])
def test_the_single_and_the_batched_env_play_the_same_games(workers):
    batch, singles = zoo.make_vec("soccer", 2, workers=workers), [zoo.make("soccer") for _ in "ab"]
    batch.reset(seed=5)
    for index, env in enumerate(singles):
        env.reset(seed=5 + index)
    endings = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (200, 2, 4)).astype(np.float32):
        observations, rewards, _, _, info = batch.step(actions)
        for index, env in enumerate(singles):
            observation, reward, terminated, truncated, last = env.step(actions[index])
            if terminated or truncated:
                np.testing.assert_array_equal(info["final_obs"][index], observation)
                assert info["final_info"]["loss"][index] == last["loss"]
                observation, endings = env.reset()[0], endings + 1
            np.testing.assert_array_equal(observations[index], observation)
            assert rewards[index] == reward
    batch.close()
    assert endings > 2


def test_sb3s_vec_env_has_the_first_players_side():
    env = make_vec_env("soccer", 3, seed=0, time_limit=1, opponent="random")
    assert env.reset().shape == (3, 18)
    info = env.step(np.zeros((3, 4)))[3][0]
    assert (info["terminal_observation"].shape, info["TimeLimit.truncated"]) == ((18,), True)


@pytest.mark.slow
def test_any_policy_can_be_the_opponent_and_is_named(command, soccer_run):
    assert command("eval", "soccer", "--weights=weak", "--json")["opponent"] == "strong"
    words = "eval", "soccer", "--weights", "strong", "--opponent", soccer_run
    assert f"against {soccer_run}" in command(*words)
    assert command(*words, "--json")["metrics"]["win"]["mean"] > 0.7
    weak = zoo.load("weak", "soccer")
    assert zoo.evaluate("soccer", "strong", opponent=weak) == zoo.evaluate(
        "zoo/Soccer-v0", "strong", opponent="WEAK"
    ) | {"opponent": "Weak"}


def test_a_game_is_recorded(command):
    words = "play", "soccer", "--weights=strong", "--opponent=weak", "--record=a.gif", "--seed=0"
    assert command(*words, "--json")["metrics"]["win"]["mean"] == 1
    assert Image.open("a.gif").n_frames > 20


@pytest.mark.slow
def test_self_play_is_the_default_and_logs_each_opponent(soccer_run):
    rows = [row["metrics"] for row in opponents(soccer_run) if row["episodes"]]
    logged = {name for row in rows for name in row}
    assert {"share/random", "share/weak", "share/strong", "win/strong"} <= logged
    assert not any("presser" in name for row in rows for name in row)
    assert any(name.startswith("win/self@") for row in rows for name in row)
    for row in rows:
        assert sum(v for name, v in row.items() if name.startswith("share/")) == pytest.approx(1)
    assert Image.open(Path(soccer_run, "curve.png")).height > 1100  # a third row of panels


@pytest.mark.slow
def test_the_pool_is_capped_and_keeps_the_scripted_players(soccer_run):
    state = pool(soccer_run)
    assert state["pool"]["names"][:3] == ["weak", "strong", "random"]
    assert state["pool"]["names"][5:] == ["self@4000"]
    assert len(state["copies"]) <= 3 + TINY["run.envs"]


def test_an_evaluation_plays_both_scripted_players(soccer_run):
    rows = [row for row in read_metrics(Path(soccer_run)) if row["kind"] == "evaluation"]
    assert [row["episodes"] for row in rows] == [8, 8]


@pytest.mark.slow
def test_a_named_opponent_is_the_only_one_unless_a_pool_is_named_too(soccer_run):
    assert pool(train("soccer", 8, {"env.opponent": "weak"})["run"]) is None
    run = train("soccer", 8, {"env.opponent": soccer_run, "run.pool": "Uniform"})["run"]
    assert pool(run)["pool"]["names"][:3] == ["weak", "strong", soccer_run]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"agent.buffer": "prioritized", "run.pool_window": 20, "agent.buffer_size": 500},
        {"run.pool": "uniform", "env.opponent": "random", "agent.mirror": "augment"},
        {"env.opponent": "random", "env.frame_stack": 2},
    ],
)
def test_resuming_is_exact_with_replay_noise_and_pool(settings, stop_at):
    settings |= {"env.time_limit": 30, "run.pool_size": 2}
    train("soccer", 1600, settings, out="whole")
    with stop_at(900):
        assert train("soccer", 1600, settings, out="broken", time="1h")["steps"] < 1600
    zoo.resume("broken")
    assert outcome("broken") == outcome("whole")


@pytest.mark.slow
@pytest.mark.parametrize("pool", ["none", "uniform"])
def test_a_run_and_its_weights_outlive_the_opponents_file(soccer_run, stop_at, pool):
    shutil.copytree(soccer_run, "rival")
    settings = {"env.opponent": "rival", "run.pool": pool, "env.time_limit": 30}
    train("soccer", 800, settings, out="whole")
    with stop_at(400):
        train("soccer", 800, settings, out="broken", time="1h")
    shutil.rmtree("rival")
    zoo.resume("broken")
    assert outcome("broken") == outcome("whole")
    assert zoo.evaluate("soccer", "broken", episodes=2)["opponent"] == "strong"


@pytest.mark.parametrize(
    ("says", "winner"),
    [
        ({}, "loss"),
        ({"north": False}, "loss"),
        ({"north": True}, "win"),
        ({"south": False}, "draw"),
        ({"north": False, "south": False}, "draw"),
    ],
)
def test_a_player_that_reports_no_outcome_wins_by_its_return(says, winner):
    class Says(toys.Bidding):
        def step(self, actions):
            observations, _, *endings, _ = super().step(actions)
            infos = {player: {"win": won} for player, won in says.items()}
            return observations, {"north": 0, "south": 1}, *endings, infos

    result = zoo.evaluate(Says, "random", episodes=2, settings={"env.cooperative": False})
    assert result["metrics"][winner]["mean"] == 1


@pytest.mark.slow
def test_a_plugins_pettingzoo_game_gets_self_play_and_is_learned(plug):
    plug(env={"bidding": toys.Bidding})
    settings = {"agent.learning_rate": 1e-2, "agent.gamma": 0, "run.pool_every": 2400}
    run = train("bidding", 4000, settings | {"run.pool_margin": None} | RIVALS)["run"]
    assert pool(run)["pool"]["names"] == ["random", "self@2400"]
    assert zoo.evaluate("bidding", run)["metrics"]["win"]["mean"] > 0.9


@pytest.mark.slow
def test_a_copy_joins_once_the_learner_has_the_margin():
    settings = {"agent.learning_rate": 1e-2, "agent.gamma": 0, "agent.noise_sigma": 0.1}
    settings |= {"run.pool_every": "1M", "run.pool_margin": 0.6} | RIVALS
    assert len(pool(train(toys.Bidding, 3200, settings)["run"])["pool"]["names"]) > 1
    losing = partial(toys.Bidding, reports=True)
    assert pool(train(losing, 1600, settings)["run"])["pool"]["names"] == ["random"]


@pytest.mark.slow
def test_a_reported_winner_counts_over_the_returns_and_an_endless_game_is_cut():
    def score(outcome, max_steps=None, **settings):
        game = partial(toys.Bidding, **settings)
        result = zoo.evaluate(game, "random", opponent="random", max_steps=max_steps)
        return result["metrics"][outcome]["mean"]

    assert 0.3 < score("loss") < 0.7
    assert score("loss", reports=True) == 1
    assert score("steps", 7, rounds=0) == 7
    assert 0.3 < score("win", 7, rounds=0) < 0.7


class Lopsided(toys.Bidding):
    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "north" else 3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("eval soccer --weights weak --opponent a2c-snake", "opponent 'a2c-snake' do not fit"),
        ("eval soccer --weights weak --opponent stronk", "Did you mean 'strong'"),
        ("eval soccer --weights weak --set env.opponent=3", "a name, a path or a zoo.Policy"),
        ("eval snake --opponent random", "snake has one player"),
        ("train sac soccer --set env.actions=discrete", "continuous actions.* These can: a2c"),
        ("train ddpg soccer --set run.pool=unifrom", "Did you mean 'uniform'"),
        ("train ddpg soccer --set env.frame_stack=2", "run.pool=none"),
        ("train ddpg soccer --set run.pool_bound=0.5", "run.pool_bound"),
        ("train a2c snake --set run.pool=uniform", "two-player contests"),
        ("train ppo test_games:Lopsided --set env.roles=shared", "spaces of its players differ"),
        ("tournament snake greedy cycle", "one player"),
        ("tournament soccer weak", "at least two"),
        ("tournament soccer weak a2c-snake", "do not fit soccer"),
        ("tournament soccer weak strong --episodes 5", "half from each side"),
        ("tournament soccer weak strong --out map.doc", "Cannot draw"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(command, monkeypatch, words, message):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    assert re.search(message, command(*words.split(), code=2))
    assert not list(Path().iterdir())


def test_elo_by_hand():
    """Ten times the points is a lead of 400, and those leads add up."""
    assert elo(np.array([[0, 10], [1, 0]])) == pytest.approx([200, -200])
    assert elo(np.array([[0, 10, 100], [1, 0, 10], [1, 1, 0]])) == pytest.approx([400, 0, -400])


def test_the_interval_is_that_of_a_binomial_proportion_and_stays_finite_with_no_losses():
    """Half of 400 games is 0.5 +- 0.049, which is +-34 between the two, and +-17 for each."""
    rng, none = np.random.default_rng(0), np.zeros((2, 2))
    assert ratings(200 * (1 - np.eye(2)), none, rng)[1][0] == pytest.approx([-17, 17], abs=2.5)
    rated, intervals = ratings(np.array([[0, 100], [0, 0]]), none, rng)
    assert rated[0] == pytest.approx(200 * np.log10(201))
    assert 250 < intervals[0, 0] < rated[0] < intervals[0, 1] < 1500


def test_a_tournament_swaps_sides():
    """South always wins, so each player wins just its games in that seat."""
    result = zoo.tournament(partial(toys.Bidding, reports=True), ["random"] * 2, episodes=10)
    assert (result["wins"], result["players"][0]["rating"]) == ([[0, 5], [5, 0]], 0)


@pytest.mark.slow
def test_agents_swap_and_meet_in_a_tournament(command, soccer_run):
    small = "--set", "run.evaluations=0", "--set", "agent.hidden=8", "--steps", 200
    runs = [command("train", a, "soccer", *small, "--json")["run"] for a in ("a2c", "sb3-sac")]
    result = command("tournament", "soccer", *runs, soccer_run, "strong", "--episodes=20", "--json")
    best = result["players"][0]
    assert (best["name"], best["wins"] + best["draws"] + best["losses"]) == ("strong", 60)
    assert best["ci95"][0] > result["players"][1]["ci95"][1]
    assert Image.open(result["plot"]).format == "PNG"
    assert "95% interval" in command("tournament", "soccer", "weak", "random", "--episodes=2")
