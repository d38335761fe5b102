"""Swaps under torch.compile."""

import time
from collections import Counter as Counts

import pytest
import torch
import torch.nn.functional as F
from support.swaps import Block, Norm, X, blocks, fused_norm, measure, own_gelu, require_ok
from torch import nn

import torchlap


class Attends(Block):
    def forward(self, x):
        heads = x.view(2, 5, 4, 16).transpose(1, 2)
        attended = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return super().forward(x + attended.transpose(1, 2).reshape(x.shape))


def through_numpy(x):
    return own_gelu(torch.from_numpy(x.numpy().copy()))


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_kernels_are_compiled_in_and_kept_apart(compiler):
    torch.manual_seed(0)
    torch.compiler.reset()
    model = nn.Sequential(Attends(), Attends()).eval()
    plain = torchlap.compiled(list(model), backend=compiler)
    right = [
        torchlap.swap(Norm, fused_norm),
        torchlap.swap("aten::gelu", own_gelu),
        torchlap.swap("aten::gelu", through_numpy),
        "math",
    ]
    wrong = [
        torchlap.swap(Norm, lambda self, x: fused_norm(self, x) * 1.01, "norm_off"),
        torchlap.swap("aten::gelu", lambda x: own_gelu(x) * 1.01, "gelu_off"),
    ]
    kernels = wrong + right if compiler == "aot_eager" else wrong[1:] + right
    results = measure(lambda: model(X), *(plain + kernel for kernel in kernels), plain)
    for cell in results.cells:
        assert cell.status == ("wrong" if "_off" in cell.backend else "ok"), cell.reason
        if "_off" in cell.backend:
            assert "in the layer 0." in cell.reason
            assert cell.metrics["error"] > 1e-4
    assert "is compiled in" in results.cell("one", "compiled+own_gelu").notes["swap own_gelu"]
    assert results.cell("one", "compiled+through_numpy").metrics["swapped_calls"] == 2


def test_blocks_that_are_compiled_one_by_one_are_paired():
    model = blocks()
    plain = torchlap.compiled(list(model), backend="aot_eager")
    study = torchlap.Study("blocks", console=False, pairing="calls", rounds=5)
    study.pipeline(torch.no_grad()(lambda _: model(X)))
    results = study.backends([plain, plain + torchlap.swap(Norm, fused_norm)]).run()
    require_ok(results)
    assert "compiled blocks" in repr(results)


def test_a_compilation_is_never_timed_as_warm():
    torch.compiler.reset()

    def slow_compiler(graph, inputs):
        time.sleep(0.3)
        return graph

    double = torch.compile(lambda x: 2 * x, backend=slow_compiler, dynamic=False)

    class Changing(torchlap.Trial):
        def reset(self):
            self.x = torch.ones(next(sizes))

        def run(self, lap):
            time.sleep(0.12)
            return double(self.x)[0]

    class Once(torchlap.Pipeline):
        def bind(self, cell):
            return Changing()

    sizes = iter([4] * 8 + [5] * 10**6)
    cell = torchlap.Study("late", rounds=8, console=False).pipeline(Once).run().cells[0]
    assert any("compiled during timing" in warning for warning in cell.warnings)
    assert len(cell.samples_s) == 8


def through_a_counter(counts, name):
    def kernel(x):
        counts[name] += 1
        return through_numpy(x)

    return torchlap.swap("aten::gelu", kernel, name)


@pytest.mark.parametrize("check", [True, False])
def test_in_rounds_of_calls_each_compiled_backend_runs_its_own_kernels(check):
    torch.compiler.reset()
    model, counts, seen = blocks(), Counts(), set()
    plain = torchlap.compiled(list(model), backend="aot_eager")

    def run(workload):
        counts.clear()
        result = model(X)
        seen.add((workload.params.get("tolerance", 0.0), +counts == Counts(second=4)))
        return result

    backends = [plain, plain + torchlap.swap("norm", fused_norm, model=model)]
    backends.append(plain + through_a_counter(counts, "second") + "tolerance=0.5")
    study = torchlap.Study("blocks", console=False, pairing="calls", rounds=2, check=check)
    results = study.pipeline(torch.no_grad()(run)).backends(backends).run()
    require_ok(results)
    assert (0.0, True) not in seen
    assert not any("not paired" in warning for warning in results.cells[1].warnings)


@pytest.mark.parametrize("first", [True, False])
def test_a_model_that_the_user_compiled_is_never_timed_without_its_swap(first):
    torch.compiler.reset()
    model = torch.compile(blocks(), backend="aot_eager")
    doubled = torchlap.swap(Norm, lambda self, x: 2 * fused_norm(self, x), "doubled")
    outputs = {}

    class Notes(torchlap.Pipeline):
        def bind(self, cell):
            sums = outputs.setdefault(cell.backend, set())
            return torch.no_grad()(lambda: sums.add(round(model(X).sum().item(), 2)))

    study = torchlap.Study("own", console=False, rounds=3, check=False).pipeline(Notes)
    require_ok(study.backends([doubled, "default"][:: 1 if first else -1]).run())
    assert len(outputs["default"]) == len(outputs["doubled"]) == 1
    assert outputs["default"] != outputs["doubled"]
