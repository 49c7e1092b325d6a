"""Opponent pools: discounted UCB, and two baselines."""

import numpy as np
from pydantic import Field

import zoo


class DiscountedUCB(zoo.Pool):
    """Picks any untried opponent, or else (Garivier and Moulines, 2008) the one with the largest

        S / N + 2 * B * sqrt(xi * ln(sum of N) / N)

    Many envs pick before any game ends, so the bonus counts games in progress too. Otherwise they
    would all get the same opponent.
    """

    class Settings(zoo.Settings):
        xi: float = Field(0.05, ge=0)
        """How much discounted-ucb explores. New runs get 1."""
        bound: float = Field(1.0, ge=1)
        """B of discounted-ucb: the bound on payoffs. A loss pays 1, a draw 0.5 and a win 0."""

    def pick(self) -> int:
        games = self.counts + self.playing
        if not games.all():
            return int(games.argmin())
        bonus = np.sqrt(self.settings.xi * max(np.log(games.sum()), 0)) / np.sqrt(games)
        return int((self.means() + 2 * self.settings.bound * bonus).argmax())


class Uniform(zoo.Pool):
    def pick(self) -> int:
        return int(self.rng.integers(len(self.names)))


class Latest(zoo.Pool):
    def pick(self) -> int:
        return len(self.names) - 1
