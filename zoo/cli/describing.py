"""Describes a name, a run or a weights file for `zoo info`."""

import inspect
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from zoo.envs.config import EnvConfig
from zoo.errors import ZooError, suggest
from zoo.plugins.catalog import catalog
from zoo.plugins.imports import Imports, note, takes_imports
from zoo.plugins.registry import Entry, registry
from zoo.policies import hub
from zoo.policies.locating import shipped_by_name
from zoo.policies.weights import Weights
from zoo.settings.env import FOR_GAMES, env_settings_class
from zoo.settings.model import choices_of, is_schedulable
from zoo.settings.parsing import typed
from zoo.settings.sections import SECTIONS, dotted
from zoo.spaces import layout
from zoo.storage import archive, run_folder
from zoo.storage.files import user_path
from zoo.storage.metrics_log import read_metrics
from zoo.storage.spaces import space_from_data
from zoo.training.checkpoints import read_checkpoint, steps_in
from zoo.training.config import run_settings_class
from zoo.training.presets import lineage

KINDS = (
    "agent",
    "env",
    "wrapper",
    "buffer",
    "pool",
    "head",
    "network",
    "policy",
)  # in order of precedence


@takes_imports
def describe(name: str, *, imports: Imports = ()) -> dict[str, Any]:
    path = hub.download(name) if name.startswith(hub.SCHEME) else user_path(name)
    shipped = shipped_by_name()
    with archive.blaming(path):
        if run_folder.is_run(path):
            return _run(path)
        if path.is_file():
            return _run(path.parent) if path.name == run_folder.CHECKPOINT else _weights(path)
    if name == "run":
        settings = _setting_rows(run_settings_class(), "run")
        return {"kind": "settings", "name": "run", "settings": settings}
    if found := shipped.get(name.casefold()):
        recorded = found.model_dump(
            include={"summary", "score", "command", "seconds", "sha256"}, exclude_none=True
        )
        return _weights(found.file) | recorded | found.total_steps()
    note(name)
    for kind in KINDS:
        if entry := registry().find(kind, name):
            if kind != "env":
                return _registered(entry)
            config = EnvConfig.of(name)
            named = {"this_name_sets": dict(config.settings)} if config.settings else {}
            return _registered(config.entry or entry) | named
    if path.is_dir():
        run_folder.require_run(path)
    known = [*shipped, *gymnasium.registry, *map(str, path.parent.glob("*"))]
    known += [entry.name for kind in KINDS for entry in registry().entries(kind)]
    advice = suggest(name, known, "`zoo list` shows what is installed.")
    raise ZooError(f"'{name}' is not an agent, env, run folder or weights file. {advice}")


def _registered(entry: Entry) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "kind": entry.kind,
        "name": entry.name,
        "plugin": entry.plugin.name,
        "package": f"{entry.plugin.package} {entry.plugin.version}",
        "summary": entry.summary or (inspect.getdoc(entry.load()) or "").partition("\n")[0],
    }
    if entry.kind == "agent":
        owners = [each.name.casefold() for each in lineage(entry)]
        inherited = [p for p in catalog().presets if p.agent.casefold() in owners]
        facts |= {"presets": [f"{p.name} ({p.env})" if p.env else p.name for p in inherited]}
        ranges = {f"agent.{key}": span for key, span in entry.load().ranges.items()}
        return facts | {"ranges": ranges, "settings": _setting_rows(entry.load().Settings, "agent")}
    return facts | _env(entry) if entry.kind == "env" else facts


def _env(entry: Entry) -> dict[str, Any]:
    model, _ = env_settings_class(entry.load())
    facts: dict[str, Any] = {}
    if not any(field.is_required() for field in model.model_fields.values()):
        env = EnvConfig(entry.name).resolve().describe()
        capabilities = {
            "two players": env.two_player,
            "turn-based": env.takes_turns,
            f"the roles {', '.join(env.roles)}": env.roles,
            f"a team of {env.team_size}": env.team_size,
            "action masks": env.has_masks,
            "batched": env.is_batched,
            "snapshots": env.has_snapshots,
            "mirror": env.mirror,
            "keyboard": env.has_keyboard,
            "pictures": env.can_draw,
        }
        facts = {
            "observations": layout(env.observation_space),
            "actions": str(env.action_space),
            "capabilities": [name for name, present in capabilities.items() if present],
            "metrics": ["return", "steps", *env.metadata.get("episode_metrics", ())],
        }
    shipped = [weights.name for weights in catalog().shipped(entry.name)]
    policies = [*shipped, *entry.scripted, "random"]
    settings = _setting_rows(model, "env")
    if facts and not (env.game or env.two_player):
        for_games = [f"env.{key}" for key in FOR_GAMES]
        settings = [row for row in settings if row["name"] not in for_games or row["default"]]
    return facts | {"weights": policies, "settings": settings}


def _setting_rows(model: type[BaseModel], section: str) -> list[dict[str, Any]]:
    rows = []
    for name, field in model.model_fields.items():
        required = field.is_required()
        default = "(required)" if required else field.get_default(call_default_factory=True)
        help_text = " ".join((field.description or "").split())
        if choices := choices_of(field.annotation):
            help_text += f" One of: {', '.join(map(typed, choices))}."
        if is_schedulable(field):
            help_text += " It takes a schedule."
        as_json = to_jsonable_python(default, fallback=repr, inf_nan_mode="strings")
        rows.append({"name": f"{section}.{name}", "default": as_json, "help": help_text.strip()})
    return rows


def _run(folder: Path) -> dict[str, Any]:
    state = read_checkpoint(folder / run_folder.CHECKPOINT)
    config, steps, best = state["config"], steps_in(state), state["best"]
    scores = []
    with suppress(ZooError):  # a run with a damaged or missing log can still be described
        scores = [row for row in read_metrics(folder) if row["kind"] == "score"]
    finished = steps >= config["run"]["steps"] and not state["evaluation_due"]
    finished = finished or state.get("has_reached_goal", False)
    if scores:  # the evaluation that picked the weights is biased, so show the closing score
        best = {"steps": scores[-1]["weights_steps"], "metrics": scores[-1]["metrics"]}
    elif best:
        best = {"steps": best["steps"], "metrics": {}}
    return {
        "kind": "run",
        "run": str(folder),
        **config["about"],
        "status": "finished" if finished else "unfinished",
        "steps": steps,
        "seconds": round(state["seconds"], 1),
        "best": best,
        "settings": dotted({section: config[section] for section in SECTIONS}),
    }


def _weights(file: Path) -> dict[str, Any]:
    weights = Weights.read(file)
    config = {key: value for key, value in weights.config.items() if key != "symmetry"}
    return {
        "kind": "weights",
        "file": str(file),
        **weights.model_dump(include={"agent", "env", "policy", "deterministic", "steps", "seed"}),
        "observations": layout(space_from_data(weights.observation_space)),
        "actions": str(space_from_data(weights.action_space)),
        "versions": weights.versions,
        "settings": dotted({"agent": config, "env": weights.env_settings}),
    }
