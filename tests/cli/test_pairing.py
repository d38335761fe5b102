import json

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

BY_CALLS = ("--device", "cpu", "--threads", 1, "--pairing", "calls", "--rounds", 2)
LLM = ("torchlap", "llm", "--max-new-tokens", 4, "--prompt-length", 16)


class Layers(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for _ in range(6):
            x = nn.functional.scaled_dot_product_attention(x, x, x)
        return x


def parts(cell):
    return {part["part"] for part in cell["paired_calls"]["parts"]} - {"after attention"}


@pytest.mark.parametrize("isolate", ["worker", "none"])
def test_a_language_model_is_paired_by_calls(measure, isolate):
    backends = "native,math,flash_varlen,math+kv_cache=off"
    results = measure(*LLM, *BY_CALLS, "--backends", backends, "--isolate", isolate)
    assert [c["pairing"] for c in results["comparisons"]] == 2 * ["calls", "calls", "runs"]
    for cell in results["cells"]:
        assert len(cell["samples_s"]) == 2
        if cell["backend"] in ("math", "flash_varlen"):
            assert parts(cell) == {"prefill", "decode", "planning"}
        elif cell["backend"] != "native":
            assert "more than its attention kernel" in " ".join(cell["warnings"])


def test_torchscript_is_paired_by_calls(measure, tmp_path):
    torch.jit.script(Layers()).save(str(tmp_path / "layers.pt"))
    module = ("torchlap", "module", "layers.pt", "--input", "1x2x16x8xf32")
    results = measure(*module, *BY_CALLS, "--backends", "native,math")
    assert results["comparisons"][0]["pairing"] == "calls"
    assert parts(results["cells"][1]) == {"attention"}


def test_report_merge_and_resume_redo_the_analysis(measure, run, tmp_path):
    job = (*LLM, *BY_CALLS, "--backends", "native,math")
    results = measure(*job)
    assert measure(*job, "--resume")["comparisons"] == results["comparisons"]

    (tmp_path / "bare.json").write_text(json.dumps({**results, "comparisons": []}))
    for command in ("report", "merge"):
        run("torchlap", command, "bare.json", "--out", command)
        again = json.loads((tmp_path / command / "results.json").read_text())
        assert again["comparisons"] == results["comparisons"]


def test_separate_processes_cannot_pair_calls(run):
    done = run(*LLM, *BY_CALLS, "--isolate", "backend", status=2)
    assert "two kernels in one process" in done.stderr
