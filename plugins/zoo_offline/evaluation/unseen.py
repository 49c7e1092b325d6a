"""Selects the episodes for evaluation: those that no candidate was fitted on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import zoo
from zoo_offline.collecting import HUMAN
from zoo_offline.fitted_episodes import TrainingData, fitted_on, origin
from zoo_offline.manifest import Fit, Manifest


@dataclass
class Unseen:
    data: zoo.Dataset
    left_out: int
    """How many episodes were fitted on."""
    unrecorded: list[str]
    """The run folders of the fits whose episodes are not known."""


def unseen(datasets: Sequence[zoo.Dataset], folder: Path, manifest: Manifest) -> Unseen:
    """Pool the episodes of `datasets` that no candidate in `folder` has seen."""
    datasets = _without_copies(datasets)
    fits = {candidate.run.as_posix(): candidate for candidate in manifest.candidates}
    sources = [each for each in manifest.training_data if fits.keys() & each.fits]
    unrecorded = []
    for run in sorted(fits.keys() - {run for each in sources for run in each.fits}):
        if source := _recovered(fits[run], folder, datasets):
            sources.append(source)
        else:
            unrecorded.append(run)
    masks = [~fitted_on(each, sources) for each in datasets]
    kept = [
        _with_endings(each).select(mask)
        for each, mask in zip(datasets, masks, strict=True)
        if mask.any()
    ]
    if not kept:
        raise zoo.ZooError(
            f"The candidates in {folder} were fitted on all these episodes, which would skew every "
            "estimate. Give other data, or fit them to a new --out with --holdout above 0."
        )
    # `select` drops the names of the folders, which a refusal to pool has to mention.
    for other in datasets[1:]:
        if conflict := other.env_conflict(datasets[0]):
            raise zoo.ZooError(
                f"{conflict}, and an estimate is for one env. Give one of them, or select by "
                "--behavior or --dataset-id."
            )
    return Unseen(zoo.Dataset.join(kept), sum(int((~mask).sum()) for mask in masks), unrecorded)


def _without_copies(datasets: Sequence[zoo.Dataset]) -> list[zoo.Dataset]:
    """Drop duplicate datasets, which would make the intervals look narrower than they are."""
    return list({(each.digest, origin(each)): each for each in datasets}.values())


def _recovered(fit: Fit, folder: Path, datasets: Sequence[zoo.Dataset]) -> TrainingData | None:
    """Find a fit's data by the checksum in its run, as a manifest of format 1 lists no episodes."""
    config = fit.config(folder)
    about, holdout = config.get("about", {}), fit.holdout(folder) or 0
    known = list(datasets)
    if all(each.digest != about.get("data_sha256") for each in known):
        with suppress(zoo.ZooError):  # the data may be gone
            known = zoo.Dataset.read(*about.get("data", ()))
    same = (each for each in known if each.digest == about.get("data_sha256"))
    return next((TrainingData.of(each, holdout) for each in same), None)


def _with_endings(data: zoo.Dataset) -> zoo.Dataset:
    """Mark the episodes that the env itself truncated early as terminated: no rewards follow.

    `zoo collect` cuts episodes only at one length for all, and where a person quits.
    """
    if data.seed is None:
        return data
    early = data.lengths < data.lengths.max()
    if data.behavior == HUMAN:
        early[-1] = False
    terminations = data.terminations.copy()
    terminations[(data.lengths.cumsum() - 1)[early]] = True
    return replace(data, terminations=terminations)
