"""`export` writes a policy for use outside zoo: as one file that runs, or as a folder to share."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zoo.envs.config import EnvLike
from zoo.envs.description import EnvDescription
from zoo.errors import ZooError, require_extra
from zoo.exporting.files import write_graph
from zoo.exporting.sharing import write_folder
from zoo.plugins.imports import Imports, takes_imports
from zoo.policies.evaluation import Options
from zoo.policies.importing import Importer
from zoo.policies.loading import load, policy_and_env
from zoo.policies.locating import WeightsLike, locate
from zoo.policies.opponents import among_its_own
from zoo.policies.roles import Roles
from zoo.policies.rollouts import record_episodes
from zoo.policies.weights import Weights
from zoo.protocols.dataset import UNKNOWN, DataLike, Dataset
from zoo.protocols.policy import Policy
from zoo.settings.parsing import several
from zoo.settings.sections import env_section
from zoo.storage.files import StrPath, user_path

EPISODES, EPISODE_STEPS = 4, 250  # of the check, which plays more if they give too few steps
FEWEST_STEPS = 200

log = logging.getLogger("zoo")


@takes_imports
def export(
    weights: WeightsLike,
    out: StrPath,
    *,
    role: str | None = None,
    env: EnvLike | None = None,
    data: DataLike | None = None,
    episodes: int | str = 100,
    settings: Mapping[str, Any] | None = None,
    publish: str | Sequence[str] = (),
    withhold: str | Sequence[str] = (),
    imports: Imports = (),
    trust_pickle: bool = False,
    **importer_options: StrPath | None,
) -> dict[str, Any]:
    """Write a policy to `out`, and return what `zoo export --json` prints.

    An `out` that ends in .onnx or .pt2 is a file that takes the deterministic action. It is checked
    on episodes of `env`, which defaults to the one that the weights record, or on those in `data`.
    It holds the policy of one `role`, if the weights have several.
    Any other `out` is a folder for the Hugging Face Hub, with a score over `episodes`. It leaves
    out the settings that hold text, unless `publish` names them, and those that `withhold` names.
    """
    path, importer = user_path(out), Importer(trust_pickle, importer_options)
    is_graph_file = _is_graph_file(path, str(out))
    if settings and data:
        raise ZooError("--set changes the env, and --data takes the env's place. Drop one of them.")
    if (publish or withhold) and is_graph_file:
        raise ZooError(f"A {path.suffix} file holds no settings. Drop --publish and --withhold.")
    if role and not is_graph_file:
        raise ZooError("A folder holds every role. Drop --role.")
    if data and not is_graph_file:
        raise ZooError("A folder's score is from its env, and not from --data. Drop that.")
    if not (env or data):
        _require_recorded_env(weights, importer)
    if not is_graph_file:
        importer.refuse_options()
        names = several(publish), several(withhold)
        written = write_folder(weights, env, episodes, path, settings, *names)
        return {"out": str(path), "format": "folder", **written}

    if path.suffix.lower() == ".onnx":
        for module in ("onnxruntime", "onnxscript"):
            require_extra(module, "Exporting to ONNX", "export")
    if data:
        policy, played = _with_data(weights, role, env, data, importer)
    else:
        changes = env_section(settings) | ({"role": role} if role else {})
        policy, description = policy_and_env(weights, env, changes, importer)
        if isinstance(policy, Roles) and description.roles:
            raise policy.needs_a_role("A file holds one, so choose it with --role.")
        policy, description = among_its_own(policy, description, policy.deterministic)
        played = _episodes(policy, description)
    result = write_graph(policy, played, path)
    if not policy.deterministic:
        log.warning(
            "zoo samples this policy's actions, and the file takes the greedy one. "
            "`zoo eval --deterministic` gives the file's score."
        )
    return {"out": str(path), "format": path.suffix[1:].lower(), **result}


def _is_graph_file(path: Path, typed: str) -> bool:
    is_graph_file = path.suffix.lower() in (".onnx", ".pt2")
    if is_graph_file and path.is_dir():
        raise ZooError(f"{path} is a folder. Choose another --out.")
    is_folder = path.is_dir() or typed.endswith(("/", "\\"))
    if not (is_graph_file or is_folder) and re.fullmatch(r"\.[a-zA-Z]\w*", path.suffix):
        raise ZooError(
            f"Cannot export to {path}. Name a file that ends in .onnx or .pt2, or a folder, with a "
            "slash at its end."
        )
    return is_graph_file


def _episodes(policy: Policy, env: EnvDescription) -> Dataset:
    count = EPISODES
    while True:
        options = Options(episodes=count, seed=0, max_steps=EPISODE_STEPS)
        if len(played := record_episodes(policy, env, options)) >= FEWEST_STEPS:
            return played
        count *= 4


def _require_recorded_env(weights: WeightsLike, importer: Importer) -> None:
    """Refuse weights that were learned from a dataset which names no env."""
    if isinstance(weights, Policy) or importer.can_open(path := locate(weights, None)):
        return
    if Weights.read(path).env == UNKNOWN:
        raise ZooError(
            "These weights record no env. Name one with --env. A .onnx or .pt2 file can be checked "
            "on --data instead."
        )


def _with_data(
    weights: WeightsLike, role: str | None, env: EnvLike | None, data: DataLike, importer: Importer
) -> tuple[Policy, Dataset]:
    if not isinstance(weights, Policy):
        options: dict[str, Any] = {"trust_pickle": importer.trust_pickle, **importer.options}
        weights = load(weights, env, **options)
    if isinstance(weights, Roles):
        weights = weights.role(role)
    dataset = Dataset.join(Dataset.read(*several(data)), across_envs=True)
    dataset.require_spaces(weights.observation_space, weights.action_space, "these weights")
    return weights, dataset
