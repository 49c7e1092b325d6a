"""Writes the tables of docs/results.md from a folder of the sweeps that the page names.

The sweeps may be run in parts: the rows and the seeds that the folder lacks stay as they are.
"""

import argparse
import re
import statistics
from collections import defaultdict
from pathlib import Path

import side_by_side as bench
from zoo.protocols.capabilities import SUCCESS
from zoo.results.records import Record, find
from zoo.results.scores import Score

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
AGENTS = "sac", "td3", "ddpg", "a2c", "sil", "ppo", "dqn"
# Under each heading, a task's score in rl-zoo3 and its best published one, as the page describes.
TABLES = {
    "Tasks that the recipes were tuned on": {
        "Pendulum-v1": ("", ""),
        "LunarLander-v3": ("", ""),
        "LunarLanderContinuous-v3": ("278", ""),
        "BipedalWalker-v3": ("330", ""),
        "Hopper-v5": ("3,754", "4,064"),
        "HalfCheetah-v5": ("12,090", "15,420"),
        "Ant-v5": ("5,813", "7,612"),
        "Humanoid-v5": ("7,239", "12,606"),
        "dm_control/cheetah-run-v0": ("", "920"),
        "PandaPush-v3": ("-6.4", ""),
        "PandaPickAndPlace-v3": ("-8.0", ""),
    },
    "Tasks that only confirm them": {
        "MountainCarContinuous-v0": ("", ""),
        "dm_control/cartpole-swingup-v0": ("", ""),
        "Walker2d-v5": ("4,718", "7,346"),
        "dm_control/walker-run-v0": ("", "824"),
        "PandaSlide-v3": ("-27.5", ""),
    },
    "Other images and boards": {
        "vizdoom.gymnasium_wrapper:VizdoomBasic-v1": (),
        "minatar.gym:BaseEnv": (),
        "minigrid:MiniGrid-DoorKey-5x5-v0": (),
    },
}
# The scores of random play, and of rl-zoo3's A2C and PPO.
ATARI = {
    "atari/pong": (-20.7, 17.3, 21.0),
    "atari/breakout": (1.7, 280, 398),
    "atari/ms_pacman": (307, 1672, 1754),
    "atari/qbert": (164, 3882, 15_627),
    "atari/space_invaders": (148, 627, 960),
}
Pairing = tuple[str, str]  # an env and an agent


def finished(folder: Path) -> dict[Pairing, list[Record]]:
    runs = defaultdict(list)
    for record in sorted(map(Record.read, find([folder])), key=lambda each: each.seed):
        if Score.stored(record.folder):
            runs[record.env, record.agent].append(record)
    return runs


def score(record: Record) -> str:
    metrics = Score.stored(record.folder).metrics
    size = abs(metrics["return"])
    shown = f"{metrics['return']:,.{2 if size < 1 else int(size < 100)}f}"
    return f"{shown} ({metrics[SUCCESS]:.0%} success)" if SUCCESS in metrics else shown


def cells(records: list[Record], row: str) -> tuple[str, ...]:
    """Return the preset, steps, time and scores. Seed 0 starts anew, and others join the `row`."""
    first = records[0]
    known = f"`{first.about['preset']}`", f"{first.settings['run']['steps'] / 1e6:g}M"
    if first.seed == 0:
        seconds, scores = f"{first.duration[1]:,.0f} s", []
    elif tuple((old := row.split(" | "))[2:4]) == known:
        seconds, scores = old[4], old[5].strip(" |").split(" / ")
    else:
        raise SystemExit(f"The page has no seed 0 with the preset and the steps of {first.folder}.")
    for record in records:
        if record.seed > len(scores):
            raise SystemExit(f"The seed before that of {record.folder} is missing.")
        scores[record.seed : record.seed + 1] = [score(record)]
    return *known, seconds, " / ".join(scores)


def against_published(env: str, agent: str, scores: str) -> tuple[str, ...]:
    random, a2c, ppo = ATARI[env]
    published = ppo if agent == "ppo" else a2c
    median = statistics.median(float(each.replace(",", "")) for each in scores.split(" / "))
    return f"{random:,}", f"{published:,}", f"{(median - random) / (published - random):.2f}"


def write(heading: str, runs: dict[Pairing, list[Record]]) -> None:
    page, published = PAGE.read_text(encoding="utf-8"), TABLES.get(heading, ATARI)
    table = re.search(rf"^## {heading}\n(?:.*\n)*?\|---.*\n((?:\|.*\n)*)", page, re.M)
    rows = {tuple(re.findall(r"[^|` ]+", line)[:2]): line for line in table[1].splitlines()}
    for (env, agent), records in runs.items():
        if env in published:
            own = cells(records, rows.get((env, agent), ""))
            others = against_published(env, agent, own[-1]) if env in ATARI else published[env]
            rows[env, agent] = bench.line((env, f"`{agent}`", *own, *others))
    order = [(env, agent) for env in published for agent in AGENTS]
    body = "".join(f"{rows[pairing]}\n" for pairing in order if pairing in rows)
    PAGE.write_text(page[: table.start(1)] + body + page[table.end(1) :], encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    measured = finished(parser.parse_args().folder)
    for each in (*TABLES, "Atari"):
        write(each, measured)
