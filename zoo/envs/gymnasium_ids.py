"""Makes `gymnasium.make("zoo/...")` work after `import zoo`.

The ids are data, as loading plugins during `import zoo` would meet a plugin that is itself still
half way through importing zoo.
"""

import gymnasium

from zoo.storage.files import CATALOG, read_toml


def register_with_gymnasium() -> None:
    for name, arguments in read_toml(CATALOG)["gymnasium"].items():
        if name not in gymnasium.registry:  # or it would replace the caller's own
            gymnasium.register(name, **arguments)
