"""Evaluates a run's policy, keeps the best weights, and scores those on new episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from zoo.envs.description import EnvDescription, WorkersLike
from zoo.envs.wrappers.monitor import Episodes
from zoo.policies.evaluation import (
    Options,
    bounded,
    copies_to_open,
    count_at_limit,
    final_seed,
    play_episodes,
    score_policy,
    scored_apart,
)
from zoo.policies.opponents import opponent_label
from zoo.policies.roles import ROLE_RETURN
from zoo.policies.weights import Weights
from zoo.protocols.policy import ENDLESS_LIMIT, Policy
from zoo.state import State
from zoo.training.config import RunSettings
from zoo.training.curve import means
from zoo.training.ladder import Points

SCORE_FRACTION = 0.05  # the closing score may take this fraction of the training steps
MAX_SCORE_EPISODES = 1000
# run.eval_fraction leaves an evaluation this many episodes, or more if they are short. With fewer,
# luck would pick the best weights.
FEWEST_EPISODES, FEWEST_STEPS = 8, 2000
FREE_STEPS = 5000  # evaluations may take this many in any run, however short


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
    steps: int  # that the envs took
    to_beat: dict[str, float] = field(default_factory=dict)  # the best weights' metrics by now
    matches: dict[int, Points] = field(default_factory=dict)  # against each rival on a ladder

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
        self._roles = scored_apart(envs[0]) if envs else []  # each has its own best policy
        self._tries_both = settings.deterministic is None and not ignore_rewards
        self.deterministic = settings.deterministic is not False  # the latest evaluation's choice
        self.due = False  # True until a scheduled evaluation has completed
        self.has_reached_goal = False  # that of run.stop_at
        self._steps_taken = 0  # in all evaluations
        self.best: Weights | None = None
        self.best_metrics: dict[str, float] = {}
        self.monitored: dict[str, Any] | None = None  # the last evaluation, with ignore_rewards
        self.latest: dict[str, Any] | None = None  # the last evaluation's row, and its steps
        self.workers: WorkersLike = False
        self.on_step: Callable[[], None] = lambda: None

    def episodes_to_play(self, steps: int, episode_steps: float, is_last: bool) -> int:
        """Return how many episodes run.eval_fraction leaves for an evaluation now, which may be 0.

        It counts steps and not seconds, so that a run repeats exactly.
        """
        run = self._settings
        if run.eval_fraction is None:
            return run.eval_episodes
        cost = episode_steps * self._rounds()
        fewest = min(max(FEWEST_EPISODES, int(FEWEST_STEPS / cost)), run.eval_episodes)
        budget = max(run.eval_fraction * run.steps, FREE_STEPS)
        if not is_last:  # which has to be paid for too
            budget = (budget - fewest * cost) * steps / run.steps
        episodes = min(int((budget - self._steps_taken) / cost), run.eval_episodes)
        if episodes >= fewest:
            return episodes
        return fewest if is_last else 0

    def _rounds(self) -> int:
        """Return how many times an evaluation plays its count of episodes."""
        return len(self._envs) * (2 if self._tries_both else 1)

    def evaluate(self, policy: Policy, weights: Weights, episodes: int) -> Evaluation:
        """Evaluate the policy, which has these `weights`, on the env as it is now."""
        play = partial(self._play, episodes=episodes, fallback=weights.episode_limit)
        if self._tries_both:
            greedy, sampled = play(policy, True), play(policy, False)
            evaluation = sampled if self._is_clearly_better(sampled, greedy) else greedy
            evaluation = replace(evaluation, steps=greedy.steps + sampled.steps)
        else:
            evaluation = play(policy, self.deterministic)
        return self._compared(evaluation, weights, episodes)

    def _compared(self, evaluation: Evaluation, weights: Weights, episodes: int) -> Evaluation:
        """Add what `_keep` needs to tell whether these weights are the best."""
        best, to_beat, limit = self.best, self.best_metrics, weights.episode_limit
        if not best:
            return evaluation
        has_new_limit = evaluation.limit and best.episode_limit != limit
        may_have_changed = not all(env.is_well_known for env in self._envs)
        if has_new_limit or (may_have_changed and self._behind(evaluation.metrics, to_beat)):
            again = self._play(best.build(), best.deterministic, episodes, limit)
            return replace(evaluation, steps=evaluation.steps + again.steps, to_beat=again.metrics)
        return replace(evaluation, to_beat=to_beat)

    def keep_if_best(self, weights: Weights, evaluation: Evaluation) -> dict[str, Any]:
        """Return the evaluation's row for the log."""
        self.deterministic, self.due = evaluation.deterministic, False
        self._steps_taken += evaluation.steps
        self.latest = {"steps": weights.steps, **evaluation.as_row()}
        metrics = evaluation.metrics
        if (goal := self._settings.stop_at) is not None and metrics["return"] >= goal:
            self.has_reached_goal = True
        if self._ignore_rewards:
            self.monitored = {"steps": weights.steps, "metrics": metrics}
        else:
            self.latest |= self._keep(self.with_mode(weights), evaluation)
            assert self.best
            self.best = self.best.model_copy(update={"episode_limit": weights.episode_limit})
        return self.latest

    def _keep(self, weights: Weights, evaluation: Evaluation) -> dict[str, Any]:
        """Update the best weights, and return any changes to the evaluation's row."""
        metrics = evaluation.metrics
        if self.best:
            self.best_metrics = evaluation.to_beat
            self._replace(weights, metrics, self._behind(metrics, evaluation.to_beat))
        else:
            self.best, self.best_metrics = weights, metrics
        return {}

    def _behind(self, metrics: dict[str, float], other: dict[str, float]) -> set[str]:
        """Return the roles that do worse than in `other`. With no roles, "" stands for all."""
        if not self._roles:
            return {""} if self._rank(metrics) < self._rank(other) else set()
        names = {role: ROLE_RETURN.format(role) for role in self._roles}
        return {role for role, name in names.items() if metrics[name] < other[name]}

    def _replace(self, weights: Weights, metrics: dict[str, float], but: set[str]) -> None:
        """Make these the best weights, but for some roles."""
        assert self.best
        if but == set(self._roles or [""]):
            return
        if but:
            kept = {role: self.best.state[role] for role in but}
            weights = weights.model_copy(update={"state": weights.state | kept})
            names = map(ROLE_RETURN.format, but)
            metrics = metrics | {name: self.best_metrics[name] for name in names}
        self.best, self.best_metrics = weights, metrics

    def with_mode(self, weights: Weights) -> Weights:
        """Return the weights with `deterministic` set as the latest evaluation chose."""
        return weights.model_copy(update={"deterministic": self.deterministic})

    def play_off(self, last: Weights, steps: int) -> None:
        """Let the best and the `last` weights play the same new episodes, and keep the winner.

        The best may have been lucky, or have been scored when the env was easier.
        """
        if not self.best or (self.best.steps == last.steps and not self._roles):
            return
        fewest = min(self._settings.eval_episodes, FEWEST_EPISODES)
        episodes = max(self._score_episodes(steps) // (2 * len(self._envs)), fewest)
        best, challenger = (
            self._play(
                each.build(), each.deterministic, episodes, last.episode_limit, anew=True
            ).metrics
            for each in (self.best, last)
        )
        self._replace(last, challenger, set(self._roles or [""]) - self._behind(best, challenger))

    def _score_episodes(self, steps: int) -> int:
        latest = self.monitored["metrics"] if self.monitored else self.best_metrics
        affordable = int(SCORE_FRACTION * steps / latest["steps"]) if "steps" in latest else 0
        return max(min(affordable, MAX_SCORE_EPISODES), self._settings.eval_episodes, 2)

    def score(self, weights: Weights, env: EnvDescription, steps: int) -> dict[str, Any]:
        """Score weights as `zoo eval` would, on new seeds and about a twentieth of `steps`."""
        seed = final_seed(self._settings.seed)
        options = Options(episodes=self._score_episodes(steps), seed=seed, max_steps=None)
        policy = weights.build()
        score = score_policy(
            policy, env, options, weights.deterministic, self.workers, self.on_step
        )
        del score["at_max_steps"]
        return {"steps": weights.steps, **score, "opponent": opponent_label(env)}

    def _play(
        self, policy: Policy, deterministic: bool, episodes: int, fallback: int, anew: bool = False
    ) -> Evaluation:
        """Play the run's usual evaluation episodes, or `anew` some that it has not played."""
        played, steps = [], 0
        seed = self._seed + 1 if anew else self._seed

        def on_step() -> None:
            nonlocal steps
            steps += side_by_side
            self.on_step()

        for env in self._envs:
            limited, limit = bounded(env, None, fallback)
            side_by_side = copies_to_open(limited, episodes, self.workers)
            names, rows = play_episodes(
                policy, limited, episodes, seed, deterministic, self.workers, on_step
            )
            played.append(rows)
        added = None if limited is env else limit
        return Evaluation(names, np.concatenate(played), deterministic, added, steps)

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
            "latest_evaluation": self.latest,
            "deterministic": self.deterministic,
            "evaluation_due": self.due,
            "evaluation_steps": self._steps_taken,
            "has_reached_goal": self.has_reached_goal,
        }

    def load_state_dict(self, state: State) -> None:
        self.best = Weights.model_validate(state["best"]) if state["best"] else None
        self.best_metrics, self.monitored = state["best_metrics"], state["monitored"]
        self.deterministic, self.due = state["deterministic"], state["evaluation_due"]
        self._steps_taken = state.get("evaluation_steps", 0)
        self.latest = state.get("latest_evaluation")
        has_goal = self._settings.stop_at is not None
        self.has_reached_goal = has_goal and state.get("has_reached_goal", False)
