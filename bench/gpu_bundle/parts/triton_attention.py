"""Attention in Triton, with an online softmax. Run as a script, it is put through conformance."""

import sys

import torch
import triton
import triton.language as tl

import torchlap

TILE = 32
# Triton would otherwise compile again for each size that is 1 or a multiple of 16.
SIZES = ["heads", "group", "queries", "keys", "causal", "bias_batch", "bias_head", "bias_row"]


@triton.jit(do_not_specialize=SIZES)
def attend_tile(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    scale: tl.tensor,
    heads: tl.tensor,
    group: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    causal: tl.tensor,
    bias_batch: tl.tensor,
    bias_head: tl.tensor,
    bias_row: tl.tensor,
    dim: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    tiles = tl.cdiv(queries, tile)
    head = (tl.program_id(0) // tiles).to(tl.int64)  # among those of the whole batch
    first_row = tl.program_id(0) % tiles * tile
    rows = first_row + tl.arange(0, tile)
    is_row = (rows < queries)[:, None]
    row_elements = (head * queries + rows)[:, None] * dim + tl.arange(0, dim)[None, :]
    query = tl.load(q + row_elements, is_row, other=0.0)

    best = tl.full([tile], float("-inf"), tl.float32)
    total = tl.zeros([tile], tl.float32)
    weighted = tl.zeros([tile, dim], tl.float32)
    first, last = 0, tl.where(causal != 0, tl.minimum(keys, first_row + tile), keys)
    while first < last:  # Triton 3.6's interpreter cannot take a range under today's NumPy
        columns = first + tl.arange(0, tile)
        is_key = columns < keys
        key_elements = (head // group * keys + columns)[:, None] * dim + tl.arange(0, dim)[None, :]
        key = tl.load(k + key_elements, is_key[:, None], other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * scale
        if bias is not None:
            own = bias + head // heads * bias_batch + head % heads * bias_head
            places = own + rows.to(tl.int64)[:, None] * bias_row + columns[None, :]
            scores += tl.load(places, is_row & is_key[None, :], other=0.0).to(tl.float32)
        seen = is_key[None, :] & ((causal == 0) | (columns[None, :] <= rows[:, None]))
        scores = tl.where(seen, scores, float("-inf"))

        new_best = tl.maximum(best, tl.max(scores, 1))
        shift = tl.where(new_best == float("-inf"), 0.0, new_best)  # a row with no key so far
        weights = tl.exp(scores - shift[:, None])
        fade = tl.exp(best - shift)
        value = tl.load(v + key_elements, is_key[:, None], other=0.0)
        added = tl.dot(weights.to(value.dtype), value, input_precision="ieee")
        weighted = weighted * fade[:, None] + added
        total = total * fade + tl.sum(weights, 1)
        best = new_best
        first += tile
    result = weighted / tl.where(total == 0, 1.0, total)[:, None]
    tl.store(out + row_elements, result.to(out.dtype.element_ty), is_row)


def triton_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float,
    is_causal: bool = False,
    attn_bias: torch.Tensor | None = None,
) -> torch.Tensor:
    batch, heads, queries, dim = q.shape
    if dim not in (16, 32, 64, 128) or v.size(3) != dim:
        raise NotImplementedError("the head size must be 16, 32, 64 or 128, for values too")
    out = q.new_empty(q.shape)
    if out.numel() > 0:
        tensors = (q.contiguous(), k.contiguous(), v.contiguous(), attn_bias, out)
        sizes = (heads, heads // k.size(1), queries, k.size(2), int(is_causal))
        strides = (0, 0, 0) if attn_bias is None else attn_bias.stride()[:3]
        grid = (batch * heads * triton.cdiv(queries, TILE),)
        attend_tile[grid](*tensors, scale, *sizes, *strides, dim, TILE)
    return out


if __name__ == "__main__":
    device, *cases = sys.argv[1:]
    # Triton's interpreter, which runs it on the CPU, has no bf16.
    dtype = torch.float32 if device == "cpu" else torch.bfloat16
    found = torchlap.conform(
        triton_attention, device=device, dtypes=[dtype], head_dims=[64], cases=cases
    )
    print(found)
    sys.exit(0 if found else 1)
