"""Lets a buffer deal out whole sequences, which a recurrent network learns from."""

import torch
from torch import Tensor

from zoo import rl

Rows = dict[str, Tensor]


def as_sequences(rows: Rows, rollout: rl.Rollout) -> Rows:
    """Turn a rollout's rows into [env, time, ...], with "starts" wherever a sequence begins."""
    starts = torch.ones(rollout.ended.shape, dtype=torch.bool)
    starts[1:] = torch.from_numpy(rollout.ended[:-1])
    rows = rows | {"starts": starts.flatten().to(rollout.actions.device)}
    return {
        name: column.unflatten(0, starts.shape).transpose(0, 1) for name, column in rows.items()
    }


def as_rows(sequences: Rows) -> Rows:
    """Turn [sequence, time, ...] into rows, one sequence after another."""
    return {name: column.flatten(0, 1) for name, column in sequences.items()}
