"""`zoo export`."""

import shlex
from typing import Any

import click

import zoo
from zoo.cli.options import WithImporterOptions, import_option, publish_option, reports, set_option
from zoo.cli.playing import describe_play, show_metrics, trust_option
from zoo.cli.text import table
from zoo.settings.parsing import typed
from zoo.terminal import counted, echo


def _show_settings(published: dict[str, Any], withheld: list[str]) -> None:
    echo("These settings are published, as are the agent's numbers. --withhold env.KEY hides one.")
    for name, value in published.items():
        echo(f"  {name} = {typed(value)}")
    if withheld:
        echo("These are withheld, so others have to supply their own. --publish NAME shows one.")
        for name in withheld:
            echo(f"  {name}")


def _show(result: dict[str, Any]) -> None:
    if result["format"] == "folder":
        echo(f"{result['score']['env']}: {describe_play(result['score'])}")
        show_metrics(result["score"])
        _show_settings(result["published"], result["withheld"])
        echo(f"Wrote {', '.join(result['files'])} to {result['out']}. Upload them with:")
        echo(f"  hf upload OWNER/REPO {shlex.quote(result['out'])} .")
        return
    rows = [
        (role, port["name"], " x ".join(map(str, ["batch", *port["shape"]])), port["dtype"])
        for role in ("input", "output")
        for port in result[f"{role}s"]
    ]
    table(("", "name", "shape", "type"), rows)
    difference = result["largest_difference"]
    within = f", to within {difference:.1g}" if difference else ""
    checked = counted(result["checked"], "observation")
    echo(f"Wrote {result['out']}. It took the policy's actions on {checked}{within}.")


@click.command(cls=WithImporterOptions)
@click.argument("weights", metavar="W")
@click.option("--out", metavar="PATH", required=True, help="A .onnx or .pt2 file, or a folder.")
@click.option("--role", metavar="NAME", help="The role that a file is for, if W has several.")
@click.option("--env", metavar="ENV", help="The env to check it on.  [default: the one W records]")
@click.option("--data", metavar="DATASET", multiple=True, help="Check a file on this, with no env.")
@click.option(
    "--episodes", metavar="N", default="100", show_default=True, help="How many score a folder."
)
@publish_option
@click.option(
    "--withhold", metavar="env.KEY", multiple=True,
    help="Keep a setting out of a folder, such as a private number. May be repeated.",
)  # fmt: skip
@set_option
@trust_option
@import_option
@reports(_show)
def export(**arguments: Any) -> dict[str, Any]:
    """Write the policy W as a file that runs without zoo, or as a folder to share.

    A file takes raw observations and gives the env's actions. A folder has the weights, a model
    card and a video, for the Hugging Face Hub.
    """
    return zoo.export(**arguments)
