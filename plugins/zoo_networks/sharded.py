"""Runs convolutions on parts of a batch at once, with the same result on any number of threads.

torch's own threads change the order of sums, and wait for each other by spinning, which is many
times slower beside another busy process.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from zoo import parallel
from zoo.nn import depends_on_mode
from zoo.recording import is_recording

# A shard has at least this many input numbers, and the larger count if there are more than two.
SMALLEST_SHARD, SHARD_NUMBERS = 50_000, 400_000
MAX_SHARDS = 16


class ConvStack(nn.Sequential):
    """Convolutions, and from `nn.Flatten` on dense layers, which take the whole batch."""

    def forward(self, input: Tensor) -> Tensor:
        # An exported network takes any batch size, and a backend shards a recorded one.
        is_whole = torch.compiler.is_compiling() or is_recording()
        layers, shards = list(self), 1 if is_whole else _shard_count(input)
        if shards > 1 and input.is_cpu and not input.requires_grad and not depends_on_mode(self):
            flatten = next(i for i, layer in enumerate(layers) if isinstance(layer, nn.Flatten))
            convolutions, layers = layers[: flatten + 1], layers[flatten + 1 :]
            trained = [p for each in convolutions for p in each.parameters() if p.requires_grad]
            parts = input.tensor_split(shards)
            if trained and torch.is_grad_enabled():
                input = _InShards.apply(convolutions, parts, *trained)  # type: ignore[no-untyped-call]
            else:
                input = torch.cat(_forward(convolutions, parts, with_graphs=False))
        return _through(layers, input)


def _shard_count(batch: Tensor) -> int:
    limit = min(max(batch.numel() // SHARD_NUMBERS, 2), batch.numel() // SMALLEST_SHARD)
    return 1 << (max(min(limit, len(batch), MAX_SHARDS), 1).bit_length() - 1)


def _through(layers: Sequence[nn.Module], rows: Tensor) -> Tensor:
    for layer in layers:
        rows = layer(rows)
    return rows


def _forward(
    layers: Sequence[nn.Module], parts: Sequence[Tensor], with_graphs: bool
) -> list[Tensor]:
    def forward(part: Tensor) -> Tensor:
        with torch.set_grad_enabled(with_graphs):  # each thread has its own mode
            return _through(layers, part)

    return parallel.each(forward, parts)


class _InShards(torch.autograd.Function):
    """Each shard has a graph of its own, and their gradients are added in order."""

    @staticmethod
    def forward(
        context: Any, layers: Sequence[nn.Module], parts: Sequence[Tensor], *parameters: Tensor
    ) -> Tensor:
        outputs = _forward(layers, parts, with_graphs=True)
        context.save_for_backward(*outputs)  # which frees their graphs when this one is freed
        context.parameters = parameters
        return torch.cat(outputs)

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        outputs, is_differentiated = context.saved_tensors, torch.is_grad_enabled()

        def gradients(pair: tuple[Tensor, Tensor]) -> tuple[Tensor, ...]:
            parameters: tuple[Tensor, ...] = context.parameters
            return tuple(torch.autograd.grad(pair[0], parameters, pair[1], True, is_differentiated))

        pairs = list(zip(outputs, upstream.tensor_split(len(outputs)), strict=True))
        by_parameter = zip(*parallel.each(gradients, pairs), strict=True)
        return None, None, *(sum(others, first) for first, *others in by_parameter)
