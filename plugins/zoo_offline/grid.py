"""Builds candidate policies: each algorithm fitted on each dataset, under each head."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

import zoo
from zoo.commands import (
    Imports,
    agent_class,
    code_names,
    echo,
    inside,
    needed_imports,
    several,
    stored_preset,
    takes_imports,
    user_path,
)
from zoo_offline.collecting import StrPath, derived_seed
from zoo_offline.fitted_episodes import TrainingData
from zoo_offline.manifest import Candidate, Fit, Manifest
from zoo_offline.names import require_distinct, selected, slug

Data = StrPath | zoo.Dataset | Sequence[StrPath | zoo.Dataset]
Names = str | Sequence[str]
Ids = int | Sequence[int]
SECTIONS = "agent", "env", "run"
HOLDOUT = 0.2


@takes_imports
def candidates(
    data: Data,
    agents: Names,
    heads: Names = "greedy",
    *,
    out: StrPath,
    imports: Imports = (),
    **options: Any,
) -> dict[str, Any]:
    """Run `fit`, with any of its options, and then `apply_heads` on the resulting fits."""
    jobs, heads = _plan(data, agents, user_path(out), **options), several(heads)
    for job in jobs:
        _with_heads(_PlaceholderPolicy(job.data.observation_space, job.data.action_space), heads)
    fits = _run(jobs, user_path(out), options.get("progress", True))
    return fits | _apply(user_path(out), [job.fit for job in jobs], heads)


@takes_imports
def fit(
    data: Data, agents: Names, *, out: StrPath, imports: Imports = (), **options: Any
) -> dict[str, Any]:
    """Fit each agent on each dataset. A finished fit is skipped, and a stopped one resumed.

    An agent is NAME or LABEL=NAME. The options are `behavior` and `dataset_id`, which select
    datasets, `steps`, `seed`, `progress`, and `settings` such as `{"agent.batch_size": 64}` for
    all and `{"LABEL.alpha": 5}` for one. `holdout` is the fraction of each dataset's episodes that
    is kept for `ope`: by default 0.2, or what a fit that is already in `out` has.
    """
    jobs = _plan(data, agents, user_path(out), **options)
    return _run(jobs, user_path(out), options.get("progress", True))


@takes_imports
def apply_heads(
    folder: StrPath,
    heads: Names,
    *,
    behavior: Names = (),
    dataset_id: Ids = (),
    imports: Imports = (),
) -> dict[str, Any]:
    """Write a weights file for each head on each fit in `folder`."""
    fits = Manifest.read(user_path(folder)).fits
    return _apply(user_path(folder), selected(fits, behavior, dataset_id), several(heads))


@dataclass
class Job:
    fit: Fit
    agent: str
    data: zoo.Dataset
    arguments: dict[str, Any]  # of zoo.train
    device: str
    holdout: float


def _plan(
    data: Data,
    agents: Names,
    out: Path,
    *,
    behavior: Names = (),
    dataset_id: Ids = (),
    steps: int | str | None = None,
    seed: int = 0,
    holdout: float | None = None,
    settings: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> list[Job]:
    """Return a job for each fit. This checks every argument before the first fit starts."""
    algorithms = _algorithms(several(agents), settings or {})
    if seed < 0:
        raise zoo.ZooError(f"--seed is 0 or more, and not {seed}.")
    if holdout is not None and not 0 <= holdout < 1:
        raise zoo.ZooError(
            f"--holdout is a fraction from 0 to below 1, such as 0.2, not {holdout}."
        )
    if any(key.casefold() == "run.holdout" for key in settings or {}):
        raise zoo.ZooError("Give the fraction to hold out with --holdout, in place of run.holdout.")
    finished = Manifest.read_or_new(out).fits
    datasets = selected(zoo.Dataset.read(*several(data)), behavior, dataset_id)
    names = [f"{each.behavior}, id {each.id}" for each in datasets]
    require_distinct(names, "dataset", "Give one of them, or fit each to its own --out.")
    jobs = []
    for dataset, (label, agent, fit_settings) in product(datasets, algorithms):
        entry = Fit(behavior=dataset.behavior, id=dataset.id, algorithm=label)
        stored = entry.holdout(out)
        fraction = next(each for each in (holdout, stored, HOLDOUT) if each is not None)
        if stored not in (None, fraction):
            raise zoo.ZooError(
                f"{out / entry.run} was fitted with --holdout {stored:g}. Keep that, or change "
                "the label or --out."
            )
        arguments: dict[str, Any] = {"data": dataset, "steps": steps}
        arguments["settings"] = fit_settings | {"run.holdout": fraction or None}
        arguments["seed"] = derived_seed(seed, dataset.behavior, dataset.id, label)
        for earlier in (entry, *(each for each in finished if each.algorithm == label)):
            about = earlier.config(out).get("about", {})
            is_same_env = about.get("env") == dataset.env
            if is_same_env and str(about.get("agent")).casefold() == agent.casefold():
                arguments["preset"] = stored_preset(out / earlier.run)  # today's may differ
                break
        try:
            config = zoo.train(agent, dry_run=True, **arguments)
        except zoo.ZooError as error:
            raise zoo.ZooError(f"For {label}: {error}") from error
        _require_same(inside(out, entry.run), entry.config(out), config, entry in finished)
        jobs.append(Job(entry, agent, dataset, arguments, config["run"]["device"], fraction))
    return jobs


def _algorithms(
    agents: Sequence[str], settings: Mapping[str, Any]
) -> list[tuple[str, str, dict[str, Any]]]:
    """Return the label, the agent's name and the settings for each of `agents`."""
    if not agents:
        raise zoo.ZooError("Name at least one --agent, such as bc.")
    named = [
        (label.strip().casefold(), (agent or label).strip())
        for label, _, agent in (each.partition("=") for each in agents)
    ]
    labels = [label for label, _ in named]
    require_distinct(labels, "algorithm", "Give each a label, as in --agent strict=cql.")
    shared, per_label = {}, {label: dict[str, Any]() for label in labels}
    for key, value in settings.items():
        section, _, name = key.partition(".")
        if section.casefold() in per_label:
            per_label[section.casefold()][f"agent.{name}"] = value
        elif section.casefold() in SECTIONS:
            shared[key] = value
        else:
            raise zoo.ZooError(
                f"The setting '{key}' has to start with agent. or run. for all fits, or with one "
                f"of: {', '.join(labels)}."
            )
    for label, agent in named:
        if label in SECTIONS or not label or slug(label) != label:
            raise zoo.ZooError(
                f"'{label}' cannot be a label. Use a word other than agent, env and run."
            )
        if not agent_class(agent).offline:
            raise zoo.ZooError(
                f"{agent} needs an env to play in. Use an offline agent, such as bc."
            )
    return [(label, agent, shared | per_label[label]) for label, agent in named]


def _require_same(
    run: Path, stored: Mapping[str, Any], config: Mapping[str, Any], is_finished: bool
) -> None:
    """Refuse to reuse an existing fit whose agent, data or settings differ from `config`."""
    if not stored:
        return
    keys = [("about", "agent"), ("about", "data_sha256"), ("run", "steps"), ("run", "seed")]
    for table, key in keys + [("agent", key) for key in stored["agent"]]:
        if stored[table][key] != config[table].get(key):
            what = "data" if key == "data_sha256" else f"{table}.{key}".removeprefix("about.")
            raise zoo.ZooError(f"{run} was fitted with other {what}. Change the label or --out.")
    before, now = (each["about"].get("checksums", {}).get("agent") for each in (stored, config))
    if is_finished and before not in (None, now):  # one that crashed may need the edit to go on
        raise zoo.ZooError(f"{run} was fitted with other agent code. Change the label or --out.")


def _run(jobs: Sequence[Job], out: Path, progress: bool) -> dict[str, Any]:
    rows = []
    Manifest.add(out)
    for number, job in enumerate(jobs, 1):
        run, finished = out / job.fit.run, Manifest.read(out).fits
        skipped = job.fit in finished and (run / "last.safetensors").is_file()
        if progress:
            state = "is done" if skipped else "is being fitted"
            echo(f"{number}/{len(jobs)}: {job.fit} {state}", err=True)
        try:
            if not skipped and (run / "checkpoint.safetensors").is_file():
                zoo.resume(run, data=job.data, device=job.device, progress=progress)
            elif not skipped:
                zoo.train(job.agent, out=run, progress=progress, **job.arguments)
        except KeyboardInterrupt as stop:
            vars(stop).pop("result", None)  # the result is one run's, and not this command's
            echo("Stopped. The same command carries on from here.", err=True)
            raise
        episodes = TrainingData.of(job.data, job.holdout)
        Manifest.add(out, fits=[(job.fit, episodes)])
        row = {"run": str(run), "skipped": skipped, "held_out": len(episodes.held_out)}
        rows.append(job.fit.described() | row)
    return {"out": str(out), "fits": rows}


class _PlaceholderPolicy(zoo.Policy):
    """Stands in for a policy before it is fitted, so that unsuitable heads are refused early."""

    def act(self, observations: Any, deterministic: bool) -> Any:
        return np.array([self.action_space.sample()])

    def scores(self, observations: Any) -> Any:
        space = self.action_space
        return np.zeros((1, space.n)) if isinstance(space, spaces.Discrete) else None


def _with_heads(policy: zoo.Policy, heads: Sequence[str]) -> list[zoo.Head]:
    if not heads:
        raise zoo.ZooError("Name at least one --head, such as greedy.")
    headed = [zoo.Head.on(policy, head) for head in heads]
    require_distinct([head.name for head in headed], "head", "Drop one.")
    return headed


def _apply(out: Path, fits: Sequence[Fit], heads: Sequence[str]) -> dict[str, Any]:
    if not fits:
        raise zoo.ZooError(f"{out} holds no finished fit. Run `zoo candidates` to its end.")
    headed = [
        (Candidate(**dict(fit), head=head.name), head)
        for fit in fits
        for head in _with_heads(zoo.load(out / fit.run / "last.safetensors"), heads)
    ]
    for candidate, policy in headed:
        zoo.save(policy, inside(out, candidate.file))
    Manifest.add(out, candidates=[candidate for candidate, _ in headed])
    rows = [each.described() | {"weights": str(out / each.file)} for each, _ in headed]
    imports = needed_imports(name for _, head in headed for name in code_names({}, head.config))
    return {"out": str(out), "candidates": rows, "imports": imports}
