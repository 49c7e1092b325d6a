"""The window that shows a policy while it trains."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from zoo.envs.description import EnvDescription
from zoo.policies.opponents import opponent_label
from zoo.protocols.policy import Policy
from zoo.show.game import Game
from zoo.show.panel import Panel
from zoo.show.window import Window, require_display


class Watcher:
    """Shows a policy between its training steps. Closing the window does not stop training.

    The game steps inside `keeping_rng`, so it leaves the run's random state unchanged.
    """

    def __init__(
        self,
        policy: Policy,
        env: EnvDescription,
        agent: str,
        keeping_rng: Callable[[], AbstractContextManager[None]],
    ) -> None:
        require_display("--render")
        self._keeping_rng = keeping_rng
        self._game = Game(env, policy, deterministic=False, seed=0)
        panel = Panel(
            self._game, f"{agent}, while it learns", opponent_label(env) if env.two_player else None
        )
        self._window = Window(panel, self._game.fps)
        self._rng = np.random.default_rng(0)

    def tick(self) -> None:
        if self._window.is_due():
            with self._keeping_rng():
                if self._game.policy:
                    self._game.policy.rng = self._rng
                self._window.update()
            if not self._window.open:
                self._window.close()

    def close(self) -> None:
        self._window.close()
        self._game.close()
