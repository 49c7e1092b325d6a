"""Records which episodes a fit was trained on, and finds them again in any dataset.

On a small task, independent episodes are often equal. So an equal episode counts as the same one
only with evidence: the same dataset or seed, or a match that chance does not explain.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import bdtrc

import zoo

Mask = NDArray[np.bool_]
SIGNIFICANCE = 1e-4  # a match that is less likely than this is no coincidence
MANY_OBSERVATIONS = 20


class TrainingData(BaseModel):
    """A dataset, and the fits that learned from all of it but the episodes `held_out`."""

    digest: str
    origin: str | None
    episodes: list[str]
    held_out: list[int]
    fits: list[str] = []

    @classmethod
    def of(cls, data: zoo.Dataset, holdout: float) -> Self:
        held_out = np.flatnonzero(data.held_out(holdout)).tolist()
        return cls(
            digest=data.digest, origin=origin(data), episodes=hashes(data), held_out=held_out
        )


def origin(data: zoo.Dataset) -> str | None:
    """Return the names and seed that `zoo collect` seeded `data` with, or None for other data."""
    return None if data.seed is None else f"{data.behavior}, id {data.id}, seed {data.seed}"


def hashes(data: zoo.Dataset) -> list[str]:
    """Return a hash of each episode, which key order and precision beyond float32 do not change."""
    observations, actions = list(_arrays(data.observations)), list(_arrays(data.actions))
    digests, ends = [], data.lengths.cumsum()
    for number, (start, end) in enumerate(zip(ends - data.lengths, ends, strict=True)):
        columns = [each[start + number : end + number + 1] for each in observations]
        total = hashlib.sha256()
        # Rewards are left out: an episode whose rewards were relabelled is still the same one.
        for column in columns + [each[start:end] for each in actions]:
            total.update(np.ascontiguousarray(column, np.float32).data)
        digests.append(total.hexdigest()[:16])
    return digests


def _arrays(batch: Any) -> Iterator[NDArray[Any]]:
    if isinstance(batch, dict):
        batch = tuple(batch[key] for key in sorted(batch, key=str))
    if isinstance(batch, tuple):
        for part in batch:
            yield from _arrays(part)
    else:
        yield batch


def fitted_on(data: zoo.Dataset, sources: Sequence[TrainingData]) -> Mask:
    """Return a mask of the episodes in `data` that any fit on `sources` has seen."""
    episodes, mask = hashes(data), np.zeros(len(data.lengths), bool)
    for source in _merged(sources):
        fitted = np.ones(len(source.episodes), bool)
        fitted[np.isin(np.arange(len(fitted)), source.held_out)] = False
        known = origin(data) and source.origin
        if data.digest == source.digest and (not known or origin(data) == source.origin):
            mask |= fitted
            continue
        matches = _aligned(episodes, source.episodes)
        mask |= (matches >= 0) & fitted[matches]
        if (known and origin(data) == source.origin) or _share_rare_episodes(
            data, episodes, source
        ):
            fitted[matches[matches >= 0]] = False
            unmatched = Counter(np.array(source.episodes)[fitted].tolist())
            for index in np.flatnonzero((matches < 0) & ~mask):
                if unmatched[episodes[index]] > 0:
                    unmatched[episodes[index]] -= 1
                    mask[index] = True
    return mask


def _merged(sources: Sequence[TrainingData]) -> list[TrainingData]:
    """Return one entry for each dataset, which holds out only what all its fits held out."""
    merged: dict[tuple[str, str | None], TrainingData] = {}
    for source in sources:
        first = merged.get((source.digest, source.origin), source)
        held_out = sorted(set(first.held_out) & set(source.held_out))
        merged[source.digest, source.origin] = first.model_copy(update={"held_out": held_out})
    return list(merged.values())


def _aligned(episodes: Sequence[str], source_episodes: Sequence[str]) -> NDArray[np.int64]:
    """Return each episode's index in `source_episodes`, or -1 for no match.

    Only runs of episodes that are too long to match by chance count.
    This finds a slice or a concatenation of a dataset however common its single episodes are.
    """
    counts = [(Counter(each), len(each)) for each in (episodes, source_episodes)]
    surprise = {
        h: -math.log(max(n[h] / total for n, total in counts))
        for h in {*episodes, *source_episodes}
    }
    needed = math.log(len(episodes) * len(source_episodes) / SIGNIFICANCE)
    starts = {key: start for start, key in _runs(source_episodes, surprise, needed)}
    matches = np.full(len(episodes), -1)
    for start, key in _runs(episodes, surprise, needed):
        if key not in starts or matches[start] >= 0:
            continue
        for step, first in ((1, start), (-1, start - 1)):
            i, j = first, first + starts[key] - start
            while (
                0 <= i < len(episodes)
                and 0 <= j < len(source_episodes)
                and episodes[i] == source_episodes[j]
            ):
                if matches[i] >= 0:
                    break
                matches[i], i, j = j, i + step, j + step
    return matches


def _runs(
    episodes: Sequence[str], surprise: dict[str, float], needed: float
) -> Iterator[tuple[int, int]]:
    """Yield each start, with a hash of the shortest run from there that has the `needed` surprise.

    An episode's surprise is minus the log of its frequency. A repeat of the previous episode adds
    none, because a deterministic policy logs nothing but repeats.
    """
    is_new = [i == 0 or episode != episodes[i - 1] for i, episode in enumerate(episodes)]
    totals = np.cumsum(
        [0, *(surprise[e] if new else 0 for e, new in zip(episodes, is_new, strict=True))]
    )
    for start in np.flatnonzero(is_new).tolist():
        end = int(np.searchsorted(totals, totals[start] + needed))
        if end <= len(episodes):
            yield start, hash(tuple(episodes[start:end]))


def _share_rare_episodes(data: zoo.Dataset, episodes: Sequence[str], source: TrainingData) -> bool:
    """Return True if more episodes match, in any order, than in two independent samples."""
    counts, source_counts = Counter(episodes), Counter(source.episodes)
    if not (shared := counts.keys() & source_counts.keys()):
        return False
    # A match is no accident if neither dataset repeats an episode and the task has many states.
    has_repeats = len(counts) < len(episodes) or len(source_counts) < len(source.episodes)
    if not has_repeats and _is_varied(data):
        return True
    # Nor is it one if the behaviour policy is very unlikely to take those actions twice.
    is_countable = all(each.dtype.kind != "f" for each in _arrays(data.actions))
    if data.log_probabilities is not None and is_countable:
        likelihoods = np.bincount(data.episodes, data.log_probabilities)
        lowest = min(each for each, h in zip(likelihoods, episodes, strict=True) if h in shared)
        if lowest < math.log(SIGNIFICANCE / (len(episodes) * len(source.episodes))):
            return True
    # In independent samples, each copy of an episode that occurs twice falls in either dataset at
    # random. A binomial test tells whether too many pairs are split between the two.
    totals = counts + source_counts
    rare = [h for h, total in totals.items() if total <= 2]
    pairs = [h for h in rare if totals[h] == 2]
    if not (split := sum(h in shared for h in pairs)):
        return False
    fraction = sum(counts[h] for h in rare) / (len(rare) + len(pairs))
    return bool(bdtrc(split - 1, len(pairs), 2 * fraction * (1 - fraction)) < SIGNIFICANCE)


def _is_varied(data: zoo.Dataset) -> bool:
    columns, distinct = list(_arrays(data.observations)), set()
    for row in range(len(columns[0])):
        distinct.add(b"".join(column[row].tobytes() for column in columns))
        if len(distinct) >= MANY_OBSERVATIONS:
            return True
    return False
