import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support.studies import X, attend, measure, statuses, study_of
from torch.nn.attention import SDPBackend, sdpa_kernel

import torchlap

pytestmark = pytest.mark.reference


def test_context_managers_are_backends_and_an_idle_one_is_unused():
    results = measure(
        attend,
        "native",
        sdpa_kernel(SDPBackend.MATH),
        torch.inference_mode(),
        torchlap.Backend("idle", contextlib.nullcontext),
        torchlap.Backend("trusted", contextlib.nullcontext(), changes_operators=False),
    )
    assert {cell.backend: cell.status for cell in results.cells} == {
        "native": "ok",
        "sdpa_kernel(MATH)": "ok",
        "inference_mode": "ok",
        "idle": "unused",
        "trusted": "ok",
    }
    assert "very same operators as native" in results.cells[3].reason
    assert results.exit_status() == 1
    assert "idle" not in [comparison.backend for comparison in results.comparisons]
    assert torch.backends.cuda.flash_sdp_enabled()


def test_an_idle_context_is_found_beside_any_earlier_backend_that_lacks_it():
    idle = torchlap.Backend("idle", contextlib.nullcontext)
    results = measure(attend, "native", "math", idle + "math")
    assert statuses(results) == ["ok", "ok", "unused"]
    assert "very same operators as math" in results.cells[2].reason


def test_two_contexts_may_lead_to_the_same_operators():
    again = torchlap.Backend("again", sdpa_kernel(SDPBackend.MATH))
    assert statuses(measure(attend, "native", sdpa_kernel(SDPBackend.MATH), again)) == ["ok"] * 3


def test_a_context_with_no_other_backend_in_its_process_warns():
    (cell,) = measure(attend, torchlap.Backend("idle", contextlib.nullcontext)).cells
    assert any("needs another backend in the same process" in text for text in cell.warnings)


@pytest.mark.parametrize("backend", ["autocast=bf16", torch.autocast("cpu")])
def test_each_call_under_autocast_converts_the_weights(backend):
    weight = torch.eye(8, requires_grad=True)
    stale = []

    def run(_workload):
        with torch.no_grad():
            weight.neg_()
        stale.append((torch.eye(8) @ weight)[0, 0].item() != weight[0, 0].item())

    assert statuses(measure(run, backend, min_warm_up=0.05)) == ["ok"]
    assert stale and not any(stale)


def test_a_context_is_named_after_a_list_too():
    both = sdpa_kernel([SDPBackend.MATH, SDPBackend.FLASH_ATTENTION])
    assert measure(attend, both).cells[0].backend == "sdpa_kernel(MATH FLASH_ATTENTION)"


def test_an_idle_baseline_is_named_and_a_context_may_meet_itself():
    idle = torchlap.Backend("idle", contextlib.nullcontext)
    results = measure(attend, idle, idle, "default")
    assert statuses(results) == ["ok"] * 3
    assert "may have had no effect" in results.cells[2].warnings[-1]


def test_a_context_that_cannot_be_seen_to_reach_the_work_warns():
    with ThreadPoolExecutor(1) as pool:
        results = measure(lambda _: pool.submit(attend).result(), "default", torch.autocast("cpu"))
    assert "do not reach other threads" in results.cells[1].warnings[-1]


def test_nothing_is_timed_after_a_context_failed_to_end():
    @contextlib.contextmanager
    def stuck():
        yield
        raise OSError("cannot undo")

    results = measure(attend, "native", stuck(), "math")
    assert statuses(results) == ["failed"] * 3
    assert "may still be in force" in results.cells[2].reason
    assert statuses(measure(attend)) == ["ok"]


def study_of_layers(dtype):
    """Also gives the model. The context manager `broken` zeroes its output."""
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8).to(dtype).requires_grad_(False)
    backends = [
        torchlap.Backend("broken", lambda: model.register_forward_hook(lambda *call: call[2] * 0)),
        torchlap.Backend("inference", torch.inference_mode),
    ]
    chosen = [backend + "dtype=bf16" for backend in backends]
    return study_of(lambda _: model(X.to(dtype)), "default", *chosen), model


def test_a_study_that_is_made_again_patches_its_own_model():
    study, _ = study_of_layers(torch.float32)
    study.study_for_dtype(lambda dtype: study_of_layers(dtype)[0])
    assert statuses(study.run()) == ["ok", "wrong", "ok"]


def test_autocast_does_not_pass_for_a_copy_in_its_dtype():
    def make(dtype):
        weight = X[0, 0].to(dtype)

        def run(_workload, lap):
            lap.note("weights", str(weight.dtype))
            return weight @ weight.mT

        autocast = torchlap.Backend("cast", lambda: torch.autocast("cpu", torch.bfloat16))
        return study_of(run, "default", autocast + "dtype=bf16")

    cell = make(torch.float32).study_for_dtype(make).run().cells[1]
    assert cell.notes["weights"] == "torch.bfloat16"


@pytest.mark.parametrize("follows_cell", [False, True])
def test_a_context_manager_that_misses_the_copy_is_unused(follows_cell):
    study, model = study_of_layers(torch.float32)
    models = {torch.float32: model, torch.bfloat16: study_of_layers(torch.bfloat16)[1]}

    class Both(torchlap.Pipeline):
        def bind(self, cell):
            return lambda: models[cell.dtype](X.to(cell.dtype))

    if follows_cell:
        study.pipeline(Both())
    else:
        study.pipeline_for_dtype(lambda dtype: lambda _: models[dtype](X.to(dtype)))
    results = study.run()
    assert statuses(results) == ["ok", "unused", "ok"]
    assert "study_for_dtype" in results.cells[1].reason


def test_a_kernel_under_a_context_manager_is_not_the_very_same():
    assert "very same kernel" in repr(measure(attend, "native", "flash"))
    results = measure(
        attend, "native", torchlap.Backend("inference", torch.inference_mode) + "flash"
    )
    assert statuses(results) == ["ok", "ok"]
    assert "very same kernel" not in repr(results)
