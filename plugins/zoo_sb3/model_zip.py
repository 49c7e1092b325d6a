"""Opens a model.zip that SB3 saved. That runs the pickles inside, so the user must trust it."""

import json
import logging
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import gymnasium
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

import zoo
from zoo_sb3.policies import Acting
from zoo_sb3.spaces import channels_first, channels_first_space, merged, merged_space, parts

log = logging.getLogger("zoo")

NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")


class Imported(Acting):
    def _shown(self, observations: Any) -> Any:
        space = self.observation_space
        return self.normalize(merged(space, channels_first(space, observations)))


def import_model(
    path: Path, env: gymnasium.Env[Any, Any] | None, trust_pickle: bool, statistics: Path | None
) -> zoo.Policy:
    plain = _plain_data(path)
    if not trust_pickle:
        raise zoo.ZooError(
            f"{path} is a Stable-Baselines3 model. Those hold pickles, and opening a pickle runs "
            "any code that its author put there. If you trust the file, add --trust-pickle."
        )
    network = _network(path, plain)
    space = network.observation_space
    if env is not None and merged_space(channels_first_space(env.observation_space)) == space:
        space = env.observation_space  # SB3 turned and stacked its pictures in a way of its own
    policy = Imported(space, network.action_space)
    policy.network, policy.normalize = network, lambda observations: observations
    if statistics:
        policy.normalize = _normalizer(statistics, network).normalize_obs
    elif nearby := sorted(path.parent.glob("*/vecnormalize.pkl")):  # where rl-zoo3 keeps them
        log.warning("This model may play badly without --vec-normalize %s.", nearby[0])
    elif isinstance(network, ActorCriticPolicy) and plain.get("_last_original_obs") is not None:
        log.warning("This model had a VecNormalize, and may play badly without --vec-normalize.")
    return policy


def _plain_data(path: Path) -> dict[str, Any]:
    """The model's attributes, with its pickles still as text."""
    try:
        with zipfile.ZipFile(path) as archive:
            if {"data", "policy.pth"} <= set(archive.namelist()):
                return dict(json.loads(archive.read("data")))
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise zoo.ZooError(f"{path} cannot be read ({error}). Get a fresh copy.") from error
    raise zoo.ZooError(
        f"{path} is a zip file, and not one that Stable-Baselines3 saved. Unpack it, and give "
        "the run folder or the model inside."
    )


def _network(path: Path, plain: dict[str, Any]) -> BasePolicy:
    """The policy alone, so the algorithm's schedules and buffers need not load."""
    data: Any
    try:
        unread = {name: value for name, value in plain.items() if name not in NEEDED}
        # Of some things that it cannot unpickle, SB3 only warns.
        with warnings.catch_warnings(record=True) as failures:
            warnings.simplefilter("always")
            data, parameters, _ = load_from_zip_file(path, custom_objects=unread, device="cpu")
        if missing := [name for name in NEEDED if name not in data]:
            causes = (str(f.message) for f in failures if f" {missing[0]}." in str(f.message))
            raise ValueError(f"its {missing[0]}: {next(causes, 'missing').splitlines()[-1]}")
        arguments = {key: v for key, v in data["policy_kwargs"].items() if key != "device"}
        if data.get("use_sde"):
            arguments["use_sde"] = True
        layers = arguments.get("net_arch")
        if isinstance(layers, list) and layers and isinstance(layers[0], dict):
            arguments["net_arch"] = layers[0]  # as SB3 before 1.8 wrote it
        spaces = data["observation_space"], data["action_space"]
        network: BasePolicy = data["policy_class"](*spaces, lambda remaining: 0.0, **arguments)
        network.load_state_dict(parameters["policy"])  # type: ignore[arg-type]
    except Exception as error:
        raise zoo.ZooError(
            f"{path} does not load ({' '.join(str(error).split())}). Install what it was trained "
            "with, or load it there and save it again with a current SB3."
        ) from error
    if hasattr(network, "lstm_actor"):
        raise zoo.ZooError(f"{path} holds a recurrent policy, and zoo plays none. Use SB3 for it.")
    return network


def _normalizer(path: Path, network: BasePolicy) -> VecNormalize:
    try:
        normalizer = pickle.loads(path.read_bytes())
    except Exception as error:
        raise zoo.ZooError(
            f"{path} does not load ({error}). Give the file that VecNormalize.save wrote."
        ) from error
    if not isinstance(normalizer, VecNormalize):
        raise zoo.ZooError(f"{path} holds no VecNormalize. Give the file that its `save` wrote.")
    theirs, ours = (
        {key: sorted(part.shape or ()) for key, part in parts(space).items()}
        for space in (normalizer.observation_space, network.observation_space)
    )
    if theirs != ours:
        raise zoo.ZooError(
            f"The statistics in {path} are of other observations than the model's. Give those "
            "that were saved with it."
        )
    return normalizer
