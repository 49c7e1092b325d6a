"""Draws one game."""

import cmath
from functools import cache

import numpy as np
import pygame
from numpy.typing import NDArray

from zoo_soccer import physics
from zoo_soccer.physics import HALF_GOAL, HALF_LENGTH, HALF_WIDTH, PLAYER_RADIUS

Point = tuple[float, float]

SIZE, SCALE, NET = (832, 512), 92, 0.4
BORDER, GRASS, MOWN, LINE = "#12161f", "#17402f", "#1a4835", "#7fb59a"
SHIRTS, DARK, BALL, CLOCK = ("#4ade80", "#fb5d6e"), "#0e2a1f", "#ffffff", "#fbbf24"


def _point(position: complex) -> Point:
    return SIZE[0] / 2 + SCALE * position.real, SIZE[1] / 2 - SCALE * position.imag


def _box(left: float, right: float, half_height: float) -> pygame.Rect:
    corner = _point(complex(min(left, right), half_height))
    return pygame.Rect(corner, (SCALE * abs(right - left) + 1, 2 * SCALE * half_height + 1))


@cache
def _pitch() -> pygame.Surface:
    surface = pygame.Surface(SIZE)
    surface.fill(BORDER)
    for stripe in range(10):
        left = HALF_LENGTH * (stripe / 5 - 1)
        surface.fill(MOWN if stripe % 2 else GRASS, _box(left, left + HALF_LENGTH / 5, HALF_WIDTH))
    pygame.draw.line(surface, LINE, _point(1j * HALF_WIDTH), _point(-1j * HALF_WIDTH), 2)
    pygame.draw.aacircle(surface, LINE, _point(0), 0.8 * SCALE, 2)
    pygame.draw.aacircle(surface, LINE, _point(0), 4)
    pygame.draw.rect(surface, LINE, _box(-HALF_LENGTH, HALF_LENGTH, HALF_WIDTH).inflate(6, 6), 3)
    for end, shirt in zip((-1, 1), SHIRTS, strict=True):
        area = _box(end * (HALF_LENGTH + 0.02), end * (HALF_LENGTH - 1.1), HALF_GOAL + 0.6)
        pygame.draw.rect(surface, LINE, area, 2)
        net = _box(end * HALF_LENGTH, end * (HALF_LENGTH + NET), HALF_GOAL)
        surface.fill(pygame.Color(shirt).lerp(BORDER, 0.8), net)
        thread = pygame.Color(shirt).lerp(BORDER, 0.55)
        for x in range(net.left, net.right, 9):
            pygame.draw.line(surface, thread, (x, net.top), (x, net.bottom))
        for y in range(net.top, net.bottom, 9):
            pygame.draw.line(surface, thread, (net.left, y), (net.right, y))
        for post in (-HALF_GOAL, HALF_GOAL):
            pygame.draw.aacircle(surface, shirt, _point(complex(end * HALF_LENGTH, post)), 5)
    return surface


def _arc(centre: complex, radius: float, start: float, span: float) -> list[Point]:
    return [_point(centre + cmath.rect(radius, start + span * n / 24)) for n in range(25)]


def _band(
    surface: pygame.Surface, colour: pygame.Color | str, inner: list[Point], outer: list[Point]
) -> None:
    outline = [*inner, *reversed(outer)]
    pygame.draw.polygon(surface, colour, outline)
    pygame.draw.aalines(surface, colour, True, outline)


def draw(game: np.void, time_limit: int) -> NDArray[np.uint8]:
    surface = _pitch().copy()
    if time_limit:
        clock = _box(-HALF_LENGTH, HALF_LENGTH, 0)
        left = max(0, 1 - game["steps"] / time_limit)
        pygame.draw.rect(surface, CLOCK, (clock.left, 8, left * clock.width, 4), border_radius=2)

    ball, velocity = complex(game["ball"]), complex(game["ball_velocity"])
    if not game["players"]["carry"].any() and abs(velocity) > 2:
        flank = 0.8j * physics.BALL_RADIUS * velocity / abs(velocity)
        streak = [_point(corner) for corner in (ball + flank, ball - 0.08 * velocity, ball - flank)]
        _band(surface, pygame.Color(BALL).lerp(GRASS, 0.65), streak, [])

    for player, shirt in zip(game["players"], SHIRTS, strict=True):
        position = complex(player["position"])
        angle = float(player["heading"]) + (0 if player["side"] > 0 else cmath.pi)
        pygame.draw.aacircle(surface, DARK, _point(position + 0.03 - 0.04j), SCALE * PLAYER_RADIUS)
        pygame.draw.aacircle(surface, shirt, _point(position), SCALE * PLAYER_RADIUS)
        # The pale front is what traps the ball, and the ring counts the carry down.
        front = angle - cmath.pi / 3, 2 * cmath.pi / 3
        edges = (_arc(position, fraction * PLAYER_RADIUS, *front) for fraction in (0.72, 0.98))
        _band(surface, pygame.Color(shirt).lerp(BALL, 0.7), *edges)
        for turn in (-0.75, 0.75):
            eye = position + cmath.rect(0.42 * PLAYER_RADIUS, angle + turn)
            pygame.draw.aacircle(surface, BORDER, _point(eye), 4)
        if span := 2 * cmath.pi * player["carry"] / physics.CARRY:
            ring = (
                _arc(position, radius, angle + cmath.pi - span / 2, span) for radius in (0.35, 0.38)
            )
            _band(surface, CLOCK, *ring)

    pygame.draw.aacircle(surface, DARK, _point(ball + 0.02 - 0.03j), SCALE * physics.BALL_RADIUS)
    pygame.draw.aacircle(surface, BALL, _point(ball), SCALE * physics.BALL_RADIUS)
    pixels = np.frombuffer(pygame.image.tobytes(surface, "RGB"), np.uint8)
    return pixels.reshape(SIZE[1], SIZE[0], 3).copy()
