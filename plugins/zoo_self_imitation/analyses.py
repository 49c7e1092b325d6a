"""The eight analyses of self-imitation, as ratios of counters, after Du et al. (2022)."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import zoo

SAMPLED, USED = ("sampled_d", "sampled_r"), ("used_d", "used_r")
RETURN_SETTINGS = (
    "agent.transformed_bellman",
    "agent.sign_bonus",
    "agent.normalize_rewards",
    "agent.gamma",
    "env.clip_rewards",
)


def _return_unit(settings: Mapping[str, Any]) -> str:
    return "h(return)" if settings.get("agent.transformed_bellman") else "return"


percentages = partial(zoo.Analysis, unit="per cent", scale=100, needs="refreshes")
returns = partial(zoo.Analysis, unit=_return_unit, unit_settings=RETURN_SETTINGS, needs="refreshes")

ANALYSES = {
    "refresh-success": percentages(
        "Refreshes that beat the old return", curves={"accepted": (["accepted"], ["refreshes"])}
    ),
    "refresh-gnew": returns(
        "Mean new and old return of refreshes",
        curves={
            "new, accepted": (["new_accepted"], ["accepted"]),
            "old, accepted": (["old_accepted"], ["accepted"]),
            "new, all": (["new"], ["refreshes"]),
            "old, all": (["old"], ["refreshes"]),
        },
    ),
    "old-used": percentages(
        "Used samples whose state was since refreshed",
        curves={"refreshed": (["used_old"], USED)},
        marks=(0.02, 0.5, 1.0),
    ),
    "batch-usage": percentages(
        "Fraction of the batch that is used, by origin",
        curves={"D": (["used_d"], SAMPLED), "R": (["used_r"], SAMPLED)},
    ),
    "sil-usage": percentages(
        "Origin of the used samples", curves={"D": (["used_d"], USED), "R": (["used_r"], USED)}
    ),
    "used-return": returns(
        "Mean return of used samples, by origin",
        curves={"D": (["return_d"], ["used_d"]), "R": (["return_r"], ["used_r"])},
    ),
    "total-batch-usage": percentages(
        "Fraction of the batch that is used", curves={"all": (USED, SAMPLED)}, needs="used_d"
    ),
    "total-used-return": returns(
        "Mean return of used samples",
        curves={"all": (["return_d", "return_r"], USED)},
        needs="used_d",
    ),
}
