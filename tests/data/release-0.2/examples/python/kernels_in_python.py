"""Attention in plain PyTorch, and with FlexAttention."""

import torch
from torch.nn.attention.flex_attention import flex_attention


def plain_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    scale: float,
    attn_mask: torch.Tensor | None = None,
) -> torch.Tensor:
    """With no argument for causality or a window, it is given those in its mask."""
    k, v = (x.float().repeat_interleave(q.size(1) // x.size(1), dim=1) for x in (k, v))
    scores = q.float() @ k.mT * scale
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores = scores.masked_fill(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores = scores + attn_mask
    sees_nothing = scores.isneginf().all(-1, keepdim=True)
    return (scores.softmax(-1).masked_fill(sees_nothing, 0) @ v).to(q.dtype)


def flex(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, is_causal: bool
) -> torch.Tensor:
    """It has no argument for a mask, so calls with one are declined."""

    def causal(score: torch.Tensor, _b: int, _h: int, query: int, key: int) -> torch.Tensor:
        return torch.where(query >= key, score, -torch.inf)

    return flex_attention(q, k, v, causal if is_causal else None, scale=scale, enable_gqa=True)
