"""The commands `zoo collect`, `zoo candidates` and `zoo ope`."""

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

import zoo_offline
from zoo.commands import (
    WithImporterOptions,
    counted,
    echo,
    import_flags,
    import_option,
    number,
    reports,
    set_option,
    table,
)

seed_option = click.option("--seed", type=int, metavar="S", default=0, show_default=True)
behavior_option = click.option(
    "--behavior", metavar="NAME", multiple=True, help="Use only this behaviour policy's data."
)
id_option = click.option(
    "--dataset-id", metavar="N", type=int, multiple=True, help="Use only datasets with this id."
)


def _show_datasets(result: dict[str, Any]) -> None:
    rows = [
        (d["behavior"], d["dataset_id"], d["episodes"], d["steps"], number(d["return"]), d["path"])
        for d in result["datasets"]
    ]
    table(("behaviour policy", "id", "episodes", "steps", "return", "folder"), rows)
    echo(f"Collected with --seed {result['seed']}.")
    if not all(dataset["probabilities"] for dataset in result["datasets"]):
        echo(
            "Some datasets have no action probabilities, so `zoo ope` has only DM for them. To log "
            "probabilities, use a stochastic --head."
        )


@click.command(cls=WithImporterOptions)
@click.argument("env")
@click.option(
    "--weights", metavar="W", multiple=True, help="The policy that plays. May be repeated."
)
@click.option("--human", is_flag=True, help="Play it yourself.")
@click.option(
    "--head",
    "heads",
    metavar="H",
    multiple=True,
    help="A head, such as epsilon:0.3. May be repeated.",
)
@click.option("--episodes", metavar="N", required=True, help="Episodes in each dataset.")
@click.option(
    "--datasets", metavar="N", default="1", help="Datasets for each W under each H.  [default: 1]"
)
@click.option(
    "--seed", type=int, metavar="S", help="The seed.  [default: a new one, which is recorded]"
)
@click.option(
    "--out", metavar="DIR", required=True, help="The folder to write, for use as DATASET or --data."
)
@click.option("--opponent", metavar="W", help="The opponent in a two-player game.")
@click.option("--max-steps", metavar="N", help="Cut episodes off after N steps.")
@set_option
@click.option(
    "--trust-pickle", is_flag=True, help="Open another library's weights, and run their code."
)
@import_option
@reports(_show_datasets)
def collect(**arguments: Any) -> dict[str, Any]:
    """Log play on ENV as Minari datasets, with each action's probability."""
    return zoo_offline.collect(**arguments)


def _show_candidates(result: dict[str, Any]) -> None:
    keys = "behavior", "dataset_id", "name", "weights"
    table(
        ("behaviour policy", "id", "candidate", "weights"),
        [[row[k] for k in keys] for row in result["candidates"]],
    )
    arguments = shlex.quote(result["out"]) + import_flags(result["imports"])
    echo("Rank them with:", f"  zoo ope DATASET --candidates {arguments}")


@click.command()
@click.argument("data", metavar="DATASET...", nargs=-1, required=True)
@click.option(
    "--agent",
    "agents",
    metavar="A",
    multiple=True,
    required=True,
    help="An offline agent, or LABEL=AGENT. May be repeated.",
)
@click.option(
    "--head",
    "heads",
    metavar="H",
    multiple=True,
    default=["greedy"],
    help="A head to apply to each fit. May be repeated.  [default: greedy]",
)
@behavior_option
@id_option
@click.option("--steps", metavar="N", help="Updates in each fit.  [default: its preset's]")
@click.option(
    "--holdout",
    type=float,
    metavar="FRACTION",
    help="The fraction of episodes to keep for `zoo ope`, or 0 to fit on all.  [default: 0.2]",
)
@seed_option
@click.option(
    "--out",
    metavar="DIR",
    required=True,
    help="The folder to write. Finished fits in it are skipped.",
)
@set_option
@import_option
@reports(_show_candidates)
def candidates(**arguments: Any) -> dict[str, Any]:
    """Fit each agent on each dataset, and write a weights file for each head on each fit.

    --set agent.KEY=VALUE goes to every agent, and --set LABEL.KEY=VALUE to one.
    """
    return zoo_offline.candidates(**arguments)


def _show_ranking(result: dict[str, Any]) -> None:
    from zoo_offline.evaluation.drawing import labels

    rows, notes = result["candidates"], defaultdict(list)
    names = list(rows[0]["estimates"])
    truth = ["truth"] if "estimators" in result else []
    echo(
        f"Return over {result['horizon']:,} steps with gamma {result['gamma']:g}, ranked by "
        f"{result['ranked_by']}. The logged return is "
        f"{number(result['logged']['value'])}, over {counted(result['episodes'], 'episode')}."
    )
    if result["left_out"]:
        echo(f"Left out, as candidates were fitted on them: {result['left_out']:,} more.")
    cells = []
    for label, row in zip(labels(rows), rows, strict=True):
        values = [*(row["estimates"][name] for name in names), *(row[key] for key in truth)]
        size = number(row["effective_sample_size"] and round(row["effective_sample_size"], 1))
        cells.append([label, *(_short(each["value"]) for each in values), size])
        reasons = {f"No estimate, as {e['reason']}" for e in values if e.get("reason")}
        for note in [*reasons, *(f"Warning: {warning}" for warning in row["warnings"])]:
            notes[note].append(label)
    table(("candidate", *names, *truth, "effective episodes"), cells)
    if truth:
        top_ks = list(max((each["regret"] for each in result["estimators"].values()), key=len))
        echo("")
        table(
            ("estimator", "squared error", "Spearman", *(f"regret@{k}" for k in top_ks)),
            [
                (
                    name,
                    _short(s["squared_error"]),
                    _short(s["spearman"]),
                    *(_short(s["regret"].get(k)) for k in top_ks),
                )
                for name, s in result["estimators"].items()
            ],
        )
    lines = [
        f"{note}: {'all' if len(labels_with_note) == len(rows) else ', '.join(labels_with_note)}."
        for note, labels_with_note in notes.items()
    ]
    table(("",), [[line] for line in ["", *lines, *(f"Warning: {w}." for w in result["warnings"])]])
    echo(f"Drawn to {result['plot']}, with intervals.")


def _short(value: float | None) -> str:
    if value is None:
        return "-"
    return number(value) if abs(value) < 1e6 else f"{value:.2g}"


@click.command()
@click.argument("data", metavar="DATASET", nargs=-1, required=True)
@click.option("--candidates", metavar="DIR", required=True, help="The --out of `zoo candidates`.")
@click.option(
    "--gamma",
    type=float,
    metavar="G",
    default=1.0,
    help="The discount.  [default: 1, which gives the return of `zoo eval`]",
)
@click.option("--truth", is_flag=True, help="Also play each candidate, and score the estimators.")
@click.option("--env", metavar="ENV", help="Where to play for --truth.  [default: the data's env]")
@set_option
@click.option(
    "--episodes",
    metavar="N",
    default="200",
    show_default=True,
    help="Episodes to play for --truth.",
)
@click.option("--by", metavar="NAME", help="The estimator that ranks.  [default: SNDR, or else DM]")
@behavior_option
@id_option
@click.option(
    "--assume",
    metavar="FACT",
    multiple=True,
    help="What the data does not record: same-env, raw-rewards, independent-players, unseen, cut "
    "or ended.",
)
@click.option(
    "--steps",
    metavar="N",
    default="5000",
    show_default=True,
    help="Updates of fitted Q evaluation.",
)
@seed_option
@click.option(
    "--out", metavar="FILE", help="Where to save the plot.  [default: ope.png among the candidates]"
)
@import_option
@reports(_show_ranking)
def ope(out: str | None, **arguments: Any) -> dict[str, Any]:
    """Rank candidates by seven estimates of their return, from DATASET's held-out episodes."""
    return zoo_offline.ope(out=out or Path(arguments["candidates"], "ope.png"), **arguments)
