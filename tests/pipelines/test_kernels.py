from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/cases"
ATTENTION = "attention batch=2 heads=4 q=16 kv=16 dim=8 lengths=16:5"


def convolution(start, end="", verify=1):
    return f"grouped_conv_{start} {verify} 1 0 1 2 2 4 3 5 3 3 9 8 2 1 1 1 1 0 0 2 {end}".strip()


FORWARD = convolution("fwd 0 1 0")


@pytest.fixture
def sweep(measure, build, tmp_path):
    """Gives a sweep's cells by their case and backend."""

    def run_sweep(lines, backends, *flags, **options):
        (tmp_path / "cases.txt").write_text("\n".join(lines))
        results = measure(
            "torchlap",
            "kernels",
            "--input-file",
            "cases.txt",
            "--backends",
            backends,
            "--device",
            "cpu",
            "--threads",
            1,
            "--rounds",
            1,
            "--load",
            build / "lib/libconvolution_kernels.so",
            *flags,
            **options,
        )
        return {(cell["workload"], cell["backend"]): cell for cell in results["cells"]}

    return run_sweep


def test_each_backend_runs_its_own_kind_of_case(sweep):
    gradient, int8 = convolution("bwd_data 0 0"), convolution("fwd 3 1 0")
    cells = sweep([ATTENTION, FORWARD, gradient, int8], "native,flash_varlen,im2col,onednn,cudnn")
    assert {key for key, cell in cells.items() if cell["status"] == "ok"} == {
        (ATTENTION, "native"),
        (ATTENTION, "flash_varlen"),
        *((case, name) for case in (FORWARD, gradient) for name in ("native", "im2col", "onednn")),
    }
    assert "is an attention kernel" in cells[FORWARD, "flash_varlen"]["reason"]
    assert "is a convolution" in cells[ATTENTION, "im2col"]["reason"]
    assert "CUDA" in cells[FORWARD, "cudnn"]["reason"]
    assert "no equivalent" in cells[int8, "native"]["reason"]
    assert "nearest that ATen has to GNHWC" in cells[gradient, "native"]["notes"]["layout"]
    for name in ("im2col", "onednn"):
        assert cells[gradient, name]["notes"]["kernel"] == name
        assert "memory_format=" in cells[gradient, name]["notes"]["configuration"]
    metrics = {name: m["value"] for name, m in cells[FORWARD, "native"]["metrics"].items()}
    assert metrics["flops"] == 2 * 2 * 4 * 3 * 5 * (4 * 8) * 9
    assert metrics["tflops_per_second"] == pytest.approx(metrics["flops_per_second"] / 1e12)
    assert metrics["gigabytes_per_second"] == pytest.approx(metrics["bytes_per_second"] / 1e9)


def test_a_wrong_baseline_is_caught_unless_verifying_is_off(sweep):
    wrong, unverified = "convolutions::tiled+tile=3", convolution("fwd 0 3 0", verify=0)
    cells = sweep([FORWARD, unverified], f"{wrong},convolutions::tiled", status=1)
    assert [cell["status"] for cell in cells.values()] == ["wrong", "ok", "ok", "ok"]
    assert "fp64 reference" in cells[FORWARD, wrong]["reason"]
    assert sweep([FORWARD], wrong, "--no-verify")[FORWARD, wrong]["status"] == "ok"


def test_an_attention_kernel_that_writes_to_its_keys_once_is_wrong_alone(sweep, build):
    case = "attention batch=1 heads=2 q=8 kv=8 dim=16"
    library = ("--load", build / "lib/libfaulty_kernels.so")
    cells = list(sweep([case], "native,faulty::clamps_keys,math", *library, status=1).values())
    assert [cell["status"] for cell in cells] == ["ok", "wrong", "ok"]
    assert cells[1]["reason"] == "the kernel changed its inputs"


def test_a_convolution_that_writes_to_its_weight_is_wrong_alone(sweep):
    backends = "native,convolutions::pruning,convolutions::tiled,math+onednn"
    cells = list(sweep([FORWARD], backends, status=1).values())
    assert [cell["status"] for cell in cells] == ["ok", "wrong", "ok", "unused"]
    assert cells[1]["reason"] == "the kernel changed its inputs"


def test_a_convolution_that_remembers_is_wrong_though_strides_pass_over_most_of_its_input(sweep):
    sparse = "grouped_conv_fwd 0 1 0 1 1 0 1 2 1 2 4 4 1 1 64 64 16 16 1 1 0 0 0 0"
    for cell in sweep([FORWARD, sparse], "convolutions::cached", status=1).values():
        assert cell["status"] == "wrong"
        assert "remembered result" in cell["reason"]


@pytest.mark.parametrize("start", ["fwd 2 3 0", "bwd_data 2 3", "bwd_weight 5 4", "bwd_weight 0 4"])
def test_long_sums_and_single_values_are_no_fault(sweep, start):
    end = "" if start.startswith("fwd") else " 1"
    sizes = ["1 600 4 4 3 3 8 8", "1 1 1 512 5 5 5 5", "1 2 1 1 1 1 200 200"]
    lines = [f"grouped_conv_{start} 1 1 0 1 2 {size} 1 1 1 1 0 0 0 0{end}" for size in sizes]
    assert {cell["status"] for cell in sweep(lines, "native,im2col").values()} == {"ok"}


def test_a_line_that_conformance_printed_is_timed(measure, tmp_path):
    line = "layout=bhsd batch=2 heads=4 q=9 kv=9 dim=16 group=2 causal=top_left window=3"
    (tmp_path / "cases.txt").write_text(line)
    flags = ["--device", "cpu", "--backends", "math,flash_varlen", "--rounds", 1]
    cells = measure("torchlap", "kernels", "--input-file", "cases.txt", *flags)["cells"]
    assert [cell["status"] for cell in cells] == ["ok", "ok"]
    pairs = 1 + 2 + 3 * 7
    assert cells[0]["metrics"]["flops"]["value"] == 4 * 2 * 4 * 16 * pairs


def test_the_search_names_a_configuration_that_is_right(sweep):
    searched, fixed = convolution("bwd_weight 0 2", "all"), convolution("bwd_weight 0 2", "2")
    tiles = "convolutions::tiled+tile=3|2"
    cells = sweep([FORWARD, searched, fixed], f"{tiles},convolutions::split")
    assert cells[FORWARD, tiles]["notes"]["configuration"] == "tile=2"
    assert cells[searched, "convolutions::split"]["notes"]["configuration"] in {
        f"split_k={k}" for k in (1, 2, 4)
    }
    assert cells[fixed, "convolutions::split"]["notes"]["configuration"] == "split_k=2"
    assert "this case is forward" in cells[FORWARD, "convolutions::split"]["reason"]


def test_an_operator_gets_the_split_of_its_line(sweep):
    lines = [convolution("bwd_weight 0 2", split) for split in (2, 3)]
    cells = sweep(lines, "convolutions::split", status=1)
    assert [cell["status"] for cell in cells.values()] == ["ok", "wrong"]


def test_a_bad_line_stops_the_sweep_before_it_starts(run, tmp_path):
    (tmp_path / "cases.txt").write_text(f"{ATTENTION}\n\nattention batch=two\n")
    done = run("torchlap", "kernels", "--input-file", "cases.txt", "--out", "out", status=2)
    assert "cases.txt: line 3: batch must be a whole number" in done.stderr
    assert not (tmp_path / "out/results.json").exists()


def test_the_example_files_run(sweep):
    lines = [
        line
        for file in sorted(EXAMPLES.iterdir(), reverse=True)
        for line in file.read_text().splitlines()
    ]
    assert [cell["status"] for cell in sweep(lines, "native").values()] == ["ok"] * 13
