"""Each program's CUDA path on the stand-in, whose kernels compute nothing."""

import json
import shutil
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def dry_run(measure, stand_in):
    def run_command(line, *more, **options):
        flags = ("--device", "cuda", "--no-verify", "--budget", 0.02)
        return measure("torchlap", *line.split(), *more, *flags, env=stand_in, **options)

    return run_command


def not_ok(results):
    return {(c["workload"], c["backend"]) for c in results["cells"] if c["status"] != "ok"}


@pytest.mark.parametrize("timer", ["host", "event", "graph"])
def test_llm_samples_on_padded_batches_and_a_long_context(dry_run, tmp_path, timer):
    results = dry_run(f"llm --max-new-tokens 3 --temperature 1 --top-p 0.9 --timer {timer}")
    assert not_ok(results) == {("batch", "flash")}
    long = next(c for c in results["cells"] if c["workload"] == "long")
    assert long["metrics"]["prompt_tokens"]["value"] == 2045
    for report in ("results.json", "results.md", "report.html"):
        assert (
            "stand-in: no GPU, and the times mean nothing"
            in (tmp_path / "out" / report).read_text()
        )


@pytest.mark.parametrize("flags", ["--pairing calls", "--timer graph"])
def test_llm_compiles(dry_run, flags):
    results = dry_run(f"llm --compile --max-new-tokens 4 --backends native,flash_varlen {flags}")
    assert not not_ok(results)
    assert {c["metrics"]["compiled"]["value"] for c in results["cells"]} == {1}
    assert any("paired_calls" in c for c in results["cells"]) == ("calls" in flags)


def test_a_run_that_gives_cudnn_many_shapes_says_so(dry_run):
    results = dry_run("llm --max-new-tokens 10 --backends native,cudnn,efficient")
    warned = {c["backend"] for c in results["cells"] if "DEPRIORITIZED" in str(c.get("warnings"))}
    assert warned == {"native", "cudnn"}


@pytest.mark.parametrize("timer", ["event", "graph"])
def test_diffusion(dry_run, timer):
    results = dry_run(f"diffusion --steps 2 --negative-prompt mist --timer {timer}")
    assert {backend for _, backend in not_ok(results)} == {"flash_hub", "flash_varlen_hub"}


def test_batching(dry_run):
    backends = "flash_varlen,native,efficient,padded"
    results = dry_run(f"batching --samples 4 --max-new-tokens 4 --compile --backends {backends}")
    assert not not_ok(results)
    assert [c["metrics"]["compiled"]["value"] for c in results["cells"]] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("cases", "backends"), [("attention", "efficient"), ("convolution", "cudnn")]
)
def test_kernels_are_timed_without_launch_gaps(dry_run, cases, backends):
    results = dry_run(
        f"kernels --backends native,{backends} --input-file", EXAMPLES / f"cases/{cases}.txt"
    )
    assert not not_ok(results)
    assert {c["notes"]["launch_gaps"] for c in results["cells"]} == {"removed"}


class Attention(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(x, x, x)


def test_module_and_suite(dry_run, tmp_path):
    torch.jit.script(Attention()).save(str(tmp_path / "a.pt"))
    assert not not_ok(dry_run("module a.pt --input=1x2x64x64xf16 --backends flash,efficient"))
    step = {"name": "attend", "file": "a.pt", "inputs": ["1x2x64x64xf16"]}
    (tmp_path / "suite.json").write_text(json.dumps({"format": 1, "modules": [step]}))
    assert not not_ok(dry_run("suite suite.json"))


def test_no_backend_passes_its_check(measure, stand_in):
    line = "llm --device cuda --max-new-tokens 2 --max-length 64 --rounds 1"
    results = measure("torchlap", *line.split(), env=stand_in, status=1)
    assert {c["status"] for c in results["cells"]} == {"wrong", "skipped"}


@pytest.mark.parametrize("isolate", ["worker", "backend"])
@pytest.mark.parametrize(("other", "gaps"), [("waits=off", "removed"), ("waits=on", "kept")])
def test_all_backends_lose_their_launch_gaps_or_none(measure, stand_in, isolate, other, gaps):
    flags = f"--launch-gaps remove --rounds 2 --isolate {isolate} --backends ms=0,ms=0+{other}"
    results = measure("misbehaving", "--device=cuda", "--no-verify", *flags.split(), env=stand_in)
    assert [c["notes"]["launch_gaps"] for c in results["cells"]] == [gaps, gaps]


def test_builds_that_take_turns_keep_their_launch_gaps_together(run, build, stand_in, tmp_path):
    plain = build / "bin/misbehaving"
    waits = shutil.copy(plain, tmp_path / "waits")
    compare = "compare --run --one-at-a-time --max-launches 1 --allow-unresolved --threshold 100000"
    flags = "--device cuda --no-verify --launch-gaps remove --rounds 2 --backends ms=0"
    run(
        "torchlap",
        *compare.split(),
        plain,
        waits,
        "--out",
        "out",
        "--",
        *flags.split(),
        env=stand_in,
    )
    cells = json.loads((tmp_path / "out/results.json").read_text())["cells"]
    assert [c["notes"]["launch_gaps"] for c in cells] == ["kept", "kept"]


def test_the_recorder(run, stand_in):
    assert "stand-in" in run("example_live_server", env=stand_in).stdout


def test_the_google_benchmark_helpers(run, stand_in):
    flags = ("--benchmark_format=json", "--benchmark_min_time=5x")
    out = run("example_google_benchmark", *flags, env=stand_in).stdout
    *cells, product = json.loads(out)["benchmarks"]
    assert product["real_time"] == pytest.approx(7000, rel=0.2)  # ns, as any product takes here
    # A study's cells are checked first, and no attention can pass that here.
    assert [cell["error_message"].split(":")[0] for cell in cells] == ["wrong"] * 6
