"""Shows each of MuJoCo's warnings once.

MuJoCo would print one for every copy of an env, and write MUJOCO_LOG.TXT to the current folder.
"""

import logging
import sys
from functools import cache


@cache
def _warn(message: str) -> None:
    logging.getLogger("zoo").warning("MuJoCo says: %s", message)


def log_mujoco_warnings() -> None:
    """Take over the warnings if MuJoCo is imported, unless the user handles them."""
    mujoco = sys.modules.get("mujoco")
    if mujoco and mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_warn)
