"""SIL and LiDER, which add self-imitation to A2C, and their analyses."""

from collections.abc import Callable

import lazy_loader

import zoo
from zoo_self_imitation.analyses import ANALYSES

# `dir` stays as it is, as pluggy finds the hooks through it. __init__.pyi lists the public names.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)


@zoo.hookimpl
def zoo_register_agents(register: Callable[..., None]) -> None:
    register("sil", "zoo_self_imitation.sil:SIL", summary="A2C plus self-imitation learning")
    register(
        "lider",
        "zoo_self_imitation.lider:LiDER",
        summary="SIL that replays stored states, and keeps the episodes that now go better",
    )


@zoo.hookimpl
def zoo_register_analyses(register: Callable[..., None]) -> None:
    for name, analysis in ANALYSES.items():
        register(name, analysis, summary=analysis.title)
