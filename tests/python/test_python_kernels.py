import functools
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from kernels_in_python import plain_attention
from support.studies import X, attend, measure, statuses, study_of
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import torchlap
from torchlap.testing import assert_conforms

pytestmark = pytest.mark.reference

MASKED = ["heads=2 q=9 kv=17 mask=middle"]


def drops_mask(q, k, v, attn_mask=None, is_causal=False, scale=None, enable_gqa=False):
    return sdpa(q, k, v, is_causal=is_causal, scale=scale, enable_gqa=enable_gqa)


def raises(q, k, v):
    raise ValueError("no such tile")


def declines(q, k, v):
    raise NotImplementedError("only long sequences")


def test_arguments_are_bound_by_name():
    calls = []

    def flash_like(
        q, /, k, v, dropout_p=0, softmax_scale=None, *, causal=False, window_size=(-1, -1),
        softcap=None, tile=4, finish=torch.clone, **others,
    ):  # fmt: skip
        calls.append((q.shape[1:3], dropout_p, causal, window_size, softcap, tile, others))
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        return finish(sdpa(q, k, v, is_causal=causal, scale=softmax_scale).transpose(1, 2)), None

    kernel = torchlap.kernel(flash_like, layout="bshd")
    results = measure(lambda _: attend(is_causal=True, scale=0.2), "native", kernel + "tile=8")
    assert [(c.backend, c.status) for c in results.cells][1] == ("flash_like+tile=8", "ok")
    assert calls[-1] == ((16, 2), 0.0, True, (-1, -1), None, 8, {})
    assert kernel.describe()["parameters"] == "tile"


def test_a_layout_does_not_keep_a_kernel_from_pairing_by_calls():
    def heads_second(q, k, v):
        return sdpa(*(x.transpose(1, 2) for x in (q, k, v))).transpose(1, 2)

    kernel = torchlap.kernel(heads_second, layout="bshd")
    layers = lambda _: [attend() for _ in range(8)]  # noqa: E731
    results = measure(layers, "native", kernel, pairing="calls", rounds=None, budget=0.2)
    assert results.cells[1].params == {}
    assert "paired_calls" in results.to_json()


def test_a_kernel_fails_or_declines_alone():
    kernels = map(torchlap.kernel, [raises, declines, plain_attention])
    _, failed, skipped, right = measure(attend, "native", *kernels).cells
    assert (failed.status, right.status) == ("failed", "ok")
    assert "ValueError: no such tile" in failed.reason.splitlines()[0]
    assert "in raises" in failed.reason and "in attend" in failed.reason
    assert (skipped.status, skipped.reason) == ("skipped", "only long sequences")


@pytest.mark.parametrize("function", [raises, declines])
def test_a_model_that_falls_back_does_not_pass_for_the_kernel(function):
    def careful(_workload):
        try:
            return attend()
        except RuntimeError:
            return plain_attention(X, X, X, 8**-0.5)

    cell = measure(careful, "native", torchlap.kernel(function)).cells[1]
    assert cell.status == "unused"
    assert "the pipeline caught that" in cell.reason


def test_a_failure_after_a_caught_decline_is_the_pipelines_own():
    def falls_back_and_fails(_workload):
        try:
            return attend()
        except RuntimeError as error:
            plain_attention(X, X, X, 8**-0.5)
            raise ValueError(f"the fallback broke, after {error}") from None

    def rewords(_workload):
        try:
            return attend()
        except RuntimeError:
            raise ValueError("no result") from None

    cell = measure(falls_back_and_fails, "native", torchlap.kernel(declines)).cells[1]
    assert cell.status == "failed"
    assert "the fallback broke" in cell.reason
    cell = measure(rewords, "native", torchlap.kernel(declines)).cells[1]
    assert (cell.status, cell.reason) == ("skipped", "only long sequences")


def test_another_thread_gets_the_kernel_only_when_it_is_handed_over():
    kernel = torchlap.kernel(plain_attention)
    with ThreadPoolExecutor(1) as pool:
        alone = measure(lambda _: pool.submit(attend).result(), "native", kernel)
        given = measure(
            lambda _: pool.submit(torchlap.with_kernel(attend), is_causal=True).result(),
            "native",
            kernel,
            torchlap.kernel(lambda q, k, v, is_causal: sdpa(q, k, v), "not_causal"),
        )
    assert statuses(alone) == ["ok", "unused"]
    assert "torchlap.with_kernel" in alone.cells[1].reason
    assert statuses(given) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize("check", [True, False])
def test_calls_on_other_threads_give_a_warning_and_no_ceiling(check):
    with ThreadPoolExecutor(1) as pool:
        results = measure(
            lambda _: (attend(), pool.submit(attend).result()), "native", "math", check=check
        )
    assert statuses(results) == ["ok", "ok"]
    assert any("other threads" in warning for warning in results.cells[1].warnings)
    assert "attention_share" not in results.cells[0].metrics
    assert "no kernel can give" not in repr(results)


@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_attention_gives_no_ceiling():
    from torch.nn.attention.flex_attention import flex_attention

    results = measure(lambda _: (attend(), flex_attention(X, X, X)), "native", "flash")
    assert statuses(results) == ["ok", "ok"]
    assert "attention_share" not in results.cells[0].metrics
    assert "very same kernel" not in repr(results)


class Layer(torch.nn.Module):
    def forward(self, x):
        return attend(x=x).sin()


@pytest.mark.parametrize("check", [True, False])
def test_a_compiled_model_keeps_no_kernel_and_says_so(check):
    calls = []

    def counted(q, k, v):
        calls.append(q)
        return torch.zeros_like(q)

    torch.compiler.reset()
    model = torch.compile(Layer(), backend="aot_eager")
    results = measure(lambda _: model(X), torchlap.kernel(counted), "native", "math", check=check)
    assert statuses(results) == ["unused", "ok", "unused"]
    assert all("torch.compile" in results.cells[i].reason for i in (0, 2))
    assert not calls
    torch.testing.assert_close(model(X), Layer()(X))


def test_a_partly_compiled_model_warns():
    model = torch.compile(Layer(), backend="aot_eager")
    native, math = measure(lambda _: model(attend()), "native", "math").cells
    assert not any("torch.compile" in warning for warning in native.warnings)
    assert any("did not run on this kernel: code from torch.compile" in w for w in math.warnings)


def test_torch_compile_is_a_backend():
    model, idle = Layer(), Layer()
    compiled = torchlap.compiled(model, backend="aot_eager")
    results = measure(
        lambda _: model(X), "native", compiled, compiled + "math", torchlap.compiled(idle, "idle")
    )
    assert statuses(results) == ["ok", "ok", "ok", "unused"]
    assert "forward" not in vars(model)


def test_a_context_that_compiled_code_does_not_follow_is_unused():
    torch.compiler.reset()
    model = Layer()
    compiled = torchlap.compiled(model, backend="aot_eager")
    results = measure(
        lambda _: model(X), "native", compiled, compiled + sdpa_kernel(SDPBackend.MATH)
    )
    assert statuses(results) == ["ok", "ok", "unused"]
    assert "very same operators as compiled" in results.cells[2].reason


def test_conformance_finds_a_dropped_mask():
    result = torchlap.conform(drops_mask, cases=MASKED)
    assert not result
    assert "without the mask" in result.failures[0].cause
    with pytest.raises(AssertionError, match=r"(?s)without the mask.*cases=\["):
        assert_conforms(drops_mask, cases=MASKED)
    assert assert_conforms("math", cases=MASKED).passed == 1


def test_conformance_keeps_a_traceback_and_needs_a_case_that_ran():
    assert "in raises" in str(torchlap.conform(raises, cases=["q=2 kv=2"]))
    declined = torchlap.conform(declines, cases=["q=2 kv=2"])
    assert (declined.ok, declined.skipped) == (False, {"only long sequences": 1})


def test_gradients_and_the_log_sum_exp_are_checked():
    def with_sums(q, k, v, scale, base=0.0):
        scores = q @ k.mT * scale
        return scores.softmax(-1) @ v, scores.logsumexp(-1) + base

    def detached(q, k, v):
        return sdpa(q, k, v * 0 + v.detach())

    kernel = torchlap.kernel(with_sums, log_sum_exp=True)
    assert torchlap.conform(kernel, cases=["q=5 kv=7 log_sum_exp=1"])
    assert not torchlap.conform(kernel + "base=1", cases=["q=5 kv=7 log_sum_exp=1"])
    assert torchlap.conform(kernel, cases=["q=5 kv=7"], gradients=True)
    assert not torchlap.conform(detached, cases=["q=5 kv=7"], gradients=True)


def test_a_backward_pass_is_checked_by_its_outputs_and_timed_in_whole_runs():
    def step(_workload):
        x = X.clone().requires_grad_()
        return torch.autograd.grad((attend(x=x) + attend(x=x)).sum(), x)

    detached = torchlap.kernel(lambda q, k, v: sdpa(q, k, v.detach()), "detached")
    study = study_of(step, "native", torchlap.kernel(plain_attention), detached, pairing="calls")
    results = study.run()
    assert statuses(results) == ["ok", "ok", "wrong"]
    assert results.comparisons[0].pairing == "runs"
    assert any("computes gradients" in warning for warning in results.cells[1].warnings)


def test_ctrl_c_stops_conformance():
    calls = []

    def interrupted(q, k, v):
        calls.append(q)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        torchlap.conform(interrupted)
    assert len(calls) == 1


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: torchlap.kernel(lambda a, b, c: a), "no tensors named q, k and v"),
        (lambda: torchlap.kernel(lambda q, k, v, plan: q), "its argument 'plan'"),
        (lambda: torchlap.kernel(sdpa), "does not tell its arguments' names"),
        (lambda: torchlap.kernel(torch.ops.aten.scaled_dot_product_attention), "namespace::name"),
        (lambda: torchlap.kernel(raises, "native"), "name of a built-in"),
        (lambda: torchlap.kernel(raises, layout="sbhd"), "must be bhsd or bshd"),
        (lambda: torchlap.conform(raises, without=["tea"]), "tea"),
        (lambda: torchlap.conform("math+tile=2", cases=MASKED), "no parameter 'tile'"),
        (lambda: torchlap.conform(torch.no_grad()), "must be an attention kernel"),
    ],
)
def test_misuse_is_named(misuse, words):
    with pytest.raises(torchlap.InputError, match=words):
        misuse()


def test_a_kernel_that_is_chosen_again_replaces_its_earlier_form():
    study = study_of(attend, "native", torchlap.kernel(raises, "mine"))
    assert statuses(study.run()) == ["ok", "failed"]
    study.backends(["native", torchlap.kernel(plain_attention, "mine")])
    assert statuses(study.run()) == ["ok", "ok"]


def test_a_compiled_module_is_a_kernel():
    class Attention(torch.nn.Module):
        def forward(self, q, k, v, scale):
            return (q @ k.mT * scale).softmax(-1) @ v

    kernel = torchlap.kernel(torch.compile(Attention(), backend="aot_eager"))
    assert statuses(measure(attend, "native", kernel)) == ["ok", "ok"]


def test_a_kernel_is_named_after_its_function():
    assert torchlap.kernel(functools.partial(drops_mask, scale=1.0)).name == "drops_mask"


def test_a_dropped_mask_is_wrong_under_a_model_with_no_port():
    import transformers

    torch.manual_seed(0)
    config = transformers.Gemma3TextConfig(
        vocab_size=64, hidden_size=32, intermediate_size=32, num_hidden_layers=2, head_dim=16,
        num_attention_heads=2, num_key_value_heads=1, sliding_window=4,
    )  # fmt: skip
    model = transformers.Gemma3ForCausalLM(config).eval().requires_grad_(False)
    tokens = torch.randint(64, (2, 12))
    kernels = map(torchlap.kernel, [plain_attention, drops_mask])
    results = measure(lambda _: model(tokens), "native", *kernels)
    assert statuses(results) == ["ok", "ok", "wrong"]
    assert "without the mask" in results.cells[2].reason
    assert results.cells[1].metrics["top1_agreement"] == 100
