"""Studies whose outputs or timed runs could give a false answer."""

import contextlib
import functools
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import torchlap

pytestmark = pytest.mark.reference

X = torch.randn(32, 256, generator=torch.Generator().manual_seed(0))
W = torch.randn(256, 256, generator=torch.Generator().manual_seed(1)) / 16


def measure(pipeline, backends=("default", "fast=on"), **options):
    study = torchlap.Study("case", **{"rounds": 6, "console": False} | options)
    study.pipeline(torch.no_grad()(pipeline)).backends(list(backends))
    return study.workload("one", ["a small cat"]).run()


def statuses(results):
    return [cell.status for cell in results.cells]


def fast(workload):
    return workload.params.get("fast", False)


def net(layers, h=X):
    for _ in range(layers):
        h = torch.tanh(h @ W)
    return h


@pytest.mark.parametrize("huge", [torch.finfo(torch.float32).min, -torch.inf, 3000])
@pytest.mark.parametrize("place", [(slice(None), 0), (0, 0)])
def test_a_few_huge_values_do_not_set_the_limit(huge, place):
    def run(workload):
        out = net(2) * (1.05 if fast(workload) else 1)
        out[place] = huge
        return out

    assert statuses(measure(run)) == ["ok", "wrong"]


def test_the_limit_follows_the_precision_that_ran():
    results = measure(lambda w: net(2) * (1.07 if fast(w) else 1), dtype=torch.bfloat16)
    assert statuses(results) == ["ok", "wrong"]
    autocast = torchlap.Backend("half", lambda: torch.autocast("cpu", torch.bfloat16))
    results = measure(lambda w: net(2).float(), ["default", autocast])
    assert statuses(results) == ["ok", "ok"]
    assert "ok, lossy" in repr(results)


@pytest.mark.parametrize(("blur", "status"), [(0.0, "ok"), (0.2, "wrong")])
def test_images_are_held_to_psnr_and_not_to_a_pixel(blur, status):
    image = torch.rand(1, 3, 64, 64, generator=torch.Generator().manual_seed(2)).bfloat16()

    def run(workload):
        out = image.lerp(image.flip(3), blur * fast(workload))
        out[0, 0, 0, 0] = float(fast(workload))
        return out

    assert statuses(measure(run)) == ["ok", status]


def test_a_pipeline_that_branches_on_its_kernels_name_is_found():
    q = X.view(1, 4, 32, 64)

    class Branching(torchlap.Pipeline):
        def bind(self, cell):
            layers = 1 if cell.backend == "flash" else 3
            return lambda: (F.scaled_dot_product_attention(q, q, q), net(layers))

    study = torchlap.Study("case", rounds=1, console=False).pipeline(Branching).workload("one")
    assert statuses(study.backends(["native", "flash", "math"]).run()) == ["ok", "wrong", "ok"]


def test_a_lossy_kernels_errors_add_up():
    q = X.view(1, 4, 32, 64)

    def rough(q, k, v, scale):
        return (q @ k.mT * scale).softmax(-1) @ v * 0.96

    def run(_workload):
        attend = F.scaled_dot_product_attention
        return functools.reduce(lambda h, _: attend(q * 4, q, h), range(30), q)

    cell = measure(run, ["native", torchlap.kernel(rough, tolerance=0.05)], rounds=1).cells[1]
    assert cell.metrics["call_error"] == pytest.approx(0.04, rel=0.01)
    assert cell.metrics["error"] == pytest.approx(1 - 0.96**30, rel=0.01)
    cell = measure(run, ["native", torchlap.kernel(rough)], rounds=1, quality="error=0.1").cells[1]
    assert (cell.status, cell.reason) == ("too_lossy", "error is 0.706, and the bar is 0.1")


def test_a_baseline_in_training_mode_is_named():
    model = nn.Sequential(nn.Linear(256, 256), nn.Dropout(0.1))
    cell = measure(lambda w: model[0](X) if fast(w) else model(X)).cells[1]
    assert cell.status == "failed"
    assert "the baseline default ran dropout" in cell.reason


def test_a_backend_that_changes_what_is_shared_is_blamed():
    x = X.clone()
    backends = ["default", "threads=1", "fast=on", "fast=off"]
    results = measure(lambda w: x.zero_().clone() if fast(w) else x @ W, backends)
    assert statuses(results) == ["ok", "failed", "wrong", "failed"]
    assert all("changed an input or a weight" in cell.reason for cell in results.cells[1:])


def test_no_error_is_shown_beside_tokens_that_all_differ():
    backends = ["default", "shift=7+tolerance=0.1"]
    cell = measure(lambda w: torch.arange(10) + w.params.get("shift", 0), backends).cells[1]
    assert cell.status == "wrong"
    assert "error" not in cell.metrics


def test_the_answer_says_when_the_outputs_check_nothing():
    assert "the pipeline returns none" in repr(measure(lambda w: (net(1 + fast(w)), None)[1]))
    assert "The outputs are constant" in repr(measure(lambda w: net(1 + fast(w)) * 0))
    assert statuses(measure(lambda w: (net(1 + fast(w)).abs() + 1) / 0)) == ["wrong", "wrong"]


def test_a_run_that_draws_noise_is_checked_again_with_the_same_noise():
    def noisy(first_bad_run):
        runs = itertools.count(1)

        def run(workload):
            noise = torch.randn(32, 256)
            return noise * 0 if fast(workload) and next(runs) >= first_bad_run else net(2, noise)

        return run

    assert statuses(measure(noisy(6))) == ["ok", "wrong"]
    assert statuses(measure(noisy(10**9))) == ["ok", "ok"]


@pytest.mark.parametrize(("late_error", "status"), [(0.04, "ok"), (0.5, "wrong")])
def test_state_between_requests_must_keep_to_the_tolerance(late_error, status):
    errors = itertools.chain([0.01, 0.02], itertools.repeat(late_error))
    run = lambda w: net(2) * (1 + (next(errors) if fast(w) else 0))  # noqa: E731
    assert statuses(measure(run, ["default", "fast=on+tolerance=0.05"])) == ["ok", status]


@pytest.mark.parametrize(("key", "status"), [(str, "wrong"), (lambda prompt: None, "ok")])
def test_a_cache_may_keep_only_what_no_prompt_changes(key, status):
    cached = functools.lru_cache(1)(lambda _key: net(8))
    results = measure(lambda w: net(1, cached(key(w.prompts[0])) if fast(w) else net(8)))
    assert statuses(results) == ["ok", status]


def test_an_output_that_is_computed_when_it_is_read_is_wrong():
    class Deferred(torch.Tensor):
        __torch_function__ = torch._C._disabled_torch_function_impl

        def __new__(cls):
            return torch.Tensor._make_wrapper_subclass(cls, X.shape)

        @classmethod
        def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
            return operator(*(net(8) if isinstance(a, cls) else a for a in args), **(kwargs or {}))

    cell = measure(lambda w: Deferred() if fast(w) else net(8)).cells[1]
    assert (cell.status, "only when it is read" in cell.reason) == ("wrong", True)


def test_a_switch_that_a_context_leaves_changed_is_put_back():
    seen = set()

    @contextlib.contextmanager
    def no_onednn():
        torch.backends.mkldnn.enabled = False
        yield

    def run(workload):
        seen.add((fast(workload), torch.backends.mkldnn.enabled))
        return X

    leaky = torchlap.Backend("leaky", no_onednn, params={"fast": True}, changes_operators=False)
    cell = measure(run, ["default", leaky]).cells[1]
    assert seen == {(False, True), (True, False)}
    assert any("mkldnn.enabled" in warning for warning in cell.warnings)
    assert torch.backends.mkldnn.enabled
