"""Draws one board."""

import math
from itertools import pairwise

import numpy as np
import pygame
from numpy.typing import NDArray

from zoo_snake.rules import COL_STEP, ROW_STEP, Grid

WIDTH = 512
BORDER, LIGHT, DARK = "#12161f", "#222a39", "#1e2533"
GREEN, BLUE, HEAD = pygame.Color("#4ade80"), pygame.Color("#22b8e6"), "#d9f99d"
FRUIT, LEAF, EYE = "#fb5d6e", "#86efac", "#12161f"


def draw(game: np.void, grid: Grid) -> NDArray[np.uint8]:
    size = len(grid)
    cell = (WIDTH - 16) // size
    corner = (WIDTH - cell * size) // 2
    surface = pygame.Surface((WIDTH, WIDTH))
    surface.fill(BORDER)

    def square(row: int, col: int, inset: int = 0) -> pygame.Rect:
        whole = pygame.Rect(corner + col * cell, corner + row * cell, cell, cell)
        return whole.inflate(-2 * inset, -2 * inset)

    for row, col in np.ndindex(size, size):
        surface.fill(DARK if (row + col) % 2 else LIGHT, square(row, col))

    if game["length"] < grid.size:
        centre = pygame.Vector2(square(int(game["food_row"]), int(game["food_col"])).center)
        pygame.draw.aacircle(surface, FRUIT, centre, 0.3 * cell)
        pygame.draw.aacircle(surface, LEAF, centre + pygame.Vector2(0.12, -0.3) * cell, 0.1 * cell)

    ticks = sorted(grid[grid > game["tick"] - game["length"]].tolist())
    cells = np.argsort(grid, axis=None)[-len(ticks) :].tolist()
    body = [square(index // size, index % size, max(1, cell // 8)) for index in cells]
    for tick, (back, front) in zip(ticks, pairwise(body), strict=False):
        # A stripe stays where it was laid, so little changes between frames and GIFs stay small.
        colour = GREEN.lerp(BLUE, 0.5 + 0.5 * math.sin(tick * 2 * math.pi / 50))
        pygame.draw.rect(surface, colour, back.union(front), border_radius=cell // 3)

    pygame.draw.rect(surface, HEAD, body[-1], border_radius=cell // 3)
    ahead = pygame.Vector2(COL_STEP[game["heading"]], ROW_STEP[game["heading"]]) * cell
    for side in (-90, 90):
        eye = body[-1].center + 0.12 * ahead + 0.17 * ahead.rotate(side)
        pygame.draw.aacircle(surface, EYE, eye, max(1, 0.07 * cell))
    return (
        np.frombuffer(pygame.image.tobytes(surface, "RGB"), np.uint8)
        .reshape(WIDTH, WIDTH, 3)
        .copy()
    )
