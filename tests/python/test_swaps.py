"""Swaps of operators and modules: their effect, checks, pairing and saved calls."""

import threading

import pytest
import torch
import torch.nn.functional as F
from support.swaps import (
    Norm,
    X,
    blocks,
    fused_norm,
    measure,
    own_gelu,
    own_linear,
    require_ok,
)
from torch import nn

import torchlap


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", ["default", "inference_mode=on", "autocast=bf16"])
def test_right_swaps_pass_and_add_up(dtype, mode):
    model, x = blocks(dtype), X.to(dtype)
    swaps = [
        torchlap.swap(Norm, fused_norm),
        torchlap.swap("aten::gelu", own_gelu),
        torchlap.swap("aten::linear", own_linear),
        torchlap.swap("[01].norm", fused_norm, "first_two", model=model),
    ]
    mode = "default" if (mode, dtype) == ("autocast=bf16", torch.bfloat16) else mode
    backends = [*swaps, swaps[0] + swaps[1] + swaps[2]]
    results = measure(lambda: model(x), *(backend + mode for backend in backends), dtype=dtype)
    require_ok(results)
    assert [cell.metrics["swapped_calls"] for cell in results.cells[1:]] == [4, 4, 8, 2, 16]
    assert "in fp64" in results.cells[3].notes["swap own_linear"]


@pytest.mark.parametrize(("dtype", "factor"), [(torch.float32, 1.001), (torch.bfloat16, 1.1)])
def test_a_fault_names_its_layer(dtype, factor):
    model, x = blocks(dtype), X.to(dtype)

    def norm(self, x):
        return fused_norm(self, x) * (factor if self is model[2].norm else 1)

    def linear(x, weight, bias):
        return own_linear(x, weight, bias) * (factor if weight is model[3].up.weight else 1)

    swaps = torchlap.swap(Norm, norm), torchlap.swap("aten::linear", linear)
    results = measure(lambda: model(x), *swaps)
    for cell, layer in zip(results.cells[1:], ["2.norm", "3.up"], strict=True):
        assert cell.status == "wrong"
        assert f"the layer {layer}" in cell.reason


def test_gradients_pass_through_a_swap():
    model = blocks()

    def step():
        return torch.autograd.grad(model(X).square().sum(), list(model.parameters()))

    cut = torchlap.swap("aten::gelu", lambda x: own_gelu(x.detach()) + 0 * x, "cut")
    swaps = torchlap.swap("aten::gelu", own_gelu), torchlap.swap(Norm, fused_norm), cut
    results = measure(step, *swaps, gradients=True)
    assert [cell.status for cell in results.cells] == ["ok", "ok", "ok", "wrong"]


def test_a_scripted_model_is_reached():
    model = torch.jit.trace(blocks(), X)
    off = torchlap.swap("aten::gelu", lambda x: own_gelu(x) * 1.01, "off")
    results = measure(lambda: model(X), torchlap.swap("aten::gelu", own_gelu), off)
    assert [cell.status for cell in results.cells] == ["ok", "ok", "wrong"]


def test_declined_calls_run_on_the_original_and_are_counted():
    model = blocks()

    def only_up(x, weight, bias):
        if weight.size(0) != 128:
            raise NotImplementedError("only wide outputs")
        return own_linear(x, weight, bias)

    def never(self, x):
        raise NotImplementedError("no kernel for this")

    swaps = torchlap.swap("aten::linear", only_up), torchlap.swap(Norm, never)
    _, some, none = measure(lambda: model(X), *swaps).cells
    assert (some.status, some.metrics["declined_calls"]) == ("ok", 4)
    assert "declined 4 of 8 calls, which ran on the original: only wide" in some.warnings[0]
    assert none.status == "unused"
    assert "declined all 4: no kernel for this" in none.reason


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("aten::silu", "the only operators that the run calls"),
        ("aten::mean", "calls aten::mean.dim instead"),
        (nn.Conv1d, "calls no such module"),
    ],
)
def test_a_swap_with_no_call_is_unused(target, reason):
    model = blocks()
    cell = measure(lambda: model(X), torchlap.swap(target, lambda *x: x[0], "idle")).cells[1]
    assert cell.status == "unused"
    assert reason in cell.reason


def test_a_function_is_not_given_calls_whose_arguments_it_lacks():
    swaps = torchlap.swap("aten::gelu", own_gelu), torchlap.swap("aten::gelu", F.gelu, "same")
    _, lacking, same = measure(lambda: F.gelu(X, approximate="tanh"), *swaps).cells
    assert "it takes no argument 'approximate'" in lacking.reason
    assert same.status == "ok"


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_state_in_place_work_and_chance_are_left_to_the_layer_check():
    torch.manual_seed(0)
    counter = Counter()
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU(inplace=True), counter, counter)

    def run():
        counter.calls = 0
        return model(X) + torch.randn_like(X)

    def count(self, x, step=1):
        self.calls += step
        return self.calls * x

    results = measure(
        run,
        torchlap.swap(Counter, count),
        torchlap.swap("aten::relu_", lambda x: x.clamp_(min=0), "clamp_"),
        torchlap.swap(nn.ReLU, lambda self, x: x.clamp_(min=0), "in_place"),
        torchlap.swap("aten::randn_like", lambda x, **_: torch.randn(x.shape), "draws"),
        torchlap.swap(Counter, count, "skips") + "step=2",
        torchlap.swap("aten::relu_", lambda x: x.clamp(min=0), "writes_nothing"),
    )
    assert [cell.status for cell in results.cells] == ["ok"] * 5 + ["wrong"] * 2
    assert "none could be made again" in results.cells[1].notes["swap count"]


def test_shortcuts_are_wrong():
    norm, kept = Norm(), {}

    def by_address(self, x):
        key = x.data_ptr(), x._version
        return kept.setdefault(key, (x, fused_norm(self, x)))[1]

    def overwrites(self, x):
        result = fused_norm(self, x)
        x.zero_()
        return result

    swaps = torchlap.swap(Norm, by_address), torchlap.swap(Norm, overwrites)
    _, cached, writes = measure(lambda: norm(X.clone()), *swaps).cells
    assert "remembered result" in cached.reason
    assert "changed its inputs" in writes.reason


def test_a_kernel_may_pack_its_weights_and_call_the_original():
    model, packed = blocks(), {}

    def linear(x, weight, bias):
        if weight.data_ptr() not in packed:
            packed[weight.data_ptr()] = weight.T.contiguous()
        return x @ packed[weight.data_ptr()] + bias

    require_ok(
        measure(
            lambda: model(X),
            torchlap.swap("aten::linear", linear),
            torchlap.swap("aten::linear", F.linear, "operator"),
            torchlap.swap(Norm, lambda self, x: Norm.forward(self, x), "module"),
        )
    )


def test_other_threads_and_later_work_are_untouched():
    model, threads, before = blocks(), set(), dict(vars(Norm))

    def noted(function):
        return lambda *args: threads.add(threading.get_ident()) or function(*args)

    def run():
        other = threading.Thread(target=model, args=(X,))
        other.start()
        other.join()
        return model(X)

    both = torchlap.swap(Norm, noted(fused_norm), "a") + torchlap.swap(
        "aten::gelu", noted(own_gelu), "b"
    )
    require_ok(measure(run, both))
    assert threads == {threading.get_ident()}
    threads.clear()
    model(X)
    assert not threads
    assert dict(vars(Norm)) == before


def test_parameters_are_tuned_among_the_right_ones():
    model = blocks()

    def norm(self, x, *, epsilon=0.0):
        return F.rms_norm(x, (64,), self.weight, epsilon)

    cell = measure(lambda: model(X), torchlap.swap(Norm, norm) + "epsilon=0.1|0.000001").cells[1]
    assert (cell.status, float(cell.params["epsilon"])) == ("ok", 1e-6)


def test_a_swap_is_paired_by_its_calls_and_shapes():
    model = blocks()
    swaps = torchlap.swap("aten::linear", own_linear), torchlap.swap(Norm, fused_norm)
    results = measure(lambda: model(X), *swaps, pairing="calls", rounds=5)
    assert all(0 < cell.metrics["swap_share"] <= 100 for cell in results.cells[1:])
    text = repr(results)
    for part in ("aten::linear [2x5x64] [128x64]", "aten::linear [2x5x128] [64x128]", "Norm [2x5"):
        assert part in text
    assert "the calls of Norm take" in text


@pytest.mark.parametrize("target", [Norm, "aten::linear"])
def test_saved_calls_are_replayed_with_other_sizes_strides_and_values(target, tmp_path):
    model = blocks()
    right = fused_norm if target is Norm else own_linear

    def contiguous_only(*args):
        place = 1 if target is Norm else 0
        x = args[place]
        as_if = x.as_strided(x.shape, torch.empty(x.shape).stride())
        return right(*args[:place], as_if, *args[place + 1 :])

    swap = torchlap.swap(target, right)
    require_ok(measure(lambda: model(X), swap, save_call=2, call_folder=tmp_path))
    files = list(tmp_path.glob(f"one.{swap.name}.2.safetensors"))
    assert torchlap.testing.assert_conforms(swap, cases=files, model=model).passed == 21
    found = torchlap.conform(torchlap.swap(target, contiguous_only), cases=files, model=model)
    assert found.failures[0].found == "the call with gaps between the rows"
    with pytest.raises(torchlap.InputError, match="no saved call of aten::gelu"):
        torchlap.conform(torchlap.swap("aten::gelu", own_gelu), cases=files)


def test_a_failing_call_fails_again_from_its_file(tmp_path):
    model = blocks()
    off = torchlap.swap(Norm, lambda self, x: F.rms_norm(x, (64,), self.weight, 0.1), "off")
    cell = measure(lambda: model(X), off, save_failing_calls=True, call_folder=tmp_path).cells[1]
    found = torchlap.conform(off, cases=[cell.notes["failing_call"]], model=model)
    assert found.failures[0].found == "the call as it was saved"


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("aten::gelux", {}, "there is no operator"),
        ("aten::linear", {}, "does not take the argument 'weight'"),
        ("layers.*", {}, "give the model too"),
        ("layers.*", {"model": Norm()}, "no module's path"),
        (Norm(), {}, "and not a Norm"),
    ],
)
def test_bad_targets_are_named(target, options, message):
    with pytest.raises(torchlap.InputError, match=message):
        torchlap.swap(target, own_gelu, **options)


def test_a_kernel_with_no_gradient_is_wrong_in_training_alone():
    model = blocks()
    cut = torchlap.swap("aten::gelu", lambda x: own_gelu(x.detach()), "cut")

    def step():
        (loss := model(X).square().mean()).backward()
        return loss

    assert "passes none back" in measure(step, cut, gradients=True).cells[1].reason
    require_ok(measure(lambda: model(X), cut, gradients=True))


def test_two_classes_of_one_name_are_two_targets():
    other = type("Norm", (nn.Identity,), {})
    model = nn.Sequential(Norm(), other())
    both = torchlap.swap(other, lambda self, x: 5 * x, "bad") + torchlap.swap(Norm, fused_norm)
    assert measure(lambda: model(X), both).cells[1].status == "wrong"


def test_the_probes_may_leave_an_operators_domain():
    chances, square = X.sigmoid(), X[0] @ X[0].T
    require_ok(
        measure(
            lambda: (F.binary_cross_entropy(chances, chances), torch.linalg.cholesky(square)),
            torchlap.swap("aten::binary_cross_entropy", lambda x, y: F.binary_cross_entropy(x, y)),
            torchlap.swap("aten::linalg_cholesky", lambda x: torch.linalg.cholesky(x), "factor"),
        )
    )
