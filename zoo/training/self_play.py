"""Chooses each training game's opponent from a pool, and adds copies of the learner to it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zoo.plugins.registry import lookup
from zoo.policies.weights import Weights
from zoo.protocols.policy import Policy
from zoo.protocols.pool import COPY, Pool
from zoo.state import State
from zoo.training.config import RunSettings

MIN_GAMES = 200  # run.pool_margin applies after this many games since the last copy


class SelfPlay:
    def __init__(
        self, fixed: Mapping[str, Policy], run: RunSettings, rng: np.random.Generator
    ) -> None:
        """`fixed` are the opponents that never leave. One of them is `random`."""
        self._run = run
        pool_class, values = lookup("pool", str(run.pool)), dict(run)
        keys = [key for key in pool_class.Settings.model_fields if f"pool_{key}" in values]
        settings = {key: values[f"pool_{key}"] for key in keys}
        self.pool: Pool = pool_class(rng, gamma=run.pool_gamma, window=run.pool_window, **settings)
        self._players = {name: copy(policy) for name, policy in fixed.items()}
        self._random = next(name for name in fixed if name.casefold() == "random")
        self._copies: dict[str, Weights] = {}
        for name in fixed:
            self.pool.add(name)
        self._opponents = [self.pool.choose() for _ in range(run.envs)]
        self._games_since_copy = 0
        self._played: Counter[str] = Counter()  # both counters restart at each `metrics`
        self._won: Counter[str] = Counter()

    def groups(self, games: NDArray[np.intp]) -> Iterator[tuple[Policy, NDArray[np.intp]]]:
        """Yield who moves in these games, with its positions in `games`.

        With run.pool_noise, `random` makes some moves in place of a game's opponent.
        """
        positions: dict[str, list[int]] = {}
        names = [self._opponents[game] for game in games.tolist()]
        if noise := self._run.pool_noise:
            for position in np.flatnonzero(self.pool.rng.random(len(games)) < noise).tolist():
                names[position] = self._random
        for position, name in enumerate(names):
            positions.setdefault(name, []).append(position)
        return ((self._players[name], np.array(each)) for name, each in positions.items())

    def ended(self, games: NDArray[np.intp], results: dict[str, Any]) -> None:
        for game in games:
            name = self._opponents[game]
            self.pool.report(name, float(results["loss"][game] + results["draw"][game] / 2))
            self._played[name] += 1
            self._won[name] += int(results["win"][game])
            self._opponents[game] = self.pool.choose()
        self._games_since_copy += len(games)

    def consider_copy(self, before: int, steps: int, weights: Callable[[], Weights]) -> None:
        """Add a copy every run.pool_every steps, or once the learner leads by run.pool_margin."""
        run, pool = self._run, self.pool
        every = run.pool_every or max(run.steps // 20, 1)
        lead = 1 - 2 * pool.means().max()  # wins minus losses, against the hardest opponent
        ahead = run.pool_margin and lead >= run.pool_margin and self._games_since_copy >= MIN_GAMES
        if not run.pool_size or not (ahead or steps // every > before // every):
            return
        members = [index for index, name in enumerate(pool.names) if name in self._copies]
        if len(members) >= run.pool_size:
            pool.remove(pool.names[min(members, key=pool.means().__getitem__)])
        for name in set(self._copies) - {*pool.names, *self._opponents}:  # its last games are over
            del self._copies[name], self._players[name]
        self._add_copy(f"{COPY}{steps}", weights())
        pool.add(f"{COPY}{steps}")
        self._games_since_copy = 0

    def _add_copy(self, name: str, weights: Weights) -> None:
        self._copies[name], self._players[name] = weights, weights.build()

    def metrics(self) -> dict[str, Any]:
        """Return each opponent's fraction of the games since the last call, and the win rate."""
        played, won = self._played, self._won
        self._played, self._won = Counter(), Counter()
        names = dict.fromkeys([*self.pool.names, *played]) if played else {}
        metrics = {f"share/{name}": played[name] / played.total() for name in names}
        metrics |= {f"win/{name}": won[name] / played[name] for name in names if played[name]}
        return {"episodes": played.total(), "metrics": metrics}

    def state_dict(self) -> State:
        return {
            "pool": self.pool.state_dict(),
            "copies": {name: dict(weights) for name, weights in self._copies.items()},
            "seats": list(self._opponents),
            "games_since_copy": self._games_since_copy,
            "played": dict(self._played),
            "won": dict(self._won),
        }

    def load_state_dict(self, state: State) -> None:
        self.pool.load_state_dict(state["pool"])
        for name, weights in state["copies"].items():
            self._add_copy(name, Weights.model_validate(weights))
        self._opponents, self._games_since_copy = state["seats"], state["games_since_copy"]
        self._played, self._won = Counter(state["played"]), Counter(state["won"])
