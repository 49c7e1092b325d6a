"""Computes the report's statistics from scored runs, and warns of weak comparisons."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from zoo.results.groups import Group, defining_settings, differing, split
from zoo.results.statistics import Array, improvement, interquartile_mean

MIN_SEEDS = 5
THROUGHPUT = "steps", "seconds", "steps_per_second"
Row = dict[str, Any]
Table = dict[str, dict[str, Array]]  # by method and then by task, a score for each seed


def summarise(groups: Sequence[Group], runs: Mapping[Path, Row], metric: str) -> Row:
    """Return the statistics and warnings. `runs` maps each folder to its scored row."""
    table: Table = {}
    rows: list[Row] = []
    for group in groups:
        scored = [runs[record.folder] for record in group.records]
        scores = np.array([run["metrics"][metric] for run in scored])
        means = [run["while_learning"] for run in scored]
        table.setdefault(group.method, {})[group.task] = scores
        rows.append(
            {"task": group.task, "method": group.method, "seeds": len(scored)}
            | interquartile_mean([scores])
            | {"mean": float(scores.mean()), "scores": scores.tolist()}
            | {"while_learning": None if None in means else interquartile_mean([np.array(means)])}
            | {key: float(np.median([run[key] for run in scored])) for key in THROUGHPUT}
            | {"best_run": scored[scores.argmax()]["run"]}
            | {"settings": defining_settings(group.records[0])}
        )
    for on_task in split(rows, lambda row: row["task"]):
        _keep_differences([row["settings"] for row in on_task])
    return {
        "groups": rows,
        "overall": _overall(table),
        "improvement": list(_improvements(table)),
        "warnings": [*_seed_warnings(table), *_comparison_warnings(groups)],
    }


def _keep_differences(settings: Sequence[Row]) -> None:
    """Delete the settings that do not differ.

    A setting that only some agents have differs only if those agents disagree on it.
    """
    varying = set(differing(settings))
    for key in {key for each in settings for key in each}:
        having = [each for each in settings if key in each]
        agreed = key.startswith("agent.") and all(each[key] == having[0][key] for each in having)
        if agreed or key not in varying:
            for each in having:
                del each[key]


def _overall(table: Table) -> list[Row]:
    """Return the IQM of each method that ran on every task, with tasks scaled from 0 to 1."""
    tasks = list(dict.fromkeys(task for by_task in table.values() for task in by_task))

    def scaled(task: str, scores: Array) -> Array:
        pooled = np.concatenate([by_task[task] for by_task in table.values() if task in by_task])
        low, span = pooled.min(), np.ptp(pooled)
        return (scores - low) / span if span else np.full(len(scores), 0.5)

    complete = {method: each for method, each in table.items() if len(each) == len(tasks) > 1}
    return [
        {"method": method, "tasks": len(tasks), "runs": sum(map(len, by_task.values()))}
        | interquartile_mean([scaled(task, by_task[task]) for task in tasks])
        for method, by_task in complete.items()
        if len(complete) > 1
    ]


def _improvements(table: Table) -> Iterator[Row]:
    """Compare each pair of methods on each task that both ran on, and then over all of those."""
    for first, second in combinations(table, 2):
        shared = [task for task in table[first] if task in table[second]]
        task_sets = [[task] for task in shared]
        if len(shared) > 1:
            task_sets.append(shared)
        for tasks in task_sets:
            row = improvement([table[first][t] for t in tasks], [table[second][t] for t in tasks])
            yield {"method": first, "over": second, "tasks": tasks} | row


def _seed_warnings(table: Table) -> Iterator[str]:
    few = [
        f"{method} on {task} has {len(scores)}"
        for method, by_task in table.items()
        for task, scores in by_task.items()
        if len(scores) < MIN_SEEDS
    ]
    if few:
        which = "; ".join(few[:3]) + (f"; and {len(few) - 3} more" if len(few) > 3 else "")
        yield (
            f"Too few seeds: {which}. With fewer than {MIN_SEEDS} the intervals are too narrow "
            "to trust, and one seed has none. Ten or more are better."
        )
    if any(len(set(map(len, by_task.values()))) > 1 for by_task in table.values()):
        yield "Some tasks have more seeds than others, and so weigh more in the overall score."


def _comparison_warnings(groups: Sequence[Group]) -> Iterator[str]:
    for on_env in split(groups, lambda group: group.records[0].env):
        tasks = split(on_env, lambda group: group.task)
        compared = {group.method for on_task in tasks if len(on_task) > 1 for group in on_task}
        isolated = list(
            dict.fromkeys(group.method for group in on_env if group.method not in compared)
        )
        if isolated and len({group.method for group in on_env}) > 1:
            yield (
                f"No other method has the env settings of {'; '.join(isolated)} on "
                f"{on_env[0].records[0].env}, so it is compared with none. Score all alike with "
                "--set, or name a setting that leaves the score's meaning as it is with --compare."
            )
        for on_task in tasks:
            if len({str(group.records[0].settings["run"].get("steps")) for group in on_task}) > 1:
                yield f"The methods on {on_task[0].task} had different budgets of steps."
