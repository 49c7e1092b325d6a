"""`tune` searches for settings, and rechecks the best ones on fresh seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from pydantic import Field

from zoo.envs.config import EnvConfig
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError, require_extra, suggest
from zoo.experiments.jobs import Job, importable_env, importable_name
from zoo.experiments.planner import EarlierRun, Planner
from zoo.experiments.resources import Resources
from zoo.experiments.worker_pool import WorkerPool, require_not_a_run, worker_pool
from zoo.plugins.imports import Imports, needed_imports, takes_imports
from zoo.policies.opponents import describe
from zoo.protocols.capabilities import metric_names
from zoo.protocols.schedules import with_schedules
from zoo.settings.model import Seed, Settings, validate
from zoo.settings.parsing import several
from zoo.settings.sections import dotted, sections
from zoo.storage.files import StrPath, inside, user_path
from zoo.storage.run_folder import TRIALS
from zoo.terminal import counted
from zoo.training.agents import AgentLike, agent_class, agent_entry
from zoo.training.config import INCIDENTAL, write_config
from zoo.training.signals import Interrupted
from zoo.training.stored_presets import ConfigFile

if TYPE_CHECKING:
    from zoo.experiments.ranges import Range
    from zoo.experiments.study import Beginning, Study

BEST, UNTUNED = "best.toml", "untuned"
MAX_TRIALS = 100_000  # the rechecks' seeds start at this offset, so no trial has used them


class Options(Settings):
    trials: int = Field(ge=1, le=MAX_TRIALS)
    recheck: int = Field(ge=1, le=100)
    seeds: int = Field(ge=1, le=1000)
    seed: Seed


@dataclass
class Subject:
    """The agent, env and fixed settings that a study tunes."""

    planner: Planner
    metric: str
    beginning: "Beginning | None" = None

    @cached_property
    def untuned(self) -> Job:
        return self.planner.job({}, self.beginning.untuned if self.beginning else None)

    @cached_property
    def env(self) -> EnvDescription:
        return describe(EnvConfig(self.untuned.about["env"], self.untuned.settings["env"]))

    def job(self, tuned: Mapping[str, Any], trial: Path | None = None) -> Job:
        """Plan a job with these values. `trial` is the folder of the trial that has them."""
        if not tuned:
            return self.untuned
        return self.planner.job(tuned, EarlierRun.read(trial) if trial else None)

    def resolved(self, key: str, value: Any) -> Any:
        return dotted(self.job({key: value}).settings).get(key, value)

    def ranges(self, requested: Mapping[str, Any] | None) -> dict[str, "Range"]:
        """Return the user's ranges, or else those that the study began with, or the agent's."""
        if specs := dotted(sections(requested)):
            return self._parsed(specs)
        if self.beginning and self.beginning.ranges and not self.beginning.has_named_ranges:
            return self.beginning.ranges
        if ranges := self._default_ranges():
            return ranges
        raise ZooError(
            f"{self.planner.agent} declares no ranges to search, other than for settings that are "
            "fixed or have no effect. Give one, such as --range agent.learning_rate=1e-4..1e-2:log."
        )

    def _parsed(self, specs: Mapping[str, Any]) -> dict[str, "Range"]:
        from zoo.experiments.ranges import Range

        if untunable := sorted(specs.keys() & {*INCIDENTAL, "run.seed", "run.steps"}):
            raise ZooError(f"{untunable[0]} cannot be tuned. Drop that range.")
        return {key: Range.of(key, spec, self.resolved) for key, spec in specs.items()}

    def _default_ranges(self) -> dict[str, "Range"]:
        """Return the agent's ranges, but for settings that are fixed or never have an effect."""
        agent, fixed = agent_class(agent_entry(self.planner.agent)), self.planner.fixed["agent"]
        ranges = self._parsed({f"agent.{k}": v for k, v in agent.ranges.items() if k not in fixed})
        untuned, _ = with_schedules(
            agent.Settings, self.untuned.settings["agent"], self.untuned.steps
        )
        unused = agent.unused_settings(untuned, self.env.action_space)
        for key, searched in ranges.items():  # one setting's values may give another an effect
            for value in searched.examples():
                settings = untuned.model_copy(update={key.removeprefix("agent."): value})
                unused = unused & agent.unused_settings(settings, self.env.action_space)
        return {key: r for key, r in ranges.items() if key.removeprefix("agent.") not in unused}

    def require_metric(self) -> None:
        if self.metric not in (known := metric_names(self.env.metadata)):
            advice = suggest(self.metric, known)
            raise ZooError(f"{self.planner.env} has no '{self.metric}'. {advice}")

    def score(self, job: Job) -> float | None:
        score = job.score()
        return score.metrics.get(self.metric) if score else None


@takes_imports
def tune(
    agent: AgentLike,
    env: str | type,
    *,
    trials: int,
    out: StrPath,
    ranges: Mapping[str, Any] | None = None,
    metric: str = "return",
    recheck: int = 3,
    seeds: int = 5,
    seed: int = 0,
    steps: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    preset: str | None = None,
    config: StrPath | None = None,
    data: StrPath | Sequence[StrPath] = (),
    jobs: int | None = None,
    ray: str | None = None,
    cpus: int | None = None,
    gpus: float = 0,
    imports: Imports = (),
    progress: bool = True,
) -> dict[str, Any]:
    """Search settings until the study in `out` has `trials`, and return what `--json` prints.

    `ranges` is like `{"agent.learning_rate": "1e-4..1e-2:log", "agent.n_steps": [8, 32]}`. The
    best `recheck` trials and the untuned settings then train on `seeds` fresh seeds each.
    """
    require_extra("optuna", "zoo tune", "tune")
    from zoo.experiments.study import Beginning, opened

    counts = {"trials": trials, "recheck": recheck, "seeds": seeds, "seed": seed}
    options, folder = validate(Options, counts, "--"), user_path(out)
    resources = validate(Resources, {"jobs": jobs, "ray": ray, "cpus": cpus, "gpus": gpus}, "--")
    env = importable_env(env)
    require_not_a_run(folder)
    name, source = importable_name(agent), ConfigFile.read(user_path(config) if config else None)
    fixed, datasets = resources.layered(source, settings, steps), list(map(str, several(data)))
    beginning = Beginning.read(folder)
    earlier = _earlier_runs(beginning, folder) if beginning else []
    planner = Planner(name, env, fixed, preset, source, datasets, earlier)
    subject = Subject(planner, metric.casefold(), beginning)
    subject.require_metric()
    untuned, space = subject.untuned, subject.ranges(ranges)
    origin = {"about": _about(untuned), "has_named_ranges": bool(ranges)}
    identity = untuned.at(folder, options.seed).identity() | {"--metric": subject.metric}

    with (
        worker_pool(folder, resources, fixed["run"]["threads"], progress) as pool,
        opened(folder, space, options.seed, identity, origin) as study,
    ):
        if beginning:
            planner.note_changes(untuned, {})
        _search(study, pool, subject, options, folder)
        candidates: dict[str, dict[str, Any]] = {UNTUNED: {}}
        candidates |= {f"trial-{t.number}": study.settings(t) for t in study.best(options.recheck)}
        result: dict[str, Any] = {"out": str(folder), "agent": untuned.about["agent"], "env": env}
        result |= {"data": datasets, "metric": subject.metric, "trials": study.summaries()}
        result |= {
            "rechecks": [],
            "best": None,
            "config": None,
            "imports": needed_imports(untuned.code_names),
        }
        if len(candidates) > 1 and pool.signals.signal is None:
            result["rechecks"] = _recheck(candidates, pool, subject, options, folder)
    if pool.signals.signal is not None:
        raise Interrupted(pool.signals.signal, result)
    if rechecked := [row for row in result["rechecks"] if row["mean"] is not None]:
        best = max(rechecked, key=lambda row: row["mean"])  # the untuned settings win a tie
        result |= {"best": best["name"], "config": str(folder / BEST)}
        _write_config(subject.job(best["settings"], folder / TRIALS / best["name"]), folder / BEST)
    return result


def _earlier_runs(beginning: "Beginning", out: Path) -> list[EarlierRun]:
    """Return the untuned settings, and a trial for each other preset that trials have used."""
    by_preset = {beginning.untuned.preset["name"]: beginning.untuned}
    for folder in sorted(out.glob(f"{TRIALS}/*")):
        if run := EarlierRun.read(folder, beginning.ranges):
            by_preset.setdefault(run.preset["name"], run)
    return list(by_preset.values())


def _search(
    study: "Study", pool: WorkerPool, subject: Subject, options: Options, out: Path
) -> None:
    """Run the trials. After a storage error, its trial stays unfinished and no more start."""
    trials, pruned, storage_errors = {}, set(), list[str]()

    def jobs() -> Iterator[Job]:
        for trial in study.open_trials(options.trials):
            path = inside(out, f"{TRIALS}/trial-{trial.number}")
            try:
                job = subject.job(study.settings(trial), path).at(path, options.seed + trial.number)
                job.check_folder()
            except ZooError as error:  # values that are each allowed may be incompatible
                study.fail(trial, str(error))
                pool.board.expect(-1, f"Trial {trial.number} cannot run. {error}")
                continue
            trials[job.folder] = trial
            yield job
            if storage_errors:
                return

    states = [row["status"] for row in study.summaries()]
    count = states.count("unfinished") + max(0, options.trials - len(states))
    pool.board.expect(count, f"Running {counted(count, 'trial')} in {out}")
    for job, event in pool.run(jobs()):
        trial = trials[job.folder]
        if event["kind"] == "evaluation" and subject.metric in event["metrics"]:
            evaluations = job.settings["run"]["evaluations"]
            percent = min(event["steps"], job.steps) * evaluations // job.steps * 100 // evaluations
            if study.should_prune(trial, percent, event["metrics"][subject.metric]):
                pruned.add(trial.number)
                pool.stop(job)
        elif event["kind"] != "end":
            continue
        elif (score := subject.score(job)) is not None:
            study.finish(trial, score)
        elif event.get("storage_error"):
            storage_errors.append(event["error"])
        elif event["status"] != "stopped":
            study.fail(trial, event["error"] or f"No episode had a {subject.metric}.")
        elif trial.number in pruned:
            study.prune(trial)
    _raise_storage_error(storage_errors, pool)


def _raise_storage_error(storage_errors: Sequence[str], pool: WorkerPool) -> None:
    if storage_errors and pool.signals.signal is None:
        raise ZooError(f"{storage_errors[0]} Then the same command resumes the study.")


def _recheck(
    candidates: Mapping[str, dict[str, Any]],
    pool: WorkerPool,
    subject: Subject,
    options: Options,
    out: Path,
) -> list[dict[str, Any]]:
    """Train each candidate on fresh seeds, as selection biases the best trials' scores."""
    first = options.seed + MAX_TRIALS
    seeds = range(first, first + options.seeds)
    runs = {}
    for name, tuned in candidates.items():
        job = subject.job(tuned, out / TRIALS / name)
        runs[name] = [job.at(inside(out, f"rechecks/{name}/seed-{n}"), n) for n in seeds]
    jobs = [job for on_seed in zip(*runs.values(), strict=True) for job in on_seed]
    for job in jobs:
        job.check_folder()
    todo = [job for job in jobs if not job.score()]
    fresh = counted(options.seeds, "fresh seed")
    pool.board.expect(len(todo), f"Rechecking {', '.join(candidates)} on {fresh}")
    errors = [event["error"] for _, event in pool.run(todo) if event.get("storage_error")]
    _raise_storage_error(errors, pool)
    rows = []
    for name, seed_jobs in runs.items():
        scores = [subject.score(job) for job in seed_jobs]
        known = [score for score in scores if score is not None]
        mean = fmean(known) if len(known) == len(scores) else None  # a failed run disqualifies
        rows.append({"name": name, "settings": candidates[name], "scores": scores, "mean": mean})
    return rows


def _about(job: Job) -> dict[str, Any]:
    """Return the part of a run's [about] table that is the same for every seed and machine."""
    keys = "format", "agent", "env", "preset", "preset_settings", "preset_is_named"
    return {key: job.about[key] for key in keys}


def _write_config(job: Job, path: Path) -> None:
    """Write every setting but the seed and the machine's."""
    left_out = {*INCIDENTAL, "run.seed"}
    kept = {key: value for key, value in dotted(job.settings).items() if key not in left_out}
    write_config({"about": _about(job), **sections(kept)}, path)
