"""Picks the best weights of a self-play run by their rating."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zoo.envs.description import EnvDescription
from zoo.envs.games.seats import OUTCOMES
from zoo.policies.evaluation import bounded
from zoo.policies.ratings import RATING
from zoo.policies.round_robin import play_match
from zoo.policies.weights import Weights
from zoo.state import State
from zoo.training.config import RunSettings
from zoo.training.ladder import FIXED, Ladder, Points, Rival
from zoo.training.selection import Evaluation, Selection


class RatedSelection(Selection):
    """Wins against scripted players soon stop rising, so evaluations play earlier weights too."""

    def __init__(
        self, settings: RunSettings, seed: int, envs: Sequence[EnvDescription], ignore_rewards: bool
    ) -> None:
        super().__init__(settings, seed, envs, ignore_rewards)
        self._ladder = Ladder(settings.eval_rivals)

    def _rounds(self) -> int:
        return super()._rounds() + len(self._ladder.rivals)

    def _compared(self, evaluation: Evaluation, weights: Weights, episodes: int) -> Evaluation:
        game, _ = bounded(self._envs[0], None, weights.episode_limit)
        policy, per_side = weights.build(), max(episodes // 2, 1)
        policy.deterministic = evaluation.deterministic
        metrics, games = evaluation.metrics, len(evaluation.rows)
        matches = {FIXED: Points.of(*(games * metrics[name] for name in OUTCOMES))}
        steps = evaluation.steps
        for number, rival in self._ladder.rivals.items():
            players = policy, rival.weights.build()
            outcomes, rows = play_match(
                game, players, per_side, self._seed, self.workers, self.on_step
            )
            matches[number] = Points.of(*outcomes)
            steps += int(rows[:, 1].sum())
        return replace(evaluation, steps=steps, matches=matches)

    def _keep(self, weights: Weights, evaluation: Evaluation) -> dict[str, Any]:
        ratings = self._ladder.enter(Rival(weights, evaluation.metrics), evaluation.matches)
        self.best, self.best_metrics = self._ladder.best
        return {"metrics": evaluation.metrics | {RATING: ratings[-1]}, "ratings": ratings}

    def play_off(self, last: Weights, steps: int) -> None:
        """The last weights have met the best already, in their evaluation."""

    def state_dict(self) -> State:
        return super().state_dict() | {"ladder": self._ladder.state_dict()}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._ladder.load_state_dict(state["ladder"])
