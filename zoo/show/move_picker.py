"""Lets a person pick a move by key, in a turn-based game that has no controls of its own."""

import numpy as np
from gymnasium import spaces

from zoo.protocols.masks import Masks

STEPS = {"left": -1, "up": -1, "right": 1, "down": 1}


class MovePicker:
    """Arrows or digits select a legal move, and Enter plays it. Up to ten moves, a digit does."""

    def __init__(self, space: "spaces.Discrete[np.int64]") -> None:
        self._moves = np.arange(space.start, space.start + space.n)
        self._has_one_digit = self._moves[0] >= 0 and self._moves[-1] <= 9
        self.controls = "a digit, or arrows and Enter, moves"
        if not self._has_one_digit:
            self.controls = "digits or arrows select, Enter moves"
        self.offer(None)

    def offer(self, mask: Masks | None) -> None:
        """Begin a turn in which these moves are legal."""
        self._legal: list[int] = (self._moves if mask is None else self._moves[mask]).tolist()
        self.selected, self._typed = self._legal[0], ""

    def press(self, key: str) -> bool:
        """Handle a key, and return True if it plays the selected move."""
        if (digit := key.strip("[]")).isdecimal():  # pygame puts the keypad's in brackets
            self._typed = digit if self._has_one_digit else self._typed + digit
            if is_legal := int(self._typed) in self._legal:
                self.selected = int(self._typed)
            return is_legal and self._has_one_digit
        typed, self._typed = self._typed, ""
        if key in STEPS:
            place = self._legal.index(self.selected) + STEPS[key]
            self.selected = self._legal[place % len(self._legal)]
        is_mistyped = typed and not self._has_one_digit and int(typed) != self.selected
        return key in ("return", "enter", "space") and not is_mistyped
