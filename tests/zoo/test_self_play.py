"""The rating that picks a self-play run's weights, and the noise in its opponents' moves."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import toys
import zoo
from runs import logged, resumes_exactly
from zoo.results.records import Record
from zoo.training.config import RunSettings, read_config
from zoo.training.ladder import FIXED, Ladder, Points, Rival
from zoo.training.self_play import SelfPlay

TEN_TO_ONE, EVEN = Points(9.5, 0.5), Points(5, 5)  # with half a win added to each side
SMALL = {"agent.hidden": [16], "agent.batch_size": 32, "agent.learning_starts": 64}
SMALL |= {"run.envs": 8, "run.evaluations": 4, "run.eval_episodes": 16, "env.cooperative": False}


def train(env, steps, settings=None):
    return zoo.train("ddpg", env, steps=steps, settings=SMALL | (settings or {}), progress=False)


def ratings_of(result):
    return [row["metrics"].get("rating") for row in logged(result["run"], "evaluation")]


def test_a_draw_is_half_a_point_for_each_side():
    assert Points.of(wins=3, draws=2, losses=1) == (4, 2)


def test_ten_times_the_points_adds_400_to_the_rating_of_whoever_was_beaten():
    ladder = Ladder(size=2)
    assert ladder.enter(Rival("first", {}), {FIXED: TEN_TO_ONE}) == [400]
    assert ladder.enter(Rival("second", {}), {1: TEN_TO_ONE}) == [400, 800]
    assert ladder.enter(Rival("third", {}), {2: Points(0.5, 9.5)}) == [400, 800, 400]
    assert ladder.best.weights == "second"


def test_the_winner_of_a_match_is_the_best_although_it_beats_the_scripted_players_less_often():
    ladder = Ladder(size=2)
    ladder.enter(Rival("specialist", {}), {FIXED: Points(98, 2)})
    ladder.enter(Rival("all-rounder", {}), {FIXED: Points(90, 10), 1: Points(80, 20)})
    assert ladder.best.weights == "all-rounder"


def test_only_the_best_play_on_and_the_newer_wins_a_tie():
    ladder = Ladder(size=2)
    for name, points in (("a", TEN_TO_ONE), ("b", EVEN), ("c", TEN_TO_ONE)):
        ladder.enter(Rival(name, {}), {FIXED: points})
    assert [rival.weights for rival in ladder.rivals.values()] == ["c", "a"]


@pytest.mark.slow
def test_the_rating_rises_after_the_wins_against_random_have_stopped_rising():
    learning = {"agent.learning_rate": 1e-2, "agent.gamma": 0, "run.eval_episodes": 64}
    result = train(toys.Bidding, 4000, learning)
    wins = [row["metrics"]["win"] for row in logged(result["run"], "evaluation")]
    steps, _, (first, *later) = Record.read(Path(result["run"])).points("evaluation", "rating").T
    assert wins[0] > 0.9
    assert max(later) > first + 100
    assert [first, *later] == result["last_evaluation"]["ratings"]
    assert result["best"]["steps"] == steps[1 + np.argmax(later)]


def test_a_seat_that_always_loses_does_not_move_the_rating():
    """Each evaluation loses its 16 games to `random`, and half of those against each rival."""
    rated = ratings_of(train(partial(toys.Bidding, reports=True), 240))
    assert rated == pytest.approx([400 * np.log10(0.5 / 16.5)] * 4, abs=0.1)


@pytest.mark.parametrize(
    "settings",
    [{"run.eval_rivals": 0}, {"env.opponent": "random"}, {"run.eval_env.opponent": "random"}],
)
def test_a_run_that_is_judged_by_a_given_opponent_has_no_rating(settings):
    assert ratings_of(train(toys.Bidding, 240, settings)) == [None] * 4


def test_a_report_does_not_compare_runs_by_their_own_scales():
    with pytest.raises(zoo.ZooError, match="no metric 'rating'"):
        zoo.report(train(toys.Bidding, 64)["run"], metric="rating")


@pytest.mark.slow
def test_resuming_keeps_the_ladder(stop_at):
    settings = SMALL | {"run.evaluations": 6, "run.eval_rivals": 2}
    assert resumes_exactly(stop_at, "ddpg", toys.Bidding, 480, settings)


def test_only_a_run_with_a_pool_gets_the_settings_of_self_play():
    def recorded(settings):
        run = read_config(Path(train(toys.Bidding, 8, settings)["run"], "config.toml"))[1]["run"]
        return run["eval_rivals"], run["pool_noise"], run["pool_xi"]

    assert recorded({}) == (5, 0.1, 1)
    assert recorded({"run.pool_noise": 0}) == (5, 0, 1)
    assert recorded({"run.pool": "none"}) == (0, 0, 0.05)


@pytest.mark.parametrize("noise", [0, 0.25, 1])
def test_random_makes_its_fraction_of_the_moves_and_the_opponent_keeps_the_game(noise):
    run = RunSettings(envs=4000, pool="latest", pool_noise=noise)
    self_play = SelfPlay({"Random": "dice", "script": "rules"}, run, np.random.default_rng(0))
    games = np.arange(4000)
    moves = Counter({player: len(rows) for player, rows in self_play.groups(games)})
    assert (moves.total(), moves["dice"] / 4000) == (4000, pytest.approx(noise, abs=0.02))
    self_play.ended(games, {"win": np.ones(4000), "draw": np.zeros(4000), "loss": np.zeros(4000)})
    assert self_play.metrics()["metrics"]["share/script"] == 1
