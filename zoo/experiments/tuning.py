"""`tune` searches for settings, and rechecks the best ones on fresh seeds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import tomli_w
from pydantic import Field

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError, require_extra, suggest
from zoo.experiments.jobs import Job, first_format, importable_env, importable_name
from zoo.experiments.resources import Resources
from zoo.experiments.worker_pool import WorkerPool, require_not_a_run, worker_pool
from zoo.plugins.imports import Imports, needed_imports, takes_imports
from zoo.policies.opponents import describe
from zoo.protocols.capabilities import metric_names
from zoo.settings.model import Seed, Settings, validate
from zoo.settings.parsing import several
from zoo.settings.sections import Sections, dotted, sections
from zoo.storage.files import StrPath, inside, replacing, user_path
from zoo.storage.run_folder import TRIALS
from zoo.terminal import counted
from zoo.training.agents import AgentLike, agent_class, agent_entry
from zoo.training.config import INCIDENTAL, to_toml
from zoo.training.signals import Interrupted

if TYPE_CHECKING:
    from zoo.experiments.ranges import Range
    from zoo.experiments.study import Study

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

    agent: str
    env: str
    preset: str | None
    fixed: Sections
    data: list[str]
    metric: str
    format: int

    def job(self, tuned: Mapping[str, Any]) -> Job:
        settings = sections(dotted(self.fixed) | dict(tuned))
        job = Job.planned(self.agent, self.env, self.preset, settings, self.data)
        return job.in_format(self.format)

    def resolved(self, key: str, value: Any) -> Any:
        return dotted(self.job({key: value}).settings).get(key, value)

    def ranges(self, requested: Mapping[str, Any] | None) -> dict[str, "Range"]:
        """Return the user's ranges, or else the agent's for the settings that are not fixed."""
        from zoo.experiments.ranges import Range

        declared = agent_class(agent_entry(self.agent)).ranges
        specs = dotted(sections(requested)) or {
            f"agent.{key}": spec for key, spec in declared.items() if key not in self.fixed["agent"]
        }
        if not specs:
            raise ZooError(
                f"{self.agent} declares no ranges to search. Give one, such as "
                "--range agent.learning_rate=1e-4..1e-2:log."
            )
        if untunable := sorted(specs.keys() & {*INCIDENTAL, "run.seed", "run.steps"}):
            raise ZooError(f"{untunable[0]} cannot be tuned. Drop that range.")
        return {key: Range.of(key, spec, self.resolved) for key, spec in specs.items()}

    def require_metric(self, job: Job) -> None:
        known = metric_names(describe(EnvConfig(job.about["env"], job.settings["env"])).metadata)
        if self.metric not in known:
            raise ZooError(f"{self.env} has no '{self.metric}'. {suggest(self.metric, known)}")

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
    from zoo.experiments.study import opened

    counts = {"trials": trials, "recheck": recheck, "seeds": seeds, "seed": seed}
    options, folder = validate(Options, counts, "--"), user_path(out)
    resources = validate(Resources, {"jobs": jobs, "ray": ray, "cpus": cpus, "gpus": gpus}, "--")
    env = importable_env(env)
    require_not_a_run(folder)
    name, version = importable_name(agent), first_format(folder)
    fixed = resources.layered([name], user_path(config) if config else None, settings, steps)
    datasets = list(map(str, several(data)))
    subject = Subject(name, env, preset, fixed, datasets, metric.casefold(), version)
    untuned = subject.job({})
    subject.require_metric(untuned)
    space = subject.ranges(ranges)
    identity = untuned.at(folder, options.seed).identity() | {"--metric": subject.metric}

    with (
        worker_pool(folder, resources, fixed["run"]["threads"], progress) as pool,
        opened(folder, space, options.seed, identity) as study,
    ):
        _search(study, pool, subject, options, folder)
        candidates: dict[str, dict[str, Any]] = {UNTUNED: {}}
        candidates |= {f"trial-{t.number}": study.settings(t) for t in study.best(options.recheck)}
        result: dict[str, Any] = {"out": str(folder), "agent": untuned.about["agent"], "env": env}
        result |= {"data": datasets, "metric": subject.metric, "trials": study.summaries()}
        result |= {
            "rechecks": [],
            "best": None,
            "config": None,
            "imports": needed_imports(untuned.wrappers),
        }
        if len(candidates) > 1 and pool.signals.signal is None:
            result["rechecks"] = _recheck(candidates, pool, subject, options, folder)
    if pool.signals.signal is not None:
        raise Interrupted(pool.signals.signal, result)
    if rechecked := [row for row in result["rechecks"] if row["mean"] is not None]:
        best = max(rechecked, key=lambda row: row["mean"])  # the untuned settings win a tie
        result |= {"best": best["name"], "config": str(folder / BEST)}
        _write_config(subject.job(best["settings"]), folder / BEST)
    return result


def _search(
    study: "Study", pool: WorkerPool, subject: Subject, options: Options, out: Path
) -> None:
    """Run the trials. After a storage error, its trial stays unfinished and no more start."""
    trials, pruned, storage_errors = {}, set(), list[str]()

    def jobs() -> Iterator[Job]:
        for trial in study.open_trials(options.trials):
            path = inside(out, f"{TRIALS}/trial-{trial.number}")
            try:
                job = subject.job(study.settings(trial)).at(path, options.seed + trial.number)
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
        job = subject.job(tuned)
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


def _write_config(job: Job, path: Path) -> None:
    """Write every setting but the seed and the machine's, so that presets cannot change it."""
    left_out = {*INCIDENTAL, "run.seed"}
    kept = {key: value for key, value in dotted(job.settings).items() if key not in left_out}
    with replacing(path) as partial:
        partial.write_text(tomli_w.dumps(to_toml(sections(kept))), encoding="utf-8")
