"""Evaluates a run's policy, keeps the best weights, and scores those on new episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.envs.builder import EnvDescription
from zoo.envs.monitor import Episodes
from zoo.policies.evaluation import (
    bounded,
    count_lasting,
    final_seed,
    play_episodes,
    summaries,
)
from zoo.policies.weights import Weights
from zoo.protocols.policy import ENDLESS_LIMIT, Policy
from zoo.state import State
from zoo.training.config import RunSettings
from zoo.training.curve import means

SCORE_SHARE = 0.05  # of the steps of training, which the closing score may take on top
MOST_SCORE_EPISODES = 1000


def episode_limit(longest: float) -> int:
    """Return the step limit for an endless env: ENDLESS_LIMIT, doubled to twice `longest`."""
    limit = ENDLESS_LIMIT
    while limit < 2 * longest:
        limit *= 2
    return limit


@dataclass(frozen=True)
class Evaluation:
    names: Sequence[str]
    rows: Episodes
    deterministic: bool
    limit: int | None  # where zoo cut episodes off, if the env has no limit of its own

    @property
    def metrics(self) -> dict[str, float]:
        return means(self.names, self.rows)

    def as_row(self) -> dict[str, Any]:
        """Return what the log keeps of it."""
        return {
            "episodes": len(self.rows),
            "deterministic": self.deterministic,
            "cut": count_lasting(self.rows, self.limit),
            "metrics": self.metrics,
        }


class Selection:
    """Its methods change nothing until all their episodes are played, so they can be abandoned."""

    def __init__(
        self, settings: RunSettings, seed: int, envs: Sequence[EnvDescription], blind: bool
    ) -> None:
        """An evaluation plays on each of `envs`. If `blind`, no reward decides anything."""
        self._settings, self._seed, self._envs = settings, seed, envs
        self._game, self._blind = any(env.two_player for env in envs), blind
        self._tries_both = settings.deterministic is None and not blind
        self.deterministic = settings.deterministic is not False  # the latest evaluation's choice
        self.due = False  # whether an evaluation was abandoned, and has to be made up for
        self.best: Weights | None = None
        self.best_metrics: dict[str, float] = {}
        self.monitored: dict[str, Any] | None = None  # the last evaluation, if blind

    def play(
        self, policy: Policy, on_step: Callable[[], None]
    ) -> tuple[Evaluation, dict[str, float]]:
        """Evaluate the policy. Also return the metrics of the best weights at the same limit."""
        limit, best, to_beat = policy._episode_limit, self.best, self.best_metrics
        if self._tries_both:
            greedy, sampled = (self._play(policy, mode, limit, on_step) for mode in (True, False))
            evaluation = sampled if self._is_clearly_better(sampled, greedy) else greedy
        else:
            evaluation = self._play(policy, self.deterministic, limit, on_step)
        if best and evaluation.limit and best.episode_limit != limit:
            to_beat = self._play(best.build(), best.deterministic, limit, on_step).metrics
        return evaluation, to_beat

    def consider(self, weights: Weights, evaluation: Evaluation, to_beat: dict[str, float]) -> None:
        """Keep these weights if their evaluation is the best so far."""
        self.deterministic, self.due = evaluation.deterministic, False
        metrics, update = evaluation.metrics, {"episode_limit": weights.episode_limit}
        if self._blind:
            self.monitored = {"steps": weights.steps, "metrics": metrics}
        elif self.best and self._rank(metrics) < self._rank(to_beat):
            self.best, self.best_metrics = self.best.model_copy(update=update), to_beat
        else:
            self.best, self.best_metrics = self.labelled(weights), metrics

    def labelled(self, weights: Weights) -> Weights:
        """Return the weights with the way of acting that the latest evaluation chose."""
        return weights.model_copy(update={"deterministic": self.deterministic})

    def score(
        self, weights: Weights, env: EnvDescription, steps: int, on_step: Callable[[], None]
    ) -> dict[str, Any]:
        """Score weights as `zoo eval` would, on about a twentieth of `steps` steps."""
        latest = self.monitored["metrics"] if self.monitored else self.best_metrics
        affordable = int(SCORE_SHARE * steps / latest.get("steps", np.inf))
        episodes = max(min(affordable, MOST_SCORE_EPISODES), self._settings.eval_episodes, 2)
        seed = final_seed(self._settings.seed)
        limited, limit = bounded(env, None, weights.episode_limit)
        names, rows = play_episodes(
            weights.build(),
            limited,
            episodes,
            seed,
            weights.deterministic,
            self._settings.workers,
            on_step,
        )
        return {
            "steps": weights.steps,
            "episodes": episodes,
            "deterministic": weights.deterministic,
            "seed": seed,
            "max_steps": limit,
            "cut": 0 if limited is env else count_lasting(rows, limit),
            "metrics": summaries(names, rows),
        }

    def _play(
        self, policy: Policy, deterministic: bool, fallback: int, on_step: Callable[[], None]
    ) -> Evaluation:
        run, played = self._settings, []
        for env in self._envs:
            limited, limit = bounded(env, None, fallback)
            names, rows = play_episodes(
                policy, limited, run.eval_episodes, self._seed, deterministic, run.workers, on_step
            )
            played.append(rows)
        added = None if limited is env else limit
        return Evaluation(names, np.concatenate(played), deterministic, added)

    def _is_clearly_better(self, first: Evaluation, second: Evaluation) -> bool:
        """Return True if the first leads by more than the standard error of the difference."""
        column = first.names.index("win" if self._game else "return")
        ours, theirs = first.rows[:, column], second.rows[:, column]
        error = np.sqrt((ours.var() + theirs.var()) / len(ours))
        return bool(ours.mean() - theirs.mean() > error)

    def _rank(self, metrics: dict[str, float]) -> tuple[float, ...]:
        """A game is about wins, and then about not losing. Any other env is about its return."""
        return (metrics["win"], -metrics["loss"]) if self._game else (metrics["return"],)

    def state_dict(self) -> State:
        return {
            "best": self.best and dict(self.best),
            "best_metrics": self.best_metrics,
            "monitored": self.monitored,
            "deterministic": self.deterministic,
            "evaluation_due": self.due,
        }

    def load_state_dict(self, state: State) -> None:
        self.best = state["best"] and Weights.model_validate(state["best"])
        self.best_metrics, self.monitored = state["best_metrics"], state["monitored"]
        self.deterministic, self.due = state["deterministic"], state["evaluation_due"]
