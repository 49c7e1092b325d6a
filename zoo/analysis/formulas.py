"""Each analysis as ratios of counters, after Du et al. (2022). Listing them imports nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

Sum = tuple[str, ...]  # of counters

SAMPLED, USED = ("sampled_d", "sampled_r"), ("used_d", "used_r")
PER_CENT, RETURN = "per cent", "return"
MARKS = (0.02, 0.5, 1.0)  # the shares of a run at which a table is read


@dataclass(frozen=True)
class Analysis:
    title: str
    unit: str
    curves: Mapping[str, tuple[Sum, Sum]]  # by name, the numerator and the denominator
    needs: str = "refreshes"  # a counter, without which a run has no part in it
    is_table: bool = False


ANALYSES = {
    "refresh-success": Analysis(
        "Refreshes that beat the old return",
        PER_CENT,
        {"accepted": (("accepted",), ("refreshes",))},
    ),
    "refresh-gnew": Analysis(
        "Mean new and old return of refreshes",
        RETURN,
        {
            "new, accepted": (("new_accepted",), ("accepted",)),
            "old, accepted": (("old_accepted",), ("accepted",)),
            "new, all": (("new",), ("refreshes",)),
            "old, all": (("old",), ("refreshes",)),
        },
    ),
    "old-used": Analysis(
        "Used samples whose state was since refreshed",
        PER_CENT,
        {"refreshed": (("used_old",), USED)},
        is_table=True,
    ),
    "batch-usage": Analysis(
        "Share of the batch that is used, by origin",
        PER_CENT,
        {"D": (("used_d",), SAMPLED), "R": (("used_r",), SAMPLED)},
    ),
    "sil-usage": Analysis(
        "Origin of the used samples", PER_CENT, {"D": (("used_d",), USED), "R": (("used_r",), USED)}
    ),
    "used-return": Analysis(
        "Mean return of used samples, by origin",
        RETURN,
        {"D": (("return_d",), ("used_d",)), "R": (("return_r",), ("used_r",))},
    ),
    "total-batch-usage": Analysis(
        "Share of the batch that is used", PER_CENT, {"all": (USED, SAMPLED)}, needs="used_d"
    ),
    "total-used-return": Analysis(
        "Mean return of used samples",
        RETURN,
        {"all": (("return_d", "return_r"), USED)},
        needs="used_d",
    ),
}
