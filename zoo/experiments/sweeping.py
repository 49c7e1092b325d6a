"""`sweep` trains a grid of agents, envs, settings and seeds."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from zoo.errors import ZooError
from zoo.experiments.grid import Request, cells
from zoo.experiments.jobs import importable_env, importable_name
from zoo.experiments.resources import Resources
from zoo.experiments.worker_pool import require_not_a_run, worker_pool
from zoo.plugins.imports import Imports, needed_imports, takes_imports
from zoo.settings.model import validate
from zoo.settings.parsing import several
from zoo.storage.files import StrPath, inside, user_path
from zoo.terminal import counted
from zoo.training.agents import AgentLike
from zoo.training.signals import Interrupted
from zoo.training.stored_presets import ConfigFile

log = logging.getLogger("zoo")


@takes_imports
def sweep(
    agents: AgentLike | Sequence[AgentLike] = (),
    envs: str | type | Sequence[str | type] = (),
    *,
    out: StrPath,
    seeds: int | None = None,
    seed: int | None = None,
    steps: int | str | None = None,
    grid: Mapping[str, Any] | None = None,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    data: StrPath | Sequence[StrPath] = (),
    file: StrPath | None = None,
    jobs: int | None = None,
    ray: str | None = None,
    cpus: int | None = None,
    gpus: float = 0,
    imports: Imports = (),
    progress: bool = True,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Train each agent on each env, at each point of `grid`, with each of `seeds` seeds.

    `grid` is like `{"agent.gamma": [0.9, 0.99]}`. It returns what `zoo sweep --json` prints. A
    failed run raises no error: check its "status".
    """
    resources = validate(Resources, {"jobs": jobs, "ray": ray, "cpus": cpus, "gpus": gpus}, "--")
    flags: dict[str, Any] = {"agents": list(map(importable_name, several(agents)))}
    flags |= {"envs": list(map(importable_env, several(envs))), "seeds": seeds, "seed": seed}
    flags |= {"steps": steps, "grid": grid, "settings": settings, "preset": preset}
    flags |= {"config": config and str(config), "data": list(map(str, several(data)))}
    request, folder = Request.of(user_path(file) if file else None, flags), user_path(out)
    require_not_a_run(folder)
    source = ConfigFile.read(user_path(request.config) if request.config else None)
    base_settings = resources.layered(source, request.settings, None)
    planned = cells(request, source, base_settings, folder)

    rows, todo = {}, []
    # Seed by seed, so that an interrupted sweep has the same number of runs in each cell.
    for run_seed in range(request.seed, request.seed + request.seeds):
        for cell in planned:
            if not cell.job:
                continue
            path = inside(folder, cell.folder / f"seed-{run_seed}")
            if path in rows:
                raise ZooError(f"Two of these runs would share {path}. Drop one of them.")
            job = cell.job.at(path, run_seed)
            job.check_folder()
            score = job.score()
            rows[path] = cell.summary() | {
                "seed": run_seed,
                "run": str(path),
                "status": "finished" if score else "unfinished",
                "skipped": bool(score),
                "error": None,
                "metrics": score and score.metrics,
            }
            if not score:
                todo.append(job)
    impossible = [cell for cell in planned if not cell.job]
    for cell in impossible:
        log.warning("Leaving out %s. %s", cell, cell.error)
    names = [name for cell in planned for name in (cell.agent, cell.env)]
    names += [name for cell in planned if cell.job for name in cell.job.code_names]
    result = {
        "out": str(folder),
        "imports": needed_imports(names),
        "runs": list(rows.values()),
        "impossible": [cell.summary() | {"reason": str(cell.error)} for cell in impossible],
    }
    if dry_run or not todo:
        return result

    with worker_pool(folder, resources, base_settings["run"]["threads"], progress) as pool:
        total = counted(len(rows), "run")
        pool.board.expect(len(todo), f"Training {len(todo)} of {total} in {folder}")
        for job, event in pool.run(todo):
            if event["kind"] == "end" and event["status"] != "stopped":
                score = job.score()
                rows[job.folder] |= {"status": event["status"], "error": event["error"] or None}
                rows[job.folder]["metrics"] = score and score.metrics
    if pool.signals.signal is not None:
        raise Interrupted(pool.signals.signal, result)
    return result
