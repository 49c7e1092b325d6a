"""Gymnasium's envs, by any id, and its wrappers."""

from collections.abc import Callable

import gymnasium

import zoo
from zoo_gym.bridge import EnvFactory

# Listed by `zoo list envs`, as they need no further package. All other ids are found by name.
FAMILIES = {"classic_control": "classic control", "toy_text": "toy text"}
BATCHED = "CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0"
# Gymnasium's wrappers that plain data configures. The others take functions, write files, open
# windows or reset the env themselves. The two normalisers are here to be refused with the reason.
WRAPPERS = {
    "AddRenderObservation",
    "AddWhiteNoise",
    "AtariPreprocessing",
    "ClipAction",
    "ClipReward",
    "DelayObservation",
    "DiscretizeAction",
    "DiscretizeObservation",
    "DtypeObservation",
    "FilterObservation",
    "FlattenObservation",
    "FrameStackObservation",
    "GrayscaleObservation",
    "MaxAndSkipObservation",
    "NormalizeObservation",
    "NormalizeReward",
    "ObstructView",
    "RecordEpisodeStatistics",
    "RepeatAction",
    "RescaleAction",
    "RescaleObservation",
    "ReshapeObservation",
    "ResizeObservation",
    "StickyAction",
    "TimeAwareObservation",
    "TimeLimit",
}


@zoo.hookimpl
def zoo_register_envs(register: Callable[..., None]) -> None:
    newest = {spec.name: spec for spec in gymnasium.registry.values() if spec.namespace is None}
    for spec in newest.values():
        for module, family in FAMILIES.items():
            if str(spec.entry_point).startswith(f"gymnasium.envs.{module}."):
                vector = f"zoo_gym.batch:{spec.name}" if spec.id in BATCHED else None
                summary = f"From Gymnasium's {family} set"
                register(spec.id, EnvFactory(spec), summary=summary, vector=vector)


@zoo.hookimpl
def zoo_find_env(name: str, register: Callable[..., None]) -> None:
    module_name, _, env_id = name.rpartition(":")
    module = zoo.commands.import_module(module_name) if module_name else None
    specs = {known.casefold(): spec for known, spec in gymnasium.registry.items()}
    if callable(env_class := getattr(module, env_id, None)):
        register(name, env_class, summary=f"From the module {module_name}")
    elif spec := specs.get(env_id.casefold()):
        register(name if module else spec.id, EnvFactory(spec), summary="From Gymnasium's registry")
    elif module:
        raise zoo.ZooError(f"{module_name} has no class '{env_id}' and registers no such id.")


@zoo.hookimpl
def zoo_register_wrappers(register: Callable[..., None]) -> None:
    for name in gymnasium.wrappers.__all__:
        if name in WRAPPERS:
            register(name, f"gymnasium.wrappers:{name}", summary="From Gymnasium")
