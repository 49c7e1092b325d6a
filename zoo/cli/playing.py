"""`zoo play`, `zoo eval`, `zoo verify` and `zoo tournament`."""

from typing import Any

import click

import zoo
from zoo.cli.options import WithImporterOptions, import_option, reports, set_option, together
from zoo.cli.text import table
from zoo.storage.files import next_free
from zoo.terminal import counted, echo, number

seed_option = click.option("--seed", type=int, metavar="S", default=0, show_default=True)
trust_option = click.option(
    "--trust-pickle", is_flag=True, help="Open another library's weights, and run any code in them."
)
weights_option = click.option(
    "--weights", metavar="[W]", is_flag=False, flag_value="",
    callback=lambda ctx, option, value: value or None,
    help="A weights file, a run folder, or a name from `zoo list weights`.  "
    "[default: the best shipped for ENV]",
)  # fmt: skip
opponent_option = click.option(
    "--opponent", metavar="W",
    help="Who plays the other side of a two-player game.  [default: its best scripted player]",
)  # fmt: skip
mode_option = click.option(
    "--deterministic/--stochastic", default=None,
    help="Take the greedy action, or sample one.  [default: stored in the weights]",
)  # fmt: skip
player_options = together(
    click.argument("env"),
    weights_option,
    opponent_option,
    click.option("--head", metavar="H", help="One of `zoo list heads`, such as epsilon:0.1."),
    mode_option,
    click.option("--max-steps", metavar="N", help="Cut episodes off after N steps."),
    set_option,
    trust_option,
    import_option,
)


def _show(result: dict[str, Any]) -> None:
    echo(f"{result['env']}: {describe_play(result)}, seed {result['seed']}")
    if kept := result.get("progress"):
        table(("steps", "return"), [(f"{row['steps']:,}", number(row["return"])) for row in kept])
    else:
        show_metrics(result)
    if result.get("recording"):
        echo(f"Recorded to {result['recording']}")


def describe_play(result: dict[str, Any]) -> str:
    """Return text such as "100 episodes against strong, deterministic"."""
    mode = {True: "deterministic", False: "stochastic", None: "by hand"}[result["deterministic"]]
    if result.get("head") and not result["deterministic"]:
        mode = result["head"]
    against = f" against {result['opponent']}" if result["opponent"] else ""
    return f"{counted(result['episodes'], 'episode')}{against}, {mode}"


def show_metrics(result: dict[str, Any]) -> None:
    has_roles = any(name.startswith("return/") for name in result["metrics"])
    rows = [
        (name, number(m["mean"]), number(m["std"]), " to ".join(map(number, m["ci95"] or ())))
        for name, m in result["metrics"].items()
        if m["count"] and not (name == "return" and has_roles)  # it repeats the first role's
    ]
    if rows:
        columns = 4 if result["episodes"] > 1 else 2
        table(("", "mean", "std", "95% interval")[:columns], [row[:columns] for row in rows])
    if missing := [name for name, m in result["metrics"].items() if rows and not m["count"]]:
        echo(f"No episode's last info had {', '.join(missing)}.")
    for name, m in result["metrics"].items():
        if 0 < m["count"] < result["episodes"]:
            echo(f"{name} is over the {counted(m['count'], 'episode')} whose last info had it.")
    if result["cut"]:
        echo(
            f"The limit of {result['max_steps']:,} steps cut {counted(result['cut'], 'episode')} "
            "short. --max-steps of `zoo eval` and `zoo play` sets another."
        )
    elif result.get("at_max_steps"):
        echo(f"{result['at_max_steps']:,} lasted to the limit of {result['max_steps']:,} steps.")


@click.command(cls=WithImporterOptions)
@player_options
@click.option("--human", is_flag=True, help="Play it yourself.")
@click.option("--progress", is_flag=True, help="Show each policy that the run has kept, in turn.")
@click.option("--record", metavar="FILE", help="Write a .gif or an .mp4. This needs no display.")
@click.option("--episodes", metavar="N", help="[default: until you quit, or 1 in a recording]")
@click.option("--fps", type=float, metavar="F", help="Steps per second.  [default: the env's]")
@click.option("--seed", type=int, metavar="S", help="[default: a new one each time]")
@reports(_show)
def play(**arguments: Any) -> dict[str, Any]:
    """Watch a policy play ENV, or play it yourself. ENV may be a run's folder.

    In the window, P or space pauses, N takes one step, + and - change the speed, and Q quits.
    With no display the game goes to a GIF.
    """
    return zoo.play(**arguments)


@click.command("eval", cls=WithImporterOptions)
@player_options
@click.option("--episodes", metavar="N", default="100", show_default=True)
@click.option("--envs", type=int, metavar="N", help="Open at most this many copies of ENV at once.")
@seed_option
@reports(_show)
def evaluate(**arguments: Any) -> dict[str, Any]:
    """Score a policy on ENV over many episodes. ENV may be a run's folder."""
    return zoo.evaluate(**arguments)


def _show_verified(rows: list[dict[str, Any]]) -> None:
    columns = "recorded", "score", "episodes"
    cells = [
        (row["name"], *(number(row[key]) for key in columns), " ".join(row["faults"]) or "ok")
        for row in rows
    ]
    table(("weights", *columns, ""), cells)


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@reports(_show_verified, failed=lambda rows: any(row["faults"] for row in rows))
def verify(names: tuple[str, ...]) -> list[dict[str, Any]]:
    """Check shipped weights against their recorded scores and checksums.

    With no NAME, check all of them. Exit with 1 if any differs.
    """
    from zoo.policies import verifying

    return verifying.verify(names)


def _show_tournament(result: dict[str, Any]) -> None:
    echo(f"{result['env']}: {result['episodes']:,} games for each pair, seed {result['seed']}")
    rows = [
        (
            player["name"],
            f"{player['rating']:+z.0f}",
            " to ".join(f"{end:+z.0f}" for end in player["ci95"]),
            *(player[key] for key in ("wins", "draws", "losses")),
        )
        for player in result["players"]
    ]
    table(("player", "Elo", "95% interval", "won", "drawn", "lost"), rows)
    echo(f"Drawn to {result['plot']}")


@click.command()
@click.argument("env")
@click.argument("weights", metavar="W...", nargs=-1)
@click.option(
    "--progress", is_flag=True, help="Let each run stand for the weights that it has kept."
)
@click.option("--episodes", metavar="N", default="200", show_default=True, help="Games per pair.")
@seed_option
@click.option("--out", metavar="FILE", help="The heat map.  [default: a new .png in runs/]")
@set_option
@import_option
@trust_option
@reports(_show_tournament)
def tournament(out: str | None, **arguments: Any) -> dict[str, Any]:
    """Play every W against every other in a two-player ENV, from both sides, and rate them.

    ENV may be a run's folder, which then plays too.
    """
    return zoo.tournament(out=out or next_free("tournament", ".png"), **arguments)
