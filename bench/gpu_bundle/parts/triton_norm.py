"""An RMS norm in Triton, in the place of transformers' own."""

from typing import Any

import torch
import triton
import triton.language as tl


@triton.jit
def _normalise_row(
    x: tl.tensor,
    weight: tl.tensor,
    output: tl.tensor,
    width: tl.tensor,
    epsilon: tl.tensor,
    block: tl.constexpr,
) -> None:
    columns = tl.arange(0, block)
    places, inside = tl.program_id(0).to(tl.int64) * width + columns, columns < width
    row = tl.load(x + places, inside, 0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(row * row) / width + epsilon)
    tl.store(output + places, row * scale * tl.load(weight + columns, inside), inside)


def triton_norm(self: Any, hidden: torch.Tensor) -> torch.Tensor:
    x, width = hidden.contiguous(), hidden.size(-1)
    output = torch.empty_like(x)
    block = triton.next_power_of_2(width)
    rows = (x.numel() // width,)
    _normalise_row[rows](x, self.weight, output, width, self.variance_epsilon, block)
    return output
