"""`zoo sweep`, `zoo tune` and `zoo report`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

import zoo
from zoo.cli import options
from zoo.cli.options import import_flags, import_option, pairs, reports, set_option
from zoo.cli.text import table
from zoo.settings.parsing import parse_values, typed
from zoo.terminal import echo, number

shared_options = options.together(
    click.option("--out", metavar="DIR", required=True, help="The folder to start or resume."),
    click.option("--seed", type=int, metavar="S", help="The first seed.  [default: 0]"),
    click.option("--steps", metavar="N", help="The budget of each run."),
    options.preset_option,
    click.option("--config", metavar="FILE", help="Settings in TOML, as for `zoo train`."),
    set_option,
    import_option,
    options.data_option,
    click.option("--jobs", type=int, metavar="N", help="Runs at once.  [default: all that fit]"),
    click.option("--cpus", type=int, metavar="N", help="Cores for each run.  [default: 1]"),
    click.option("--ray", metavar="ADDRESS", help="Train on this Ray cluster."),
    click.option("--gpus", type=float, metavar="G", help="GPUs per run on Ray, such as 0.5."),
)


def _without_none(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _count_statuses(rows: Sequence[dict[str, Any]]) -> str:
    return ", ".join(f"{n} {status}" for status, n in Counter(r["status"] for r in rows).items())


def _show_sweep(result: dict[str, Any]) -> None:
    runs, flags = result["runs"], import_flags(result["imports"])
    for run in runs:
        if run["status"] == "failed":
            echo(f"{run['run']} failed. {run['error']}")
    before = sum(run["skipped"] for run in runs)
    earlier = f" {before} had finished before." if before else ""
    echo(f"Runs: {_count_statuses(runs)}.{earlier}")
    if any(run["status"] != "finished" for run in runs):
        echo("The same command, without any --dry-run, trains what is left.")
    if any(run["status"] == "finished" for run in runs):
        out = shlex.quote(result["out"])
        echo("Compare them with:", f"  zoo report {out} --out report.html{flags}")


@click.command()
@click.argument("file", required=False)
@click.option("--agent", "agents", metavar="A", multiple=True, help="May be repeated.")
@click.option("--env", "envs", metavar="E", multiple=True, help="May be repeated.")
@click.option("--seeds", type=int, metavar="N", help="Runs of each combination.  [default: 5]")
@click.option(
    "--grid", multiple=True, metavar="KEY=A,B", callback=pairs(parse_values),
    help="Values to try, such as agent.gamma=0.9,0.99. May be repeated.",
)  # fmt: skip
@shared_options
@click.option("--dry-run", is_flag=True, help="Check and count the runs, and train none.")
@reports(_show_sweep, lambda result: any(run["status"] == "failed" for run in result["runs"]))
def sweep(**arguments: Any) -> dict[str, Any]:
    """Train agents on envs over seeds and a grid of settings.

    FILE is TOML with the keys agents, envs, seeds, seed, steps, preset, config and data, and the
    tables [settings] and [grid]. Flags override it.
    """
    return zoo.sweep(**_without_none(arguments))


def _show_tune(result: dict[str, Any]) -> None:
    echo(f"Trials: {_count_statuses(result['trials']) or 'none'}.")
    search_scores = {f"trial-{row['trial']}": row["score"] for row in result["trials"]}
    rows = [
        (
            row["name"],
            number(search_scores.get(row["name"])),
            number(row["mean"]) or "failed",
            ", ".join(number(score) or "failed" for score in row["scores"]),
            " ".join(f"{key}={_rounded(value)}" for key, value in row["settings"].items()),
        )
        for row in result["rechecks"]
    ]
    if rows:
        table((result["metric"], "in the search", "on fresh seeds", "by seed", "settings"), rows)
    if result["best"]:
        words = ["zoo", "train", result["agent"], result["env"], "--config", result["config"]]
        words += [word for path in result["data"] for word in ("--data", path)]
        verdict = f"{result['best']} is best"
        if result["best"] == "untuned":
            verdict = "No trial beat the untuned settings"
        echo(
            f"{verdict}. Use them with:", f"  {shlex.join(words)}{import_flags(result['imports'])}"
        )
    elif causes := [row["error"] for row in result["trials"] if row["error"]]:
        echo(f"The first failure: {causes[0]}")


def _rounded(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else typed(value)


@click.command()
@click.argument("agent")
@click.argument("env")
@click.option("--trials", type=int, metavar="N", required=True, help="The total number of trials.")
@click.option(
    "--range", "ranges", multiple=True, metavar="KEY=RANGE", callback=pairs(str),
    help="0..0.1, 1e-4..1e-2:log or 8,16,32. May be repeated.  [default: see `zoo info AGENT`]",
)  # fmt: skip
@click.option("--metric", metavar="NAME", help="What to maximise.  [default: return]")
@click.option("--recheck", type=int, metavar="N", help="Best trials to train again.  [default: 3]")
@click.option("--seeds", type=int, metavar="N", help="Fresh seeds for each of those.  [default: 5]")
@shared_options
@reports(_show_tune, lambda result: not result["best"])
def tune(**arguments: Any) -> dict[str, Any]:
    """Search for the settings with which AGENT learns ENV best."""
    return zoo.tune(**_without_none(arguments))


def _with_interval(score: dict[str, Any] | None) -> str:
    if not (score and score["ci95"]):
        return number(score["iqm"] if score else None)
    return "{} ({} to {})".format(*map(number, [score["iqm"], *score["ci95"]]))


def _show_report(result: dict[str, Any]) -> None:
    rows = [
        (
            *(row["task"], row["method"], row["seeds"]),
            *map(_with_interval, (row, row["while_learning"])),
            number(row["steps_per_second"]),
        )
        for row in result["groups"]
    ]
    final = f"{result['metric']}: IQM (95%)"
    if settings := result["env_settings"]:
        echo(f"Scored with {', '.join(f'env.{k}={typed(v)}' for k, v in settings.items())}")
    table(("task", "method", "seeds", final, "while learning", "steps/s"), rows)
    for file in result["files"]:
        echo(f"Wrote {file}")


@click.command()
@click.argument("runs", metavar="DIR...", nargs=-1, required=True)
@click.option("--out", metavar="FILE", multiple=True, help="An .html or .csv file, or one of each.")
@click.option("--metric", metavar="NAME", help="What to compare.  [default: return]")
@click.option("--episodes", metavar="N", help="Episodes in a final score.  [default: 100]")
@options.compare_option
@options.assume_same_option
@set_option
@import_option
@options.publish_option
@click.option("--clips/--no-clips", default=True, help="Whether the page shows the best policies.")
@reports(_show_report)
def report(runs: tuple[str, ...], **arguments: Any) -> dict[str, Any]:
    """Compare all runs in or under each DIR."""
    return zoo.report(*runs, **_without_none(arguments))
