from pathlib import Path

import imageio_ffmpeg
import pytest

import zoo
from runs import outcome, quick
from steered import Shop
from zoo.policies.weights import Weights

EVERY = {"run.keep_every": 100, "run.video_every": "0.2k"}


def files(folder):
    return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}


@pytest.mark.parametrize(
    ("agent", "env"), [("a2c", Shop), ("dqn", "snake"), ("a2c", "soccer"), ("a2c", "Pendulum-v1")]
)
def test_neither_changes_the_training(agent, env):
    quick(agent, env, 256, "plain")
    quick(agent, env, 256, "kept", settings=EVERY)
    assert outcome("kept") == outcome("plain")
    assert list(files("kept/videos")) == ["0000000000.mp4", "0000000200.mp4"]


def test_a_resumed_run_keeps_the_same_files(stop_at):
    settings = EVERY | {"agent.n_steps": 8}
    quick("a2c", Shop, 320, "whole", settings=settings)
    with stop_at(150):
        quick("a2c", Shop, 320, "broken", settings=settings, time="1h")
    zoo.resume("broken", imports="steered", progress=False)
    assert files("broken/kept") == files("whole/kept")
    assert files("broken/videos").keys() == files("whole/videos").keys()
    steps = [Weights.read(path).steps for path in sorted(Path("whole/kept").iterdir())]
    assert steps == [0, 128, 224, 320]
    # The first picture and five steps, of which the last stays for a second.
    assert imageio_ffmpeg.count_frames_and_secs("whole/videos/0000000200.mp4")[0] == 5 + 10


def test_an_env_that_cannot_draw_is_refused_before_anything_is_written():
    class Blind(Shop):
        metadata = {}  # noqa: RUF012

    with pytest.raises(zoo.ZooError, match="rgb_array"):
        quick("a2c", Blind, 64, settings=EVERY)
    assert not Path("runs").exists()


def test_play_shows_a_run_learning(command):
    zoo.train("ppo", "CartPole-v1", settings={"run.keep_every": "50k"}, out="run", progress=False)
    shown = command("play", "run", "--progress", "--record=film.mp4", "--max-steps=150", "--json")
    assert [each["steps"] for each in shown["progress"]][:2] == [0, 50_000]
    assert shown["progress"][0]["return"] < shown["progress"][-1]["return"] == 150
    assert Path("film.mp4").exists()


def test_a_tournament_rates_the_kept_weights_beside_other_players(command):
    quick("a2c", "soccer", 256, "run", settings={"run.keep_every": 128, "agent.n_steps": 8})
    result = command("tournament", "run", "strong", "--progress", "--episodes=4", "--json")
    names = [player["name"] for player in result["players"]]
    assert sorted(names) == ["0 steps", "128 steps", "256 steps", "strong"]


def test_progress_needs_kept_weights(command, small_run):
    assert "run.keep_every" in command("play", small_run, "--progress", code=2)
    assert "needs a run folder" in command("play", "snake", "--progress", code=2)
