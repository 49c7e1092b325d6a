"""`zoo train` and `zoo resume`."""

import shlex
from typing import Any

import click

import zoo
from zoo.cli.options import import_flags, import_option, reports, set_option
from zoo.cli.playing import how_played, show_metrics
from zoo.terminal import counted, echo

time_option = click.option(
    "--time", metavar="10m", help="Stop after this long at the latest. The run stays resumable."
)
device_option = click.option("--device", metavar="D", help="auto, cpu, cuda or cuda:N.")
render_option = click.option(
    "--render", is_flag=True, help="Show the policy in a window while it learns."
)


def _show(result: dict[str, Any]) -> None:
    folder, env = shlex.quote(result["run"]), shlex.quote(result["env"])
    echo(
        f"{result['status'].capitalize()} at {counted(result['steps'], 'step')}, after "
        f"{result['seconds']:.0f} s at {result['steps_per_second']:,.0f} steps/s."
    )
    if score := result["score"]:
        which = f"best weights, from step {score['steps']:,}," if result["best"] else "last weights"
        echo(f"The {which} on new seeds: {how_played(score)}")
        show_metrics(score)
    elif result["status"] == "out of time":
        echo("It has no closing score, which needs run.evaluations and has to be quick here.")
    if result["status"] != "finished":
        echo("Carry on with:", f"  zoo resume {folder}{import_flags(result['imports'])}")
    words = f"{env} --weights {folder}{import_flags(result['weights_imports'])}"
    if not result["steps"]:
        return
    if result["can_draw"]:
        echo("Watch it with:", f"  zoo play {words}")
    else:
        echo("Score it with:", f"  zoo eval {words}")


@click.command()
@click.argument("agent")
@click.argument("env", required=False)
@click.option("--steps", metavar="N", help="The budget in env steps, such as 200k or 1.5M.")
@time_option
@click.option("--seed", type=int, metavar="S", help="Drives every random stream.  [default: 0]")
@click.option("--out", metavar="DIR", help="The run folder.  [default: a new one in runs/]")
@click.option("--preset", metavar="NAME", help="One from `zoo list presets`, or none.")
@click.option("--config", metavar="FILE", help="Settings in TOML, such as a run's config.toml.")
@set_option
@click.option("--weights", metavar="W", help="Start from this network, critic included.")
@click.option("--data", metavar="DATASET", multiple=True, help="Logged play to learn from.")
@click.option("--checkpoint-every", metavar="30s", help="The time between checkpoints.")
@device_option
@import_option
@render_option
@reports(_show)
def train(**arguments: Any) -> dict[str, Any]:
    """Train AGENT on ENV in a new run folder.

    AGENT is a name from `zoo list agents`, or module:Class. ENV is a name from `zoo list envs`, any
    Gymnasium id, or module:Class. Settings apply in this order, the last one winning:
    defaults, preset, --config, --set, and the flags for single settings.

    An offline agent's steps are updates. It only needs ENV to be scored as it learns.
    """
    return zoo.train(**arguments)


@click.command()
@click.argument("run")
@click.option("--steps", metavar="N", help="A new total, over which the schedules stretch.")
@time_option
@click.option("--env", metavar="ENV", help="The run's env again, under another of its names.")
@device_option
@click.option("--data", metavar="DATASET", multiple=True, help="Its data again, if that moved.")
@click.option(
    "--trust-snapshots",
    is_flag=True,
    help="Load emulator states that were saved elsewhere. Made-up ones could run any code.",
)
@import_option
@render_option
@reports(_show)
def resume(**arguments: Any) -> dict[str, Any]:
    """Carry on from the last checkpoint of RUN."""
    return zoo.resume(**arguments)
