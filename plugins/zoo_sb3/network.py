"""Rebuilds the policy network of a model.zip. That runs its pickles, so it must be trusted."""

import io
import pickle
import zipfile
from typing import Any

import torch
from gymnasium import Space
from stable_baselines3.common.policies import BasePolicy

import zoo
from zoo_sb3.pickles import as_space, read_records
from zoo_sb3.saved_model import SavedModel

Parameters = dict[str, torch.Tensor]

PACKAGES = {"sb3_contrib": "sb3-contrib", "sbx": "sbx-rl"}  # where pip's name is not the module's


def load_network(model: SavedModel) -> BasePolicy:
    """Return the policy alone, so the algorithm's schedules and buffers need not load."""
    try:
        return _build(model, _unpickled(model, "policy_class"))
    except zoo.ZooError:
        raise
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        raise zoo.ZooError(
            f"{model.path} needs {PACKAGES.get(module, module)} ({error}). Install that, or put it "
            "on PYTHONPATH if it is the author's own code."
        ) from error
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise zoo.ZooError(
            f"{model.path} does not load ({cause}). Install what it was trained with, or load it "
            "there and save it again with a current SB3."
        ) from error


def _build(model: SavedModel, policy_class: Any) -> BasePolicy:
    with zipfile.ZipFile(model.path) as archive:
        content = io.BytesIO(archive.read("policy.pth"))
    parameters: Parameters = torch.load(content, map_location="cpu", weights_only=True)
    arguments = dict(_unpickled(model, "policy_kwargs"))
    arguments.pop("device", None)
    if arguments.get("sde_net_arch") is None:
        arguments.pop("sde_net_arch", None)  # an argument of SB3 before 1.7
    if model.attributes.get("use_sde"):
        arguments["use_sde"] = True
    if _has_old_net_arch(arguments, parameters):
        arguments["net_arch"], parameters = _unshared(arguments["net_arch"], parameters)

    spaces = _space(model, "observation_space"), _space(model, "action_space")
    schedule = () if model.is_ars else (lambda remaining: 0.0,)
    network: BasePolicy = policy_class(*spaces, *schedule, **arguments)
    network.load_state_dict(_renamed(parameters, set(network.state_dict())))
    network.set_training_mode(False)
    return network


def _unpickled(model: SavedModel, name: str) -> Any:
    content = model.pickled(name)
    return model.attributes[name] if content is None else pickle.loads(content)


def _space(model: SavedModel, name: str) -> Space[Any]:
    """Return a saved space. Reading it as records needs neither Gym nor the NumPy that wrote it."""
    try:
        return as_space(read_records(model.pickled(name) or b""))
    except Exception:  # such as a subclass that was pickled with its code
        return as_space(_unpickled(model, name))


def _has_old_net_arch(arguments: dict[str, Any], parameters: Parameters) -> bool:
    layers = arguments.get("net_arch")
    if not isinstance(layers, list):
        return False
    has_shared_layers = "mlp_extractor.shared_net.0.weight" in parameters
    return has_shared_layers or any(isinstance(layer, dict) for layer in layers)


def _unshared(net_arch: list[Any], parameters: Parameters) -> tuple[dict[str, Any], Parameters]:
    """Convert `[*shared, {"pi": ..., "vf": ...}]`, which is how SB3 before 1.8 laid out layers.

    The actor and the critic each get a copy of the shared layers.
    """
    shared = [layer for layer in net_arch if not isinstance(layer, dict)]
    separate = next((layer for layer in net_arch if isinstance(layer, dict)), {})
    converted: Parameters = {}
    for key, tensor in parameters.items():
        match key.split("."):
            case ["mlp_extractor", "shared_net", index, name]:
                converted[f"mlp_extractor.policy_net.{index}.{name}"] = tensor
                converted[f"mlp_extractor.value_net.{index}.{name}"] = tensor
            case ["mlp_extractor", branch, index, name] if shared:
                position = int(index) + 2 * len(shared)  # an activation follows each layer
                converted[f"mlp_extractor.{branch}.{position}.{name}"] = tensor
            case _:
                converted[key] = tensor
    branches = {branch: [*shared, *separate.get(branch, [])] for branch in ("pi", "vf")}
    return separate | branches, converted


def _renamed(parameters: Parameters, expected_keys: set[str]) -> Parameters:
    """Return the parameters under their current names. SB3 1.7 changed two kinds of names."""
    renamed = dict(parameters)
    for key in expected_keys - set(parameters):
        if key.startswith(("pi_features_extractor.", "vf_features_extractor.")):
            if (shared := key.partition("_")[2]) in parameters:
                renamed[key] = parameters[shared]
        elif (linear := key.replace("action_net.0.", "action_net.")) in parameters:  # of ARS
            renamed[key] = renamed.pop(linear)
    return renamed
