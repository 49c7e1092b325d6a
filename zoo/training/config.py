"""Every setting of a run, and config.toml, which records them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self, cast

import tomli_w
from pydantic import BaseModel, BeforeValidator, Field, SerializeAsAny, model_validator

from zoo.errors import ZooError
from zoo.plugins.registry import registry
from zoo.settings.env import wrapper_entries
from zoo.settings.model import Count, Duration, Seed, Settings, extended
from zoo.settings.parsing import NULL
from zoo.settings.sections import Sections, sections
from zoo.storage.archive import FORMAT, check_format
from zoo.storage.files import read_toml, replacing

NO_POOL = "none"
# These settings choose how a run is executed, so they are ignored when runs are compared.
INCIDENTAL = (
    *("run.device", "run.backend", "run.threads", "run.torch_threads"),
    *("run.workers", "run.checkpoint_every"),
    *("run.keep_every", "run.video_every", "run.trackers"),
)


class RunSettings(Settings, extra="allow"):
    """The run.* settings. Extra keys are pool parameters, which `run_settings_class` checks."""

    steps: Count = Field(200_000, ge=1)
    """The budget in env steps, over which schedules stretch."""
    seed: Seed = 0
    """The seed of every random stream."""
    envs: Count = Field(8, ge=1, le=65_536)
    """How many envs are stepped together."""
    workers: bool | None = None
    """Whether worker processes help to step the envs. If unset, they do where that is faster and
    gives the same result. With true, an env whose copies may share state gets a process each."""
    snapshots: bool = False
    """Whether to use a form of the env with snapshots, for exact resuming, even if it is slower."""
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto for CUDA unless a small network has a compiled backend."""
    backend: str = "auto"
    """torch, a name from `zoo list backends`, or auto for the first of those that fits."""
    threads: int = Field(0, ge=0, le=1024)
    """The most cores to use, or 0 for all. The result is the same for any number."""
    torch_threads: int = Field(1, ge=1, le=1024)
    """Threads within each of torch's own operations, which may pay for a large network from
    elsewhere. They change the rounding, and are very slow beside a busy process."""
    checkpoint_every: Duration = Field(30.0, ge=0)
    """Time between checkpoints, raised if saving would take over 2% of it. 0 saves every update."""
    keep_every: Count = Field(0, ge=0)
    """Steps between the weights that are kept in the run's folder `kept`, or 0 for none."""
    video_every: Count = Field(0, ge=0)
    """Steps between the episodes that are recorded in its folder `videos`, or 0 for none."""
    trackers: Annotated[list[str], BeforeValidator(wrapper_entries)] = Field([])
    """Names from `zoo list trackers`, which get the run's settings, metrics and videos."""
    evaluations: int = Field(10, ge=0)
    """How often the policy is scored on separate seeds, to choose the best weights."""
    eval_episodes: Count = Field(16, ge=1, le=1_000_000)
    """Episodes in each of those evaluations."""
    eval_env: dict[str, Any] | None = None
    """The env.* settings that differ in evaluations and the closing score, as in
    run.eval_env.size=8. If it is set to an env, that becomes run.eval_env_name."""
    eval_env_name: str | None = None
    """Another env for evaluations and the closing score."""
    eval_envs: Count | None = Field(None, ge=0)
    """The most copies of the env that an evaluation opens. With 0 it borrows those of training,
    which is the default if you set run.envs to 16 or less for an env that zoo does not know."""
    eval_fraction: float | None = Field(None, gt=0)
    """Evaluations are thinned out to take about this many steps for each one of training. If
    unset, it is 0.05 on single envs, unless you set run.evaluations or run.eval_episodes."""
    eval_rivals: int = Field(0, ge=0, le=64)
    """In self-play, an evaluation also plays this many of the run's best weights so far, for a
    rating that picks the best. New runs get 5. With 0, wins against scripted players decide."""
    deterministic: bool | None = None
    """Whether the policy plays its greedy action, in evaluations and by default afterwards.
    If unset, each evaluation also tries sampling, and the weights record the better mode."""
    stop_at: float | None = None
    """The run ends once an evaluation's mean return reaches this."""
    episodes_per_point: Count | None = Field(None, ge=1)
    """Training episodes in each point of the learning curve. If unset it is 100, or fewer where
    those would take more than a hundredth of the budget."""
    holdout: float | None = Field(None, ge=0, lt=1)
    """The fraction of the episodes in --data that is held out from training."""
    pool: str | None = None
    """In a two-player game, a name from `zoo list pools`, or none to play env.opponent alone.
    If unset, it is discounted-ucb, or none if env.opponent is set."""
    pool_size: int = Field(12, ge=0, le=256)
    """How many copies of the learner the pool holds. A new copy replaces the easiest one."""
    pool_every: Count = Field(0, ge=0)
    """Steps between copies, or 0 for a twentieth of the budget."""
    pool_margin: float | None = Field(None, gt=0, le=1)
    """A copy is also added when win rate minus loss rate reaches this against every opponent."""
    pool_noise: float = Field(0.0, ge=0, le=1)
    """The fraction of the opponents' moves that are random in training. New runs get 0.1."""
    pool_gamma: float = Field(0.99, gt=0, le=1)
    """The discount that each new outcome applies to the earlier ones."""
    pool_window: Count = Field(0, ge=0)
    """Tau: how many of the latest outcomes count, or 0 for all."""

    @property
    def max_copies(self) -> int | None:
        """The most copies of the env that an evaluation may play on, if there is a limit."""
        return self.envs if self.eval_envs == 0 else self.eval_envs

    @property
    def has_eval_opponent(self) -> bool:
        """True if run.eval_env names whom evaluations play."""
        return "opponent" in (self.eval_env or {})

    @model_validator(mode="after")
    def _can_stop(self) -> Self:
        if self.stop_at is not None and not self.evaluations:
            raise ValueError("run.stop_at needs evaluations, and run.evaluations is 0")
        return self


def run_settings_class(pool: object = None) -> type[RunSettings]:
    """Return the class of all run.* settings, with the parameters of `pool` and installed pools."""
    own = [registry().get("pool", pool)] if isinstance(pool, str) and ":" in pool else []
    fields: dict[str, Any] = {}
    for entry in [*registry().entries("pool"), *own]:
        with suppress(ZooError):  # a broken plugin is reported when it is used
            for name, field in entry.load().Settings.model_fields.items():
                fields[f"pool_{name}"] = field.annotation, field
    return cast(type[RunSettings], extended(RunSettings, fields, extra="forbid"))


class About(BaseModel):
    """The [about] table, which records what was run. `--config` takes no settings from it."""

    format: int = FORMAT
    agent: str
    env: str
    preset: str = "none"
    preset_settings: Sections | None = None  # as they were then. Formats 1 and 2 have none.
    preset_is_named: bool = False  # by the user, and not chosen by zoo
    weights: str = ""  # the starting weights, as the user named them
    weights_file: str = ""
    weights_sha256: str = ""
    data: list[str] = []  # the paths of the run's datasets
    data_sha256: str = ""
    checksums: dict[str, str] = {}  # of the agent's and the env's code, which names do not show
    command: str = ""
    versions: dict[str, str] = {}


class Config(BaseModel):
    about: About
    agent: dict[str, Any]
    env: dict[str, Any]
    run: SerializeAsAny[RunSettings]

    def tables(self) -> dict[str, Any]:
        """Return the content of config.toml."""
        return {name: to_toml(table, name) for name, table in self.model_dump().items()}

    def write(self, path: Path) -> None:
        write_config(self.model_dump(), path)


def write_config(tables: Mapping[str, Any], path: Path) -> None:
    text = tomli_w.dumps({name: to_toml(table, name) for name, table in tables.items()})
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def read_config(path: Path) -> tuple[dict[str, Any], Sections]:
    """Return the [about] table, if any, and the settings in a run's or a user's file."""
    tables = read_toml(path)
    about = tables.pop("about", {})
    if not isinstance(about, dict) or not isinstance(about.get("format", FORMAT), int):
        raise ZooError(f"The [about] table of {path} is damaged. Remove it.")
    check_format(path, about.get("format", FORMAT))
    try:
        return about, sections(from_toml(tables))
    except ZooError as error:
        raise ZooError(f"In {path}: {error}") from error


def to_toml(value: Any, key: str = "") -> Any:
    if isinstance(value, Mapping):
        return {str(name): to_toml(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_toml(item, key) for item in value]
    if value is None or isinstance(value, str | int | float):
        return NULL if value is None else value
    raise ZooError(
        f"{key} is a {type(value).__name__}, which a run cannot record. Use numbers, text, lists "
        "and dicts, or pass a factory that builds the env."
    )


def from_toml(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: from_toml(item) for name, item in value.items()}
    if isinstance(value, list):
        return [from_toml(item) for item in value]
    return None if value == NULL else value
