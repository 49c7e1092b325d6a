"""Runs a sweep on a real Ray head and worker, kills the worker, and prints the results as JSON.

Ray looks up outside addresses as it starts, so this runs only where there is nothing but loopback.
"""

import json
import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6399"
RAY = Path(sys.executable).with_name("ray")


def node(*flags):
    shared = "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"
    args = [RAY, "start", "--block", "--disable-usage-stats", *shared, *flags]
    environment = os.environ | {"ZOO_SEAL_KEY": secrets.token_hex()}  # as on a separate machine
    started = psutil.Popen(args, stdout=subprocess.PIPE, text=True, cwd=scratch, env=environment)
    assert any("Ray runtime started" in line for line in started.stdout)
    return started


def kill(process):
    for each in [process, *process.children(recursive=True)][::-1]:
        if each.pid != os.getpid():
            with suppress(psutil.NoSuchProcess):
                each.kill()


def seal_keys(process):
    keys = []
    for each in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            keys.append(each.environ().get("ZOO_SEAL_KEY"))
    return keys


def zoo(*args):
    args = [sys.executable, "-m", "zoo", *args, "--ray", ADDRESS, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(args, **pipes)


def ended(child):
    out, err = child.communicate()
    return {"code": child.returncode, "json": out and json.loads(out), "stderr": err}


def scenario(sweep):
    results = {"early": ended(zoo(*sweep))}
    node(
        "--head",
        "--port=6399",
        "--num-cpus=0",
        "--include-dashboard=false",
        f"--temp-dir={scratch}",
    )
    worker = node(f"--address={ADDRESS}", "--num-cpus=1")
    results["too large"] = ended(zoo(*sweep, "--gpus=1"))
    child, log = zoo(*sweep), Path("out/snake/a2c/seed-0/metrics.jsonl")
    while child.poll() is None and not (log.exists() and log.stat().st_size > 5000):
        time.sleep(0.02)
    results["keys on the node"] = seal_keys(worker)
    kill(worker)
    results["kept"] = log.read_text()
    node(f"--address={ADDRESS}", "--num-cpus=1")
    results["sweep"] = ended(child)
    tune = "tune a2c toys:Emulated --trials=1 --steps=256 --seeds=1 --range=agent.gamma=0.5,1"
    return results | {"tune": ended(zoo(*tune.split(), "--set=env.length=3", "--out=study"))}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    scratch = sys.argv[1]
    os.environ |= {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": scratch,
    }
    try:
        print(json.dumps(scenario(sys.argv[2:])))
    finally:
        kill(psutil.Process())
