"""A linear layer that picks the faster CPU kernel for large matrix products.

MKL multiplies a few rows by a large matrix twice as fast if the matrix comes first.

On AMD's recent processors oneDNN multiplies twice as fast as MKL, torch's default, but each call
costs some 30 microseconds more. Allowing bfloat16 makes torch use oneDNN, which without AMX
still computes in float32.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo.recording import is_recording

LARGE = 4_000_000  # multiplications in a product
FEW_ROWS = 32

_capabilities: Any = getattr(torch.cpu, "get_capabilities", dict)()  # older torch lacks it
ONEDNN_IS_FASTER = bool(_capabilities.get("avx512_bf16") and not _capabilities.get("amx_bf16"))


class Dense(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        # An exported network takes any batch size, and a recorded one has its own kernels.
        if is_recording() or torch.compiler.is_compiling():
            return super().forward(input)
        large = input.numel() * self.out_features >= LARGE and input.is_cpu
        if large and not ONEDNN_IS_FASTER and input.ndim == 2 and len(input) <= FEW_ROWS:
            return torch.addmm(self.bias[:, None], self.weight, input.T).T
        if not (large and ONEDNN_IS_FASTER):
            return super().forward(input)
        precision = _matmul().fp32_precision
        _set_precision("bf16")
        try:
            output = super().forward(input)
        finally:
            _set_precision(precision)
        if output.grad_fn:
            output.grad_fn.register_prehook(partial(_set_precision, "bf16"))
            output.grad_fn.register_hook(partial(_set_precision, precision))
        return output


def _matmul() -> Any:
    return torch.backends.mkldnn.matmul  # type: ignore[attr-defined]


def _set_precision(precision: str, *gradients: object) -> None:
    _matmul().fp32_precision = precision
