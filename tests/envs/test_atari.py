from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import zoo
from runs import outcome
from zoo.envs.wrappers.monitor import Monitor
from zoo.plugins.listing import listing
from zoo.storage.metrics_log import read_metrics
from zoo_atari import keys

TINY = {"run.envs": 2, "run.threads": 1, "run.evaluations": 0, "agent.n_steps": 10}
TINY |= {"env.size": 20, "agent.network": "cnn-small", "agent.hidden": [16]}


def actions(steps, n, n_actions=4):
    return np.random.default_rng(0).integers(n_actions, size=(steps, n))


def test_every_rom_for_one_player_is_listed(command):
    names = [row["name"] for row in listing("envs") if row["plugin"] == "atari"]
    assert len(names) == 104
    assert {"atari/pong", "atari/ms_pacman", "atari/montezuma_revenge"} <= set(names)
    assert command("list").count("\natari/") == 1


@pytest.mark.parametrize(
    ("name", "game", "sticky"),
    [
        ("atari/pong", "pong", 0),
        ("ATARI/Pong", "pong", 0),
        ("ALE/Pong-v5", "pong", 0.25),
        ("ale/mspacman-V5", "ms_pacman", 0.25),
        ("PongNoFrameskip-v4", "pong", 0),
        ("pongnoframeskip-v0", "pong", 0.25),
        ("BreakoutDeterministic-v4", "breakout", 0),
        ("atari/MsPacman", "ms_pacman", 0),
        ("atari/space-invaders", "space_invaders", 0),
    ],
)
def test_each_spelling_leads_to_its_game_and_skips_frames_once(name, game, sticky, caplog):
    env = zoo.make(name, noops=0)
    assert (env.game_name, env.settings.sticky) == (game, sticky)
    assert env.reset(seed=0)[0].shape == (4, 84, 84)
    env.step(0)
    assert env.unwrapped._ale.getEpisodeFrameNumber() == 4
    assert not caplog.records


@pytest.mark.slow
def test_an_id_is_recorded_as_its_game_and_protocol_and_settings_override_it(command):
    run = zoo.train("a2c", "ALE/Pong-v5", steps=20, settings=TINY, progress=False)["run"]
    assert zoo.load(run).make_env().settings.sticky == 0.25
    assert zoo.load(run, "PongNoFrameskip-v4").make_env().settings.sticky == 0
    assert zoo.make("ALE/Pong-v5", sticky=0.1).settings.sticky == 0.1
    info = command("info", "ALE/Pong-v5", "--json")
    assert (info["name"], info["this_name_sets"]) == ("atari/pong", {"sticky": 0.25})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("atari/pnog", "Did you mean 'atari/pong'"),
        ("MsPacman", "Did you mean 'atari/ms_pacman'"),
        ("ALE/Pong-v4", "or ale_py:Pong-v4 for"),
        ("atari/warlords", "no single-player mode"),
        ("Pong-v4", "random number of frames"),
    ],
)
def test_a_name_that_cannot_be_played_says_why(command, name, message):
    assert message in command("train", "ppo", name, code=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("breakout", {}),
        ("ms_pacman", {"size": 42, "clip_rewards": False, "time_limit": 250}),
        ("pong", {"grey": False, "max_pool": False, "frame_skip": 2, "frame_stack": 2}),
        ("space_invaders", {"frame_skip": 1, "full_actions": True, "time_limit": 150}),
    ],
)
def test_the_threaded_and_the_snapshot_backend_play_the_same(game, settings):
    fast, slow = (
        zoo.make_vec(f"atari/{game}", 2, snapshots=snapshots, noops=0, **settings)
        for snapshots in (False, True)
    )
    assert [isinstance(env, zoo.VectorSnapshots) for env in (fast, slow)] == [False, True]
    np.testing.assert_array_equal(fast.reset(seed=0)[0], slow.reset(seed=0)[0])
    ends = 0
    for action in actions(320, 2):
        (*results, info), (*expected, other) = fast.step(action), slow.step(action)
        np.testing.assert_equal(results, expected)
        np.testing.assert_equal(info["life_lost"], other["life_lost"])
        ends += (results[2] | results[3]).sum()
    assert ends or game == "pong"


@pytest.mark.parametrize("snapshots", [False, True])
def test_training_sees_each_of_breakouts_five_lives_and_reports_whole_games(snapshots):
    env, games, lives = Monitor(zoo.make_vec("atari/breakout", 1, snapshots=snapshots), 0), [], []
    env.on_episodes = lambda envs, rows: games.extend(rows.tolist())
    total = 0
    for action in actions(2000, 1):
        observation, reward, terminated, _, info = env.step(action)
        total += reward[0]
        if terminated[0]:
            lives.append(info["lives"][0])
            assert (env.final_observations(terminated) == observation).all() == (not games)
        if games:
            break
    assert lives == [4, 3, 2, 1, 5]
    assert [game[:2] for game in games] == [[total, env.steps]]


def test_lives_can_be_left_out_of_training():
    env = Monitor(zoo.make_vec("atari/breakout", 1, life_ends_episode=False), 0)
    steps = [env.step(action) for action in actions(150, 1)]
    assert min(step[4]["lives"][0] for step in steps) < 5
    assert not any(step[2][0] for step in steps)


@pytest.mark.parametrize("snapshots", [False, True])
def test_rewards_are_clipped_and_scores_are_not(snapshots):
    """Each of Ms. Pac-Man's dots is worth 10."""
    vector = zoo.make_vec("atari/ms_pacman", 1, snapshots=snapshots, time_limit=110, noops=0)
    env, games = Monitor(vector, 0), []
    env.on_episodes = lambda envs, rows: games.extend(rows[:, 0])
    dots = sum(env.step(action)[1][0] for action in actions(110, 1, 9))
    assert games == [10 * dots]
    assert dots > 0


@pytest.mark.slow
def test_the_window_shows_the_games_own_score_in_colour():
    result = zoo.play("atari/ms_pacman", "random", record="a.gif", max_steps=90, seed=0)
    assert result["metrics"]["return"]["mean"] % 10 == 0 < result["metrics"]["return"]["mean"]
    red, _, blue = np.asarray(Image.open("a.gif").convert("RGB"))[:400, :600].T.astype(int)
    assert (blue - red).max() > 100


def test_a_snapshot_covers_the_rng_the_held_action_and_the_frames():
    env, other = (zoo.make("atari/pong", sticky=0.9) for _ in range(2))
    env.reset(seed=0)
    other.reset(seed=1)
    for _ in range(30):
        observation = env.step(2)[0]
    np.testing.assert_array_equal(other.restore(env.snapshot()), observation)
    for action in actions(80, 1, 6)[:, 0]:
        np.testing.assert_equal(env.step(action), other.step(action))


def play_on(env, steps):
    for action in actions(steps, 1)[:, 0]:
        env.step(action)


@pytest.mark.parametrize("game", ["breakout", "ms_pacman"])
def test_after_a_restore_it_draws_the_restored_game(game):
    env = zoo.make(f"atari/{game}", render_mode="rgb_array")
    env.reset(seed=0)
    play_on(env, 90)
    snapshot, then = env.snapshot(), env.render()
    play_on(env, 7)
    later = env.render()
    assert (later != then).any()
    env.restore(snapshot)
    np.testing.assert_array_equal(env.render(), then)
    play_on(env, 7)
    np.testing.assert_array_equal(env.render(), later)


@pytest.mark.slow
def test_a_vector_env_draws_the_restored_game_and_leaves_the_others():
    with closing(zoo.make_vec("atari/pong", 2, snapshots=True, render_mode="rgb_array")) as vector:
        vector.reset(seed=0)
        snapshots, then = vector.snapshot(), vector.render()
        for action in actions(40, 2):
            vector.step(action)
        later = vector.render()
        vector.restore(snapshots[:1], [0])
        np.testing.assert_array_equal(vector.render(), [then[0], later[1]])
    threaded = zoo.make_vec("atari/pong", 1, render_mode="rgb_array")
    with closing(threaded), pytest.raises(zoo.ZooError, match="snapshots=True"):
        threaded.render()


def test_a_snapshot_with_no_screen_is_drawn_a_frame_on_and_plays_the_same():
    headless = zoo.make("atari/breakout", frame_skip=1)
    env = zoo.make("atari/breakout", frame_skip=1, render_mode="rgb_array")
    headless.reset(seed=0)
    env.reset(seed=1)
    play_on(headless, 200)
    headless.step(2)
    env.restore(headless.snapshot())
    drawn = env.render()
    np.testing.assert_equal(env.step(2), headless.step(2))
    np.testing.assert_array_equal(drawn, env.render())


def test_a_finished_game_with_no_screen_is_drawn_from_its_last_observation():
    headless, env = zoo.make("atari/breakout"), zoo.make("atari/breakout", render_mode="rgb_array")
    headless.reset(seed=0)
    env.reset(seed=0)
    shape = env.render().shape
    while not headless.step(1)[2]:
        pass
    observation = env.restore(headless.snapshot())
    assert env.render().shape == shape
    assert env.render().mean() == pytest.approx(observation[-1].mean(), abs=1)


@pytest.mark.parametrize(("game", "kept"), [("breakout", None), ("pong", 0), ("pong", 4000)])
def test_a_snapshot_of_another_game_or_a_cut_one_is_refused(game, kept):
    env, other = zoo.make("atari/pong"), zoo.make(f"atari/{game}")
    env.reset(seed=0)
    other.reset(seed=0)
    snapshot = other.snapshot()
    with pytest.raises(zoo.ZooError, match="as a snapshot of pong"):
        env.restore(snapshot | {"emulator": snapshot["emulator"][:kept]})


def test_sticky_actions_change_the_game():
    def last(sticky):
        env = zoo.make("atari/pong", noops=0, sticky=sticky)
        env.reset(seed=0)
        return np.stack([env.step(action)[0] for action in actions(40, 1, 6)[:, 0]])

    assert (last(0) != last(0.25)).any()


def test_noops_make_games_differ():
    env = zoo.make("atari/pong", noops=2)
    frames = {(env.reset(seed=s), env.unwrapped._ale.getEpisodeFrameNumber())[1] for s in range(20)}
    assert frames == {0, 1, 2}


@pytest.mark.parametrize(
    ("game", "pressed", "name"),
    [
        ("boxing", ["up", "left", "space"], "↖ fire"),
        ("boxing", ["d", "a"], "→"),
        ("boxing", [], "noop"),
        ("ms_pacman", ["space", "s"], "↓"),
        ("breakout", ["up", "space"], "fire"),
        ("breakout", ["up", "left"], "←"),
        ("pong", ["w"], "→"),
    ],
)
def test_keys_map_to_joystick_actions(game, pressed, name):
    env = zoo.make(f"atari/{game}")
    assert env.metadata["action_names"][env.action_for_keys(pressed)] == name
    assert env.controls == keys.CONTROLS


def test_a_wrong_action_is_refused_by_both_backends():
    with closing(zoo.make_vec("atari/pong", 1)) as vector, pytest.raises(zoo.ZooError):
        vector.step([6])
    with pytest.raises(zoo.ZooError, match="0 to 5"):
        zoo.make("atari/pong").step(-1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("a2c", {"run.snapshots": True, "agent.normalize_pictures": True}),
        (
            "lider",
            {"agent.sil_batch_size": 8, "agent.buffer_size": 150, "agent.sil_positive_only": False},
        ),
        ("ddpg", {"run.snapshots": True, "agent.batch_size": 8, "agent.learning_starts": 200}),
    ],
)
def test_with_snapshots_a_run_resumes_exactly(agent, settings, stop_at):
    kwargs = {"steps": 600, "settings": TINY | settings | {"env.sticky": 0.25}, "progress": False}
    zoo.train(agent, "atari/breakout", out="whole", **kwargs)
    with stop_at(330):
        zoo.train(agent, "atari/breakout", out="broken", time="1h", **kwargs)
    zoo.resume("broken")
    assert outcome("broken") == outcome("whole")
    last = [row for row in read_metrics(Path("whole")) if row["kind"] == "update"][-1]
    assert agent != "lider" or last["metrics"]["count/refreshes"] > 2


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "asks"), [("lider", True), ("a2c", False)])
def test_only_emulator_states_from_a_stranger_need_trust(command, monkeypatch, agent, asks):
    zoo.train(agent, "atari/pong", steps=40, out="run", settings=TINY, progress=False)
    monkeypatch.setenv("ZOO_SEAL_KEY", "someone else")
    assert ("--trust-snapshots" in command("resume", "run", code=2 if asks else 0)) == asks


@pytest.mark.slow
def test_sb3s_agents_train_across_lost_lives():
    settings = {"run.envs": 2, "run.evaluations": 0, "env.size": 36}
    assert zoo.train("sb3-a2c", "atari/breakout", steps=200, settings=settings)["steps"] == 200


@pytest.mark.slow
def test_the_shipped_pong_weights_win():
    assert zoo.evaluate("atari/pong", episodes=1)["metrics"]["return"]["mean"] >= 15


@pytest.mark.slow
@pytest.mark.parametrize("snapshots", [False, True])
@pytest.mark.parametrize(("auto_fire", "ends"), [(True, True), (None, False)])
def test_auto_fire_serves_each_of_breakouts_balls_for_a_player_who_does_nothing(
    snapshots, auto_fire, ends
):
    vector = zoo.make_vec("atari/breakout", 1, snapshots=snapshots, auto_fire=auto_fire)
    vector.reset(seed=0)
    assert any(vector.step(np.zeros(1, int))[2][0] for _ in range(400)) is ends


@pytest.mark.parametrize("agent", ["a2c", "sil", "lider", "ppo", "dqn", "ddpg", "td3"])
def test_the_presets_keep_the_image_size_that_is_asked_for(agent):
    settings = {"env.size": 84, "run.envs": 2}
    planned = zoo.train(agent, "atari/qbert", settings=settings, dry_run=True)
    assert (planned["env"]["size"], planned["agent"]["image_size"]) == (84, 0)


def test_half_size_images_show_each_move_of_a_ball_that_full_size_ones_show():
    """Breakout's ball is 2x4 pixels. With the paddle at rest, nothing else moves until it hits."""
    moves = {}
    for size in 42, 160:
        with zoo.make("atari/breakout", size=size, noops=0, auto_fire=True) as env:
            env.reset(seed=0)
            frames = np.array([env.step(0)[0][-1] for _ in range(20)], int)
        moves[size] = np.abs(np.diff(frames, axis=0)).max((1, 2))
    assert np.count_nonzero(moves[160]) > 15
    assert moves[42][moves[160] > 0].min() >= 10
