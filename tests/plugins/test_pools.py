from collections import deque

import numpy as np
import pytest

import zoo


def pool_of(arms, name="discounted-ucb", **settings):
    pool = zoo.lookup("pool", name)(np.random.default_rng(0), **settings)
    for arm in arms:
        pool.add(arm)
    return pool


def simulated(pool, hard, games, at_once=1):
    """Return the fraction of games given to the arm that pays 0.8, where the others pay 0.2."""
    playing, chosen = deque(), []
    for _ in range(games):
        playing.append(pool.choose())
        chosen.append(playing[-1])
        if len(playing) == at_once:
            name = playing.popleft()
            pool.report(name, float(pool.rng.random() < (0.8 if name == hard else 0.2)))
    for name in playing:
        pool.report(name, 0.2)
    return chosen.count(hard) / games


def test_each_outcome_discounts_the_earlier_ones():
    pool = pool_of("ab", gamma=0.5)
    for name, payoff in (("a", 1), ("b", 0.5), ("a", 0)):
        pool.report(name, payoff)
    assert (pool.counts.tolist(), pool.sums.tolist()) == ([1.25, 0.5], [0.25, 0.25])


def test_the_window_forgets_older_outcomes_and_their_arm_is_tried_again():
    pool = pool_of("ab", gamma=0.9, window=2)
    for name, payoff in (("a", 0), ("b", 1), ("b", 0.5), ("b", 1)):
        pool.report(name, payoff)
    assert pool.counts[0] == 0
    assert (pool.counts[1], pool.sums[1]) == pytest.approx((1.9, 1.45))
    assert pool.choose() == "a"


@pytest.mark.parametrize(
    ("xi", "bound", "chosen"), [(0.15, 1, "a"), (0.16, 1, "b"), (0.04, 2, "b")]
)
def test_the_bonus_matches_one_worked_out_by_hand(xi, bound, chosen):
    """1 + 2B sqrt(xi ln 5 / 4) and 0.5 + 2B sqrt(xi ln 5) are equal at B**2 xi = 0.1553."""
    pool = pool_of("ab", gamma=1, xi=xi, bound=bound)
    for name, payoff in (*[("a", 1)] * 4, ("b", 0.5)):
        pool.report(name, payoff)
    assert pool.choose() == chosen


@pytest.mark.parametrize("at_once", [1, 64, 256])
def test_one_hard_arm_in_ten_gets_most_games_and_a_newly_hard_one_is_found(at_once):
    pool = pool_of("abcdefghij")
    assert simulated(pool, "c", 4000, at_once) > 0.5
    assert simulated(pool, "h", 4000, at_once) > 0.5


def test_envs_that_ask_before_any_reports_get_different_opponents():
    pool = pool_of("abcd")
    assert sorted(pool.choose() for _ in range(12)) == sorted("abcd" * 3)


def test_a_new_arm_is_tried_however_large_the_pool():
    pool = pool_of(map(str, range(300)))
    simulated(pool, "7", 1000)
    pool.add("new")
    assert pool.choose() == "new"


def test_uniform_picks_evenly_and_latest_picks_the_newest():
    assert simulated(pool_of("abcd", "uniform"), "a", 2000) == pytest.approx(0.25, abs=0.03)
    assert simulated(pool_of("abcd", "latest"), "d", 50) == 1


def test_a_game_against_an_arm_that_has_left_changes_nothing():
    pool = pool_of("ab")
    pool.report("b", 1)
    pool.remove(name := pool.choose())
    pool.report(name, 1)
    assert (pool.names, pool.counts.tolist()) == (["b"], [1])


@pytest.mark.parametrize("name", ["discounted-ucb", "uniform", "latest"])
def test_an_empty_pool_and_a_payoff_out_of_bounds_are_refused(name):
    with pytest.raises(zoo.ZooError, match="pool is empty"):
        pool_of("", name).choose()
    for payoff in (-0.1, 1.1, np.nan):
        with pytest.raises(zoo.ZooError, match="between 0 and 1"):
            pool_of("a", name).report("a", payoff)
