"""Steps/s on the CPU and on CUDA, beside the device that `--device auto` chooses.

Each run trains for a second, and is then resumed and timed. That leaves out the cost of starting.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch

import side_by_side as bench
import zoo
from zoo.settings.parsing import parse_value


class Row(NamedTuple):
    agent: str
    env: str
    words: str = ""  # KEY=VALUE for each setting, and perhaps for the preset

    def arguments(self) -> dict[str, Any]:
        kind = zoo.lookup("agent", self.agent)
        settings: dict[str, Any] = {"run.evaluations": 0}
        if "learning_starts" in kind.Settings.model_fields:
            settings["agent.learning_starts"] = 256
        for key, _, value in (word.partition("=") for word in self.words.split()):
            settings[key] = parse_value(value)
        data = zoo.rollouts(self.env, "random", episodes=2) if kind.needs_data else None
        preset = settings.pop("preset", None)
        return {"steps": "1000M", "preset": preset, "settings": settings, "data": data}

    def __str__(self) -> str:
        return " ".join(self).strip()


TORCH, WIDE = "run.backend=torch", "agent.hidden=[256,256]"
WIDER, WIDEST = "agent.hidden=[512,512]", "agent.hidden=[1024,1024]"
ROWS = [
    Row("a2c", "snake"),
    Row("ppo", "soccer"),
    Row("ppo", "CartPole-v1", WIDE),
    Row("ppo", "CartPole-v1", WIDER),
    Row("ppo", "soccer", WIDER),
    Row("sac", "Pendulum-v1"),
    Row("sac", "Pendulum-v1", f"{WIDE} agent.batch_size=256"),
    Row("sac", "Pendulum-v1", f"{WIDER} agent.batch_size=512"),
    Row("td3", "Pendulum-v1", f"{WIDEST} agent.batch_size=256"),
    Row("dqn", "CartPole-v1", f"{WIDE} agent.batch_size=4096"),
    Row("ppo", "Hopper-v5"),
    Row("a2c", "snake", TORCH),
    Row("ppo", "CartPole-v1", TORCH),
    Row("ppo", "CartPole-v1", f"{TORCH} {WIDE}"),
    Row("ppo", "soccer", TORCH),
    Row("a2c", "Pendulum-v1", f"{TORCH} {WIDE}"),
    Row("ppo", "Pendulum-v1", f"{TORCH} {WIDER} run.envs=1 agent.n_steps=256 agent.batch_size=64"),
    Row("sac", "Pendulum-v1", TORCH),
    Row("sac", "Pendulum-v1", f"{TORCH} agent.hidden=[128,128] agent.batch_size=256"),
    Row("sac", "Pendulum-v1", f"{TORCH} {WIDE} agent.batch_size=256"),
    Row("dqn", "CartPole-v1", TORCH),
    Row("ppo", "CartPole-v1", "agent.recurrent=lstm"),
    Row("ppo", "CartPole-v1", "agent.recurrent=lstm agent.hidden=[256]"),
    Row("sil", "keydoor"),
    Row("gail", "Pendulum-v1"),
    Row("bc", "CartPole-v1"),
    Row("cql", "CartPole-v1", WIDE),
    Row("td3bc", "Pendulum-v1"),
    Row("sb3-ppo", "CartPole-v1", "agent.n_steps=32"),
    Row("sb3-sac", "Pendulum-v1"),
    Row("a2c", "snake", "env.observation=board"),
    Row("a2c", "snake", "env.observation=board env.size=6 run.envs=8 agent.n_steps=5"),
    Row("a2c", "atari/pong"),
    Row("dqn", "atari/pong"),
    Row("ppo", "atari/pong", "preset=standard"),
]


def speed(row: Row, device: str, seconds: float) -> tuple[float, str]:
    """Return the steps/s and the backend."""
    arguments = row.arguments()
    with tempfile.TemporaryDirectory() as scratch:
        out, quiet = Path(scratch, "run"), {"progress": False}
        first = zoo.train(row.agent, row.env, out=out, device=device, time=1, **arguments, **quiet)
        last = zoo.resume(out, data=arguments["data"], time=seconds, **quiet)
    rate = (last["steps"] - first["steps"]) / (last["seconds"] - first["seconds"])
    return rate, last["backend"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="for which each run is timed")
    seconds = parser.parse_args().seconds
    print(f"{torch.cuda.get_device_name()}, {bench.machine()}")
    bench.header("Run", "The CPU's backend", "CPU", "CUDA", "CUDA / CPU", "`auto`")
    for row in ROWS:
        (cpu, backend), (cuda, _) = (speed(row, device, seconds) for device in ("cpu", "cuda"))
        auto = zoo.train(row.agent, row.env, dry_run=True, **row.arguments())["run"]["device"]
        bench.row(f"`{row}`", backend, f"{cpu:,.0f}", f"{cuda:,.0f}", f"{cuda / cpu:.2f}", auto)


if __name__ == "__main__":
    main()
