import itertools
import json
import re
import shlex
import subprocess

import pytest

SMALL = ["--dtype", "fp32", "--head-dims", "32", "--max-failures", "1"]


@pytest.fixture
def conform(run, build):
    def conform_with(backend, *flags, status):
        library = build / "lib/libfaulty_kernels.so"
        return run(
            "torchlap",
            "conform",
            "--device",
            "cpu",
            "--load",
            library,
            "--backends",
            backend,
            *flags,
            status=status,
        )

    return conform_with


def test_backends_lists_what_runs_and_why_not(run, build):
    out = run(
        "torchlap", "backends", "--device", "cpu", "--load", build / "lib/libfaulty_kernels.so"
    ).stdout
    for name in ["native", "math", "flash", "flash_varlen"]:
        assert re.search(rf"^{name} +yes$", out, re.MULTILINE)
    assert re.search(r"^cudnn +no +needs a CUDA device$", out, re.MULTILINE)
    assert "faulty::segfaults" in out


def test_a_failure_prints_its_cause_and_a_command_that_repeats_it(conform, run):
    out = conform("faulty::ignores_mask", *SMALL, status=1).stdout
    assert "likely cause: matches attention without the mask" in out
    again = run(*shlex.split(re.search(r"rerun: +(.*)", out)[1]), status=1).stdout
    assert re.search(r"failed \(values\).*", out)[0] in again


def test_a_fault_that_needs_an_earlier_call_is_rerun_after_it(conform, run):
    out = conform("faulty::keeps_scale", *SMALL, status=1).stdout
    rerun = shlex.split(re.search(r"rerun: +(.*)", out)[1])
    _, last = rerun[-1].split(" then ")
    run(*rerun, status=1)
    run(*rerun[:-1], last)


def test_a_fault_that_needs_many_earlier_calls_is_rerun_with_its_suite(conform, run):
    out = conform("faulty::wears_out", *SMALL, "--seed", "3", status=1).stdout
    rerun = shlex.split(re.search(r"rerun: +(.*)", out)[1])
    assert "--case" not in rerun
    again = run(*rerun, status=1).stdout
    assert re.search(r"found in:.*", out)[0] in again


def test_a_fault_that_needs_many_given_cases_is_rerun_with_them(conform, run):
    cases = " then ".join(f"q=3 kv=3 dim=32 seed={seed}" for seed in range(400))
    out = conform("faulty::wears_out", *SMALL, "--case", cases, status=1).stdout
    run(*shlex.split(re.search(r"rerun: +(.*)", out)[1]), status=1)


def test_the_start_of_a_rerun_is_not_held_to_the_timeout(conform, monkeypatch):
    monkeypatch.setenv("FAULTY_LOAD_SECONDS", "3")
    flags = ["--case", "q=9 kv=9 mask=left", "--timeout", 2]
    assert "failed (values)" in conform("faulty::ignores_mask", *flags, status=1).stdout


@pytest.mark.parametrize(("kernel", "is_one_case"), [("segfaults", True), ("crashes_later", False)])
def test_the_rerun_of_a_crash_crashes(conform, run, kernel, is_one_case):
    out = conform(f"faulty::{kernel}", *SMALL, status=1).stdout
    rerun = shlex.split(re.search(r"rerun: +(.*)", out)[1])
    assert ("--case" in rerun) == is_one_case
    assert "crashed" in run(*rerun, status=1).stdout


def test_the_rerun_of_a_hang_keeps_its_timeout(conform):
    out = conform("faulty::hangs", *SMALL, "--timeout", 1, status=1).stdout
    assert re.search(r"rerun: .* --timeout 1 ", out)


def test_flags_narrow_what_an_operator_claims(conform):
    out = conform("faulty::ignores_mask", *SMALL, "--without", "masks", status=0).stdout
    assert "not claimed: masks" in out


def test_an_extra_argument_comes_from_the_backend_name(conform):
    case = ["--case", "q=9 kv=9 causal=top_left"]
    conform("faulty::tiled+tile=4", *case, status=0)
    assert "tile must be positive" in conform("faulty::tiled+tile=0", *case, status=1).stdout
    assert "no parameter 'tyle'" in conform("faulty::tiled+tyle=4", *case, status=2).stderr


@pytest.mark.parametrize(
    ("backend", "words"),
    [
        ("faulty::segfaults", "crashed"),
        ("faulty::hangs", "past --timeout"),
        ("cudnn", "no case ran"),
    ],
)
def test_a_crash_a_hang_and_an_empty_run_fail(conform, backend, words):
    timeout = 1 if "hangs" in backend else 600
    assert words in conform(backend, "--case", "q=2", "--timeout", timeout, status=1).stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--case", "layout=paged"], "takes bhsd"),
        (["--without", "tea"], "tea"),
        (["--head-dims", "0"], "head size"),
        (["--case", "Missing.safetensors"], "Missing.safetensors"),
    ],
)
def test_bad_usage_is_refused(conform, flags, words):
    assert words in conform("math", *flags, status=2).stderr


def test_a_lossy_kernel_is_told_the_tolerance_that_it_passes_with(conform, build):
    flags = ["--load", build / "lib/libexample_int8_cpu.so", "--case", "heads=2 q=64 kv=64"]
    out = conform("example::int8", *flags, status=1).stdout
    part = re.search(r"with the part (tolerance=\S+) every case passes", out)[1]
    assert "lossy: the relative RMS" in conform(f"example::int8+{part}", *flags, status=0).stdout
    conform("example::int8+tolerance=0.001", *flags, status=1)
    assert "tolerance" in conform("example::int8+tolerance=much", *flags, status=2).stderr


def test_a_tolerance_does_not_cover_a_dropped_mask(conform):
    out = conform("faulty::ignores_mask+tolerance=0.9", *SMALL, status=1).stdout
    assert "matches attention without the mask" in out


def test_a_chosen_call_is_saved_and_replayed(conform, run, tmp_path):
    (tmp_path / "cases.txt").write_text("attention batch=2 heads=2 q=8 kv=8 dim=8 mask=middle\n")
    sweep = ["torchlap", "kernels", "--device", "cpu", "--rounds", 2, "--input-file"]
    run(*sweep, tmp_path / "cases.txt", "--save-call", 1, "--out", tmp_path / "first")
    (saved,) = (tmp_path / "first/calls").glob("*.1.safetensors")
    conform("flash_varlen", "--case", saved, status=0)
    assert "without the mask" in conform("faulty::ignores_mask", "--case", saved, status=1).stdout
    run(*sweep, saved, "--out", tmp_path / "again")
    cells = json.loads((tmp_path / "again/results.json").read_text())["cells"]
    assert [cell["status"] for cell in cells] == ["ok", "ok"]


HEADERS = [
    "c10/util/Logging.h",
    "catch2/catch_all.hpp",
    "benchmark/benchmark.h",
    "torchlap/catch2/catch.hpp",
]


@pytest.mark.parametrize("order", list(itertools.permutations(HEADERS))[::3])
def test_macros_mean_the_same_in_any_include_order(build, order):
    commands = json.loads((build / "compile_commands.json").read_text())
    entry = next(entry for entry in commands if "test_conformance" in entry["command"])
    words = [word for word in shlex.split(entry["command"]) if not word.endswith("ccache")]
    flags = re.findall(r"(?:-I|-isystem |-std=)\S+", entry["command"])
    source = "".join(f"#include <{header}>\n" for header in order)
    source += "MARK CHECK(x) MARK BENCHMARK(x) MARK CATCH_BENCHMARK(x)\n"
    expanded = subprocess.run(
        [words[0], *" ".join(flags).split(), "-E", "-P", "-xc++", "-"],
        cwd=entry["directory"],
        input=source,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    check, benchmark, catch_benchmark = expanded.split("MARK ")[-3:]
    assert "Catch::AssertionHandler" in check
    assert "RegisterBenchmark" in benchmark
    assert "Catch::Benchmark" in catch_benchmark
