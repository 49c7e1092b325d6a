"""The prioritised pool, and two to compare it with."""

import numpy as np

import zoo


class DiscountedUCB(zoo.Pool):
    """Garivier and Moulines (2008): any untried arm, or else that with the largest

        S / N + 2 * B * sqrt(xi * ln(sum of N) / N)

    Many envs ask before any reports, so the bonus counts games under way too. Otherwise they
    would all get the same opponent.
    """

    def pick(self) -> int:
        games = self.counts + self.playing
        if not games.all():
            return int(games.argmin())
        reach = np.sqrt(self.xi * max(np.log(games.sum()), 0)) / np.sqrt(games)
        return int((self.means() + 2 * self.bound * reach).argmax())


class Uniform(zoo.Pool):
    def pick(self) -> int:
        return int(self.rng.integers(len(self.names)))


class Latest(zoo.Pool):
    def pick(self) -> int:
        return len(self.names) - 1
