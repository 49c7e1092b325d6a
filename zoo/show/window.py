"""The window that shows a game, and its keys."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import closing
from time import perf_counter, sleep

import pygame

from zoo.errors import ZooError
from zoo.process_state import let_others_run
from zoo.show.panel import PAUSE_AT_END, Panel

REFRESH = 1 / 60
MAX_SPEED = 64


def has_display() -> bool:
    """Return True if a window can open. SDL's headless drivers count only if requested."""
    try:
        pygame.display.init()
    except pygame.error:
        return False
    headless = pygame.display.get_driver() in ("dummy", "offscreen")
    return not headless or bool(os.environ.get("SDL_VIDEODRIVER"))


def require_display(flag: str) -> None:
    if not has_display():
        raise ZooError(
            f"{flag} needs a window, and there is no display. Drop it: `zoo play --record FILE` "
            "needs none."
        )


def _switches_windows(event: pygame.event.Event) -> bool:
    return bool(event.mod & (pygame.KMOD_ALT | pygame.KMOD_CTRL | pygame.KMOD_META))


class Window:
    """A window on a game. Call `update` often: it never blocks, so training can continue."""

    def __init__(
        self,
        panel: Panel,
        fps: float,
        episodes: int | None = None,
        on_step: Callable[[], None] = lambda: None,
    ) -> None:
        self.panel, self.game, self.open = panel, panel.game, True
        self._fps, self._episodes, self._on_step = fps, episodes, on_step
        self._human = self.game.policy is None
        self.paused, self.speed = self._human, 1.0  # a person starts the game with a key
        self._held: list[str] = []
        self._tapped: deque[str] = deque(maxlen=3)  # two quick key presses count for two steps
        self._due = self._updated_at = perf_counter()
        self._stale = True
        self._screen = pygame.display.set_mode(panel.surface.size, pygame.RESIZABLE)
        pygame.display.set_caption(f"zoo: {self.game.name}")

    def is_due(self) -> bool:
        return self.open and perf_counter() - self._updated_at >= REFRESH

    def show(self) -> None:
        """Run until the user closes the window or its episodes are over."""
        with closing(self):
            while self.open:
                self.update()
                sleep(REFRESH / 2)
                let_others_run()

    def update(self) -> None:
        for event in pygame.event.get():
            self._handle(event)
        now = perf_counter()
        self._due = max(self._due, now - 0.1)  # a slow machine drops its backlog
        while self.open and not self.paused and self._due <= now and perf_counter() < now + REFRESH:
            self._step()
        if self._stale:
            self._draw()
        self._updated_at = perf_counter()

    def _step(self) -> None:
        if self.game.over and len(self.game.finished) == self._episodes:
            self.open = False
            return
        self.game.advance([self._tapped.popleft(), *self._held] if self._tapped else self._held)
        self._on_step()
        self._stale = True
        self._due += (PAUSE_AT_END if self.game.over else 1 / self._fps) / self.speed
        if self._human and not self.game.steps:
            self.paused = True

    def _handle(self, event: pygame.event.Event) -> None:
        self._stale = True
        key = pygame.key.name(event.key) if event.type in (pygame.KEYDOWN, pygame.KEYUP) else ""
        if event.type == pygame.QUIT:
            self.open = False
        elif event.type == pygame.KEYUP:
            self._held = [held for held in self._held if held != key]
        elif key in ("q", "escape"):
            self.open = False
        elif self.game.picker:  # the game moves on only by a key
            if key and self.game.pick(key):
                self._step()
        elif key == "p" or (key == "space" and not self._human):
            self.paused, self._due = not self.paused, perf_counter()
        elif key in ("n", "."):
            self.paused = True
            self._step()
        elif key in ("+", "=", "[+]", "-", "[-]"):
            self.speed = min(max(self.speed * (0.5 if "-" in key else 2), 1 / 16), MAX_SPEED)
            self._due = perf_counter()
        elif key and self._human and not (self.paused and _switches_windows(event)):
            self._held.insert(0, key)
            self._tapped.append(key)
            if self.paused:
                self.paused, self._due = False, perf_counter()

    def _draw(self) -> None:
        notices = [] if self.speed == 1 else [f"speed \N{MULTIPLICATION SIGN}{self.speed:g}"]
        if self.game.picker:
            notices = ["press a key" if self.game.over else "your move"]
        elif self.paused:
            notices.insert(0, "press a key to play" if self._human else "paused")
        hints = ["P  pause      N  one step", "+ -  speed      Q  quit"]
        if self.game.picker:
            hints = [self.game.picker.controls, "Q  quit"]
        elif self._human:
            hints.insert(0, getattr(self.game.env.unwrapped, "controls", ""))
        image = self.panel.draw("   ".join(notices), hints)
        area = image.get_rect().fit(self._screen.get_rect())
        if area.size != image.size:
            image = pygame.transform.smoothscale(image, area.size)
        self._screen.fill(image.get_at((image.width - 1, 0)))
        self._screen.blit(image, area)
        pygame.display.flip()
        self._stale = False

    def close(self) -> None:
        self.open = False
        pygame.display.quit()
