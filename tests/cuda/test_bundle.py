import os
import re
import subprocess
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import ANY

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]
PEERS = ("transformers", "diffusers")


def section(summary, part):
    return summary.split(f"\n## {part}\n")[1].split("\n## ")[0]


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


@pytest.fixture(scope="module")
def quick(stand_in, tmp_path_factory):
    """One short round of each model, at its real size and with seeded weights."""
    return {
        **stand_in,
        "HF_HOME": str(tmp_path_factory.mktemp("hub")),
        "FLAGS": "--no-verify --budget 0 --isolate none",
        "FLAGS_selftest": "--trials 1",
        "FLAGS_diffusion": "--steps 2",
        **{f"FLAGS_{part}": "--max-new-tokens 3" for part in ("llm", "llm_compiled", "batching")},
    }


@pytest.fixture(scope="module")
def default_run(bundle, quick, tmp_path_factory):
    return bundle(tmp_path_factory.mktemp("results"), **quick)


def test_the_default_run_passes_but_for_what_needs_hardware(default_run):
    status, summary = default_run
    outcomes = re.findall(r"^\| `(\w+)` \| ([a-z ]+) \| \d+ \|$", summary, re.M)
    assert outcomes == [
        ("selftest", "failed"),
        ("tests", "passed"),
        ("conform", "failed"),
        ("do_bench", "failed"),
        ("llm", "passed"),
        ("diffusion", "passed"),
        *((peer, ANY if find_spec(peer) else "not installed") for peer in PEERS),
    ], summary
    assert status == 1
    assert "stand-in" in summary.splitlines()[0]
    assert "images/s" in section(summary, "diffusion")


def test_the_self_test_fails_only_what_needs_hardware(default_run):
    lines = section(default_run[1], "selftest").splitlines()
    rows = [[text.strip() for text in line.split("|")] for line in lines if line.startswith("|")]
    failed = {row[1] for row in rows if row[4] == "FAIL"}
    needs_values = {"work that escapes a graph"}
    by_the_host_clock = {"host timer", "host timer: floor", "overhead of a stage"}
    # No flush can slow a kernel here, which is what a broken flush looks like.
    assert failed - needs_values - by_the_host_clock == {"a cold cache is slower"}, lines
    assert len(rows) > 20


def test_the_other_parts_pass(bundle, quick, tmp_path):
    status, summary = bundle(tmp_path, "llm_compiled", "batching", **quick)
    assert status == 0, summary


def test_with_no_gpu_it_fails_unless_the_cpu_was_asked_for(bundle, tmp_path):
    status, summary = bundle(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert status == 2
    assert "cuda is not available" in summary
    assert bundle(tmp_path, "tests", CUDA_VISIBLE_DEVICES="", DEVICE="cpu")[0] == 0
