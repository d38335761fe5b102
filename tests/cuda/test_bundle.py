import os
import re
import subprocess
from pathlib import Path

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def bundle(build, stand_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    call(ROOT / "scripts/make-gpu-bundle.sh", build, folder / "bundle.tar.gz")
    call("tar", "xzf", "bundle.tar.gz", cwd=folder)

    def run_parts(out, *parts, **variables):
        done = subprocess.run(
            [folder / "torchlap-gpu-bundle/run.sh", *parts],
            env={**os.environ, "OUT": str(out), **variables},
            capture_output=True,
            text=True,
        )
        return done.returncode, (out / "summary.md").read_text()

    return run_parts


def test_the_default_run_passes_but_for_what_needs_hardware(bundle, stand_in, tmp_path):
    flags = "--no-verify --budget 0.01"
    status, summary = bundle(tmp_path, FLAGS=flags, **stand_in)
    outcomes = dict(re.findall(r"^\| `(\w+)` \| ([^|]+?) \|", summary, re.M))
    assert list(outcomes)[:6] == ["selftest", "tests", "conform", "do_bench", "llm", "diffusion"]
    for part in ("selftest", "conform", "do_bench"):
        del outcomes[part]
    for peer in ("transformers", "diffusers"):
        assert outcomes.pop(peer) == "not installed"
    assert set(outcomes.values()) == {"passed"}, summary
    assert status == 1
    assert "stand-in" in summary.splitlines()[0]
    quick = f"{flags} --max-new-tokens 3"
    assert bundle(tmp_path, "llm_compiled", "batching", FLAGS=quick, **stand_in)[0] == 0


def test_with_no_gpu_it_fails_unless_the_cpu_was_asked_for(bundle, tmp_path):
    status, summary = bundle(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert status == 2
    assert "cuda is not available" in summary
    assert bundle(tmp_path, "tests", CUDA_VISIBLE_DEVICES="", DEVICE="cpu")[0] == 0
