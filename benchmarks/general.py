"""Steps/s of what users write, and of the default presets against an earlier checkout."""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import side_by_side as bench

TURNS = 3


@dataclass(frozen=True)
class Case:
    agent: str
    env: str
    steps: str
    """The budget, a minute or so of training. Turns end at the log's 200 rows of updates."""
    settings: dict[str, Any] = field(default_factory=dict)
    preset: str | None = None


RESIDUAL = {"agent.network": "small_variants:Residual", "agent.hidden": [64, 64]}
# The example is not installed, so its names and its preset are spelled out.
CATCH = {
    "agent.buffer": "zoo_catch.buffer:RecentBuffer",
    "agent.network": "mlp",
    "agent.gamma": 0.9,
}

# Both checkouts need the same settings, and these presets differ between releases.
SMALL = {"agent.hidden": [64, 64], "agent.batch_size": 128, "agent.n_steps": 3}
SMALL |= {"agent.normalize_observations": True}
TWICE = SMALL | {"agent.gradient_steps": 2}
DQN = TWICE | {"agent.hidden": [128, 64], "run.envs": 16}
DISCRETE = SMALL | {"agent.batch_size": 256, "run.envs": 32}
PONG = {"run.envs": 32, "agent.activation": "relu"}

AGAINST_PARENTS = {
    "dual-clip": (Case("small_variants:DualClip", "CartPole-v1", "30M"), "ppo"),
    "huber-sac": (Case("small_variants:HuberSAC", "Pendulum-v1", "600k"), "sac"),
    "munchausen": (Case("small_variants:Munchausen", "CartPole-v1", "2M"), "dqn"),
}
AGAINST_TORCH = {
    "tqc": Case("tqc:TQC", "Pendulum-v1", "200k"),
    "residual-ppo": Case("ppo", "CartPole-v1", "15M", RESIDUAL),
    "residual-sac": Case("sac", "Pendulum-v1", "300k", RESIDUAL),
    "catch": Case("zoo_catch.agent:QLearner", "zoo_catch.env:Catch", "1M", CATCH),
}
AGAINST_EARLIER = {
    "a2c-snake": Case("a2c", "snake", "40M"),
    "a2c-cartpole": Case("a2c", "CartPole-v1", "80M"),
    "ppo-cartpole": Case("ppo", "CartPole-v1", "40M"),
    "ppo-pendulum": Case("ppo", "Pendulum-v1", "15M"),
    "ppo-hopper": Case("ppo", "Hopper-v5", "500k"),
    "ppo-soccer": Case("ppo", "soccer", "8M"),
    "sac-pendulum": Case("sac", "Pendulum-v1", "700k", TWICE, "none"),
    "sac-hopper": Case("sac", "Hopper-v5", "200k", preset="large"),
    "td3-pendulum": Case("td3", "Pendulum-v1", "1.5M", SMALL, "none"),
    "ddpg-soccer": Case("ddpg", "soccer", "4M"),
    "dqn-cartpole": Case("dqn", "CartPole-v1", "2M", DQN, "none"),
    "dqn-snake": Case("dqn", "snake", "5M"),
    "ddpg-cartpole": Case("ddpg", "CartPole-v1", "2M", DISCRETE, "none"),
    "cql": Case("cql", "CartPole-v1", "200k"),
    "td3bc": Case("td3bc", "Pendulum-v1", "120k"),
    "bc": Case("bc", "CartPole-v1", "400k"),
    "sil-keydoor": Case("sil", "keydoor", "1M"),
    "lstm": Case("ppo", "CartPole-v1", "4M", {"agent.recurrent": "lstm"}),
    "pong-standard": Case("a2c", "atari/pong", "60k", preset="standard"),
    "pong-default": Case("a2c", "atari/pong", "100k", PONG, "default"),
}
OFFLINE = "cql", "td3bc", "bc"
GROUPS = {"parents": AGAINST_PARENTS, "torch": AGAINST_TORCH, "earlier": AGAINST_EARLIER}
DEFAULT = "parents", "torch"


def compared(name: str, mine: bench.Server, theirs: bench.Server, peer: str) -> bench.Row:
    rates = bench.in_turns(mine, theirs, TURNS)
    figure, own, other, ratio = bench.compared(f"`{name}`: steps/s", *rates, peer)
    return figure, f"{own}, {mine.last_words}", f"{other}, {theirs.last_words}", ratio


def against_parent(name: str) -> bench.Row:
    case, parent = AGAINST_PARENTS[name]
    sides = (bench.zoo_server(vars(each)) for each in (case, replace(case, agent=parent)))
    return compared(name, *sides, f"`{parent}`")


def against_torch(name: str) -> bench.Row:
    case = AGAINST_TORCH[name]
    eager = replace(case, settings=case.settings | {"run.backend": "torch"})
    sides = (bench.zoo_server(vars(each)) for each in (case, eager))
    return compared(name, *sides, "`run.backend=torch`")


def against_earlier(name: str, checkout: Path) -> bench.Row:
    case = AGAINST_EARLIER[name]
    arguments = dict(vars(case))
    with tempfile.TemporaryDirectory() as scratch:
        if case.agent in OFFLINE:  # the earlier checkout collects, as both can read its format
            arguments["data"] = str(Path(scratch, "data"))
            flags = "--weights=random", "--episodes=200", "--out", arguments["data"]
            bench.zoo("collect", case.env, *flags, env=bench.variables(checkout), cwd=scratch)
        sides = bench.zoo_server(arguments), bench.zoo_server(arguments, checkout)
        return compared(name, *sides, "the earlier checkout")


def rows(names: Iterable[str] = (), against: Path | None = None) -> Iterator[bench.Row]:
    """Yield the named rows and groups, or else all of them that can be measured."""
    for selected in names or (GROUPS if against else DEFAULT):
        for name in GROUPS.get(selected, [selected]):
            if name in AGAINST_PARENTS:
                yield against_parent(name)
            elif name in AGAINST_TORCH:
                yield against_torch(name)
            else:
                yield against_earlier(name, against)


def checkout(path: str) -> Path:
    """Refuse any other folder, with which Python would quietly import the installed zoo."""
    if not Path(path, "zoo", "__init__.py").exists():
        raise argparse.ArgumentTypeError(f"{path} is not a checkout of zoo")
    return Path(path).resolve()


def add_against(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", type=checkout, metavar="PATH", help="an earlier checkout")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    choices = [name for group, cases in GROUPS.items() for name in (group, *cases)]
    listed = "; ".join(f"{group} ({', '.join(cases)})" for group, cases in GROUPS.items())
    parser.add_argument(
        "--only", nargs="+", choices=choices, default=[], metavar="NAME", help=listed
    )
    add_against(parser)
    options = parser.parse_args()
    if not options.against and {"earlier", *AGAINST_EARLIER} & set(options.only):
        parser.error("the rows of `earlier` need --against")
    bench.report(rows(options.only, options.against))
