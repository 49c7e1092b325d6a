"""The `ope` function, which ranks candidates by off-policy estimates of their return."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from pydantic import Field
from scipy.special import stdtrit

import zoo
from zoo.commands import (
    Imports,
    echo,
    env_from_file,
    figure_path,
    several,
    takes_imports,
    user_path,
    validate,
)
from zoo_offline.collecting import StrPath, derived_seed
from zoo_offline.evaluation import drawing
from zoo_offline.evaluation.assumptions import SAME_ENV, as_scored, require_known, require_no_team
from zoo_offline.evaluation.estimators import NAMES, Estimators, Steps, with_intervals
from zoo_offline.evaluation.fitted_q import Array, FittedQ, at_rows, in_chunks, seeded
from zoo_offline.evaluation.scoring import score
from zoo_offline.evaluation.unseen import unseen
from zoo_offline.grid import Data, Ids, Names
from zoo_offline.manifest import Manifest
from zoo_offline.names import selected

RESAMPLES = 500
FEW_EPISODES = 10  # below this effective sample size, importance sampling says little
MODEL_FREE = "TIS", "PDIS", "SNTIS", "SNPDIS"  # these know nothing of actions that were not logged


class Options(zoo.Settings):
    gamma: float = Field(ge=0, le=1)
    by: str
    steps: zoo.Count = Field(ge=1)
    episodes: zoo.Count = Field(ge=2)
    seed: int = Field(ge=0)


@takes_imports
def ope(
    data: Data,
    candidates: StrPath,
    *,
    gamma: float = 1.0,
    truth: bool = False,
    env: Any = None,
    settings: Mapping[str, Any] | None = None,
    episodes: int | str = 200,
    by: str | None = None,
    behavior: Names = (),
    dataset_id: Ids = (),
    assume: Names = (),
    steps: int | str = 5000,
    seed: int = 0,
    out: StrPath | None = None,
    imports: Imports = (),
    progress: bool = True,
) -> dict[str, Any]:
    """Estimate each candidate's return from the selected datasets, best first.

    The return is that of `zoo.evaluate`, discounted by `gamma`. Episodes that any candidate was
    fitted on are left out. `assume` names facts that the data does not record, as --assume does.
    `steps` is the number of updates of fitted Q evaluation. With `truth`, each candidate also plays
    `episodes` on `env`. That is by default the data's env, whose settings `settings` overrides.
    `out` is the file for a plot.
    """
    options = validate(
        Options,
        {
            "gamma": gamma,
            "steps": steps,
            "episodes": episodes,
            "seed": seed,
            "by": (by or "").upper(),
        },
    )
    folder, assumed = user_path(candidates), several(assume)
    require_known(assumed)
    if by and options.by not in NAMES:
        raise zoo.ZooError(f"There is no estimator '{by}'. Choose from: {', '.join(NAMES)}.")
    plot = None if out is None else figure_path(out)
    datasets = selected(zoo.Dataset.read(*several(data)), behavior, dataset_id)
    for each in datasets:
        require_no_team(each, assumed)
    manifest = Manifest.read(folder)
    if not (entries := manifest.candidates):
        raise zoo.ZooError(f"{folder} holds no candidate. Run `zoo candidates` to its end.")
    policies = [_load(folder / entry.file, datasets) for entry in entries]
    truth_options: dict[str, Any] = {}
    if truth:
        first = datasets[0]
        env_settings = first.env_settings if _is_logged_env(env, first) else {}
        chosen = {f"env.{key}": value for key, value in env_settings.items()} | dict(settings or {})
        truth_options = {"env": _env(env, first), "settings": chosen, "seed": options.seed}
        for policy in policies:  # fail before the slow part
            trial = zoo.rollouts(weights=policy, episodes=1, max_steps=1, **truth_options)
            if env is None and not settings and SAME_ENV not in assumed:
                _require_logged_env(trial, first)
    usable = unseen(datasets, folder, manifest, assumed)
    logged, horizon = usable.data, int(usable.data.lengths.max())
    truth_options["max_steps"] = horizon

    rows: list[dict[str, Any]] = []
    for number, (entry, policy) in enumerate(zip(entries, policies, strict=True), 1):
        if progress:
            echo(f"{number}/{len(entries)}: {entry.name}, fitted on {entry.behavior}", err=True)
        row: dict[str, Any] = entry.described() | {"weights": str(folder / entry.file)}
        row |= estimate(
            logged,
            policy,
            options.gamma,
            options.steps,
            derived_seed(options.seed, entry.file.as_posix()),
        )
        if truth:
            rollouts = zoo.rollouts(weights=policy, episodes=options.episodes, **truth_options)
            row["truth"] = _mean_return(as_scored(rollouts, horizon), options.gamma)
        rows.append(row)

    ranked_by = options.by or _default_estimator(rows)
    if all(row["estimates"][ranked_by]["value"] is None for row in rows):
        echo(f"No candidate has a {ranked_by}, so DM ranks them.", err=True)
        ranked_by = "DM"
    rows = _ranked(rows, ranked_by)
    result: dict[str, Any] = {
        "gamma": options.gamma,
        "horizon": horizon,
        "episodes": len(logged.lengths),
        "left_out": usable.left_out,
    }
    result |= {"logged": _mean_return(logged, options.gamma), "ranked_by": ranked_by}
    result |= {"candidates": rows, "warnings": _data_warnings(logged)}
    if truth:
        truths = [row["truth"]["value"] for row in rows]
        result["estimators"] = {
            n: score([r["estimates"][n]["value"] for r in rows], truths) for n in NAMES
        }
    return result | {"plot": plot and str(drawing.draw(result, plot))}


def _ranked(rows: list[dict[str, Any]], estimator: str) -> list[dict[str, Any]]:
    """Return the rows by falling estimate, followed by those that have none."""

    def value(row: dict[str, Any]) -> Any:
        return row["estimates"][estimator]["value"]

    estimated = sorted((row for row in rows if value(row) is not None), key=value, reverse=True)
    return estimated + [row for row in rows if value(row) is None]


def _load(file: Path, datasets: list[zoo.Dataset]) -> zoo.Policy:
    policy = zoo.load(file)
    if isinstance(policy.action_space, spaces.Dict | spaces.Tuple):
        raise zoo.ZooError(f"{file} takes actions with parts, whose value zoo cannot estimate.")
    for data in datasets:
        data.require_spaces(policy.observation_space, policy.action_space, str(file))
    if not isinstance(policy, zoo.Head):
        raise zoo.ZooError(f"{file} has no head. Run `zoo candidates` again.")
    return policy


def _env(env: Any, data: zoo.Dataset) -> Any:
    if env is None and data.env in ("unknown", "<factory>"):
        raise zoo.ZooError("--truth needs --env here, as the data does not name its env.")
    return env_from_file(data.env) if env is None else env


def _is_logged_env(env: Any, data: zoo.Dataset) -> bool:
    """Return True if the user's `env` stands for the data's, so that the data's settings apply."""
    if env is None or (callable(env) and data.env == "<factory>"):
        return True
    if isinstance(env, type):
        return data.env.rpartition(":")[2] == env.__name__
    return isinstance(env, str) and data.is_from(env)


def _require_logged_env(trial: zoo.Dataset, logged: zoo.Dataset) -> None:
    """Refuse to score the estimates against true returns from another env than the data's."""
    if doubt := logged.env_doubt(replace(trial, sources=("the episodes for --truth",))):
        raise zoo.ZooError(
            f"{doubt}. Say where to play, with --env or --set, or add --assume {SAME_ENV}."
        )


def estimate(
    data: zoo.Dataset, policy: zoo.Policy, gamma: float, updates: int, seed: int
) -> dict[str, Any]:
    """Return one candidate's estimates, their effective sample size, and warnings about them."""
    policy.rng, rng = np.random.default_rng(seed).spawn(2)
    with seeded(seed):
        fitted = FittedQ(data, policy, gamma)
        fitted.fit(updates, rng)
        q, v = fitted.values()
        rewards = data.rewards.astype(float)
        if len(cut := _cut_steps(data)):  # the value of the rest stands in for its rewards
            rewards[cut] += gamma * fitted.values_after(cut)
        log_ratios, no_ratios_reason = _log_ratios(data, policy)
    estimators = Estimators(Steps(data.episodes, data.times, rewards, q, v, log_ratios), gamma)
    results = with_intervals(estimators, len(data.lengths), RESAMPLES, rng)
    effective = estimators.effective_episodes()
    if no_ratios_reason:
        reason = no_ratios_reason
    elif effective == 0:
        reason = "it would have played none of the logged episodes"
    else:
        reason = "its weights overflow"
    estimates: dict[str, dict[str, Any]] = {}
    for name in NAMES:
        if name in results and math.isfinite(results[name][0]):
            value, interval = results[name]
            estimates[name] = {"value": value, "ci95": interval, "reason": None}
        else:
            estimates[name] = {"value": None, "ci95": None, "reason": reason}
    warnings = []
    if effective is not None and effective < FEW_EPISODES:
        warnings.append(
            f"the effective sample is under {FEW_EPISODES} episodes, too few for all but DM"
        )
    if log_ratios is not None and _lacks_support(log_ratios):
        unsupported = "it takes actions that the behaviour policy seldom or never does"
        warnings.append(f"{unsupported}, whose values the fitted Q has to guess")
        for name in MODEL_FREE:
            estimates[name] = {"value": None, "ci95": None, "reason": unsupported}
    return {"estimates": estimates, "effective_sample_size": effective, "warnings": warnings}


def _log_ratios(data: zoo.Dataset, policy: zoo.Policy) -> tuple[Array | None, str | None]:
    """Return log(pi / b) for each step, or None and the reason why it is not known."""

    def log_probabilities(steps: Array) -> Any:
        rows = data.rows[steps]
        return at_rows(policy, data, rows).log_probabilities(
            data.observed(rows), data.actions[steps]
        )

    if data.log_probabilities is None:
        return None, "the data has no action probabilities"
    if log_probabilities(np.arange(1)) is None:
        return None, "a deterministic policy with continuous actions has no density"
    return in_chunks(log_probabilities, np.arange(len(data))) - data.log_probabilities, None


def _lacks_support(log_ratios: Array) -> bool:
    """Return True if the mean of pi / b is clearly below 1.

    That mean is the fraction of pi's probability that lies within the support of b.
    """
    ratios = np.exp(log_ratios.clip(max=300))
    return bool(ratios.mean() + 4 * ratios.std() / math.sqrt(len(ratios)) < 1 - 1e-6)


def _default_estimator(rows: list[dict[str, Any]]) -> str:
    """Return SNDR if every candidate has enough effective episodes for it, and otherwise DM."""
    enough = all((row["effective_sample_size"] or 0) >= FEW_EPISODES for row in rows)
    return "SNDR" if enough else "DM"


def _cut_steps(data: zoo.Dataset) -> Array:
    """Return the last step of each episode that was truncated before the horizon."""
    last = data.lengths.cumsum() - 1
    return np.asarray(last[~data.terminations[last] & (data.lengths < data.lengths.max())])


def _data_warnings(data: zoo.Dataset) -> list[str]:
    if not (cut := len(_cut_steps(data))):
        return []
    return [f"{cut} episodes were cut off before the horizon, so the fitted Q completes them"]


def _mean_return(data: zoo.Dataset, gamma: float) -> dict[str, Any]:
    returns = np.bincount(data.episodes, gamma**data.times * data.rewards)
    if not (degrees_of_freedom := len(returns) - 1):
        return {"value": float(returns[0]), "ci95": None}
    mean, half_width = (
        returns.mean(),
        stdtrit(degrees_of_freedom, 0.975) * returns.std() / math.sqrt(degrees_of_freedom),
    )
    return {"value": float(mean), "ci95": [float(mean - half_width), float(mean + half_width)]}
