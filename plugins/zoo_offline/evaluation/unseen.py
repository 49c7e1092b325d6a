"""Selects the episodes for evaluation: those that no candidate was fitted on."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import zoo
from zoo_offline.evaluation.assumptions import SAME_ENV, UNSEEN, as_scored
from zoo_offline.fitted_episodes import TrainingData, fitted_on, origin
from zoo_offline.manifest import Fit, Manifest


@dataclass
class Unseen:
    data: zoo.Dataset
    left_out: int
    """How many episodes were fitted on."""


def unseen(
    datasets: Sequence[zoo.Dataset], folder: Path, manifest: Manifest, assumed: Collection[str]
) -> Unseen:
    """Pool the episodes of `datasets` that no candidate in `folder` has seen, `as_scored`."""
    datasets = _without_copies(datasets)
    fits = {candidate.run.as_posix(): candidate for candidate in manifest.candidates}
    sources = [each for each in manifest.training_data if fits.keys() & each.fits]
    for run in sorted(fits.keys() - {run for each in sources for run in each.fits}):
        if source := _recovered(fits[run], folder, datasets):
            sources.append(source)
        elif UNSEEN not in assumed and not all(map(_is_newer_than_format_1, datasets)):
            raise zoo.ZooError(
                f"The episodes that {folder / run} was fitted on are not on record and its data is "
                "gone, so they cannot be left out. Give that data too, or if it shares no episode "
                f"with this data, add --assume {UNSEEN}."
            )
    if SAME_ENV not in assumed and (doubt := zoo.Dataset.doubt_among(datasets)):
        raise zoo.ZooError(
            f"{doubt}, and an estimate is for one env. Give one of them, or select by --behavior "
            f"or --dataset-id. If they are of one env, add --assume {SAME_ENV}."
        )
    masks = [~fitted_on(each, sources) for each in datasets]
    usable = [(each, mask) for each, mask in zip(datasets, masks, strict=True) if mask.any()]
    if not usable:
        raise zoo.ZooError(
            f"The candidates in {folder} were fitted on all these episodes, which would skew every "
            "estimate. Give other data, or fit them to a new --out with --holdout above 0."
        )
    horizon = max(int(each.lengths[mask].max()) for each, mask in usable)
    kept = [as_scored(each, horizon, assumed).select(mask) for each, mask in usable]
    left_out = sum(int((~mask).sum()) for mask in masks)
    return Unseen(zoo.Dataset.join(kept, across_envs=True), left_out)


def _without_copies(datasets: Sequence[zoo.Dataset]) -> list[zoo.Dataset]:
    """Drop duplicate datasets, which would make the intervals look narrower than they are."""
    return list({_content(each): each for each in datasets}.values())


def _is_newer_than_format_1(data: zoo.Dataset) -> bool:
    """Return True if `data` was logged after every fit that has no record of its episodes."""
    return bool(data.env_checksums)


def _content(data: zoo.Dataset) -> object:
    return data.digest, origin(data), data.env, repr((data.env_settings, data.env_checksums))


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
