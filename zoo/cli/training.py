"""`zoo train` and `zoo resume`."""

import shlex
from typing import Any

import click
import tomli_w

import zoo
from zoo.cli.options import (
    data_option,
    import_flags,
    import_option,
    preset_option,
    reports,
    set_option,
)
from zoo.cli.playing import describe_play, show_metrics
from zoo.terminal import counted, echo, number

time_option = click.option(
    "--time", metavar="10m", help="Stop after this long at the latest. The run stays resumable."
)
device_option = click.option("--device", metavar="D", help="auto, cpu, cuda or cuda:N.")
render_option = click.option(
    "--render", is_flag=True, help="Show the policy in a window while it learns."
)


def _show(result: dict[str, Any]) -> None:
    from zoo.training.eval_env import in_words  # `zoo --help` does without torch

    folder, env = shlex.quote(result["run"]), shlex.quote(result["env"])
    echo(
        f"{result['status'].capitalize()} at {counted(result['steps'], 'step')}, after "
        f"{result['seconds']:.0f} s at {result['steps_per_second']:,.0f} steps/s."
    )
    if score := result["score"]:
        which = f"best weights, from step {score['steps']:,}," if result["best"] else "last weights"
        where = f" of the evaluation env ({in_words(own)})" if (own := result["eval_env"]) else ""
        echo(f"The {which} on new seeds{where}: {describe_play(score)}")
        show_metrics(score)
    elif result["last_evaluation"] or result["status"] == "out of time":
        echo(f"There is no closing score, as {result['why_no_score']}.")
        if last := result["last_evaluation"]:
            echo(
                f"The last evaluation, at step {last['steps']:,}, had a mean return of "
                f"{number(last['metrics']['return'])} over {counted(last['episodes'], 'episode')}."
            )
    if result["status"] != "finished":
        echo("Carry on with:", f"  zoo resume {folder}{import_flags(result['imports'])}")
    if result["steps"] and result["env"] == "unknown":  # its dataset names no env
        echo("Export it with:", f"  zoo export {folder} --data DATASET --out policy.pt2")
    elif result["steps"]:
        verb, command = ("Watch", "play") if result["can_draw"] else ("Score", "eval")
        flags = import_flags(result["weights_imports"])
        echo(f"{verb} it with:", f"  zoo {command} {env} --weights {folder}{flags}")


def _show_plan_or_run(result: dict[str, Any]) -> None:
    if "about" in result:
        echo(*tomli_w.dumps({k: v for k, v in result.items() if k != "about"}).splitlines())
    else:
        _show(result)


@click.command()
@click.argument("agent")
@click.argument("env", required=False)
@click.option("--steps", metavar="N", help="The budget in env steps, such as 200k or 1.5M.")
@time_option
@click.option("--seed", type=int, metavar="S", help="The random seed.  [default: 0]")
@click.option("--out", metavar="DIR", help="The run folder.  [default: a new one in runs/]")
@preset_option
@click.option("--config", metavar="FILE", help="Settings in TOML, such as a run's config.toml.")
@set_option
@click.option("--weights", metavar="W", help="Start from this network, critic included.")
@data_option
@click.option("--checkpoint-every", metavar="30s", help="The time between checkpoints.")
@device_option
@import_option
@render_option
@click.option("--dry-run", is_flag=True, help="Check and print the settings, and train nothing.")
@reports(_show_plan_or_run)
def train(**arguments: Any) -> dict[str, Any]:
    """Train AGENT on ENV in a new run folder.

    AGENT is a name from `zoo list agents`, or module:Class. ENV is a name from `zoo list envs`, any
    Gymnasium id, or module:Class. Settings apply in this order, the last one winning:
    defaults, preset, --config, --set, and the flags for single settings.

    An offline agent's steps are updates. It needs ENV only for evaluations.
    """
    return zoo.train(**arguments)


@click.command()
@click.argument("run")
@click.option("--steps", metavar="N", help="A new total, over which the schedules stretch.")
@time_option
@click.option("--env", metavar="ENV", help="Another name for the run's env.")
@device_option
@click.option("--backend", metavar="NAME", help="auto, torch or compiled, in place of the run's.")
@click.option("--data", metavar="DATASET", multiple=True, help="The run's data, if it has moved.")
@click.option(
    "--trust-snapshots",
    is_flag=True,
    help="Load emulator states that were saved elsewhere. Forged ones could run any code.",
)
@import_option
@render_option
@reports(_show)
def resume(**arguments: Any) -> dict[str, Any]:
    """Continue RUN from its last checkpoint."""
    return zoo.resume(**arguments)
