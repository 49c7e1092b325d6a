"""A plugin-based reinforcement-learning workbench.

The public API is the names in __init__.pyi, and those in `zoo.commands`, `zoo.nn`, `zoo.parallel`,
`zoo.recording`, `zoo.rl` and `zoo.testing`. Every other module is internal.
"""

import lazy_loader

from zoo.envs.gymnasium_ids import register_with_gymnasium

# Each name is imported on first use, so that `zoo --help` and `zoo list` stay quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

register_with_gymnasium()
