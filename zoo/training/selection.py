"""Evaluates a run's policy, keeps the best weights, and scores those on new episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.envs.builder import EnvDescription
from zoo.envs.monitor import Episodes
from zoo.policies.evaluation import (
    Options,
    bounded,
    count_at_limit,
    final_seed,
    play_episodes,
    score_policy,
)
from zoo.policies.opponents import opponent_label
from zoo.policies.weights import Weights
from zoo.protocols.policy import ENDLESS_LIMIT, Policy
from zoo.state import State
from zoo.training.config import RunSettings
from zoo.training.curve import means

SCORE_FRACTION = 0.05  # the closing score may take this fraction of the training steps
MAX_SCORE_EPISODES = 1000


def episode_limit(longest: float) -> int:
    """Return an endless env's step limit: ENDLESS_LIMIT, doubled until it is twice `longest`."""
    limit = ENDLESS_LIMIT
    while limit < 2 * longest:
        limit *= 2
    return limit


@dataclass(frozen=True)
class Evaluation:
    names: Sequence[str]
    rows: Episodes
    deterministic: bool
    limit: int | None  # the step limit that zoo added, if the env has none

    @property
    def metrics(self) -> dict[str, float]:
        return means(self.names, self.rows)

    def as_row(self) -> dict[str, Any]:
        return {
            "episodes": len(self.rows),
            "deterministic": self.deterministic,
            "cut": count_at_limit(self.rows, self.limit),
            "metrics": self.metrics,
        }


class Selection:
    """Tracks the best weights. `evaluate` and `score` change no state, so can be abandoned."""

    def __init__(
        self, settings: RunSettings, seed: int, envs: Sequence[EnvDescription], ignore_rewards: bool
    ) -> None:
        """Evaluate on each of `envs`. With `ignore_rewards`, evaluations are only monitored."""
        self._settings, self._seed, self._envs = settings, seed, envs
        self._two_player, self._ignore_rewards = any(env.two_player for env in envs), ignore_rewards
        self._tries_both = settings.deterministic is None and not ignore_rewards
        self.deterministic = settings.deterministic is not False  # the latest evaluation's choice
        self.due = False  # True until a scheduled evaluation has completed
        self.best: Weights | None = None
        self.best_metrics: dict[str, float] = {}
        self.monitored: dict[str, Any] | None = None  # the last evaluation, with ignore_rewards
        self.on_step: Callable[[], None] = lambda: None

    def evaluate(self, policy: Policy) -> tuple[Evaluation, dict[str, float]]:
        """Return the policy's evaluation, and the best weights' metrics at the same step limit."""
        limit, best, to_beat = policy._episode_limit, self.best, self.best_metrics
        if self._tries_both:
            greedy, sampled = self._play(policy, True, limit), self._play(policy, False, limit)
            evaluation = sampled if self._is_clearly_better(sampled, greedy) else greedy
        else:
            evaluation = self._play(policy, self.deterministic, limit)
        if best and evaluation.limit and best.episode_limit != limit:
            to_beat = self._play(best.build(), best.deterministic, limit).metrics
        return evaluation, to_beat

    def keep_if_best(
        self, weights: Weights, evaluation: Evaluation, to_beat: dict[str, float]
    ) -> None:
        self.deterministic, self.due = evaluation.deterministic, False
        metrics, update = evaluation.metrics, {"episode_limit": weights.episode_limit}
        if self._ignore_rewards:
            self.monitored = {"steps": weights.steps, "metrics": metrics}
        elif self.best and self._rank(metrics) < self._rank(to_beat):
            self.best, self.best_metrics = self.best.model_copy(update=update), to_beat
        else:
            self.best, self.best_metrics = self.with_mode(weights), metrics

    def with_mode(self, weights: Weights) -> Weights:
        """Return the weights with `deterministic` set as the latest evaluation chose."""
        return weights.model_copy(update={"deterministic": self.deterministic})

    def score(self, weights: Weights, env: EnvDescription, steps: int) -> dict[str, Any]:
        """Score weights as `zoo eval` would, on new seeds and about a twentieth of `steps`."""
        run = self._settings
        latest = self.monitored["metrics"] if self.monitored else self.best_metrics
        affordable = int(SCORE_FRACTION * steps / latest["steps"]) if "steps" in latest else 0
        episodes = max(min(affordable, MAX_SCORE_EPISODES), run.eval_episodes, 2)
        options = Options(episodes=episodes, seed=final_seed(run.seed), max_steps=None)
        policy = weights.build()
        score = score_policy(policy, env, options, weights.deterministic, run.workers, self.on_step)
        del score["at_max_steps"]
        return {"steps": weights.steps, **score, "opponent": opponent_label(env)}

    def _play(self, policy: Policy, deterministic: bool, fallback: int) -> Evaluation:
        episodes, workers, played = self._settings.eval_episodes, self._settings.workers, []
        for env in self._envs:
            limited, limit = bounded(env, None, fallback)
            names, rows = play_episodes(
                policy, limited, episodes, self._seed, deterministic, workers, self.on_step
            )
            played.append(rows)
        added = None if limited is env else limit
        return Evaluation(names, np.concatenate(played), deterministic, added)

    def _is_clearly_better(self, first: Evaluation, second: Evaluation) -> bool:
        """Return True if the first leads by more than the standard error of the difference."""
        column = first.names.index("win" if self._two_player else "return")
        a, b = first.rows[:, column], second.rows[:, column]
        error = np.sqrt((a.var() + b.var()) / len(a))
        return bool(a.mean() - b.mean() > error)

    def _rank(self, metrics: dict[str, float]) -> tuple[float, ...]:
        """Rank by wins and then by fewer losses in a two-player game, and otherwise by return."""
        return (metrics["win"], -metrics["loss"]) if self._two_player else (metrics["return"],)

    def state_dict(self) -> State:
        return {
            "best": dict(self.best) if self.best else None,
            "best_metrics": self.best_metrics,
            "monitored": self.monitored,
            "deterministic": self.deterministic,
            "evaluation_due": self.due,
        }

    def load_state_dict(self, state: State) -> None:
        self.best = Weights.model_validate(state["best"]) if state["best"] else None
        self.best_metrics, self.monitored = state["best_metrics"], state["monitored"]
        self.deterministic, self.due = state["deterministic"], state["evaluation_due"]
