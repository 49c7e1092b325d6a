"""Draws a game beside a panel with its score and the policy's choice. It needs no display."""

import math
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import distribution
from typing import Literal

import numpy as np
import pygame
from gymnasium import spaces

from zoo.envs.monitor import metric_value
from zoo.errors import ZooError
from zoo.show.game import Game

HEIGHT, WIDEST, PANEL, MARGIN = 512, 960, 304, 24
INNER = PANEL - 2 * MARGIN
BACK, TRACK, BAR, CHOSEN = "#12161f", "#222a39", "#51607a", "#4ade80"
TEXT, FAINT, NOTICE = "#e8edf5", "#8b97ab", "#fbbf24"
BARS_TOP, BARS_HEIGHT, MOST_BARS = 240, 168, 12
VERDICTS = {"win": "won", "draw": "drawn", "loss": "lost"}
# Found without importing matplotlib, which would hold up the first frame.
FONT = str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"))
Bar = tuple[str, float, float, str, bool]  # label, start and end as shares, value, chosen


class Panel:
    def __init__(self, game: Game, player: str, opponent: str | None = None) -> None:
        self.game, self.player, self.opponent = game, player, opponent
        self._fonts: dict[int, pygame.font.Font] = {}
        height, width, _ = game.picture().shape
        scale = min(HEIGHT / height, WIDEST / width)
        self._size = 2 * max(1, round(width * scale / 2)), max(1, round(height * scale))
        self.surface = pygame.Surface((self._size[0] + PANEL, HEIGHT))
        self._left = self._size[0] + MARGIN

    def draw(self, notice: str = "", hints: Sequence[str] = ()) -> pygame.Surface:
        game = self.game
        self.surface.fill(BACK)
        picture = pygame.surfarray.make_surface(game.picture().swapaxes(0, 1))
        if picture.size != self._size:
            coarse = self._size[0] >= 2 * picture.width  # pixel art stays sharp
            resize = pygame.transform.scale if coarse else pygame.transform.smoothscale
            picture = resize(picture, self._size)
        self.surface.blit(picture, (0, (HEIGHT - self._size[1]) // 2))

        self._write(game.name, 0, 20, 22)
        self._write(self.player, 0, 52, 13, FAINT)
        if self.opponent:
            self._write(f"against {self.opponent}", 0, 69, 13, FAINT)
        for column, (name, value) in enumerate((scores := self._scores()).items()):
            x = column * INNER // max(len(scores), 2)
            self._write(name.replace("_", " ").upper(), x, 96, 11, FAINT)
            self._write(_number(float(value)), x, 110, 36)
        self._write(f"episode {game.episode}   step {game.steps:,}", 0, 158, 13, FAINT)
        self._write("   ".join(filter(None, (self._ending(), notice))), 0, 182, 13, NOTICE)
        self._draw_bars(*self._choice())
        for line, hint in enumerate(reversed(hints), 1):
            self._write(hint, 0, HEIGHT - 18 - 18 * line, 12, FAINT)
        return self.surface

    def _ending(self) -> str:
        game = self.game
        if not game.over:
            return ""
        last = dict(zip(game.metrics, game.finished[-1], strict=True))
        verdicts = (word for name, word in VERDICTS.items() if last.get(name) == 1)
        return next(verdicts, "game over" if game.terminated else "out of steps")

    def _scores(self) -> dict[str, float]:
        """The tally of games against an opponent, or else this episode's figures."""
        game = self.game
        if self.opponent:
            return {
                word: sum(row[game.metrics.index(name)] for row in game.finished)
                for name, word in VERDICTS.items()
            }
        headline = {}
        for name in game.metrics[2:3]:
            with suppress(ZooError):  # only an episode's last info has to hold a number
                if not math.isnan(value := metric_value(game.info.get(name), name)):
                    headline[name] = value
        return headline | {"score": game.score}

    def _choice(self) -> tuple[str, list[Bar]]:
        """A bar for each discrete action, or for each entry of a Box action within its bounds."""
        game, space = self.game, self.game.env.action_space
        names = game.env.metadata.get("action_names")
        if game.action is None:
            return "", []
        if isinstance(space, spaces.Discrete):
            chosen, known = int(game.action - space.start), game.probabilities is not None
            shares = (
                np.arange(space.n) == chosen if game.probabilities is None else game.probabilities
            )
            shown = sorted(np.argsort(-shares.astype(float), kind="stable")[:MOST_BARS])
            return "ACTION PROBABILITIES" if known else "ACTION", [
                (
                    names[i] if names else str(i + space.start),
                    0,
                    float(shares[i]),
                    f"{shares[i]:.0%}" if known else "",
                    i == chosen,
                )
                for i in shown
            ]
        values = np.ravel(game.action).astype(float)[:MOST_BARS]
        if isinstance(space, spaces.Box) and space.is_bounded():
            low, high = (
                np.ravel(bound).astype(float)[:MOST_BARS] for bound in (space.low, space.high)
            )
        else:
            high = np.maximum(abs(values), 1)
            low = -high
        zero, end = (np.clip((x - low) / np.maximum(high - low, 1e-9), 0, 1) for x in (0, values))
        left, right = np.minimum(zero, end), np.maximum(zero, end)
        return "ACTION", [
            (names[i] if names else str(i), left[i], right[i], f"{value:.2g}", True)
            for i, value in enumerate(values)
        ]

    def _draw_bars(self, title: str, bars: Sequence[Bar]) -> None:
        self._write(title, 0, BARS_TOP - 22, 11, FAINT)
        pitch = min(30, BARS_HEIGHT // max(len(bars), 1))
        for row, (label, start, end, value, chosen) in enumerate(bars):
            top, size, colour = (
                BARS_TOP + row * pitch,
                min(13, pitch - 3),
                TEXT if chosen else FAINT,
            )
            track = pygame.Rect(self._left + 68, top + 2, INNER - 68 - 46, size)
            filled = pygame.Rect(track.x + start * track.w, track.y, (end - start) * track.w, size)
            pygame.draw.rect(self.surface, TRACK, track, border_radius=4)
            pygame.draw.rect(self.surface, CHOSEN if chosen else BAR, filled, border_radius=4)
            self._write(label, 0, top, size, colour, room=64)
            self._write(value, INNER, top, size, colour, "topright")

    def _write(
        self,
        text: str,
        x: int,
        y: int,
        size: int,
        colour: str = TEXT,
        anchor: Literal["topleft", "topright"] = "topleft",
        room: int = INNER,
    ) -> None:
        if size not in self._fonts:
            pygame.font.init()
            self._fonts[size] = pygame.font.Font(FONT, size)
        while self._fonts[size].size(text)[0] > room:
            text = "…" + text[2:]
        image = self._fonts[size].render(text, True, colour)
        self.surface.blit(image, image.get_rect(**{anchor: (self._left + x, y)}))


def _number(value: float) -> str:
    return f"{value:,.0f}" if value.is_integer() or abs(value) >= 100 else f"{value:.1f}"
