"""A linear layer that hands its large products to oneDNN, where that is the faster library.

On AMD's recent processors oneDNN multiplies twice as fast as MKL, torch's default, but each call
costs some 30 microseconds more. Allowing bfloat16 is torch's way to oneDNN, which without AMX
still computes in float32.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

LARGE = 4_000_000  # multiplications in a product

_processor: Any = getattr(torch.cpu, "get_capabilities", dict)()  # older torch lacks it
PAYS = bool(_processor.get("avx512_bf16") and not _processor.get("amx_bf16"))


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        if not (PAYS and input.numel() * self.out_features >= LARGE and input.is_cpu):
            return super().forward(input)
        before = _matmul().fp32_precision
        _allow("bf16")
        try:
            output = super().forward(input)
        finally:
            _allow(before)
        if output.grad_fn:
            output.grad_fn.register_prehook(partial(_allow, "bf16"))
            output.grad_fn.register_hook(partial(_allow, before))
        return output


def _matmul() -> Any:
    return torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def _allow(precision: str, *gradients: object) -> None:
    _matmul().fp32_precision = precision
