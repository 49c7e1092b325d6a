"""Atari preprocessing settings. The defaults are those of Mnih et al. (2015)."""

import numpy as np
from gymnasium import spaces
from pydantic import Field

import zoo


class AtariSettings(zoo.Settings):
    noops: int = Field(30, ge=0, le=1000)
    """The most no-op frames at the start of a game. Their number is random, so games differ."""
    frame_skip: int = Field(4, ge=1, le=60)
    """Frames for which each action is held. The emulator itself skips none."""
    max_pool: bool = True
    """Whether a step returns the pixel-wise maximum of its last two frames, as sprites flicker."""
    size: int = Field(84, ge=8, le=160)
    """The width and height of an observation, in pixels."""
    grey: bool = True
    """Whether observations are greyscale. The window is always in colour."""
    frame_stack: int = Field(4, ge=1, le=64)
    """How many of the latest frames an observation stacks, with zeros before the first."""
    clip_rewards: bool = True
    """Whether rewards are clipped to -1 and 1. Scores are always reported unclipped."""
    life_ends_episode: bool = True
    """Whether training treats a lost life as a termination. Scores are for whole games."""
    auto_fire: bool | None = None
    """Whether FIRE replaces the first action of each life, as SB3's policies expect."""
    sticky: float = Field(0.0, ge=0, lt=1)
    """The probability in each frame that the last action repeats (Machado et al., 2018)."""
    full_actions: bool = False
    """Whether all 18 actions are offered, or only those that do something in this game."""
    time_limit: zoo.Count = Field(27_000, ge=0, le=30_000_000)
    """Steps after which a game is truncated, or 0 for no limit."""

    def observation_space(self) -> spaces.Box:
        shape = self.frame_stack, self.size, self.size, *(() if self.grey else (3,))
        return spaces.Box(0, 255, shape, np.uint8)
