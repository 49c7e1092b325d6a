"""Draws one walker on its map, above a bar that shows the remaining steps."""

import numpy as np
import pygame
from numpy.typing import NDArray
from pygame import Vector2

from zoo_keydoor.rules import APPLE, DOOR, KEY, TREASURE, WALL, Map

HEIGHT, MAX_WIDTH, MARGIN, BAR = 512, 900, 8, 16
BORDER, LIGHT, DARK, STONE = "#12161f", "#222a39", "#1e2533", "#46536b"
WALKER, GOLD, WOOD, FRUIT, LEAF = "#4ade80", "#fbbf24", "#a1622f", "#fb5d6e", "#86efac"
GEM, FACET = "#22b8e6", "#a5e8fb"


def draw(map_: Map, walker: np.void, horizon: int) -> NDArray[np.uint8]:
    rows, cols = map_.cells.shape
    cell = min((HEIGHT - 2 * MARGIN - BAR) // rows, (MAX_WIDTH - 2 * MARGIN) // cols)
    surface = pygame.Surface((cols * cell + 2 * MARGIN, rows * cell + 2 * MARGIN + BAR))
    surface.fill(BORDER)

    def square(row: int, col: int) -> pygame.Rect:
        return pygame.Rect(MARGIN + col * cell, MARGIN + row * cell, cell, cell)

    for (row, col), kind in np.ndenumerate(map_.cells):
        surface.fill(STONE if kind == WALL else (LIGHT, DARK)[(row + col) % 2], square(row, col))
        if map_.items[row, col] & ~walker["taken"]:
            _item(surface, int(kind), Vector2(square(row, col).center), cell)

    centre = Vector2(square(int(walker["row"]), int(walker["col"])).center)
    pygame.draw.aacircle(surface, WALKER, centre, 0.36 * cell)
    for side in (-0.13, 0.13):
        pygame.draw.aacircle(surface, BORDER, centre + Vector2(side, -0.08) * cell, 0.06 * cell)
    if walker["keys"]:
        _item(surface, KEY, centre + Vector2(0.2, 0.25) * cell, 0.7 * cell)

    track = pygame.Rect(MARGIN, surface.height - BAR, cols * cell, BAR - MARGIN)
    pygame.draw.rect(surface, LIGHT, track, border_radius=4)
    track.width = round(track.width * (1 - walker["steps"] / horizon))
    pygame.draw.rect(surface, WALKER, track, border_radius=4)
    return np.ascontiguousarray(pygame.surfarray.array3d(surface).swapaxes(0, 1))


def _item(surface: pygame.Surface, kind: int, centre: Vector2, size: float) -> None:
    def disc(colour: str, x: float, y: float, radius: float) -> None:
        pygame.draw.aacircle(surface, colour, centre + Vector2(x, y) * size, radius * size)

    def box(colour: str, x: float, y: float, width: float, height: float) -> None:
        surface.fill(colour, (centre + Vector2(x, y) * size, Vector2(width, height) * size))

    def polygon(colour: str, *corners: tuple[float, float]) -> None:
        pygame.draw.polygon(surface, colour, [centre + Vector2(c) * size for c in corners])

    if kind == APPLE:
        disc(FRUIT, 0, 0.04, 0.3)
        disc(LEAF, 0.12, -0.26, 0.1)
    elif kind == KEY:
        box(GOLD, -0.1, -0.05, 0.5, 0.11)
        box(GOLD, 0.14, 0, 0.09, 0.2)
        box(GOLD, 0.31, 0, 0.09, 0.2)
        disc(GOLD, -0.22, 0, 0.18)
        disc(DARK, -0.22, 0, 0.07)
    elif kind == DOOR:
        box(WOOD, -0.48, -0.48, 0.98, 0.98)
        disc(BORDER, 0, -0.08, 0.12)
        polygon(BORDER, (0, -0.1), (0.1, 0.24), (-0.1, 0.24))
    elif kind == TREASURE:
        polygon(GEM, (-0.4, -0.1), (0.4, -0.1), (0, 0.38))
        polygon(FACET, (-0.4, -0.1), (-0.22, -0.32), (0.22, -0.32), (0.4, -0.1))
