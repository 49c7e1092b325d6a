"""The rules of soccer, by hand and as properties of seeded games."""

import gymnasium
import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from stable_baselines3.common.env_checker import check_env

import zoo
from zoo_soccer import physics
from zoo_soccer.env import Soccer, SoccerBatch
from zoo_soccer.physics import BALL_RADIUS, HALF_GOAL, HALF_LENGTH, HALF_WIDTH, PLAYER_RADIUS, REACH
from zoo_soccer.scripted import Strong

WAIT, SHOOT = np.zeros(4), np.array([0, 0, 0, 1.0])


def arranged(ball, velocity=0, first=-3 + 2j, second=3 + 2j, heading=0, **settings):
    """Return a game in which only the ball moves, and the second player has heading 0."""
    env = Soccer(**settings)
    env.reset(seed=0)
    game = env.pitches.games
    game["ball"], game["ball_velocity"] = ball, velocity
    game["players"]["position"], game["players"]["heading"] = (first, second), (heading, 0)
    return env


def play(env, action=WAIT, steps=1, reply=WAIT):
    """Play some steps, and return the first player's part of the last one."""
    for _ in range(steps):
        result = [part["green"] for part in env.step({"green": action, "red": reply})]
        if not env.agents:
            break
    return result


def noisy_games(steps=600, count=200):
    """Yield games of noisy `strong` players, who fight for the ball at walls and in corners too."""
    env, rng = SoccerBatch(count), np.random.default_rng(0)
    strong = Strong(*env.pitches.spaces())
    observations, _ = env.reset(seed=0)
    noise = rng.uniform(0, 1.5, (2, count, 1))
    for _ in range(steps):
        actions = [strong.act(obs, True) for obs in observations]
        actions += noise * rng.standard_normal((2, count, 4))
        yield env, observations, actions
        observations, *_ = env.step(actions)


@pytest.mark.parametrize("actions", ["continuous", "discrete"])
def test_it_passes_pettingzoos_and_sb3s_checks(actions):
    parallel_api_test(Soccer(actions=actions))
    parallel_seed_test(lambda: Soccer(actions=actions))
    assert check_env(gymnasium.make("zoo/Soccer-v0", actions=actions)) is None


def test_the_second_player_sees_the_pitch_turned():
    env = arranged(1 + 0.5j, first=-2 + 1j, second=3 - 2j, heading=0.25)
    obs = env.restore(env.snapshot())
    own, other, ball = [-2, 1, 0.25, 0, 0, 0], [3, -2, 0, 0, 0, 0], [1, 0.5, 0, 0]
    assert obs["green"].tolist() == [*own, *other, *ball, 0, 0]
    assert obs["red"].tolist() == [-3, 2, 0, 0, 0, 0, 2, -1, 0.25, 0, 0, 0, -1, -0.5, 0, 0, 0, 0]


def test_a_step_from_rest_reaches_a_quarter_of_top_speed():
    obs = play(arranged(0), np.array([1, 0, -1, 0]))[0]
    assert obs[:6] == pytest.approx([-3 + 0.875 / 20, 2, -4.2 / 20, 0.875, 0, -4.2])


@pytest.mark.parametrize(("velocity", "reward", "outcome"), [(9, 10, "win"), (-9, -10, "loss")])
def test_a_goal_ends_the_game(velocity, reward, outcome):
    _, received, terminated, truncated, info = play(arranged(0, velocity), steps=20)
    assert (received, terminated, truncated, info[outcome]) == (reward, True, False, True)


def test_250_steps_without_a_goal_are_a_draw_and_a_truncation():
    env = arranged(0)
    assert play(env, steps=249)[2:4] == [False, False]
    _, reward, terminated, truncated, info = play(env)
    assert (reward, terminated, truncated, info["draw"]) == (0, False, True, True)


@pytest.mark.parametrize("y", [HALF_GOAL + 0.3, HALF_GOAL - 0.01])
def test_a_shot_at_the_wall_or_the_post_comes_back(y):
    obs, _, terminated, *_ = play(arranged(3 + 1j * y, 12), steps=4)
    assert not terminated
    assert obs[14] < -5


def test_the_front_traps_the_ball_and_the_back_does_not():
    assert play(arranged(1, -6, first=0), steps=3)[0][16] > 0
    obs = play(arranged(-1, 6, first=0), steps=3)[0]
    assert obs[16] == 0
    assert obs[14] < 0


def test_a_carry_lasts_15_steps_and_ends_in_a_shot_along_the_heading():
    env = arranged(0.4j, first=0, heading=np.pi / 2)
    assert [play(env)[0][16] for _ in range(15)] == list(range(15, 0, -1))
    assert play(env)[0][14:17] == pytest.approx([0, 10 * (1 - 0.6 / 80) ** 4, 0], abs=1e-5)


def test_the_trigger_shoots_at_once_and_only_with_the_ball():
    env = arranged(0.4, first=0)
    assert play(env, SHOOT)[0][16] == 15
    assert play(env, SHOOT)[0][14] > 9


def test_a_tackle_takes_the_ball_and_a_tie_gives_it_to_neither():
    env = arranged(0.4, first=0, second=1.2)
    assert (play(env, steps=5, reply=np.array([1, 0, 0, 0]))[0][16:] > 0).tolist() == [False, True]
    assert play(arranged(0, first=-0.4, second=0.4))[0][16:].tolist() == [0, 0]


@pytest.mark.parametrize("corner", [1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j])
def test_a_ball_in_a_corner_can_be_fetched(corner):
    ball = complex(corner.real * 3.88, corner.imag * 2.38)
    env = arranged(ball, first=ball - corner, second=0, time_limit=0)
    strong, obs, nearest = (Strong(*env.pitches.spaces()), env.restore(env.snapshot())["green"], 9)
    for _ in range(100):
        obs = play(env, strong.predict(obs)[0])[0]
        nearest = min(nearest, np.hypot(*obs[12:14]))
    assert nearest < abs(ball) - 1


def test_the_fastest_ball_passes_through_no_player():
    env, offsets = SoccerBatch(101), np.linspace(-0.3, 0.3, 101)
    games = env.pitches.games
    games["players"]["position"], games["players"]["heading"] = (0, 3 + 2j), 0
    games["ball"], games["ball_velocity"] = -2 + offsets * (1 + 1j), physics.TOP_BALL_SPEED
    for _ in range(4):
        env.step(np.zeros((2, 101, 4)))
    assert (games["ball_velocity"].real < 0.7 * physics.TOP_BALL_SPEED).all()


def test_all_stay_on_the_pitch_and_apart():
    for env, observations, _ in noisy_games():
        ball, players = env.pitches.games["ball"], env.pitches.games["players"]
        assert observations in env.observation_space
        assert (abs(ball.imag) <= HALF_WIDTH - BALL_RADIUS + 1e-9).all()
        in_mouth = abs(ball.imag) < HALF_GOAL
        assert (abs(ball.real) <= HALF_LENGTH - BALL_RADIUS * ~in_mouth + 1e-9).all()
        assert (abs(players["position"].real) <= HALF_LENGTH - PLAYER_RADIUS).all()
        assert (abs(players["position"] - ball[:, None]) > 0.75 * REACH).all()
        assert (abs(np.diff(players["position"])) > 1.4 * PLAYER_RADIUS).all()
        assert (players["carry"].min(1) == 0).all()


@pytest.mark.slow
def test_mirrored_and_swapped_games_play_out_alike():
    twin = SoccerBatch(50)
    mirror = twin.pitches.mirror()
    for env, _, actions in noisy_games(300, 50):
        plain = SoccerBatch(50)
        plain.restore(env.snapshot())
        rewards, *_ = plain.pitches.step(*actions)
        obs = plain.pitches.observe()

        twin.restore([mirror.snapshot(row) for row in env.snapshot()])
        np.testing.assert_array_equal(twin.pitches.step(*mirror.actions(actions))[0], rewards)
        np.testing.assert_allclose(twin.pitches.observe(), mirror.observations(obs), atol=1e-5)

        twin.restore(env.snapshot())
        games = twin.pitches.games
        games["players"] = games["players"][:, ::-1].copy()
        for name in ("position", "velocity", "side"):
            games["players"][name] *= -1
        for name in ("ball", "ball_velocity"):
            games[name] *= -1
        np.testing.assert_array_equal(twin.pitches.step(*actions[::-1])[0], rewards[::-1])
        np.testing.assert_allclose(twin.pitches.observe(), obs[::-1], atol=1e-5)


@pytest.mark.slow
def test_kick_off_is_random_and_fair():
    first, second = SoccerBatch(20_000).reset(seed=0)[0]
    assert first[:, [0, 1, 2, 12, 13]].std(0).min() > 0.25
    np.testing.assert_allclose(first.mean(0), second.mean(0), atol=0.03)


def test_shaping_pays_as_it_says_and_is_never_reported():
    shaping = {"closeness_reward": 0.1, "touch_reward": 2, "direction_reward": 0.5}
    assert play(arranged(0, first=-2.42, **shaping))[1] == pytest.approx(-0.2)
    env = arranged(0.4, first=0, **shaping)
    assert play(env)[1] == pytest.approx(2)
    assert play(env, SHOOT)[1] == pytest.approx(0.5 * 0.491 - 0.1 * 0.491, abs=0.001)
    metrics = zoo.evaluate("soccer", "weak", settings={"env": shaping})["metrics"]
    lead = metrics["win"]["mean"] - metrics["loss"]["mean"]
    assert metrics["return"]["mean"] == pytest.approx(10 * lead)


def outcome_rate(outcome, weights, opponent, **settings):
    arguments = {"opponent": opponent, "episodes": 1000, "settings": {"env": settings}}
    return zoo.evaluate("soccer", weights, **arguments)["metrics"][outcome]["mean"]


@pytest.mark.slow
def test_strong_beats_weak_and_random():
    assert outcome_rate("win", "strong", "weak") >= 0.7
    assert outcome_rate("win", "strong", "random") >= 0.85
    assert outcome_rate("win", "weak", "random") > 2 * outcome_rate("loss", "weak", "random")
    assert outcome_rate("win", "strong", "weak", actions="discrete") >= 0.7


@pytest.mark.slow
def test_the_held_out_player_is_at_least_a_match_for_strong():
    assert outcome_rate("win", "presser", "weak") >= 0.95
    assert outcome_rate("win", "presser", "random") >= 0.95
    assert outcome_rate("win", "presser", "strong") > outcome_rate("loss", "presser", "strong")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("opponent", "least"), [("random", 0.95), ("weak", 0.95), ("strong", 0.95), ("presser", 0.8)]
)
def test_the_shipped_player_beats_every_scripted_one(opponent, least):
    assert outcome_rate("win", None, opponent) >= least


@pytest.mark.slow
def test_in_drills_the_opponent_stands_still():
    assert outcome_rate("win", "strong", "strong", mode="shooting") > 0.7
    assert outcome_rate("loss", "random", "strong", mode="defence") > 0.5
    assert outcome_rate("loss", "strong", "strong", mode="defence") < 0.1


def test_keys_run_turn_and_shoot():
    keys = ["up", "left", "d", "space"]
    assert zoo.make("soccer").action_for_keys(keys).tolist() == [-1, 1, -1, 1]
    discrete = zoo.make("soccer", actions="discrete")
    assert [discrete.action_for_keys(held) for held in ([], ["right"], keys)] == [0, 2, 7]


@pytest.mark.parametrize("action", [np.full(4, np.nan), np.zeros(3)])
def test_a_faulty_action_is_refused(action):
    with pytest.raises(ValueError, match=r"NaN|each player"):
        play(arranged(0), action, reply=action)
