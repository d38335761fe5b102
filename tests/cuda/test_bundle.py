import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest.mock import ANY

import pytest
from support.commands import call

ROOT = Path(__file__).resolve().parents[2]
PARTS = ROOT / "bench/gpu_bundle/parts"


def section(summary, part):
    return summary.split(f"\n## {part}\n")[1].split("\n## ")[0]


@pytest.fixture(scope="module")
def unpacked(build, stand_in, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    call(ROOT / "scripts/make-gpu-bundle.sh", build, folder / "bundle.tar.gz")
    call("tar", "xzf", "bundle.tar.gz", cwd=folder)
    return folder / "torchlap-gpu-bundle"


@pytest.fixture(scope="module")
def bundle(unpacked):
    def run_parts(out, *parts, **variables):
        done = subprocess.run(
            [unpacked / "run.sh", *parts],
            env={**os.environ, "PYTHONPATH": "", "OUT": str(out), **variables},
            capture_output=True,
            text=True,
        )
        summary = (out / "summary.md").read_text()
        assert sorted(os.listdir(out)) == ["results.tar.gz", "summary.md"]
        assert done.returncode == 2 or summary in done.stdout[-len(summary) - 1000 :]
        return done.returncode, summary

    return run_parts


@pytest.fixture(scope="module")
def quick(stand_in, tmp_path_factory):
    """One short round of each model, at its real size and with seeded weights."""
    driver = tmp_path_factory.mktemp("driver")
    for name in ("libcuda.so", "libcuda.so.1"):  # what Triton and Inductor link against
        (driver / name).symlink_to(stand_in["LD_PRELOAD"])
    return {
        **stand_in,
        "TRITON_LIBCUDA_PATH": str(driver),
        "LIBRARY_PATH": str(driver),
        "HF_HOME": str(tmp_path_factory.mktemp("hub")),
        "FLAGS": "--no-verify --budget 0 --isolate none",
        "FLAGS_selftest": "--trials 1",
        "FLAGS_diffusion": "--steps 2",
        "FLAGS_pairing": "--seconds 0.05 --tokens 2",
        **{f"FLAGS_{part}": "--tokens 2" for part in ("generate", "triton")},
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
        ("generate", "passed"),
        ("pairing", ANY),
        ("triton_conform", "failed"),
        ("triton", "passed"),
        ("compiled", "passed"),
        ("package", "passed"),
        ("llm", "passed"),
        ("do_bench", "failed"),
        ("diffusion", "passed"),
        ("transformers", "failed"),
    ], summary
    assert status == 1
    assert "stand-in" in summary.splitlines()[0]
    assert "images/s" in section(summary, "diffusion")
    assert len(re.findall(r"^\| (?:decode|prefill) \|", section(summary, "pairing"), re.M)) == 4
    assert len(re.findall(r"^\| \w+ \| failed \|", section(summary, "conform"), re.M)) == 7
    for part in ("generate", "triton", "package"):
        assert not re.search("skipped|unused", section(summary, part)), part


def test_layers_are_checked_on_the_device(bundle, quick, tmp_path):
    flags = {"FLAGS": "--budget 0 --isolate none", "FLAGS_quality": "--tokens 2"}
    _, summary = bundle(tmp_path, "quality", **quick | flags)
    assert "every layer in 3 of 3 steps" in section(summary, "quality"), summary
    assert "not checked" not in summary


def test_swaps_and_breakdowns_run_on_the_device(bundle, quick, tmp_path):
    flags = {"FLAGS_explain": "--tokens 2 --rounds 2 --pairing calls"}
    status, summary = bundle(tmp_path, "explain", **quick | flags)
    assert status == 0, summary
    # With no values, `generate` overruns by a step. Each of the 3 has 17 norms and 8 activations.
    for text in ("took 51 calls of LlamaRMSNorm", "took 24 calls of aten::silu", "device idle"):
        assert text in summary


def test_it_needs_only_the_c_library_and_the_torch_wheel(unpacked):
    packed = set(os.listdir(unpacked / "lib"))
    site = Path(pytest.__file__).parents[1]
    packed |= {file.name for file in (*site.glob("torch/lib/*"), *site.glob("nvidia/*/lib/*"))}
    for binary in (*unpacked.glob("[bl]i[nb]/*"), *unpacked.glob("python/torchlap/*.so")):
        needed = set(re.findall(r"NEEDED.*\[(.*)\]", call("readelf", "--dynamic", binary)))
        for name in needed - packed:
            assert re.match(r"lib(c|m|dl|rt|pthread|resolv)\.so|ld-linux", name), (binary, name)


def test_the_triton_kernel_is_right_in_the_interpreter(stand_in, monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    cases = [
        f"dtype=fp32 dim=64 {case}"
        for case in (
            "batch=2 heads=4 group=2 q=33 kv=70 causal=top_left",
            "batch=2 heads=2 q=40 kv=40 mask=left causal=top_left",
            "heads=2 q=3 kv=65 mask=random mask_shape=bhqk mask_type=bias view=transposed",
            "batch=2 heads=1 q=1 kv=37 mask=left mask_type=lowest",
        )
    ]
    assert "4 passed" in call(sys.executable, PARTS / "triton_attention.py", "cpu", *cases)


def test_the_timing_kernels_assemble_for_old_and_new_cards(stand_in, tmp_path):
    source = (ROOT / "lib/timing/cuda/kernels.cpp").read_text()
    (tmp_path / "kernels.ptx").write_text(re.search(r'R"ptx\((.*)\)ptx"', source, re.S)[1])
    for card in ("sm_75", "sm_90", "sm_120"):
        call("ptxas", "--gpu-name", card, "--warning-as-error", "kernels.ptx", cwd=tmp_path)
        assert b"torchlap_hold" in (tmp_path / "elf.o").read_bytes()


def test_the_self_test_fails_only_what_needs_hardware(default_run):
    lines = section(default_run[1], "selftest").splitlines()
    rows = [[text.strip() for text in line.split("|")] for line in lines if line.startswith("|")]
    failed = {row[1] for row in rows if row[4] == "FAIL"}
    needs_values = {"work that escapes a graph"}
    by_the_host_clock = {"host timer", "host timer: floor", "overhead of a stage"}
    # No flush can slow a kernel here, which is what a broken flush looks like.
    assert failed - needs_values - by_the_host_clock == {"a cold cache is slower"}, lines
    assert len(rows) > 20


def test_the_other_parts_pass_and_share_an_archive(bundle, quick, tmp_path):
    for part in ("llm_compiled", "batching"):
        status, summary = bundle(tmp_path, part, **quick)
        assert status == 0, summary
    with tarfile.open(tmp_path / "results.tar.gz") as archive:
        assert {"results/llm_compiled.log", "results/batching/report.html"} <= set(
            archive.getnames()
        )


def test_with_no_gpu_it_fails_unless_the_cpu_was_asked_for(bundle, tmp_path):
    status, summary = bundle(tmp_path, CUDA_VISIBLE_DEVICES="")
    assert status == 2
    assert "cuda is not available" in summary
    assert bundle(tmp_path, "tests", CUDA_VISIBLE_DEVICES="", DEVICE="cpu")[0] == 0
