"""Gymnasium's envs, by any id, and its wrappers."""

import re
from collections.abc import Callable
from importlib import import_module

import gymnasium
from gymnasium.envs.registration import EnvSpec

import zoo
from zoo_gym.bridge import BatchFactory, EnvFactory, VectorFactory
from zoo_gym.followed import is_followed

# Listed by `zoo list envs`, as they need no further package. All other ids are found by name.
FAMILIES = {"classic_control": "classic control", "toy_text": "toy text"}
BATCHED = "CartPole-v1", "Acrobot-v1", "Pendulum-v1", "MountainCar-v0", "MountainCarContinuous-v0"
# By the form of their ids: the extra, and its modules, of which the last registers them.
SUITES = {
    r"dm_control/.+": ("dm-control", ("dm_control", "shimmy")),
    r"Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)(Joints)?(Dense)?-v\d+": (
        "panda",
        ("panda_gym",),
    ),
}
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
        if summary := _family_summary(spec):  # the caller may yet change what the id stands for
            register(spec.id, EnvFactory(spec), summary, listed_only=True)


@zoo.hookimpl
def zoo_find_env(name: str, register: Callable[..., None]) -> None:
    module_name, _, env_id = name.rpartition(":")
    module = zoo.commands.import_module(module_name) if module_name else None
    if not module:
        _import_suite(env_id)
    specs = {known.casefold(): spec for known, spec in gymnasium.registry.items()}
    if callable(env_class := getattr(module, env_id, None)):
        register(name, env_class, summary=f"From the module {module_name}")
    elif spec := gymnasium.registry.get(env_id) or specs.get(env_id.casefold()):
        summary = _family_summary(spec) or "From Gymnasium's registry"
        is_batched = not module and spec.id in BATCHED and is_followed(spec)
        target, vector = EnvFactory(spec), BatchFactory(spec) if is_batched else _vector_form(spec)
        if spec.entry_point is None:
            target, vector = VectorFactory(spec), None
        register(name if module else spec.id, target, summary, vector=vector)


def _import_suite(env_id: str) -> None:
    """Have a suite that zoo has an extra for register its ids, if this looks like one of them."""
    for pattern, (extra, modules) in SUITES.items():
        if re.fullmatch(pattern, env_id, re.IGNORECASE):
            for module in modules:
                zoo.commands.require_extra(module, env_id, extra)
            import_module(modules[-1])


def _vector_form(spec: EnvSpec) -> VectorFactory | None:
    """Gymnasium's and ale-py's own would cost exact resuming, or have other spaces."""
    is_known = str(spec.vector_entry_point).startswith(("gymnasium.", "ale_py."))
    return VectorFactory(spec) if spec.vector_entry_point and not is_known else None


def _family_summary(spec: EnvSpec) -> str:
    for module, family in FAMILIES.items():
        if str(spec.entry_point).startswith(f"gymnasium.envs.{module}."):
            return f"From Gymnasium's {family} set"
    return ""


@zoo.hookimpl
def zoo_register_wrappers(register: Callable[..., None]) -> None:
    for name in gymnasium.wrappers.__all__:
        if name in WRAPPERS:
            register(name, f"gymnasium.wrappers:{name}", summary="From Gymnasium")
