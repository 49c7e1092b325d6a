import os
import time
from pathlib import Path

import imageio.v2 as imageio
import matplotlib
import numpy as np
import pygame
import pytest
from PIL import Image, ImageSequence

import zoo
from zoo.envs.config import EnvConfig
from zoo.policies.opponents import describe
from zoo.show import window as window_module
from zoo.show.game import Game
from zoo.show.panel import CHOSEN, Panel
from zoo.show.playback import play
from zoo.show.recording import recording
from zoo.show.window import Window, has_display


def gif_frames(path):
    with Image.open(path) as gif:
        return [
            (np.array(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)
        ]


@pytest.fixture
def open_window(monkeypatch):
    """Yield a factory for a window on snake and a function that presses keys and passes time."""
    clock = [0.0]
    monkeypatch.setattr(window_module, "perf_counter", lambda: clock[0])

    def opened(human=False):
        assert has_display()
        policy = None if human else zoo.load("cycle", "snake")
        game = Game(describe(EnvConfig("snake", {"observation": "board"})), policy, True, seed=0)
        window = Window(Panel(game, "test"), fps=10)

        def press(*keys, seconds=0.0):
            for key in keys:
                for kind in (pygame.KEYDOWN, pygame.KEYUP):
                    pygame.event.post(pygame.event.Event(kind, key=pygame.key.key_code(key), mod=0))
            window.update()
            for _ in range(round(seconds * 64)):
                clock[0] += 1 / 64
                window.update()
            return game.steps

        return window, press

    yield opened
    pygame.display.quit()


def test_keys_pause_step_and_change_the_speed(open_window):
    _, press = open_window()
    assert press(seconds=0.95) == 10
    assert press("space", seconds=1) == 10
    assert press("n", "n", seconds=1) == 12
    assert press("p", "+", seconds=0.98) == 32


@pytest.mark.parametrize("how", ["q", "escape", "close button"])
def test_a_paused_window_still_closes(open_window, how):
    window, press = open_window()
    press("p")
    if how == "close button":
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        press()
    else:
        press(how)
    assert not window.open


def test_a_persons_game_waits_for_a_key_and_takes_quick_turns_in_order(open_window):
    window, press = open_window(human=True)
    assert press(seconds=1) == 0
    assert press("up", "left", seconds=0.25) == 3
    assert window.game.env.boards.games[["row", "col"]][0].tolist() == (4, 3)


def test_alt_tab_leaves_a_persons_game_paused(open_window):
    window, press = open_window(human=True)
    pygame.event.post(pygame.Event(pygame.KEYDOWN, key=pygame.K_LALT, mod=pygame.KMOD_LALT))
    assert (press(seconds=1), window.paused) == (0, True)


def test_the_chosen_bar_is_as_long_as_its_probability():
    game = Game(describe(EnvConfig("snake")), zoo.load("random", "snake"), False, seed=0)
    widths = []
    for game.probabilities in (np.full(3, 0.25), np.full(3, 1.0)):
        pixels = pygame.surfarray.array3d(Panel(game, "").draw())[512:]
        widths.append((pixels == pygame.Color(CHOSEN)[:3]).all(2).any(1).sum())
    assert widths[0] == pytest.approx(widths[1] / 4, abs=1)
    assert widths[0] > 20


def test_a_window_closes_after_the_episodes_asked_for(monkeypatch):
    monkeypatch.setattr(window_module, "PAUSE_AT_END", 0)
    assert play("snake", "random", episodes=2, fps=1000)["episodes"] == 2


@pytest.mark.parametrize(("fps", "kept"), [(30, 1), (100, 2)])
def test_a_gif_shows_its_frames_exactly_and_on_time(fps, kept):
    frames = 60 * np.random.default_rng(0).integers(5, size=(6, 20, 30, 3), dtype=np.uint8)
    frames[3] = frames[2]
    frames[4, :15] = frames[3, :15]
    with recording(Path("a.gif"), fps) as add:
        for frame in frames:
            add(frame)
    shown, delays = zip(*gif_frames("a.gif"), strict=True)
    np.testing.assert_array_equal(shown, frames[::kept])
    assert sum(delays) == 6000 / fps


def test_what_moves_leaves_no_smear_in_a_gif():
    frames = np.full((3, 40, 120, 3), (30, 70, 50), np.uint8)
    for index, frame in enumerate(frames):  # a patch with more colours than a palette holds
        frame[:, 40 * index :][:, :40] = np.random.default_rng(index).integers(99, size=(40, 40, 3))
    with recording(Path("a.gif"), 10) as add:
        for frame in frames:
            add(frame)
    last = gif_frames("a.gif")[-1][0]
    np.testing.assert_array_equal(last[:, :80], frames[-1, :, :80])
    assert np.abs(last.astype(int) - frames[-1]).max() < 25


@pytest.mark.slow
def test_sigterm_keeps_the_recording(process):
    child = process("play", "snake", "--record", "a.gif", "--episodes", "1M")
    while child.poll() is None and not any(f.stat().st_size > 50_000 for f in Path().iterdir()):
        time.sleep(0.05)
    child.terminate()
    child.communicate()
    assert [file.name for file in Path().iterdir()] == ["a.gif"]
    assert len(gif_frames("a.gif")) > 1


@pytest.mark.slow
def test_an_mp4_holds_each_step_and_a_second_of_the_ending():
    zoo.play("Pendulum-v1", "random", record="deep/a.MP4", max_steps=5, fps=10)
    with imageio.get_reader("deep/a.MP4") as video:
        assert video.count_frames() == 5 + 10


@pytest.mark.slow
def test_with_no_display_play_records_and_windows_are_refused(process):
    hidden = ("SDL_VIDEODRIVER", "DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR")
    bare = {key: value for key, value in os.environ.items() if key not in hidden}
    out, _ = process("play", "snake", "--max-steps", 8, env=bare).communicate()
    assert len(gif_frames(out.split()[-1])) == 8 + 20
    child = process("train", "a2c", "snake", "--render", "--out", "run", env=bare)
    assert "--render needs a window" in child.communicate()[1]
    assert (child.returncode, Path("run").exists()) == (2, False)


def test_watching_a_run_does_not_change_it(train_small, small_run, monkeypatch):
    steps = []
    advance = Game.advance
    monkeypatch.setattr(Game, "advance", lambda *a: steps.append(advance(*a)))
    monkeypatch.setattr(Window, "is_due", lambda self: self.open)
    train_small("run", render=True)
    assert steps
    last = "last.safetensors"
    assert Path("run", last).read_bytes() == (small_run / last).read_bytes()


@pytest.mark.slow
def test_a_plot_has_a_panel_for_each_metric_and_shows_names_as_they_are(train_small):
    train_small(r"_$\bad$")
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        text = zoo.plot(r"_$\bad$", out="one.svg").read_text()
    for label in ("return", "steps per episode", "length", r"_$\bad$"):
        assert f">{label}<" in text


def test_a_metric_called_loss_is_not_cut_to_a_rates_range():
    Path("run").mkdir()
    row = '{"kind": "episodes", "steps": %d, "metrics": {"loss": %d}}\n'
    Path("run/metrics.jsonl").write_text(row % (1, 0) + row % (2, 700))
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        assert ">700<" in zoo.plot("run", out="a.svg").read_text()
