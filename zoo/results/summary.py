"""From scored runs to the report's numbers, and to warnings about what they cannot show."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from zoo.results.groups import Group, differing, facts, split
from zoo.results.statistics import Array, improvement, interquartile_mean

ENOUGH_SEEDS = 5
THROUGHPUT = "steps", "seconds", "steps_per_second"
Row = dict[str, Any]
Table = dict[str, dict[str, Array]]  # by method and then by task, a score for each seed


def summarise(groups: Sequence[Group], runs: Mapping[Path, Row], metric: str) -> Row:
    """`runs` has the row of each record, with its final "metrics"."""
    table: Table = {}
    rows: list[Row] = []
    for group in groups:
        own = [runs[record.folder] for record in group.records]
        scores = np.array([run["metrics"][metric] for run in own])
        early = [run["while_learning"] for run in own]
        table.setdefault(group.method, {})[group.task] = scores
        rows.append(
            {"task": group.task, "method": group.method, "seeds": len(own)}
            | interquartile_mean([scores])
            | {"mean": float(scores.mean()), "scores": scores.tolist()}
            | {"while_learning": None if None in early else interquartile_mean([np.array(early)])}
            | {key: float(np.median([run[key] for run in own])) for key in THROUGHPUT}
            | {"best_run": own[scores.argmax()]["run"], "settings": facts(group.records[0])}
        )
    for on_task in split(rows, lambda row: row["task"]):
        _keep_differences([row["settings"] for row in on_task])
    return {
        "groups": rows,
        "overall": _overall(table),
        "improvement": list(_improvements(table)),
        "warnings": [*_warnings(table), *_unfair(groups)],
    }


def _keep_differences(settings: Sequence[Row]) -> None:
    """A setting that only some agents have is a difference only if they do not agree on it."""
    apart = set(differing(settings))
    for key in {key for each in settings for key in each}:
        having = [each for each in settings if key in each]
        agreed = key.startswith("agent.") and all(each[key] == having[0][key] for each in having)
        if agreed or key not in apart:
            for each in having:
                del each[key]


def _tasks(table: Table) -> list[str]:
    return list(dict.fromkeys(task for own in table.values() for task in own))


def _overall(table: Table) -> list[Row]:
    """Of methods that ran on every task, where 0 is a task's worst run and 1 its best."""
    tasks = _tasks(table)
    pooled = {t: np.concatenate([own[t] for own in table.values() if t in own]) for t in tasks}

    def scaled(task: str, scores: Array) -> Array:
        low, span = pooled[task].min(), np.ptp(pooled[task])
        return (scores - low) / span if span else np.full(len(scores), 0.5)

    whole = {method: own for method, own in table.items() if len(own) == len(tasks) > 1}
    return [
        {"method": method, "tasks": len(tasks), "runs": sum(map(len, own.values()))}
        | interquartile_mean([scaled(task, own[task]) for task in tasks])
        for method, own in whole.items()
        if len(whole) > 1
    ]


def _improvements(table: Table) -> Iterator[Row]:
    """Each pair once on each task that they share, and once more over all of those."""
    for (first, ours), (second, theirs) in combinations(table.items(), 2):
        shared = [task for task in ours if task in theirs]
        for tasks in [[task] for task in shared] + [shared] * (len(shared) > 1):
            row = improvement([ours[task] for task in tasks], [theirs[task] for task in tasks])
            yield {"method": first, "over": second, "tasks": tasks} | row


def _warnings(table: Table) -> Iterator[str]:
    counts = {(method, t): len(each) for method, own in table.items() for t, each in own.items()}
    few = [f"{m} on {task} has {n}" for (m, task), n in counts.items() if n < ENOUGH_SEEDS]
    if few:
        which = "; ".join(few[:3]) + (f"; and {len(few) - 3} more" if len(few) > 3 else "")
        yield (
            f"Too few seeds: {which}. With fewer than {ENOUGH_SEEDS} the intervals are too narrow "
            "to trust, and one seed has none. Ten or more are better."
        )
    if any(len(set(map(len, own.values()))) > 1 for own in table.values()):
        yield "Some tasks have more seeds than others, and so weigh more in the overall score."


def _unfair(groups: Sequence[Group]) -> Iterator[str]:
    for on_env in split(groups, lambda group: group.records[0].env):
        tasks = split(on_env, lambda group: group.task)
        met = {group.method for own in tasks if len(own) > 1 for group in own}
        alone = list(dict.fromkeys(group.method for group in on_env if group.method not in met))
        if alone and len({group.method for group in on_env}) > 1:
            yield (
                f"No other method has the env settings of {'; '.join(alone)} on "
                f"{on_env[0].records[0].env}, so it is compared with none. Score all alike with "
                "--set, or name a setting that leaves the score's meaning as it is with --compare."
            )
        for own in tasks:
            if len({str(group.records[0].settings["run"].get("steps")) for group in own}) > 1:
                yield f"The methods on {own[0].task} had different budgets of steps."
