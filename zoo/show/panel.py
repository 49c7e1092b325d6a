"""Draws a game beside a panel with its score and the policy's action. It needs no display."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import distribution
from typing import Any, Literal, NamedTuple

import numpy as np
import pygame
from gymnasium import spaces

from zoo.envs.checks.contract import as_metric
from zoo.envs.config import FACTORY
from zoo.errors import ZooError
from zoo.protocols.masks import option_counts
from zoo.show.game import Game
from zoo.show.recording import Frame
from zoo.spaces import has_parts, leaves, paths

HEIGHT, MAX_WIDTH, PANEL, MARGIN = 512, 960, 304, 24
INNER = PANEL - 2 * MARGIN
BACKGROUND, TRACK, BAR, CHOSEN = "#12161f", "#222a39", "#51607a", "#4ade80"
TEXT, FAINT, NOTICE = "#e8edf5", "#8b97ab", "#fbbf24"
ILLEGAL = "#39424f"
BARS_TOP, BARS_HEIGHT, MAX_BARS = 240, 168, 12
PAUSE_AT_END = 1.0  # seconds for which the last frame of an episode stays
OUTCOMES = {"win": "won", "draw": "drawn", "loss": "lost"}
# Found without importing matplotlib, which would hold up the first frame.
FONT = str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))


class Bar(NamedTuple):
    label: str
    start: float  # `start` and `end` are fractions of the track's width
    end: float
    value: str
    chosen: bool
    legal: bool = True


class Panel:
    def __init__(self, game: Game, player: str, opponent: str | None = None) -> None:
        self.game, self.player, self.opponent = game, player, opponent
        self._fonts: dict[int, pygame.font.Font] = {}
        height, width, _ = game.render().shape
        scale = min(HEIGHT / height, MAX_WIDTH / width)
        self._size = 2 * max(1, round(width * scale / 2)), max(1, round(height * scale))
        self.surface = pygame.Surface((self._size[0] + PANEL, HEIGHT))
        self._left = self._size[0] + MARGIN

    def draw(self, notice: str = "", hints: Sequence[str] = ()) -> pygame.Surface:
        game = self.game
        self.surface.fill(BACKGROUND)
        image = pygame.surfarray.make_surface(game.render().swapaxes(0, 1))
        if image.size != self._size:
            pixelated = self._size[0] >= 2 * image.width  # pixel art stays sharp
            resize = pygame.transform.scale if pixelated else pygame.transform.smoothscale
            image = resize(image, self._size)
        self.surface.blit(image, (0, (HEIGHT - self._size[1]) // 2))

        title = type(game.env.unwrapped).__name__ if game.name == FACTORY else game.name
        self._write(title, 0, 20, 22)
        self._write(self.player, 0, 52, 13, FAINT)
        if self.opponent:
            self._write(f"against {self.opponent}", 0, 69, 13, FAINT)
        for column, (name, value) in enumerate((scores := self._scores()).items()):
            x = column * INNER // max(len(scores), 2)
            self._write(name.replace("_", " ").upper(), x, 96, 11, FAINT)
            self._write(_format_number(float(value)), x, 110, 36)
        self._write(f"episode {game.episode}   step {game.steps:,}", 0, 158, 13, FAINT)
        self._write("   ".join(filter(None, (self._ending(), notice))), 0, 182, 13, NOTICE)
        self._draw_bars(*self._action_bars())
        for line, hint in enumerate(reversed(hints), 1):
            self._write(hint, 0, HEIGHT - 18 - 18 * line, 12, FAINT)
        return self.surface

    def record(self, add_frame: Callable[[Frame], None], fps: float) -> None:
        """Add the present picture to a recording, with a pause if the episode is over."""
        surface = self.draw()
        pixels = np.frombuffer(pygame.image.tobytes(surface, "RGB"), np.uint8)
        for _ in range(max(1, round(PAUSE_AT_END * fps)) if self.game.over else 1):
            add_frame(pixels.reshape(surface.height, surface.width, 3))

    def _ending(self) -> str:
        game = self.game
        if not game.over:
            return ""
        last = dict(zip(game.metrics, game.finished[-1], strict=True))
        outcomes = (word for name, word in OUTCOMES.items() if last.get(name) == 1)
        return next(outcomes, "game over" if game.terminated else "out of steps")

    def _scores(self) -> dict[str, float]:
        """Return the wins, draws and losses against an opponent, or this episode's metrics."""
        game = self.game
        if OUTCOMES.keys() <= set(game.metrics) and self.opponent:
            return {
                word: sum(row[game.metrics.index(name)] for row in game.finished)
                for name, word in OUTCOMES.items()
            }
        headline = {}
        for name in game.metrics[2:3]:
            with suppress(ZooError):  # only an episode's last info has to hold a number
                if not math.isnan(value := as_metric(game.info.get(name), name)):
                    headline[name] = value
        return headline | {game.role or "score": game.score}

    def _action_bars(self) -> tuple[str, list[Bar]]:
        """Return a title, and a bar for each discrete action or each entry of a Box action."""
        game, space = self.game, self.game.action_space
        names = game.env.metadata.get("action_names")
        if game.action is None:
            return "", []
        if isinstance(space, spaces.Discrete):
            chosen, probabilities = int(game.action - space.start), game.probabilities
            lengths = np.arange(space.n) == chosen if probabilities is None else probabilities
            bars = []
            legal = np.ones(space.n, bool) if game.mask is None else game.mask
            for i in sorted(np.lexsort([~legal, -lengths.astype(float)])[:MAX_BARS]):
                label = names[i] if names else str(i + space.start)
                text = f"{lengths[i]:.0%}" if probabilities is not None and legal[i] else ""
                bars.append(Bar(label, 0, float(lengths[i]), text, i == chosen, legal[i]))
            return "ACTION" if probabilities is None else "ACTION PROBABILITIES", bars
        bars = [
            bar
            for path, (leaf, value) in zip(paths(space), leaves(space, game.action), strict=True)
            for bar in _entry_bars(".".join(path), leaf, value)
        ]
        if names and not has_parts(space):
            bars = [bar._replace(label=name) for bar, name in zip(bars, names, strict=False)]
        return "ACTION", bars[:MAX_BARS]

    def _draw_bars(self, title: str, bars: Sequence[Bar]) -> None:
        self._write(title, 0, BARS_TOP - 22, 11, FAINT)
        pitch = min(30, BARS_HEIGHT // max(len(bars), 1))
        size = min(13, pitch - 3)
        for row, (label, start, end, value, chosen, legal) in enumerate(bars):
            top, colour = BARS_TOP + row * pitch, TEXT if chosen else FAINT if legal else ILLEGAL
            track = pygame.Rect(self._left + 68, top + 2, INNER - 68 - 46, size)
            filled = pygame.Rect(track.x + start * track.w, track.y, (end - start) * track.w, size)
            pygame.draw.rect(self.surface, TRACK, track, 0 if legal else 1, border_radius=4)
            pygame.draw.rect(self.surface, CHOSEN if chosen else BAR, filled, border_radius=4)
            self._write(label, 0, top, size, colour, max_width=64)
            self._write(value, INNER, top, size, colour, "topright")

    def _write(
        self,
        text: str,
        x: int,
        y: int,
        size: int,
        colour: str = TEXT,
        anchor: Literal["topleft", "topright"] = "topleft",
        max_width: int = INNER,
    ) -> None:
        if size not in self._fonts:
            pygame.font.init()
            self._fonts[size] = pygame.font.Font(FONT, size)
        while self._fonts[size].size(text)[0] > max_width:
            text = "…" + text[2:]
        image = self._fonts[size].render(text, True, colour)
        self.surface.blit(image, image.get_rect(**{anchor: (self._left + x, y)}))


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() or abs(value) >= 100 else f"{value:.1f}"


def _format_entry(value: float) -> str:
    """Return at most three digits, as in 0.25, -137 or 1.38k."""
    for power, unit in (9, "G"), (6, "M"), (3, "k"):
        if abs(value) >= 0.9995 * 10**power:
            return f"{value / 10**power:.3g}{unit}"
    return f"{round(value, 2) + 0:.3g}"


def _entry_bars(part: str, space: spaces.Space[Any], value: Any) -> list[Bar]:
    """Return a bar for each entry of an action's part, which runs from 0 to its value."""
    values = np.ravel(value).astype(float)[:MAX_BARS]
    if isinstance(space, spaces.Box) and space.is_bounded():
        low, high = (np.ravel(x).astype(float)[:MAX_BARS] for x in (space.low, space.high))
    elif counts := option_counts(space)[:MAX_BARS]:
        low = np.resize(getattr(space, "start", 0), len(counts)).astype(float)
        high = low + counts - 1
    else:
        high = np.maximum(abs(values), 1)
        low = -high
    zero, end = (np.clip((x - low) / np.maximum(high - low, 1e-9), 0, 1) for x in (0, values))
    left, right = np.minimum(zero, end), np.maximum(zero, end)
    labels = [part] if part and len(values) == 1 else [f"{part} {i}" for i in range(len(values))]
    return [
        Bar(label.strip(), left[i], right[i], _format_entry(values[i]), True)
        for i, label in enumerate(labels)
    ]
