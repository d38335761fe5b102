"""Attention kernels that are each right but for one reported fault, and their right twins."""

import math

import torch

HIDDEN = -math.inf


def _attend(q, k, v, scale, mask=None, left=-1, right=-1, shift=0, lse=False):
    """[batch, heads, length, dim] in fp32. Query i sees keys i+shift-left to i+shift+right."""
    b, h, n, d = q.shape
    g, m = k.shape[1], k.shape[2]
    scale = d**-0.5 if scale is None else scale
    keys, values = k.float().unsqueeze(2), v.float().unsqueeze(2)
    outs, sums = [], []
    step = max(1, 2**22 // max(1, b * h * m))
    for first in range(0, max(n, 1), step):
        part = q[:, :, first : first + step].float()
        rows = part.shape[2]
        s = (part.reshape(b, g, 1, h // g * rows, d) @ keys.mT).reshape(b, h, rows, m)
        s = s * scale
        ahead = torch.arange(m) - (torch.arange(first, first + rows)[:, None] + shift)
        if right >= 0:
            s = s.masked_fill(ahead > right, HIDDEN)
        if left >= 0:
            s = s.masked_fill(ahead < -left, HIDDEN)
        if mask is not None:
            own = mask if mask.shape[-2] == 1 else mask[..., first : first + rows, :]
            s = s.masked_fill(~own, HIDDEN) if own.dtype == torch.bool else s + own.float()
        empty = (s == HIDDEN).all(-1, keepdim=True)
        s = s.masked_fill(empty, 0)
        p = s.softmax(-1).masked_fill(empty, 0)
        out = p.reshape(b, g, 1, h // g * rows, m) @ values
        outs.append(out.reshape(b, h, rows, v.shape[-1]))
        if lse:
            sums.append(s.logsumexp(-1).masked_fill(empty[..., 0], HIDDEN))
    out = torch.cat(outs, 2).to(q.dtype)
    return (out, torch.cat(sums, 2)) if lse else out


def _reread(t, strides):
    """t's memory under other strides, kept inside its storage."""
    size = t.untyped_storage().nbytes() // t.element_size()
    index = torch.tensor(t.storage_offset())
    for length, stride in zip(t.shape, strides, strict=True):
        index = index[..., None] + torch.arange(length) * stride
    return t.detach().as_strided((size,), (1,), 0)[index % size]


class _OnBackward(torch.autograd.Function):
    """The identity, whose gradient goes through `change`."""

    @staticmethod
    def forward(ctx, t, change):
        ctx.change = change
        return t.clone()

    @staticmethod
    def backward(ctx, grad):
        return ctx.change(grad), None


def good(q, k, v, attn_mask=None, is_causal=False, scale=None):
    return _attend(q, k, v, scale, attn_mask, right=0 if is_causal else -1)


def layout_from_query(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """A fast path for token-major tensors looks only at the query's strides.

    After a KV cache's `cat`, the query is token-major and the keys are head-major.
    """
    if not q.is_contiguous() and q.transpose(1, 2).is_contiguous():
        k, v = (
            t.view(t.transpose(1, 2).shape).transpose(1, 2) if t.is_contiguous() else t
            for t in (k, v)
        )
    return good(q, k, v, attn_mask, is_causal, scale)


def dense_upstream(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The backward pass takes the output's gradient to be contiguous.

    After the usual `out.transpose(1, 2).reshape(...)` it is not.
    """

    def misread(g):
        return g if g.is_contiguous() else _reread(g, torch.empty(g.shape).stride())

    return _OnBackward.apply(good(q, k, v, attn_mask, is_causal, scale), misread)


def no_bias_gradient(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """A learned bias, as in T5, gets no gradient."""
    return good(q, k, v, None if attn_mask is None else attn_mask.detach(), is_causal, scale)


def good_flash(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    left, right = window_size
    shift = k.shape[2] - q.shape[2]
    return _attend(q, k, v, softmax_scale, None, left, 0 if causal else right, shift).transpose(
        1, 2
    )


def window_only_if_causal(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    """A two-sided window, as in ModernBERT, becomes full attention."""
    return good_flash(q, k, v, softmax_scale, causal, window_size if causal else (-1, -1))


def good_lse(q, k, v, attn_mask=None, is_causal=False, scale=None):
    return _attend(q, k, v, scale, attn_mask, right=0 if is_causal else -1, lse=True)


def no_lse_gradient(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The log-sum-exp claims a gradient, and passes back zeros."""
    out, lse = good_lse(q, k, v, attn_mask, is_causal, scale)
    return out, _OnBackward.apply(lse, torch.zeros_like)


def _paged(q, k, v, starts, lengths, table, scale, causal, window, tile=1):
    out = q.new_zeros(*q.shape[:2], v.shape[3])
    starts, page = starts.tolist(), k.shape[1]
    for i, length in enumerate(lengths.tolist()):
        rows = slice(starts[i], starts[i + 1])
        count = starts[i + 1] - starts[i]
        if count == 0 or length == 0:
            continue
        first = max(0, length - count - window[0]) // tile * tile if window[0] >= 0 else 0
        at = torch.arange(first, length)
        keys, values = (t[table[i, at // page].long(), at % page] for t in (k, v))
        out[rows] = good_flash(q[None, rows], keys[None], values[None], scale, causal, window)[0]
    return out


def good_paged(
    q,
    k,
    v,
    cu_seqlens_q,
    seqused_k,
    block_table,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
):
    return _paged(q, k, v, cu_seqlens_q, seqused_k, block_table, softmax_scale, causal, window_size)


def reads_freed_pages(
    q,
    k,
    v,
    cu_seqlens_q,
    seqused_k,
    block_table,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
):
    """Loads values from the tile of 32 where the window starts, and gives those before it weight 0.

    An engine has freed the pages before the window, so they can hold NaN.
    """
    return _paged(
        q, k, v, cu_seqlens_q, seqused_k, block_table, softmax_scale, causal, window_size, tile=32
    )


FLASH = {"layout": "bshd", "align": "bottom_right"}
# The kernel, the report that it is modelled on, torchlap.kernel's keywords, and whether it needs
# gradients.
FAULTS = [
    (layout_from_query, "flash-attention 818", {}, False),
    (dense_upstream, "pytorch 141147", {}, True),
    (no_bias_gradient, "flash-attention 1219", {}, True),
    (window_only_if_causal, "flashinfer 4893", FLASH, False),
    (no_lse_gradient, "flash-attention 1817", {"log_sum_exp": True}, True),
    (reads_freed_pages, "vllm 30887", {"align": "bottom_right"}, False),
]
RIGHT = [
    (good, {}),
    (good_flash, FLASH),
    (good_lse, {"log_sum_exp": True}),
    (good_paged, {"align": "bottom_right"}),
]
