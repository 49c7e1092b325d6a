import pytest

import zoo


def means(weights, episodes=200, **settings):
    result = zoo.evaluate("snake", weights, episodes=episodes, settings={"env": settings})
    return {name: summary["mean"] for name, summary in result["metrics"].items()}


@pytest.mark.slow
@pytest.mark.parametrize("actions", ["relative", "absolute"])
@pytest.mark.parametrize("size", [4, 6, 8, 10])
def test_cycle_always_wins_in_the_expected_time(size, actions):
    metrics, free = means("cycle", size=size, actions=actions), size**2 - 3
    assert (metrics["win"], metrics["length"]) == (1, size**2)
    assert metrics["steps_to_win"] == pytest.approx(free * (free + 3) / 4, rel=0.05)


def test_cycle_refuses_an_odd_board():
    with pytest.raises(zoo.ZooError, match=r"even env\.size"):
        means("cycle", size=5)


def test_greedy_beats_random_and_neither_wins():
    greedy, random = means("greedy"), means("random")
    assert random["length"] < 4 < 15 < greedy["length"]
    assert greedy["steps_to_win"] is None


@pytest.mark.slow
def test_the_shipped_weights_fill_the_board_far_sooner_than_the_cycle():
    metrics = means(None, episodes=256)
    assert metrics["win"] > 0.98
    assert metrics["steps_to_win"] < 1450  # the cycle takes 2,425


@pytest.mark.slow
def test_the_shipped_weights_fill_a_board_four_times_as_large():
    assert means(None, episodes=32, size=20)["win"] >= 0.5


@pytest.mark.parametrize(
    ("keys", "action"), [(["up"], 0), (["s", "up"], 2), (["left"], 1), (["x"], 1), ([], 1)]
)
def test_keys_steer_a_snake_that_faces_right(keys, action):
    assert zoo.make("snake").action_for_keys(keys) == action
