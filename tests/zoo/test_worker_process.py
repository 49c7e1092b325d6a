"""How a sweep's worker is started. Windows deadlocks or interrupts it twice if this is wrong."""

import io
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from zoo import processes
from zoo.experiments.local_worker import LocalWorker

READS_STDIN = """
import os
import stat
import sys

from toys import Clock

assert not stat.S_ISFIFO(os.fstat(0).st_mode), "stdin is the driver's pipe"
assert sys.stdin.read() == ""
"""


@pytest.mark.slow
def test_what_a_worker_imports_finds_an_empty_stdin_and_not_the_drivers_pipe():
    Path("reads_stdin.py").write_text(READS_STDIN)
    run = {"envs": 2, "evaluations": 0, "steps": 64, "seed": 0}
    settings = {"env": {"length": 3}, "run": run}
    request = {"agent": "a2c", "env": "reads_stdin:Clock", "data": [], "settings": settings}
    worker, ends = LocalWorker(1), []
    try:
        worker.begin(request | {"imports": [], "out": "run"})
        while not ends:
            time.sleep(0.05)
            ends = [event for event in worker.poll() if event["kind"] == "end"]
    finally:
        worker.close()
    assert (ends[0]["status"], ends[0]["error"]) == ("finished", "")


def test_on_windows_a_worker_gets_a_new_process_group(monkeypatch):
    new_process_group, options = 0x200, {}  # the value in Windows' headers

    def popen(args, **keywords):
        options.update(keywords)
        return SimpleNamespace(stdin=io.BytesIO(), stdout=io.BytesIO(), pid=0, poll=lambda: 0)

    monkeypatch.setattr(processes, "sys", SimpleNamespace(platform="win32", path=[], executable=""))
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", new_process_group, raising=False)
    monkeypatch.setattr(subprocess, "Popen", popen)
    processes.ChildProcess("any")
    assert options["creationflags"] == new_process_group
