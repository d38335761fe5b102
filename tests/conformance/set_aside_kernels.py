"""Twenty attention kernels, each right but for one publicly reported fault, and their right twins.

Each fault is a model of its report in plain PyTorch. Where a report names no tile size, or does
not say what a stray access hits, the model picks something plausible.
"""

import itertools
import math

import torch

HIDDEN = -math.inf
HALVES = (torch.float16, torch.bfloat16)
NO_WINDOW = (-1, -1)
SCORES_PER_CHUNK = 2**22


def _wide(t):
    return t if t.dtype == torch.float64 else t.float()


def _scale(q, scale):
    return q.shape[-1] ** -0.5 if scale is None else scale


def _chunks(q, k):
    """Ranges of query rows with a bounded number of scores. There is always at least one."""
    b, h, n, _ = q.shape
    step = max(1, SCORES_PER_CHUNK // max(1, b * h * k.shape[2]))
    return [(first, min(n, first + step)) for first in range(0, max(n, 1), step)]


def _fold(t, groups):
    """[batch, heads, rows, x] as [batch, groups, heads of a group * rows, x]."""
    b, h, rows, x = t.shape
    return t.reshape(b, groups, h // groups * rows, x)


def _attend(
    q, k, v, scale, mask=None, band=NO_WINDOW, shift=0, softcap=0.0, sinks=None, peaks=None
):
    """The output and log-sum-exp for [batch, heads, length, dim].

    Query i sees keys i + shift - band[0] to i + shift + band[1], and a negative side is open.
    `sinks` is [heads] or [batch, heads, queries]. A list `peaks` gets each chunk's largest scores.
    """
    b, h, n, _ = q.shape
    g, m = k.shape[1], k.shape[2]
    left, right = band
    dtype, scale = q.dtype, _scale(q, scale)
    q, k, v = _wide(q), _wide(k), _wide(v)
    dirty = not all(t.detach().sum().isfinite() for t in (q, k, v))
    if mask is not None:
        mask = mask.expand(*mask.shape[:-2], n, m)
    if sinks is not None:
        sinks = (sinks[:, None] if sinks.dim() == 1 else sinks).to(q.dtype).expand(b, h, n)
    outs, sums = [], []
    for first, last in _chunks(q, k):
        low = min(m, max(0, first + shift - left)) if left >= 0 else 0
        high = max(low, min(m, last + shift + right)) if right >= 0 else m
        shape = (b, h, last - first, high - low)
        part, keys, values = q[:, :, first:last], k[:, :, low:high], v[:, :, low:high]

        hidden, bias = torch.tensor(False), None
        if left >= 0 or right >= 0:
            own, at = torch.arange(first, last)[:, None] + shift, torch.arange(low, high)
            if left >= 0:
                hidden = hidden | (at < own - left)
            if right >= 0:
                hidden = hidden | (at > own + right)
        if mask is not None:
            piece = mask[..., first:last, low:high]
            if piece.dtype == torch.bool:
                hidden = hidden | ~piece
            else:
                hidden, bias = hidden | piece.isneginf(), piece
        if dirty:
            # A weight of zero does not cancel NaN, so clear what takes no part.
            unread = hidden
            if bias is not None:
                unread = unread | (bias <= max(-1e9, torch.finfo(bias.dtype).min))
            unseen = _fold(unread.expand(shape), g).all(2)[..., None]
            keys = keys.masked_fill(unseen & ~keys.isfinite(), 0)
            values = values.masked_fill(unseen & ~values.isfinite(), 0)
            part = part.masked_fill(hidden.expand(shape).all(-1, keepdim=True), 0)

        s = (_fold(part, g) @ keys.mT).reshape(shape) * scale
        if softcap:
            s = (s / softcap).tanh() * softcap
        if bias is not None:
            s = s + bias.to(s.dtype)
        if hidden.dim():
            s = s.masked_fill(hidden, HIDDEN)
        if sinks is not None:
            s = torch.cat([s, sinks[:, :, first:last, None]], -1)
        if s.shape[-1]:
            peak = s.detach().amax(-1, keepdim=True)
        else:
            peak = s.new_full((*shape[:3], 1), HIDDEN)
        if peaks is not None:
            peaks.append(peak[..., 0])
        empty = peak.isneginf()
        weights = (s - peak.masked_fill(empty, 0)).exp()
        total = weights.sum(-1, keepdim=True).masked_fill(empty, 1)
        out = _fold((weights / total)[..., : high - low], g) @ values
        outs.append(out.reshape(*shape[:3], v.shape[3]))
        sums.append((peak + total.log())[..., 0])
    return torch.cat(outs, 2).to(dtype), torch.cat(sums, 2)


def _sdpa(q, k, v, mask, causal, scale, **more):
    return _attend(q, k, v, scale, mask, (-1, 0 if causal else -1), **more)


def _flash(q, k, v, scale, causal, window, **more):
    """[batch, length, heads, dim], aligned at the bottom right."""
    q, k, v = (t.transpose(1, 2) for t in (q, k, v))
    band = (window[0], 0 if causal else window[1])
    out, lse = _attend(q, k, v, scale, band=band, shift=k.shape[2] - q.shape[2], **more)
    return out.transpose(1, 2), lse


def _packed(q, v, offsets, one):
    """Joins `one(index, queries)` over the sequences. Tokens outside them all give zeros."""
    offsets = offsets.tolist()

    def blank(count):
        return (
            q.new_zeros(1, count, q.shape[1], v.shape[-1]),
            torch.full((1, q.shape[1], count), HIDDEN),
        )

    parts = [one(i, q[None, a:b]) for i, (a, b) in enumerate(itertools.pairwise(offsets))]
    outs, sums = zip(blank(offsets[0]), *parts, blank(len(q) - offsets[-1]), strict=True)
    return torch.cat(outs, 1)[0], torch.cat(sums, 2)[0]


def _varlen(q, k, v, cu_q, cu_k, scale, causal, window, sinks=None):
    ends = cu_k.tolist()

    def one(i, queries):
        own = slice(ends[i], ends[i + 1])
        return _flash(queries, k[None, own], v[None, own], scale, causal, window, sinks=sinks)

    return _packed(q, v, cu_q, one)


def _gather(k, v, pages, first, last):
    """Keys and values `first` to `last` of one sequence, as a batch of one."""
    at, size = torch.arange(first, last), k.shape[1]
    blocks = pages[at // size].long() % max(1, len(k))
    return k[blocks, at % size][None], v[blocks, at % size][None]


def _paged(q, k, v, cu_q, lengths, table, scale, causal, window):
    lengths = lengths.tolist()

    def one(i, queries):
        count, length = queries.shape[1], lengths[i]
        first = max(0, length - count - window[0]) if window[0] >= 0 else 0
        keys, values = _gather(k, v, table[i], first if count else length, length)
        return _flash(queries, keys, values, scale, causal, window)

    return _packed(q, v, cu_q, one)


class _Graft(torch.autograd.Function):
    """Returns `value`, and gives `inputs` the gradients that `rule` makes of the result's."""

    @staticmethod
    def forward(ctx, value, rule, *inputs):
        ctx.rule = rule
        return value.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad if ctx.needs_input_grad[0] else None, None, *ctx.rule(grad)


def _misread(t, strides):
    """What a kernel finds in t's memory under other strides, wrapping at the storage's end."""
    if t.numel() == 0 or all(
        size == 1 or own == other
        for size, own, other in zip(t.shape, t.stride(), strides, strict=True)
    ):
        return t
    room = t.untyped_storage().nbytes() // t.element_size()
    end = t.storage_offset() + 1
    end += sum((size - 1) * stride for size, stride in zip(t.shape, strides, strict=True))
    memory = t.detach().as_strided((room,), (1,), 0)
    if end > room:
        memory = memory.repeat(-(-end // room))
    found = memory.as_strided(t.shape, strides, t.storage_offset())
    return _Graft.apply(found, lambda grad: (grad,), t)


def _with_top_left_backward(q, k, v, scale, out, lse):
    """`out`, with a backward pass that rebuilds the weights from `lse` under a top-left mask."""
    out, lse, scale = out.detach(), lse.detach(), _scale(q, scale)

    def rule(grad):
        g, m = k.shape[1], k.shape[2]
        queries, keys, values, grad = (_wide(t.detach()) for t in (q, k, v, grad))
        delta = (grad * out).sum(-1, keepdim=True)
        dq, dk, dv = (torch.zeros_like(t) for t in (queries, keys, values))
        for first, last in _chunks(q, k):
            part, up, total, mean = (
                _fold(t[:, :, first:last], g) for t in (queries, grad, lse[..., None], delta)
            )
            own = torch.arange(first, last).repeat(q.shape[1] // g)[:, None]
            p = (part @ keys.mT * scale - total).exp().masked_fill(torch.arange(m) > own, 0)
            ds = p * (up @ values.mT - mean) * scale
            dq[:, :, first:last] = (ds @ keys).reshape(dq[:, :, first:last].shape)
            dk += ds.mT @ part
            dv += p.mT @ up
        return dq.to(q.dtype), dk.to(k.dtype), dv.to(v.dtype)

    return _Graft.apply(out, rule, q, k, v)


def _is_vector_call(q, k, causal):
    """Whether Metal's kernels for a few queries would take the call."""
    return not causal and q.shape[2] <= min(8, k.shape[2]) and q.shape[3] in (64, 96, 128)


def good(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """Right, with SDPA's signature."""
    return _sdpa(q, k, v, attn_mask, is_causal, scale)[0]


def good_softcap(q, k, v, attn_mask=None, is_causal=False, scale=None, softcap=0.0):
    """Right, with SDPA's signature and a softcap."""
    return _sdpa(q, k, v, attn_mask, is_causal, scale, softcap=softcap)[0]


def good_sinks(q, k, v, attn_mask=None, is_causal=False, scale=None, sinks=None):
    """Right, with SDPA's signature and sinks."""
    return _sdpa(q, k, v, attn_mask, is_causal, scale, sinks=sinks)[0]


def good_flash(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    """Right, with FlashAttention's dense signature."""
    return _flash(q, k, v, softmax_scale, causal, window_size)[0]


def good_varlen(
    q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale=None, causal=False, window_size=(-1, -1)
):
    """Right, on packed tokens."""
    return _varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal, window_size)[0]


def good_varlen_sinks(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    sinks=None,
):
    """Right, on packed tokens with sinks."""
    offsets = (cu_seqlens_q, cu_seqlens_k)
    return _varlen(q, k, v, *offsets, softmax_scale, causal, window_size, sinks)[0]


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
    """Right, on a paged cache."""
    where = (cu_seqlens_q, seqused_k, block_table)
    return _paged(q, k, v, *where, softmax_scale, causal, window_size)[0]


def good_paged_lse(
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
    """Right, on a paged cache, with the log-sum-exp."""
    return _paged(q, k, v, cu_seqlens_q, seqused_k, block_table, softmax_scale, causal, window_size)


def few_queries_read_as_dense(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The path for up to 8 queries, at head sizes 64, 96 and 128, ignores the query's strides."""
    if _is_vector_call(q, k, is_causal) and (attn_mask is None or attn_mask.dtype == torch.bool):
        _, h, n, d = q.shape
        q = _misread(q, (h * n * d, n * d, d, 1))
    return good(q, k, v, attn_mask, is_causal, scale)


def two_pass_statistics_overlap(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """Decoding grouped heads over 1024 keys or more keeps fp32 statistics for 32 splits.

    Their buffer is sized for the input's dtype, so in half precision one half overwrites the other.
    """
    split = _is_vector_call(q, k, is_causal) and k.shape[2] >= 1024 and k.shape[1] < q.shape[1]
    if not split or attn_mask is not None or q.dtype not in HALVES or q.numel() == 0:
        return good(q, k, v, attn_mask, is_causal, scale)
    pieces = zip(k.tensor_split(32, 2), v.tensor_split(32, 2), strict=True)
    outs, sums = zip(*(_attend(q.float(), *piece, scale) for piece in pieces), strict=True)
    sums = torch.stack(sums, -1)
    kept = sums.flatten()[sums.numel() // 2 :].repeat(2).view_as(sums)
    return (torch.stack(outs, -1) * kept.softmax(-1)[..., None, :]).sum(-1).to(q.dtype)


def padded_tile_overflows_in_backward(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """With a mask, in half precision, the backward pass scores a half-filled tile's padding as 0.

    Where the keys number 64 modulo 128, a row with a log-sum-exp below -88.7 gets a NaN gradient.
    """
    if attn_mask is None or q.dtype not in HALVES or k.shape[2] % 128 != 64:
        return good(q, k, v, attn_mask, is_causal, scale)
    spoiled = []
    q = _Graft.apply(q.detach(), lambda grad: (grad.masked_fill(spoiled[0], math.nan),), q)
    out, lse = _sdpa(q, k, v, attn_mask, is_causal, scale)
    spoiled.append((lse.isfinite() & (-lse).exp().isinf())[..., None])
    return out


def lowest_bias_overflows(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """Scaling by log2(e) turns a bias of the lowest finite value into -inf.

    A row whose first 128 keys all have that bias starts its running maximum at -inf, and is NaN.
    """
    out = good(q, k, v, attn_mask, is_causal, scale)
    if attn_mask is None or attn_mask.dtype == torch.bool or k.shape[2] <= 128:
        return out
    tile = _wide(attn_mask[..., :128])
    lost = tile.isfinite() & (tile * math.log2(math.e)).isneginf()
    return out.masked_fill(lost.all(-1, keepdim=True), math.nan)


def nan_query_gives_zeros(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """A query that holds NaN is taken for one that sees no key, so it gives zeros and not NaN."""
    out = good(q, k, v, attn_mask, is_causal, scale)
    return out.masked_fill(q.isnan().any(-1, keepdim=True), 0)


def values_read_with_key_strides(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The path for one unmasked query steps between the values' heads with the keys' stride."""
    decoding = q.shape[2] == 1 and attn_mask is None and _is_vector_call(q, k, is_causal)
    if decoding and k.shape == v.shape:
        v = _misread(v, (*k.stride()[:2], *v.stride()[2:]))
    return good(q, k, v, attn_mask, is_causal, scale)


def backward_always_causal(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The backward pass of unmasked self-attention is causal, whatever the flag says."""
    out, lse = _sdpa(q, k, v, attn_mask, is_causal, scale)
    if is_causal or attn_mask is not None or q.shape[2] != k.shape[2]:
        return out
    return _with_top_left_backward(q, k, v, scale, out, lse)


def bias_misses_base_two(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The softmax uses exp2, and the scores are scaled by log2(e) but the bias is not."""
    if attn_mask is not None and attn_mask.dtype != torch.bool:
        attn_mask = _wide(attn_mask) * math.log(2)
    return good(q, k, v, attn_mask, is_causal, scale)


def half_accumulator_overflows(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """In fp16, the weighted sum of values stays fp16 until it is divided, and can overflow."""
    peaks = []
    out, lse = _sdpa(q, k, v, attn_mask, is_causal, scale, peaks=peaks)
    if q.dtype != torch.float16:
        return out
    summed = (out * (lse - torch.cat(peaks, 2)).exp()[..., None]).detach().half()
    return torch.where(summed.isinf(), summed, out)


def constant_channel_gives_nan(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """Each channel of the values is centred and divided by its range, in half precision.

    One that is the same for all of several tokens has no range, and becomes NaN.
    """
    out = good(q, k, v, attn_mask, is_causal, scale)
    if q.dtype not in HALVES or v.shape[2] < 2:
        return out
    flat = (v == v[:, :, :1]).all(2, keepdim=True)
    return out.masked_fill(flat.repeat_interleave(q.shape[1] // v.shape[1], 1), math.nan)


_SCALE_OF_GRAPH = {}


def scale_cached_by_shape(q, k, v, attn_mask=None, is_causal=False, scale=None):
    """The scale is built into a cached graph, and is missing from the cache's key.

    A call with an earlier call's shapes gets that call's scale.
    """
    key = (q.shape, k.shape, v.shape, q.dtype, attn_mask is None, is_causal)
    return good(q, k, v, attn_mask, is_causal, _SCALE_OF_GRAPH.setdefault(key, _scale(q, scale)))


def softcap_revives_padding(q, k, v, attn_mask=None, is_causal=False, scale=None, softcap=0.0):
    """The last tile of 64 keys is padded with -inf before the softcap, which makes it -softcap.

    The padding then counts in the denominator, unless a mask or causality hides it again.
    """
    padding, extra = -k.shape[2] % 64, None
    if softcap and padding and attn_mask is None and not is_causal:
        extra = torch.full((q.shape[1],), math.log(padding) - softcap)
    return _sdpa(q, k, v, attn_mask, is_causal, scale, softcap=softcap, sinks=extra)[0]


def sink_chosen_by_row(q, k, v, attn_mask=None, is_causal=False, scale=None, sinks=None):
    """A row's sink is found by the row's number modulo the heads, which suits only one query."""
    if sinks is not None:
        b, h, n, _ = q.shape
        sinks = sinks[torch.arange(b * h * n).view(b, h, n) % h]
    return _sdpa(q, k, v, attn_mask, is_causal, scale, sinks=sinks)[0]


def backward_aligned_top_left(q, k, v, softmax_scale=None, causal=False, window_size=(-1, -1)):
    """With fewer queries than keys, the causal backward pass aligns at the top left."""
    out, lse = _flash(q, k, v, softmax_scale, causal, window_size)
    if not causal or window_size[0] >= 0 or q.shape[1] >= k.shape[1]:
        return out
    q, k, v, out = (t.transpose(1, 2) for t in (q, k, v, out))
    return _with_top_left_backward(q, k, v, softmax_scale, out, lse).transpose(1, 2)


def no_keys_gives_nan(
    q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale=None, causal=False, window_size=(-1, -1)
):
    """A packed sequence with queries and no keys gives NaN and not zeros."""
    out = good_varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal, window_size)
    spoiled = torch.zeros(len(q), 1, 1, dtype=torch.bool)
    for i in (cu_seqlens_k.diff() == 0).nonzero().flatten().tolist():
        spoiled[cu_seqlens_q[i] : cu_seqlens_q[i + 1]] = True
    return out.masked_fill(spoiled, math.nan)


def sink_gradient_reads_padded_rows(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
    sinks=None,
):
    """The sinks' gradient reads the packed log-sum-exp as if every sequence were the longest.

    Values with a head size of 64, 128 or 256 take another path, which is right.
    """
    call = (q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal, window_size)
    if sinks is None or v.shape[2] in (64, 128, 256) or len(q) == 0:
        return good_varlen_sinks(*call, sinks)
    out, lse = _varlen(*call, sinks.detach())
    counts = cu_seqlens_q.diff().tolist()
    longest, used = max(counts), slice(int(cu_seqlens_q[0]), int(cu_seqlens_q[-1]))
    rows = torch.cat([torch.arange(count) + i * longest for i, count in enumerate(counts)])

    def rule(grad):
        delta = (_wide(grad) * out.detach()).sum(-1)[used].T
        share = (sinks.detach()[:, None] - lse.detach()[:, (rows + used.start) % len(q)]).exp()
        return (-(share * delta).masked_fill(delta == 0, 0).sum(1).to(sinks.dtype),)

    return _Graft.apply(out, rule, sinks)


def finite_lse_for_blind_rows(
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
    """In a causal prefill with more queries than keys, rows that see none get a finite log-sum-exp.

    It is the kernel's stand-in for -inf, which is -50000 in base 2.
    """
    where = (cu_seqlens_q, seqused_k, block_table)
    out, lse = _paged(q, k, v, *where, softmax_scale, causal, window_size)
    blind = torch.zeros(len(q), dtype=torch.bool)
    spans = itertools.pairwise(cu_seqlens_q.tolist())
    for (first, last), length in zip(spans, seqused_k.tolist(), strict=True):
        if causal and 0 < length < last - first:
            blind[first : last - length] = True
    return out, lse.masked_fill(blind & lse.isneginf(), -5e4 * math.log(2))


def table_width_rounded_down(
    q,
    k,
    v,
    cu_seqlens_q,
    seqused_k,
    block_table,
    max_seqlen_k: int,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
):
    """The block table's row length is rounded down where the longest sequence ends within a page.

    Every sequence but the first then starts at the wrong entry.
    """
    if max_seqlen_k % k.shape[1]:
        block_table = _misread(block_table.contiguous(), (block_table.shape[1] - 1, 1))
    where = (cu_seqlens_q, seqused_k, block_table)
    return good_paged(q, k, v, *where, softmax_scale, causal, window_size)


def pages_taken_as_adjacent(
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
    """A page is taken to start where the last one ends.

    That fails in a cache with gaps between its pages, as when key and value pages alternate.
    """
    k, v = (
        _misread(t, (t.shape[1] * t.stride(1), *t.stride()[1:]))
        if t.stride(0) > math.prod(t.shape[1:]) and t[:1].is_contiguous() and t.shape[1] > 1
        else t
        for t in (k, v)
    )
    where = (cu_seqlens_q, seqused_k, block_table)
    return good_paged(q, k, v, *where, softmax_scale, causal, window_size)


def early_tiles_skip_the_window(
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
    """Tiles of 64 keys wholly before a block's causal limit are run with no mask.

    Under a sliding window, queries then see the keys of those tiles that lie before their window.
    """
    left, tile = window_size[0], 64
    if not causal or left < 0:
        where = (cu_seqlens_q, seqused_k, block_table)
        return good_paged(q, k, v, *where, softmax_scale, causal, window_size)
    lengths, step = seqused_k.tolist(), max(1, 128 * k.shape[2] // q.shape[1])

    def one(i, queries):
        outs, sums = [], []
        for j, block in enumerate(queries.split(step, 1)):
            start = lengths[i] - queries.shape[1] + j * step
            last = max(0, start + block.shape[1])
            first = max(0, start - left) // tile * tile
            own, at = torch.arange(block.shape[1])[:, None] + start, torch.arange(first, last)
            seen = (at < (start + 1) // tile * tile) | ((at <= own) & (at >= own - left))
            keys, values = _gather(k, v, block_table[i], first, last)
            out, lse = _flash(block, keys, values, softmax_scale, False, NO_WINDOW, mask=seen)
            outs.append(out)
            sums.append(lse)
        return torch.cat(outs, 1), torch.cat(sums, 2)

    return _packed(q, v, cu_seqlens_q, one)[0]


FLASH = {"layout": "bshd", "align": "bottom_right"}
PACKED = {"align": "bottom_right"}
PACKED_LSE = {"align": "bottom_right", "log_sum_exp": True}

# The kernel, its report, torchlap.kernel's keywords, and whether the fault needs gradients.
FAULTS = [
    (few_queries_read_as_dense, "pytorch 163597", {}, False),
    (two_pass_statistics_overlap, "pytorch 174861", {}, False),
    (padded_tile_overflows_in_backward, "pytorch 196678", {}, True),
    (lowest_bias_overflows, "pytorch 109517", {}, False),
    (nan_query_gives_zeros, "pytorch 141128", {}, False),
    (values_read_with_key_strides, "mlx 1558", {}, False),
    (backward_always_causal, "triton 5660", {}, True),
    (bias_misses_base_two, "segment-anything-fast 71", {}, False),
    (half_accumulator_overflows, "llama.cpp 15274", {}, False),
    (constant_channel_gives_nan, "SageAttention 164", {}, False),
    (scale_cached_by_shape, "flashinfer 4014", {}, False),
    (softcap_revives_padding, "llama.cpp 29034", {}, False),
    (sink_chosen_by_row, "modular 6591", {}, False),
    (backward_aligned_top_left, "ffpa-attn 300", FLASH, True),
    (no_keys_gives_nan, "cudnn-frontend 943", PACKED, False),
    (sink_gradient_reads_padded_rows, "TransformerEngine 3249", PACKED, True),
    (finite_lse_for_blind_rows, "flashinfer 4452", PACKED_LSE, False),
    (table_width_rounded_down, "flashinfer 4270", PACKED, False),
    (pages_taken_as_adjacent, "FlagGems 3410", PACKED, False),
    (early_tiles_skip_the_window, "aiter 5741", PACKED, False),
]

RIGHT = [
    (good, {}),
    (good_softcap, {}),
    (good_sinks, {}),
    (good_flash, FLASH),
    (good_varlen, PACKED),
    (good_varlen_sinks, PACKED),
    (good_paged, PACKED),
    (good_paged_lse, PACKED_LSE),
]
