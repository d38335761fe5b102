"""Kernels as their makers publish them: torch's own, and imitations of those that need a GPU."""

import math

import pytest
import torch
import transformers
from support.studies import attend, measure, statuses
from torch.nn.attention.varlen import varlen_attn

import torchlap

pytestmark = pytest.mark.reference


def flash(q, k, v, scale=None, left=-1, right=-1, sinks=None):
    """On [tokens, heads, dim], aligned bottom-right. With no key, the log-sum-exp is +inf."""
    k, v = (x.repeat_interleave(q.size(1) // k.size(1), 1).double() for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.double(), k)
    scores = scores * (q.size(-1) ** -0.5 if scale is None else scale)
    age = torch.arange(len(k) - len(q), len(k))[:, None] - torch.arange(len(k))
    hidden = ((age > left) & (left >= 0)) | ((-age > right) & (right >= 0))
    scores = scores.masked_fill(hidden, -math.inf)
    sums = scores.logsumexp(-1)
    if sinks is not None:
        sums = torch.logaddexp(sums, sinks.double()[:, None])
    sums = sums.masked_fill(sums.isneginf(), math.inf)
    output = torch.einsum("hqk,khd->qhd", (scores - sums[..., None]).exp(), v)
    return output.to(q.dtype), sums.float()


def each_sequence(q, k, v, **options):
    results = [flash(*one, **options) for one in zip(q, k, v, strict=True)]
    return tuple(torch.stack(part) for part in zip(*results, strict=True))


def assert_passes(kernel, *cases):
    found = torchlap.conform(kernel, cases=list(cases))
    assert found.passed == len(cases), found


def finite_mask(q, k, v, scale, attn_mask=None):
    """As torch 2.11 gives cuDNN a bool mask."""
    scores = q.float() @ k.float().mT * scale
    if attn_mask is not None:
        scores = scores + torch.where(attn_mask, 0.0, -65504.0)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


def sees_one_pad(q, k, v, scale, attn_mask=None):
    if attn_mask is not None:
        attn_mask = attn_mask | (torch.arange(k.size(2)) == 0)
    return finite_mask(q, k, v, scale, attn_mask)


@pytest.mark.parametrize("first", [True, False])
def test_the_rows_of_left_padding_need_only_be_finite(first):
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=2, vocab_size=100)
    model = transformers.AutoModelForCausalLM.from_config(config).bfloat16().eval()
    ids, mask = (
        torch.randint(1, 100, (2, 12)),
        (torch.arange(12) >= torch.tensor([[7], [0]])).long(),
    )

    def generate(_workload):
        return model.generate(input_ids=ids, attention_mask=mask, max_new_tokens=2, pad_token_id=0)

    backends = [torchlap.kernel(finite_mask), "math"][:: 1 if first else -1]
    results = measure(generate, *backends, torchlap.kernel(sees_one_pad), dtype=torch.bfloat16)
    assert statuses(results) == ["ok", "ok", "wrong"]


def test_conformance_still_wants_zeros_for_a_query_with_no_key():
    case = "batch=2 q=12 kv=12 mask=left causal=top_left"
    assert not torchlap.conform(torchlap.kernel(finite_mask), cases=[case]).ok


def test_a_kernel_with_no_causal_flag_is_said_to_get_a_mask():
    kernel = torchlap.kernel(finite_mask)
    for causal in (False, True):
        cell = measure(lambda _, causal=causal: attend(is_causal=causal), "native", kernel).cells[1]
        assert any("as a whole mask" in warning for warning in cell.warnings) == causal


def test_the_log_sum_exp_of_no_key_may_be_either_infinity():
    def flash2(q, k, v, softmax_scale=None, causal=False, lost=0):
        output, sums = each_sequence(q, k, v, scale=softmax_scale, right=0 if causal else -1)
        return output, sums.nan_to_num(posinf=0) if lost else sums

    kernel = torchlap.kernel(flash2, layout="bshd", align="bottom_right", log_sum_exp=True)
    case = "layout=bshd q=9 kv=4 causal=bottom_right log_sum_exp=1"
    assert_passes(kernel, case)
    assert not torchlap.conform(kernel + "lost=1", cases=[case]).ok


@pytest.mark.parametrize(
    "reshape",
    [lambda sums: sums[..., None], lambda sums: torch.nn.functional.pad(sums, (0, 23))],
    ids=["cudnn", "efficient"],
)
def test_the_log_sum_exp_may_have_the_shapes_of_libtorchs_operators(reshape):
    def operator(q, k, v):
        output, sums = each_sequence(q, k, v)
        return output, reshape(sums)

    kernel = torchlap.kernel(operator, layout="bshd", log_sum_exp=True)
    assert_passes(kernel, "layout=bshd batch=2 heads=3 q=9 kv=4 log_sum_exp=1")


def test_torchs_varlen_attn_is_bound():
    def flash_forward(q, k, v, q_offsets, kv_offsets, _q, _k, _p, causal, _debug, **options):
        left, right = (options.get(f"window_size_{side}", -1) for side in ("left", "right"))
        split = [
            x.tensor_split(at[1:-1].tolist())
            for x, at in ((q, q_offsets), (k, kv_offsets), (v, kv_offsets))
        ]
        scale = options.get("scale")
        parts = [
            flash(*one, scale, left, 0 if causal else right) for one in zip(*split, strict=True)
        ]
        outputs, sums = zip(*parts, strict=True)
        return torch.cat(outputs), torch.cat(sums, 1), *(torch.empty(0) for _ in range(3))

    with torch.library._scoped_library("aten", "IMPL") as aten:
        aten.impl("_flash_attention_forward", flash_forward, "CPU")
        packed = "layout=varlen batch=3 heads=4 q=5 kv=11"
        assert_passes(
            torchlap.kernel(varlen_attn),
            f"{packed} group=2",
            f"{packed} causal=bottom_right",
            f"{packed} causal=bottom_right window=3",
        )
        results = measure(lambda _: attend(is_causal=True), "native", torchlap.kernel(varlen_attn))
        assert statuses(results) == ["ok", "ok"]


def test_flash_attention_4_takes_windows_and_sinks():
    def flash_attn_func(
        q, k, v, softmax_scale=None, causal=False, window_size=(None, None), learnable_sink=None
    ):
        assert all(side is None or side >= 0 for side in window_size)
        assert learnable_sink is None or learnable_sink.dtype == q.dtype
        left = -1 if window_size[0] is None else window_size[0]
        return each_sequence(
            q, k, v, scale=softmax_scale, left=left, right=0 if causal else -1, sinks=learnable_sink
        )

    kernel = torchlap.kernel(flash_attn_func, layout="bshd", align="bottom_right")
    dense = "layout=bshd dtype=bf16 heads=2 q=9 kv=20"
    assert_passes(kernel, dense, f"{dense} causal=bottom_right window=4", f"{dense} sinks=1")
    assert "s_aux (sinks)" in torchlap.kernel(lambda q, k, v, s_aux=None: q).describe()["binds"]


def test_flashinfers_decode_gets_one_query():
    def single_decode_with_kv_cache(
        q, k, v, kv_layout="NHD", use_tensor_cores=False, window_left=-1, sm_scale=None
    ):
        assert q.dim() == 2
        return flash(q[None], k, v, sm_scale, window_left)[0][0]

    kernel = torchlap.kernel(single_decode_with_kv_cache)
    step = "layout=varlen batch=2 heads=4 group=2 q=1 kv=11"
    assert_passes(kernel, step, f"{step} causal=bottom_right window=3")
    prefill = measure(attend, "native", kernel).cells[1]
    assert prefill.status == "skipped"
    assert "more than one query" in prefill.reason


def test_a_known_refusal_declines_from_python_too():
    def refuses(q, k, v):
        raise RuntimeError("Paged KV cache block size must be divisible by 256")

    assert statuses(measure(attend, "native", torchlap.kernel(refuses))) == ["ok", "skipped"]
