"""The weights that a run has kept along the way."""

from pathlib import Path

from zoo.errors import ZooError
from zoo.policies.weights import Weights
from zoo.storage.files import StrPath, user_path
from zoo.storage.run_folder import KEPT, LAST, by_steps, require_run


def kept_weights(run: StrPath) -> dict[int, Path]:
    """Return a run's kept weights by their steps, and its last ones if they are later."""
    require_run(folder := user_path(run))
    if not (kept := by_steps(folder / KEPT)):
        raise ZooError(f"{folder} has kept no weights. Train with --set run.keep_every=100k.")
    steps = Weights.read(folder / LAST).steps
    return kept | {steps: folder / LAST} if steps > Weights.read(kept[max(kept)]).steps else kept
